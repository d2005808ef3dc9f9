"""Terms that are sums of learned curves, each of one signal such as a distance or a count."""

import copy
from abc import abstractmethod
from typing import ClassVar, NamedTuple, Self

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.data.schema import TermSpec
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.scoring.terms.base import Term, TermScores, Users

LENGTHS = (0, 1, 8, 64, 512)  # a gain is learned for histories of these lengths, and interpolated between
_GAINS_AT = np.log1p(LENGTHS)
_SPARSE_DEPTH = 16  # a sparse term offers all its items, up to this many times the search's depth


def gains_by_length(gains: Floats) -> Floats:
    """[longest + 1, signals] from gains [signals, LENGTHS]."""
    lengths = np.log1p(np.arange(LENGTHS[-1] + 1))
    return np.column_stack([np.interp(lengths, _GAINS_AT, gain) for gain in gains])


class Curves:
    """Piecewise linear between knots and flat beyond them. A signal that is NaN adds nothing."""

    def __init__(self, knots: Floats, heights: Floats, gains: Floats) -> None:
        self.knots, self.heights = knots, heights  # [signals, knots]
        self.gains = gains  # [lengths of history, signals]
        # Laid end to end, the curves are one, and a single interpolation serves all the signals.
        self._shifts = np.c_[np.arange(len(knots))] * (np.ptp(knots) + 1)
        self._line = ((knots + self._shifts).ravel(), heights.ravel())

    def __call__(self, signals: Floats, length: int = 0) -> Floats:
        """[items]: the sum for signals [signals, items], after a history of this length."""
        within = np.minimum(np.maximum(signals, self.knots[:, :1]), self.knots[:, -1:])
        parts = np.interp(within + self._shifts, *self._line)
        parts[np.isnan(parts)] = 0
        total: Floats = self.gains[min(length, LENGTHS[-1])] @ parts
        return total


class CurveTerm(Term):
    """Before it is fitted, each curve is the straight line of `SLOPES`. One that starts rising stays so."""

    SLOPES: ClassVar[dict[str, float]]  # by signal

    def __init__(self, spec: TermSpec, arrays: Weights, catalogue: Catalogue) -> None:
        ends = np.tile([-50.0, 50.0], (len(self.SLOPES), 1))
        straight = {
            "knots": ends,
            "heights": ends * np.c_[list(self.SLOPES.values())],
            "gains": np.ones((len(ends), len(LENGTHS))),
        }
        knots, heights, gains = (
            np.array(arrays.get(name, line), np.float64) for name, line in straight.items()
        )
        self.spec, self.curves = spec, Curves(knots, heights, gains_by_length(gains))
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
    def signals(self, rows: Rows | slice) -> Floats:
        """[signals, items] for the first user: what the curves read, and what training fits them to."""


class OwnItems(NamedTuple):
    """The few items that a term has a value for, for one user."""

    rows: Rows  # ascending
    signals: Floats  # [signals, items]
    values: Floats
    peak: float


class SparseScores(CurveScores):
    """Of a term that is zero for most items."""

    def __init__(self, own: dict[int, OwnItems], users: int) -> None:
        self._own, self._users = own, users

    def values(self, rows: Rows | slice) -> Floats:
        each = not isinstance(rows, slice) and rows.ndim == 2
        values = np.zeros((self._users, _width(rows)))
        for user, own in self._own.items():
            places, found = locate(own.rows, rows[user] if each else rows)  # type: ignore[index]
            values[user, places] = own.values[found]
        return values

    def signals(self, rows: Rows | slice) -> Floats:
        own = self._own[0]
        places, found = locate(own.rows, rows)
        signals = np.full((len(own.signals), _width(rows)), np.nan)
        signals[:, places] = own.signals[:, found]
        return signals

    def candidates(self, depth: int) -> Candidates:
        offered = {
            user: own.rows for user, own in self._own.items() if len(own.rows) <= _SPARSE_DEPTH * depth
        }
        rows, ceiling = (
            np.full((self._users, max(map(len, offered.values()), default=0)), -1),
            np.zeros(self._users),
        )
        for user, own in self._own.items():
            if user in offered:
                rows[user, : len(own.rows)] = own.rows
            else:
                ceiling[user] = max(own.peak, 0)
        return Candidates(rows, ceiling)


def _width(rows: Rows | slice) -> int:
    return int(rows.stop - rows.start) if isinstance(rows, slice) else rows.shape[-1]


def locate(own: Rows, rows: Rows | slice) -> tuple[Rows, Rows | slice]:
    """The places among `rows` of those in the ascending `own`, and their places in `own`."""
    if isinstance(rows, slice):
        found = slice(*own.searchsorted((rows.start, rows.stop)).tolist())
        return own[found] - rows.start, found
    nearest = own.searchsorted(rows)
    (places,) = (own.take(nearest, mode="clip") == rows).nonzero() if len(own) else (nearest[:0],)
    return places, nearest[places]
