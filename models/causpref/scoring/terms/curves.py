"""Terms that are sums of learned curves, each of one signal such as a distance or a count."""

import copy
from abc import abstractmethod
from collections.abc import Iterable
from typing import Self

import numpy as np

from causpref.arrays import Floats, Rows, Weights, section
from causpref.compiled import Doubles, Doubles2, kernel, subroutine
from causpref.data.schema import Schema, TermSpec
from causpref.distinct import Distinct
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import Term, TermScores, Users
from causpref.scoring.terms.situations import SITUATIONS, gains_by_situation
from causpref.scoring.terms.sparse import SparseScores, UserItems

_ONE = np.ones(1)
_WIDEST = 50.0  # a straight line reaches this far either side of zero


class Curves:
    """Piecewise linear between knots and flat beyond them. A signal that is NaN adds nothing."""

    def __init__(self, knots: Floats, heights: Floats, gains: Floats) -> None:
        self.knots = knots  # [signals, knots]
        self.heights = heights  # [signals, knots]
        self.gains = gains  # [situations, signals]

    @classmethod
    def straight(cls, slopes: Iterable[float]) -> "Curves":
        """Lines through zero, with one slope for each signal."""
        heights = np.outer(list(slopes), [-_WIDEST, _WIDEST])
        knots = np.tile([-_WIDEST, _WIDEST], (len(heights), 1))
        return cls(knots, heights, np.ones((SITUATIONS, len(heights))))

    @classmethod
    def stored(cls, arrays: Weights, signals: int) -> "Curves":
        """A checkpoint from before a term had its last signals gets flat curves for those."""
        added = ((0, signals - len(arrays["knots"])), (0, 0))
        knots, heights, gains = (
            np.pad(arrays[name].astype(np.float64), added) for name in ("knots", "heights", "gains")
        )
        return cls(knots, heights, gains_by_situation(gains))

    def __call__(self, signals: Floats, situation: int = 0) -> Floats:
        """[items]: the sum for signals [signals, items], for a user in this situation."""
        return _summed(signals, self.knots, self.heights, self.gains[situation])

    def heights_at(self, signal: Floats) -> Floats:
        """Of a term with one signal, before its gain. The signal may have any shape."""
        return _summed(signal.reshape(1, -1), self.knots, self.heights, _ONE).reshape(signal.shape)

    def gains_of(self, users: Users) -> Floats:
        """[users, signals]"""
        return self.gains.take(users.situations, 0)


@kernel
def _summed(signals: Doubles2, knots: Doubles2, heights: Doubles2, gains: Doubles) -> Floats:
    return summed(signals, knots, heights, gains)


@subroutine
def summed(signals: Floats, knots: Floats, heights: Floats, gains: Floats) -> Floats:
    """[items]. Each curve is summed as its first height plus a ramp between each two knots, to vectorise."""
    total = np.zeros(signals.shape[1])
    for curve in range(len(signals)):
        signal = signals[curve]
        start = gains[curve] * heights[curve, 0]
        if start != 0:
            for n in range(len(signal)):
                total[n] += 0.0 if np.isnan(signal[n]) else start
        for knot in range(knots.shape[1] - 1):
            low = knots[curve, knot]
            width = knots[curve, knot + 1] - low
            rise = gains[curve] * (heights[curve, knot + 1] - heights[curve, knot])
            if rise == 0 or width == 0:
                continue
            slope = rise / width
            for n in range(len(signal)):
                along = signal[n] - low
                along = along if along > 0 else 0.0  # which a NaN is not
                total[n] += slope * (along if along < width else width)
    return total


class CurveTerm(Term):
    """A term with a curve for each signal of `SLOPES`. Before they are fitted, the curves are straight."""

    def __init__(self, spec: TermSpec, arrays: Weights, catalogue: Catalogue) -> None:
        self.spec = spec
        if "knots" in arrays:
            self.curves = Curves.stored(arrays, len(self.SLOPES))
        else:
            self.curves = Curves.straight(self.SLOPES.values())
        self._open(arrays, catalogue)
        self._follow(catalogue)

    @classmethod
    def open(cls, spec: TermSpec, schema: Schema, weights: Weights, catalogue: Catalogue) -> Self:
        return cls(spec, section(weights, f"terms.{spec.name}"), catalogue)

    def over(self, catalogue: Catalogue) -> Self:
        changed = copy.copy(self)
        changed._follow(catalogue)
        return changed

    @abstractmethod
    def scores(self, users: Users) -> "CurveScores | None": ...

    def values_of(self, signals: Floats, situation: int) -> Floats:
        """[items]: the term's values for signals [signals, items], for a user in this situation."""
        return self.curves(signals, situation)

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        """Take what does not change with the catalogue."""

    def _follow(self, catalogue: Catalogue) -> None:
        """Take what does change with it."""
        self.catalogue = catalogue


class CurveScores(TermScores):
    @abstractmethod
    def signals(self, rows: Rows) -> Floats:
        """[signals, items] for the first user: what the curves read, and what training fits them to."""


class SparseCurveScores(SparseScores, CurveScores):
    """For a term that has signals for only a few items of each user."""

    def __init__(self, term: CurveTerm, by_user: dict[int, tuple[Distinct, Floats]], users: Users) -> None:
        """`by_user` has the items of each user who has any, and their signals [signals, items]."""
        valued = [
            UserItems(user, items, term.values_of(signals, users.situations[user]))
            for user, (items, signals) in by_user.items()
        ]
        super().__init__(valued, len(users))
        self._first_items, self._first_signals = next(iter(by_user.values()))

    def signals(self, rows: Rows) -> Floats:
        indices = self._first_items.find(rows)
        return np.where(indices < 0, np.nan, self._first_signals.take(indices, 1))
