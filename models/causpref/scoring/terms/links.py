"""Reading a few rows of a large sparse matrix, such as the neighbours of the items in a history.

SciPy's own indexing takes tens of microseconds for each call, so these loops read its arrays directly.
A matrix must come from `compact` or `unpack_sparse`, which fix the types of those arrays.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows, compact
from causpref.compiled import (
    Codes,
    Doubles,
    Doubles2,
    Ints,
    Singles,
    StridedDoubles2,
    WrittenDoubles2,
    kernel,
    subroutine,
)
from causpref.distinct import Distinct, empty_table, numbered, slot_of

WHOLE_ROW = 2**40  # as a limit on the entries that are read of one row


class Entries(NamedTuple):
    """The stored entries of `matrix[rows][:, columns]`."""

    row: Rows  # of each: an index into `rows`
    column: Rows  # an index into `columns`
    value: Floats


def row_sums(
    matrix: sparse.csr_array, rows: Rows, weights: Floats, most: int = WHOLE_ROW
) -> tuple[Distinct, Floats]:
    """`weights @ matrix[rows]`, for weights [sums, rows]: the columns with an entry, and [sums, columns].

    Only the first `most` entries of each row are read.
    """
    return row_sums_of_each([matrix], rows, weights, most)


def row_sums_of_each(
    matrices: Sequence[sparse.csr_array], rows: Rows, weights: Floats, most: int = WHOLE_ROW
) -> tuple[Distinct, Floats]:
    """`row_sums` for matrices that have the same entries in the same order: [matrices × sums, columns]."""
    first = matrices[0]
    table, columns, column_of_entry = _columns_read(first.indptr, first.indices, first.shape[1], rows, most)
    sums = np.empty((len(matrices) * len(weights), len(columns)))
    for n, matrix in enumerate(matrices):
        _sum_rows(sums, n * len(weights), first.indptr, matrix.data, rows, weights, most, column_of_entry)
    return Distinct(table, columns), sums


def entries(matrix: sparse.csr_array, rows: Rows, columns: Rows) -> Entries:
    """The entries where these rows meet these columns. No column may be named twice."""
    return Entries(*_entries(matrix.indptr, matrix.indices, matrix.data, rows, columns))


def block(matrix: sparse.csr_array, rows: Rows, columns: Rows) -> Floats:
    """[columns, rows]: a small part of the matrix, dense and transposed."""
    return _block(matrix.indptr, matrix.indices, matrix.data, rows, columns)


@subroutine
def values_at(data: Floats, positions: Rows) -> Floats:
    """Zero at the position -1."""
    values = np.zeros(positions.shape)
    for row in range(len(positions)):
        for column in range(positions.shape[1]):
            if positions[row, column] >= 0:
                values[row, column] = data[positions[row, column]]
    return values


@kernel
def split_values(values: Doubles, ties: StridedDoubles2, weights: Doubles) -> Floats:
    """[items, events]: each item's value, divided in proportion to each event's tie to it times its weight.

    An event of negative weight gets a negative share.
    """
    shares = np.empty(ties.shape)
    for item in range(len(values)):
        total = 1e-30
        for event in range(len(weights)):
            shares[item, event] = ties[item, event] * weights[event]
            total += abs(shares[item, event])
        for event in range(len(weights)):
            shares[item, event] *= values[item] / total
    return shares


def largest_first(matrix: sparse.csr_array) -> sparse.csr_array:
    """The same matrix with each row's entries in descending order, for `row_sums` to read only the first."""
    row_of_entry = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    order = np.lexsort((-matrix.data, row_of_entry))
    return compact(sparse.csr_array((matrix.data[order], matrix.indices[order], matrix.indptr), matrix.shape))


@kernel
def _columns_read(
    indptr: Codes, indices: Codes, width: int, rows: Ints, most: int
) -> tuple[Rows, Rows, Rows]:
    """As `numbered`, for the columns of the first `most` entries of each row.

    Its arrays are as small as they can be, since they would push the rest of a request out of the cache.
    """
    entry_count = 0
    for row in rows:
        entry_count += min(indptr[row + 1] - indptr[row], most)
    table = empty_table(min(entry_count, width))
    columns = np.empty(min(entry_count, width), np.int64)
    column_of_entry = np.empty(entry_count, np.int32)
    column_count = 0
    read = 0
    for row in rows:
        for column in indices[indptr[row] : min(indptr[row + 1], indptr[row] + most)]:
            slot = slot_of(table, columns, column)
            if table[slot] < 0:
                table[slot] = column_count
                columns[column_count] = column
                column_count += 1
            column_of_entry[read] = table[slot]
            read += 1
    return table, columns[:column_count], column_of_entry


@kernel
def _sum_rows(
    sums: WrittenDoubles2,
    first_sum: int,
    indptr: Codes,
    data: Singles,
    rows: Ints,
    weights: Doubles2,
    most: int,
    column_of_entry: Codes,
) -> None:
    """Fill as many rows of `sums` as `weights` has, from `first_sum` on."""
    for which in range(len(weights)):
        total = sums[first_sum + which]
        total[:] = 0
        read = 0
        for n in range(len(rows)):
            values = data[indptr[rows[n]] : min(indptr[rows[n] + 1], indptr[rows[n]] + most)]
            columns = column_of_entry[read : read + len(values)]
            weight = weights[which, n]
            if weight != 0:
                for entry in range(len(values)):
                    total[np.uint32(columns[entry])] += weight * values[entry]  # unsigned is quicker
            read += len(values)


@kernel
def _block(indptr: Codes, indices: Codes, data: Singles, rows: Ints, columns: Ints) -> Floats:
    return values_at(data, positions(indptr, indices, rows, columns))


@subroutine
def positions(indptr: Rows, indices: Rows, rows: Rows, columns: Rows) -> Rows:
    """[columns, rows]: where each entry stands in the matrix's data; -1 where there is none."""
    table, keys, key_of_column = numbered(columns)
    found = np.full((len(keys), len(rows)), -1)
    for n in range(len(rows)):
        for entry in range(indptr[rows[n]], indptr[rows[n] + 1]):
            key = table[slot_of(table, keys, indices[entry])]
            if key >= 0:
                found[key, n] = entry
    return found[key_of_column]


@kernel
def _entries(
    indptr: Codes, indices: Codes, data: Singles, rows: Ints, columns: Ints
) -> tuple[Rows, Rows, Floats]:
    table, keys, _ = numbered(columns)
    most = 0
    for row in rows:
        most += min(indptr[row + 1] - indptr[row], len(keys))
    row_indices = np.empty(most, np.int64)
    column_indices = np.empty(most, np.int64)
    values = np.empty(most)
    count = 0
    for n in range(len(rows)):
        for entry in range(indptr[rows[n]], indptr[rows[n] + 1]):
            column = table[slot_of(table, keys, indices[entry])]
            if column >= 0:
                row_indices[count] = n
                column_indices[count] = column
                values[count] = data[entry]
                count += 1
    return row_indices[:count], column_indices[:count], values[:count]
