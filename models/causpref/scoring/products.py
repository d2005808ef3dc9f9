"""Inner products of users' queries with items' vectors: exact for a few rows, and rough for a scan."""

import numpy as np

from causpref.arrays import Floats
from causpref.compiled import (
    Bytes2,
    Doubles,
    Doubles2,
    Ints2,
    Singles2,
    WrittenDoubles2,
    WrittenSingles2,
    kernel,
)


@kernel
def write_products(
    values: WrittenDoubles2, rows: Ints2, first: int, vectors: Singles2, queries: Doubles2
) -> None:
    """Inner products in double precision, for the rows of the segment that begins at `first`."""
    for user in range(len(queries)):
        user_rows = rows[user % len(rows)]
        for n in range(len(user_rows)):
            row = user_rows[n] - first
            if 0 <= row < len(vectors):
                total = 0.0
                for column in range(vectors.shape[1]):
                    total += vectors[row, column] * queries[user, column]
                values[user, n] = total


@kernel
def add_byte_products(
    values: WrittenSingles2, start: int, codes: Bytes2, steps: Doubles, queries: Doubles2
) -> float:
    """Add one user's products with a segment's vectors held as bytes, and give the most that any is off by.

    `values` begins at the segment's item `start`, which may lie before or after the segment.
    """
    low = max(start, 0)
    high = min(start + values.shape[1], codes.shape[1])
    totals = values[0, low - start : high - start]
    count = 0
    # The columns that the query has a weight for. Weights of zero fill up the last four.
    columns = np.zeros(len(codes) + 3, np.int64)
    weights = np.zeros(len(codes) + 3, np.float32)
    for column in range(len(codes)):
        weights[count] = queries[0, column] * steps[column]
        columns[count] = column
        count += weights[count] != 0
    for first in range(0, count, 4):  # four at a time, so that `totals` is read and written less often
        a, b, c, d = weights[first : first + 4]
        of_a = codes[columns[first], low:high]
        of_b = codes[columns[first + 1], low:high]
        of_c = codes[columns[first + 2], low:high]
        of_d = codes[columns[first + 3], low:high]
        for n in range(len(totals)):
            totals[n] += (
                a * np.float32(of_a[n])
                + b * np.float32(of_b[n])
                + c * np.float32(of_c[n])
                + d * np.float32(of_d[n])
            )
    return 0.501 * float(np.abs(weights).sum())


def inner_products(queries: Floats, vectors: Floats) -> Floats:
    """[users, items] from queries [users, d], and vectors [items, d] or [users, items, d]."""
    if vectors.ndim == 2:
        return queries.astype(vectors.dtype) @ vectors.T
    return (vectors @ queries[:, :, None])[:, :, 0]
