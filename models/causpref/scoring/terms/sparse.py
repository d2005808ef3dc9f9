"""Scores for the terms that are zero for most items."""

from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.compiled import Codes, Doubles, Ints, Ints2, WrittenDoubles2, WrittenSingles2, kernel
from causpref.distinct import Distinct, slot_of
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.base import TermScores

OFFERED = 16  # a sparse term offers its best items, up to this many times the search's depth


class UserItems(NamedTuple):
    """The few items that a term has a value for, for one user."""

    user: int
    items: Distinct
    values: Floats


class SparseScores(TermScores):
    def __init__(self, valued: list[UserItems], users: int) -> None:
        """A user may have several entries in `valued`, if no segment has items in two of them."""
        super().__init__(users)
        self._valued_items = valued

    def add(self, total: Floats, rows: Rows) -> None:
        for user, items, values in self._valued_items:
            _add_found(total, user, rows, items.table, items.rows, values)

    def add_rough(self, total: Floats, rows: slice) -> None:
        for user, items, values in self._valued_items:
            _scatter(total, user, rows.start, items.rows, values)

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        offered = {}
        upper_bound = np.zeros(self._users)
        most = OFFERED * depth
        for user, items, values in self._valued_items:
            in_segment = (segment.start <= items.rows) & (items.rows < segment.stop)
            (best,) = (in_segment & (values > 0)).nonzero()
            if len(best) > most:
                best = best[np.argpartition(-values[best], most)]
                upper_bound[user] = values[best[most]]
                best = best[:most]
            if len(best):
                offered[user] = items.rows[best]
        return Candidates(padded(offered, self._users), upper_bound)


def padded(rows_by_user: dict[int, Rows], users: int) -> Rows:
    """[users, items], padded with -1, from the rows of the users who have any."""
    width = max(map(len, rows_by_user.values()), default=0)
    table = np.full((users, width), -1)
    for user, rows in rows_by_user.items():
        table[user, : len(rows)] = rows
    return table


@kernel
def _add_found(
    total: WrittenDoubles2, user: int, rows: Ints2, table: Codes, keys: Ints, values: Doubles
) -> None:
    user_rows = rows[user % len(rows)]
    for n in range(len(user_rows)):
        index = table[slot_of(table, keys, user_rows[n])]
        if index >= 0:
            total[user, n] += values[index]


@kernel
def _scatter(total: WrittenSingles2, user: int, start: int, rows: Ints, values: Doubles) -> None:
    for n in range(len(rows)):
        if 0 <= rows[n] - start < total.shape[1]:
            total[user, rows[n] - start] += values[n]
