"""Terms that are sums of learned curves, each of one signal such as a distance or a count."""

import copy
from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.compiled import Doubles, Doubles2, kernel, subroutine
from causpref.data.schema import TermSpec
from causpref.distinct import Distinct
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import Term, TermScores, Users
from causpref.scoring.terms.sparse import OwnItems, SparseScores

LENGTHS = (0, 1, 8, 64, 512)  # a gain is learned for histories of these lengths, and interpolated between
_GAINS_AT = np.log1p(LENGTHS)
_ONE = np.ones(1)


def gains_by_length(gains: Floats) -> Floats:
    """[longest + 1, signals] from gains [signals, LENGTHS]."""
    lengths = np.log1p(np.arange(LENGTHS[-1] + 1))
    return np.column_stack([np.interp(lengths, _GAINS_AT, gain) for gain in gains])


class Curves:
    """Piecewise linear between knots and flat beyond them. A signal that is NaN adds nothing."""

    def __init__(self, knots: Floats, heights: Floats, gains: Floats) -> None:
        self.knots, self.heights = knots, heights  # [signals, knots]
        self.gains = gains  # [lengths of history, signals]

    def __call__(self, signals: Floats, length: int = 0) -> Floats:
        """[items]: the sum for signals [signals, items], after a history of this length."""
        return _summed(signals, self.knots, self.heights, self.gains[min(length, LENGTHS[-1])])

    def heights_at(self, signal: Floats) -> Floats:
        """Of a term with one signal, before its gain. The signal may have any shape."""
        return _summed(signal.reshape(1, -1), self.knots, self.heights, _ONE).reshape(signal.shape)

    def gains_of(self, users: Users) -> Floats:
        """[users, signals]"""
        if len(users.histories) == 1:
            return self.gains[None, min(users.histories[0].length, LENGTHS[-1])]
        return self.gains.take([history.length for history in users.histories], 0, mode="clip")


@kernel
def _summed(signals: Doubles2, knots: Doubles2, heights: Doubles2, gains: Doubles) -> Floats:
    return summed(signals, knots, heights, gains)


@subroutine
def summed(signals: Floats, knots: Floats, heights: Floats, gains: Floats) -> Floats:
    """A curve is its first height and a ramp for each stretch between knots, which can be vectorised."""
    total = np.zeros(signals.shape[1])
    for curve in range(len(signals)):
        signal = signals[curve]
        for knot in range(knots.shape[1] - 1):
            low = knots[curve, knot]
            width = knots[curve, knot + 1] - knots[curve, knot]
            slope = gains[curve] * (heights[curve, knot + 1] - heights[curve, knot]) / width if width else 0.0
            start = 0.0 if knot else gains[curve] * heights[curve, 0]
            for n in range(len(total)):
                along = signal[n] - low
                along = 0.0 if along < 0 else width if along > width else along
                total[n] += 0.0 if np.isnan(along) else start + slope * along
    return total


class CurveTerm(Term):
    """Before it is fitted, each curve is the straight line of `SLOPES`. One that starts rising stays so."""

    SLOPES: ClassVar[dict[str, float]]  # by signal
    IS_DENSE: ClassVar[bool] = False  # whether a user who has the signal for one item has it for all
    COUNTS: ClassVar[tuple[str, ...]] = ()  # the signals that can outgrow all that training saw

    def __init__(self, spec: TermSpec, arrays: Weights, catalogue: Catalogue) -> None:
        ends = np.tile([-50.0, 50.0], (len(self.SLOPES), 1))
        straight = {
            "knots": ends,
            "heights": ends * np.c_[list(self.SLOPES.values())],
            "gains": np.ones((len(ends), len(LENGTHS))),
        }
        knots, heights, gains = (
            np.array(arrays.get(name, line), np.float64, order="C") for name, line in straight.items()
        )
        self.spec = spec
        self.curves = Curves(knots, heights, gains_by_length(gains))
        self._open(arrays, catalogue)
        self._follow(catalogue)

    def over(self, catalogue: Catalogue) -> Self:
        changed = copy.copy(self)
        changed._follow(catalogue)
        return changed

    @abstractmethod
    def scores(self, users: Users) -> "CurveScores | None": ...

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        """Take what does not change with the catalogue."""

    def _follow(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue


class CurveScores(TermScores):
    @abstractmethod
    def signals(self, rows: Rows) -> Floats:
        """[signals, items] for the first user: what the curves read, and what training fits them to."""


class SparseCurveScores(SparseScores, CurveScores):
    def __init__(self, term: CurveTerm, own: dict[int, tuple[Distinct, Floats]], users: Users) -> None:
        """`own` has the items of each user who has any, and their signals."""
        valued = [
            OwnItems(user, items, term.curves(signals, users.histories[user].length))
            for user, (items, signals) in own.items()
        ]
        super().__init__(valued, len(users))
        _, self._signals = next(iter(own.values()))

    def signals(self, rows: Rows) -> Floats:
        places = self._own[0].items.find(rows)
        return np.where(places < 0, np.nan, self._signals.take(places, 1))
