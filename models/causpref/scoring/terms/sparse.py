"""What the terms share that are zero for most items."""

from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.compiled import Doubles, Ints, Ints2, WrittenDoubles2, WrittenSingles2, kernel
from causpref.distinct import Distinct, slot_of
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.base import TermScores

OFFERED = 16  # a sparse term offers its best items, up to this many times the search's depth


class OwnItems(NamedTuple):
    """A few items that a term has a value for."""

    user: int
    items: Distinct
    values: Floats


class SparseScores(TermScores):
    def __init__(self, own: list[OwnItems], users: int) -> None:
        """A user may have several entries, if no segment has items in two of them."""
        self._own = own
        self._users = users

    def add(self, total: Floats, rows: Rows) -> None:
        for user, items, values in self._own:
            _add_found(total, user, rows, *items, values)

    def add_rough(self, total: Floats, rows: slice) -> None:
        for user, items, values in self._own:
            _scatter(total, user, rows.start, items.rows, values)

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        offered = {}
        ceiling = np.zeros(self._users)
        most = OFFERED * depth
        for user, items, values in self._own:
            (best,) = ((values > 0) & (items.rows >= segment.start) & (items.rows < segment.stop)).nonzero()
            if len(best) > most:
                best = best[np.argpartition(-values[best], most)]
                best, ceiling[user] = best[:most], values[best[most]]
            if len(best):
                offered[user] = items.rows[best]
        return Candidates(padded(offered, self._users), ceiling)


def padded(rows: dict[int, Rows], users: int) -> Rows:
    """[users, items], from the rows of those who have any."""
    table = np.full((users, max(map(len, rows.values()), default=0)), -1)
    for user, own in rows.items():
        table[user, : len(own)] = own
    return table


@kernel
def _add_found(
    total: WrittenDoubles2, user: int, rows: Ints2, table: Ints, keys: Ints, values: Doubles
) -> None:
    own = rows[user % len(rows)]
    for n in range(len(own)):
        place = table[slot_of(table, keys, own[n])]
        if place >= 0:
            total[user, n] += values[place]


@kernel
def _scatter(total: WrittenSingles2, user: int, start: int, rows: Ints, values: Doubles) -> None:
    for n in range(len(rows)):
        if 0 <= rows[n] - start < total.shape[1]:
            total[user, rows[n] - start] += values[n]
