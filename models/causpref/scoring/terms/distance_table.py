"""A distance curve as a look-up table, for the scans and searches that need only rough values.

The table is indexed by the leading bits of a squared chord in single precision, which spares a logarithm.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.compiled import (
    Bytes2,
    Doubles,
    Doubles2,
    Doubles3,
    Ints,
    Ints2,
    Singles,
    Singles2,
    WrittenSingles2,
    kernel,
)
from causpref.retrieval.locations import Nearby
from causpref.retrieval.segment import Segment
from causpref.retrieval.selection import kth_largest

_DROPPED_BITS = 16  # of a single-precision number
_SINGLE_ERROR = 1.1e-7  # of a chord between two points held in single precision
_LARGEST_SQUARE = 4  # of a chord of the unit sphere


class Screened(NamedTuple):
    """The near items that NeuMF and distance together rate best."""

    rows: Rows  # [users, items], padded with -1
    dropped: Floats  # [users]: the most that a near item which was not kept can have
    last: Floats  # [users]: what a third of those kept reach, which is about what a list's last item has


class DistanceTable:
    """Its methods take each user's gain as [users, 1]."""

    def __init__(self, curve: Callable[[Floats], Floats]) -> None:
        """`curve` gives the heights at squared chords, and zero at NaN."""
        leading_bits = np.arange(2 ** (31 - _DROPPED_BITS), dtype=np.uint32) << _DROPPED_BITS
        singles = leading_bits.view(np.float32)
        with np.errstate(invalid="ignore"):
            squares = np.where(np.isfinite(singles), singles.astype(np.float64), np.nan)
        heights = curve(squares)
        self._heights = heights.astype(np.float32)

        possible = squares <= _LARGEST_SQUARE + 0.1
        between_entries = np.abs(np.diff(heights[possible])).max()
        from_rounding = np.abs(curve((np.sqrt(squares) + _SINGLE_ERROR) ** 2) - heights)[possible].max()
        self.error = float(between_entries + from_rounding)

        # The most that the curve has at each entry or beyond it.
        from_the_far_end = np.where(possible, heights, -np.inf)[::-1]
        self._peaks = np.maximum.accumulate(from_the_far_end)[::-1] + self.error

    def add(self, total: Floats, rows: slice, segment: Segment, origins: Floats, gains: Floats) -> None:
        """Add rough values to the totals [users, rows] of those rows that are in the segment."""
        _add_looked_up(
            total, rows.start - segment.start, segment.locations.axes, origins, self._heights, gains
        )

    def upper_bounds(self, nearby: Nearby, segment: Segment, gains: Floats) -> Floats:
        """[users]: the most that an item of the segment can have, if it is not among those `nearby`."""
        return _upper_bounds(nearby.reach, self._peaks, gains, segment.locations.has_all)

    def screen(self, nearby: Nearby, segment: Segment, queries: Floats, gains: Floats, most: int) -> Screened:
        """Up to `most` of the items `nearby`, by their distance and their product with NeuMF's `queries`."""
        codes, steps = segment.quantised_by_location
        indices = segment.locations.tree.indices
        return Screened(
            *_screen(
                nearby.positions,
                nearby.squares,
                indices,
                segment.start,
                codes,
                steps,
                queries,
                self._heights,
                gains,
                most,
            )
        )


@kernel
def _screen(
    positions: Ints2,
    squares: Singles2,
    indices: Ints,
    start: int,
    codes: Bytes2,
    steps: Doubles,
    queries: Doubles2,
    heights: Singles,
    gains: Doubles2,
    most: int,
) -> tuple[Rows, Floats, Floats]:
    found = np.full((len(queries), most), -1, np.int64)
    dropped = np.empty(len(queries))
    last = np.empty(len(queries))
    weights = np.empty(len(steps), np.float32)
    rough = np.empty(positions.shape[1], np.float32)
    for user in range(len(queries)):
        error = 0.0  # from the vectors' being held as bytes
        for column in range(len(steps)):
            weights[column] = queries[user, column] * steps[column]
            error += 0.501 * abs(weights[column])

        bits = squares[user].view(np.uint32)
        count = 0
        while count < len(rough) and positions[user, count] >= 0:
            vector = codes[positions[user, count]]
            product = np.float32(0)
            for column in range(len(weights)):
                product += weights[column] * np.float32(vector[column])
            rough[count] = product + gains[user, 0] * heights[bits[count] >> _DROPPED_BITS]
            count += 1

        threshold = kth_largest(rough[:count], most + 1)
        kept = 0
        for n in range(count):
            if rough[n] > threshold:
                found[user, kept] = indices[positions[user, n]] + start
                kept += 1
        dropped[user] = threshold + error
        last[user] = kth_largest(rough[:count], most // 3)
    return found, dropped, last


@kernel
def _upper_bounds(reach: Doubles, peaks: Doubles, gains: Doubles2, has_all: int) -> Floats:
    """Any other item is beyond the reach, or has no location and gets nothing."""
    upper_bounds = np.zeros(len(reach))
    for user in range(len(reach)):
        if reach[user] < np.inf:
            peak = peaks[np.float32(min(reach[user], _LARGEST_SQUARE)).view(np.int32) >> _DROPPED_BITS]
            upper_bounds[user] = gains[user, 0] * (peak if has_all else max(peak, 0))
    return upper_bounds


@kernel
def _add_looked_up(
    total: WrittenSingles2, start: int, axes: Singles2, origins: Doubles3, heights: Singles, gains: Doubles2
) -> None:
    """`total` begins at the segment's item `start`, which may lie before or after the segment."""
    low = max(start, 0)
    high = min(start + total.shape[1], axes.shape[1])
    if low >= high:
        return
    xs = axes[0, low:high]
    ys = axes[1, low:high]
    zs = axes[2, low:high]
    least = np.empty(high - low, np.float32)
    bits = least.view(np.uint32)
    for user in range(len(origins)):
        least[:] = np.inf  # whose entry in the table is zero
        for origin in origins[user]:
            x = np.float32(origin[0])
            y = np.float32(origin[1])
            z = np.float32(origin[2])
            for n in range(len(least)):
                dx = xs[n] - x
                dy = ys[n] - y
                dz = zs[n] - z
                square = dx * dx + dy * dy + dz * dz
                least[n] = square if square < least[n] else least[n]
        user_total = total[user, low - start : high - start]
        gain = np.float32(gains[user, 0])
        for n in range(len(least)):
            user_total[n] += gain * heights[bits[n] >> _DROPPED_BITS]
