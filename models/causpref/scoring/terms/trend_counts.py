"""Items' decayed counts of events, and their ages."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.distinct import distinct

_HALF_LIVES = 40  # after so many, an event is forgotten
_NO_NUMBERS = np.zeros(0)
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


class LiveCounts:
    """Counts as they stood `earlier`, and the few events since. Making one costs nothing for each item."""

    def __init__(
        self,
        earlier: Counts,
        half_lives: Sequence[float],
        times: Floats = _NO_NUMBERS,
        rows: Rows = _NO_ROWS,
        weights: Floats = _NO_NUMBERS,
    ) -> None:
        self.earlier = earlier
        self.touched, places = distinct(rows)
        self._half_lives = half_lives
        self._events = len(times)
        if self._events:
            self._of_touched = earlier.at(self.touched.rows).after(times, places, weights, half_lives)

    def at(self, items: Rows) -> Counts:
        if not self._events:
            return self.earlier.at(items)
        counts = self.earlier.at(items).aged(self._events, self._half_lives)
        places = self.touched.find(items)
        (found,) = (places >= 0).nonzero()
        counts.decayed[:, found], counts.ages[found] = self._of_touched.at(places[found])
        return counts

    def every(self, size: int) -> Counts:
        return self.at(np.arange(size)) if self._events else self.earlier.padded(size)
