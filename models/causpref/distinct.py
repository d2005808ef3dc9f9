"""The distinct rows among some, in a hash table. For a few hundred it is far quicker than sorting."""

from typing import NamedTuple

import numpy as np

from causpref.arrays import Rows
from causpref.compiled import Codes, Ints, kernel, subroutine

_MULTIPLIER = 2_654_435_761  # Fibonacci hashing
_SHIFT = 15
_ROOMY = 1024  # slots. Most look-ups miss, which the processor predicts well if the table is nearly empty


class Distinct(NamedTuple):
    table: Rows  # indices into `rows`; -1 in an empty slot
    rows: Rows  # in the order of their first appearance

    def find(self, rows: Rows) -> Rows:
        """The index of each in `self.rows`, or -1."""
        return _find(self.table, self.rows, rows)


def distinct(rows: Rows) -> tuple[Distinct, Rows]:
    """The distinct rows, and the index among them of each of `rows`."""
    table, keys, indices = _number(rows)
    return Distinct(table, keys), indices


@subroutine
def numbered(rows: Rows) -> tuple[Rows, Rows, Rows]:
    """`distinct`, for a kernel: the table, the distinct rows and the indices."""
    table = empty_table(len(rows))
    keys = np.empty(len(rows), np.int64)
    indices = np.empty(len(rows), np.int64)
    count = 0
    for n in range(len(rows)):
        slot = slot_of(table, keys, rows[n])
        if table[slot] < 0:
            table[slot] = count
            keys[count] = rows[n]
            count += 1
        indices[n] = table[slot]
    return table, keys[:count], indices


@subroutine
def empty_table(most_rows: int) -> Rows:
    size = 8
    while size < max(2 * most_rows, min(32 * most_rows, _ROOMY)):
        size *= 2
    return np.full(size, -1, np.int32)


@subroutine
def slot_of(table: Rows, keys: Rows, row: int) -> int:
    """Where the table has this row's index, or else the empty slot that it would go in."""
    slot = (row * _MULTIPLIER >> _SHIFT) & (len(table) - 1)
    while table[slot] >= 0 and keys[table[slot]] != row:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _number(rows: Ints) -> tuple[Rows, Rows, Rows]:
    return numbered(rows)


@kernel
def _find(table: Codes, keys: Ints, rows: Ints) -> Rows:
    indices = np.empty(len(rows), np.int64)
    for n in range(len(rows)):
        indices[n] = table[slot_of(table, keys, rows[n])]
    return indices
