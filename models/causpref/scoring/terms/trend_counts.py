"""Items' decayed counts of events, and their ages."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.distinct import Distinct, distinct

_HALF_LIVES = 40  # after so many, an event is forgotten
_NO_ROWS = np.zeros(0, np.int64)


class Counts(NamedTuple):
    decayed: Floats  # [half-lives + 1, items]; the last never decays
    ages: Floats  # [items]: events since each one's first; NaN before that

    def at(self, items: Rows) -> "Counts":
        """An item beyond the last has had no event."""
        decayed = self.decayed.take(items, 1, mode="clip")
        ages = self.ages.take(items, mode="clip")
        if len(beyond := (items >= len(self.ages)).nonzero()[0]):
            decayed[:, beyond] = 0
            ages[beyond] = np.nan
        return Counts(decayed, ages)

    def padded(self, size: int) -> "Counts":
        return self if size == len(self.ages) else self.at(np.arange(size))

    def aged(self, events: int, half_lives: Sequence[float]) -> "Counts":
        """After so many events on other items."""
        fading = np.array([*([0.5 ** (events / life)] for life in half_lives), [1]])
        return Counts(self.decayed * fading, self.ages + events)

    def after(self, times: Floats, rows: Rows, weights: Floats, half_lives: Sequence[float]) -> "Counts":
        """With further events, in time order. Those of one moment have one age."""
        since = len(times) - times.searchsorted(times, "right")
        size = len(self.ages)
        decayed, ages = self.aged(len(times), half_lives)
        for counts, life in zip(decayed, half_lives, strict=False):
            recent = slice(-int(_HALF_LIVES * life), None)
            counts += np.bincount(rows[recent], weights[recent] * np.exp2(since[recent] / -life), size)
        decayed[-1] += np.bincount(rows, weights, size)
        firsts = np.isnan(ages[rows])
        np.fmax.at(ages, rows[firsts], since[firsts])
        return Counts(decayed, ages)

    def after_blocks(self, blocks: Sequence["CountedBlock"], half_lives: Sequence[float]) -> "Counts":
        """The same as `after` the events of these blocks, which are in time order."""
        later = sum(block.events for block in blocks)
        total = self.aged(later, half_lives)
        for block in blocks:
            later -= block.events
            _add(total, block.items.rows, block.counts.aged(later, half_lives))
        return total


class CountedBlock(NamedTuple):
    """What some consecutive events add to the counts, as of the last of them."""

    events: int
    items: Distinct
    counts: Counts  # of those items

    @classmethod
    def of(cls, times: Floats, rows: Rows, weights: Floats, half_lives: Sequence[float]) -> "CountedBlock":
        items, indices = distinct(rows)
        size = len(items.rows)
        nothing = Counts(np.zeros((len(half_lives) + 1, size)), np.full(size, np.nan))
        return cls(len(times), items, nothing.after(times, indices, weights, half_lives))


class LiveCounts:
    """Counts as they stood `earlier`, and the few events since. Making one costs nothing for each item."""

    def __init__(
        self, earlier: Counts, half_lives: Sequence[float], latest: CountedBlock | None = None
    ) -> None:
        self.earlier = earlier
        self.touched = _NO_ROWS if latest is None else latest.items.rows
        self._half_lives = half_lives
        self._latest = latest if len(self.touched) else None

    def at(self, items: Rows) -> Counts:
        if self._latest is None:
            return self.earlier.at(items)
        counts = self.earlier.at(items).aged(self._latest.events, self._half_lives)
        indices = self._latest.items.find(items)
        (found,) = (indices >= 0).nonzero()
        _add(counts, found, self._latest.counts.at(indices[found]))
        return counts

    def every(self, size: int) -> Counts:
        return self.earlier.padded(size) if self._latest is None else self.at(np.arange(size))


def _add(total: Counts, items: Rows, counts: Counts) -> None:
    """In place. Both are as of one moment, and the items are distinct."""
    for total_row, row in zip(total.decayed, counts.decayed, strict=True):
        total_row[items] += row
    total.ages[items] = np.fmax(total.ages[items], counts.ages)
