"""Where a table's items are, and a k-d tree that finds the nearest.

The tree is our own because a search wants about a thousand near items, unsorted, for up to ten locations at
once. SciPy's sorts the neighbours of each location, which makes a whole request about 1.6 times as dear.
"""

from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
import polars as pl

from causpref.arrays import Floats, Rows
from causpref.compiled import (
    Doubles2,
    Doubles3,
    Ints2,
    WrittenDoubles2,
    WrittenInts,
    kernel,
    long_kernel,
    subroutine,
)
from causpref.data.places import points_of

LEAF = 96  # items, at most
_START, _STOP, _FIRST_CHILD = range(3)  # the columns of a node


class Tree(NamedTuple):
    """An item's *position* is its index in the tree's order, in which near items lie together."""

    indices: Rows  # by position: the item's index in the table. Items without a location are left out
    points: Floats  # by position
    nodes: Rows  # [nodes, 3]: the positions that it spans, and its first child, or 0 for a leaf
    boxes: Floats  # [nodes, 6]: the lowest value on each axis, and then the highest


class Nearby(NamedTuple):
    positions: Rows  # [users, items], padded with -1
    squares: Floats  # the squared chords to those items
    reach: Floats  # [users]: no other item has a smaller squared chord. It is infinite if none is left


class Locations:
    def __init__(self, table: pl.DataFrame, columns: tuple[str, str] | None) -> None:
        self.points = points_of(table, columns) if columns else np.full((table.height, 3), np.nan)
        self.has_all = not np.isnan(self.points[:, 0]).any()

    @cached_property
    def axes(self) -> Floats:
        """[3, items], in single precision, for a scan."""
        return np.ascontiguousarray(self.points.T, np.float32)

    @cached_property
    def tree(self) -> Tree:
        indices = np.flatnonzero(~np.isnan(self.points[:, 0]))
        points = self.points[indices]
        nodes, boxes = _grow(indices, points)
        return Tree(indices, points, nodes.copy(), boxes.copy())

    def nearest(self, origins: Floats, count: int) -> Nearby:
        """About `count` items, the nearest to any of each user's origins [users, origins, 3]."""
        tree = self.tree
        return Nearby(*_nearest(tree.points, tree.nodes, tree.boxes, origins, count))


@long_kernel
def _grow(indices: WrittenInts, points: WrittenDoubles2) -> tuple[Rows, Floats]:
    """The nodes and their boxes. A box is cut across its longest side, which reorders both arguments."""
    nodes = np.zeros((2 * len(indices) + 1, 3), np.int64)
    boxes = np.empty((2 * len(indices) + 1, 6))
    nodes[0, _STOP] = len(indices)
    node = 0
    count = 1
    while node < count:
        start = nodes[node, _START]
        stop = nodes[node, _STOP]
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
            if high - low > box[longest + 3] - box[longest]:
                longest = axis
        if stop - start > LEAF:
            cut = start
            middle = (box[longest] + box[longest + 3]) / 2
            for item in range(start, stop):
                if points[item, longest] < middle:
                    indices[item], indices[cut] = indices[cut], indices[item]
                    for axis in range(3):
                        points[item, axis], points[cut, axis] = points[cut, axis], points[item, axis]
                    cut += 1
            if cut == start:  # they all have one location
                cut = (start + stop) // 2
            nodes[node, _FIRST_CHILD] = count
            nodes[count, _START] = start
            nodes[count, _STOP] = cut
            nodes[count + 1, _START] = cut
            nodes[count + 1, _STOP] = stop
            count += 2
        node += 1
    return nodes[:count], boxes[:count]


@subroutine
def _square_to_box(origins: Floats, boxes: Floats, node: int) -> float:
    """The least squared chord from any of the origins to a node's box; infinite if all are padding."""
    least = np.inf
    for origin in range(len(origins)):
        if np.isnan(origins[origin, 0]):
            continue
        square = 0.0
        for axis in range(3):
            at = origins[origin, axis]
            square += max(0.0, boxes[node, axis] - at, at - boxes[node, axis + 3]) ** 2
        least = min(least, square)
    return least


@kernel
def _nearest(
    points: Doubles2, nodes: Ints2, boxes: Doubles2, origins: Doubles3, count: int
) -> tuple[Rows, Floats, Floats]:
    """Open the nearest leaves until they hold `count` items, then drop any beyond the first unopened box."""
    found = np.full((len(origins), count + LEAF), -1, np.int64)
    reach = np.full(len(origins), np.inf)
    squares = np.zeros(found.shape, np.float32)
    widest = 0
    for user in range(len(origins)):
        unopened = [(0.0, 0)]
        taken = 0
        while unopened and taken < count:
            node = heappop(unopened)[1]
            first_child = nodes[node, _FIRST_CHILD]
            if first_child:
                for child in range(first_child, first_child + 2):
                    square = _square_to_box(origins[user], boxes, child)
                    if square < np.inf:
                        heappush(unopened, (square, child))
            else:
                for position in range(nodes[node, _START], nodes[node, _STOP]):
                    found[user, taken] = position
                    taken += 1
        if unopened:
            reach[user] = unopened[0][0]

        least = np.full(taken, np.inf)
        for origin in range(origins.shape[1]):
            x = origins[user, origin, 0]
            y = origins[user, origin, 1]
            z = origins[user, origin, 2]
            for n in range(taken):
                at = found[user, n]
                square = (points[at, 0] - x) ** 2 + (points[at, 1] - y) ** 2 + (points[at, 2] - z) ** 2
                least[n] = square if square < least[n] else least[n]  # NaN, for padding, is never less

        kept = 0
        for n in range(taken):  # without a branch: an item that is not kept is written over
            found[user, kept] = found[user, n]
            squares[user, kept] = least[n]
            kept += least[n] <= reach[user] and least[n] < np.inf
        found[user, kept:] = -1
        widest = max(widest, kept)
    return found[:, :widest], squares, reach
