"""Picking each user's best few from arrays of scores.

A scan's rough scores go through `shortlist`. Its few rows are then scored exactly, and ordered by `best`.
"""

from heapq import heappop, heappush, heapreplace

import numpy as np

from causpref.arrays import SCALE, Floats, Rows
from causpref.compiled import Doubles, Doubles2, Ints, Ints2, Singles2, WrittenSingles2, kernel, subroutine

ROUNDING = 2e-5  # single precision cannot order scores closer than this, relative to their size


@subroutine
def kth_largest(scores: Floats, k: int) -> float:
    """The kth largest of single-precision scores; hugely negative if fewer than k are finite."""
    least = np.float32(-1e30)
    heap = [least] * max(k, 1)
    for n in range(len(scores)):
        if scores[n] > least:
            heapreplace(heap, scores[n])
            least = heap[0]
    return float(least)


@kernel
def shortlist(scores: Singles2, rows: Ints, k: int, error_bound: float) -> tuple[Rows, Floats]:
    """Each user's rows whose finite scores may be among the best k, padded with -1; and the kth score."""
    users, size = scores.shape
    lasts = np.empty(users)
    floors = np.empty(users, np.float32)
    widest = 0
    for user in range(users):
        user_scores = scores[user]
        least = kth_largest(user_scores, min(k, size))
        floor = np.float32(least - ROUNDING * max(abs(least), 1) - 2 * error_bound)
        count = 0
        for n in range(size):
            count += user_scores[n] >= floor
        lasts[user] = least
        floors[user] = floor
        widest = max(widest, count)
    found = np.full((users, widest), -1, np.int64)
    for user in range(users):
        user_scores = scores[user]
        floor = floors[user]
        count = 0
        for n in range(size):
            if user_scores[n] >= floor:
                found[user, count] = rows[n]
                count += 1
    return found, lasts


@kernel
def best(scores: Doubles2, rows: Ints2, k: int, split: int, posted_order: Doubles) -> tuple[Rows, Floats]:
    """Each user's best k rows and their rounded scores, with ties in the order of ids; padded with -1 and −∞.

    A row that is repeated at once counts once. `split` and `posted_order` are the catalogue's.
    """
    users, size = scores.shape
    k = min(k, size)
    found = np.full((users, k), -1, np.int64)
    values = np.full((users, k), -np.inf)
    for user in range(users):
        heap = [(0.0, 0.0, 0)][:0]  # empty, with a type that Numba can see
        previous = -1
        for n in range(size):
            row = rows[user, n]
            value = np.rint(scores[user, n] * SCALE) / SCALE
            is_new = row >= 0 and row != previous
            if is_new and value > -np.inf and (len(heap) < k or value >= heap[0][0]):
                id_order = posted_order[row - split] if row >= split else float(row)
                heappush(heap, (value, -id_order, -row))
                if len(heap) > k:
                    heappop(heap)
            previous = row
        while heap:
            value, _, row = heappop(heap)
            found[user, len(heap)] = -row
            values[user, len(heap)] = value
    return found, values


@kernel
def strike_out(scores: WrittenSingles2, user: int, rows: Ints, excluded: Ints) -> None:
    """In scores of ascending rows, set those of one user's excluded items to −∞."""
    for row in excluded:
        index = np.searchsorted(rows, row)
        if index < len(rows) and rows[index] == row:
            scores[user, index] = -np.inf
