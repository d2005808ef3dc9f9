"""Where a table's items are, and a k-d tree that finds the nearest."""

from functools import cached_property
from heapq import heappop, heappush

import numpy as np
import polars as pl

from causpref.arrays import Floats, Rows
from causpref.compiled import Doubles2, Doubles3, Ints2, WrittenDoubles2, WrittenInts, kernel, long_kernel
from causpref.data.places import points_of

_LEAF = 96  # items, at most


class Places:
    def __init__(self, table: pl.DataFrame, columns: tuple[str, str] | None) -> None:
        self.points = points_of(table, columns) if columns else np.full((table.height, 3), np.nan)
        self.has_all = not np.isnan(self.points[:, 0]).any()

    @cached_property
    def axes(self) -> Floats:
        """[3, items], in single precision, for a scan."""
        return np.ascontiguousarray(self.points.T, np.float32)

    @cached_property
    def tree(self) -> tuple[Rows, Floats, Rows, Floats]:
        """The rows that have a place and their points, both in the tree's order; its nodes; their boxes."""
        rows = np.flatnonzero(~np.isnan(self.points[:, 0]))
        points = self.points[rows]
        nodes, boxes = _grow(rows, points)
        return rows, points, nodes.copy(), boxes.copy()

    def nearest(self, places: Floats, count: int) -> tuple[Rows, Floats, Floats]:
        """Up to about `count` items nearest to any of each user's places [users, places, 3].

        It gives their positions in the tree's order, padded with -1, and their squared chords. Also, for each
        user, a squared chord within which there is no other item; infinite if no other is left.
        """
        return _nearest(*self.tree[1:], places, count)


@long_kernel
def _grow(rows: WrittenInts, points: WrittenDoubles2) -> tuple[Rows, Floats]:
    """Each box is cut across the middle of its longest side, which reorders `rows` and `points`.

    A node is its first item, the one after its last, and its first child or 0. A box is lows, then highs.
    """
    nodes = np.zeros((2 * len(rows) + 1, 3), np.int64)
    boxes = np.empty((2 * len(rows) + 1, 6))
    nodes[0, 1] = len(rows)
    node = 0
    count = 1
    while node < count:
        start = nodes[node, 0]
        stop = nodes[node, 1]
        box = boxes[node]
        longest = 0
        for axis in range(3):
            low = np.inf
            high = -np.inf
            for item in range(start, stop):
                low = min(low, points[item, axis])
                high = max(high, points[item, axis])
            box[axis] = low
            box[axis + 3] = high
            longest = axis if high - low > box[longest + 3] - box[longest] else longest
        if stop - start > _LEAF:
            cut = start
            middle = (box[longest] + box[longest + 3]) / 2
            for item in range(start, stop):
                if points[item, longest] < middle:
                    rows[item], rows[cut] = rows[cut], rows[item]
                    for axis in range(3):
                        points[item, axis], points[cut, axis] = points[cut, axis], points[item, axis]
                    cut += 1
            cut = cut if cut > start else (start + stop) // 2  # they all have one place
            nodes[count, 0] = start
            nodes[count, 1] = cut
            nodes[count + 1, 0] = cut
            nodes[count + 1, 1] = stop
            nodes[node, 2] = count
            count = count + 2
        node += 1
    return nodes[:count], boxes[:count]


@kernel
def _nearest(
    points: Doubles2, nodes: Ints2, boxes: Doubles2, places: Doubles3, count: int
) -> tuple[Rows, Floats, Floats]:
    """Leaves are opened best first. Of their items, those beyond the nearest unopened box are dropped."""
    found = np.full((len(places), count + _LEAF), -1, np.int64)
    reach = np.full(len(places), np.inf)
    squares = np.zeros(found.shape, np.float32)
    widest = 0
    for user in range(len(places)):
        own = places[user]
        heap = [(0.0, 0)]
        taken = 0
        kept = 0
        while heap and taken < count:
            node = heappop(heap)[1]
            if not nodes[node, 2]:
                for item in range(nodes[node, 0], nodes[node, 1]):
                    found[user, taken] = item
                    taken += 1
                continue
            for child in range(nodes[node, 2], nodes[node, 2] + 2):
                least = np.inf
                for place in range(len(own)):
                    square = 0.0 * own[place, 0]  # NaN for padding, which is never the least
                    for axis in range(3):
                        at = own[place, axis]
                        square += max(0.0, boxes[child, axis] - at, at - boxes[child, axis + 3]) ** 2
                    least = square if square < least else least
                if least < np.inf:
                    heappush(heap, (least, child))
        limit = reach[user] = heap[0][0] if heap else np.inf
        least_squares = np.full(taken, np.inf)
        for place in range(len(own)):
            x = own[place, 0]
            y = own[place, 1]
            z = own[place, 2]
            for n in range(taken):
                item = found[user, n]
                square = (points[item, 0] - x) ** 2 + (points[item, 1] - y) ** 2 + (points[item, 2] - z) ** 2
                least_squares[n] = square if square < least_squares[n] else least_squares[n]
        for n in range(taken):
            found[user, kept] = found[user, n]
            squares[user, kept] = least_squares[n]
            kept += least_squares[n] <= limit and least_squares[n] < np.inf
        found[user, kept:] = -1
        widest = max(widest, kept)
    return found[:, :widest], squares, reach
