"""Searching for thousands of queries at once, by ruling items out for whole groups of similar queries.

Queries from a few features lie close together. Inside a small box of them, most items provably cannot
reach the top, so the box is halved again and again while its list of contenders shrinks.
"""

from collections.abc import Callable

import numpy as np

from causpref.arrays import Floats, Rows

Search = Callable[[Floats], tuple[Floats, Rows]]
_GROUP = 160  # queries, below which a box is not halved
_MOST_CONTENDERS = 1500  # for a smallest box; with more, its queries go to the index
_MOST_ITEMS = 200_000  # in a larger catalogue the first bounds cost more than the index does
_WIDEST = 4096  # queries in a box too wide for its bounds to be worth computing


def bulk_search(
    queries: Floats, vectors: Floats, depth: int, otherwise: Search, first: int = 0
) -> tuple[Floats, Rows]:
    """Each query's `depth` largest inner products with `vectors` and their rows, from `first`; best first."""
    if len(queries) < _GROUP or depth >= len(vectors):
        return otherwise(queries)
    # In the queries' own principal axes boxes are tight, and the many axes without spread cost nothing.
    centre = queries.mean(0)
    spread, axes = np.linalg.eigh(np.cov(queries.T.astype(np.float64)).reshape(len(centre), -1))
    if len(vectors) > _MOST_ITEMS:
        return _in_order(queries, np.argsort(queries @ axes[:, -1]), otherwise)
    axes = axes[:, spread > 1e-11 * max(spread[-1], 1e-3)].astype(np.float32)
    points = np.column_stack([(queries - centre) @ axes, np.ones(len(queries), np.float32)])
    columns = np.vstack([axes.T, centre]) @ vectors.T  # [axes + 1, items]: points @ columns are the scores
    scores = np.empty((len(queries), depth), np.float32)
    rows = np.empty((len(queries), depth), np.int64)
    boxes = [(np.arange(len(queries)), np.arange(len(vectors)), columns)]
    while boxes:
        members, items, columns = boxes.pop()
        own = points[members]
        low = own.min(0)
        high = own.max(0)
        if len(members) <= _WIDEST:
            kept = _contenders(columns, (low + high) / 2, (high - low) / 2, depth)
            items = items[kept]
            columns = columns[:, kept]
        if len(members) > _GROUP and len(items) > 4 * depth:
            order = own[:, (high - low).argmax()].argpartition(len(members) // 2)
            boxes += [(half, items, columns) for half in np.array_split(members[order], 2)]
        elif len(items) > _MOST_CONTENDERS:
            scores[members], rows[members] = otherwise(queries[members])
        else:
            scores[members], best = top_scores(own @ columns, depth)
            rows[members] = items[best] + first
    return scores, rows


def _in_order(queries: Floats, order: Rows, search: Search) -> tuple[Floats, Rows]:
    """Like queries in a row visit the same cells of the index, which then stay in the processor's cache."""
    scores, rows = search(queries[order])
    back = np.argsort(order)
    return scores[back], rows[back]


def _contenders(columns: Floats, middle: Floats, reach: Floats, depth: int) -> Rows:
    """The items that somewhere in the box might beat one of the `depth` that lead at its middle."""
    central = middle @ columns
    leaders = np.argpartition(central, -depth)[-depth:]
    # Taking the leaders' mean off every item changes no order, and leaves only how items differ from them.
    doubt = reach @ np.abs(columns - columns[:, leaders].mean(1, keepdims=True))
    floor = (central[leaders] - doubt[leaders]).min()
    return np.flatnonzero(central + doubt >= floor - 1e-4 * max(1, abs(floor)))


def top_scores(scores: Floats, depth: int) -> tuple[Floats, Rows]:
    """Each row's `depth` largest and their columns, best first."""
    best = np.argpartition(scores, -depth, axis=1)[:, -depth:]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1)
    return np.take_along_axis(scores, best, 1), best
