"""Distance: from where the user is, and from the nearest of the items that they chose lately."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.compiled import (
    Doubles2,
    Doubles3,
    Ints2,
    WrittenDoubles,
    WrittenDoubles2,
    WrittenInts,
    kernel,
    subroutine,
)
from causpref.data.history import History
from causpref.data.places import EARTH_KM, points_of
from causpref.data.schema import TermSpec
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.base import (
    FEATURE,
    HISTORY,
    Attribution,
    CausalPath,
    ScreeningScores,
    TermEdge,
    Users,
    diagonal,
    listed_rows,
)
from causpref.scoring.terms.curves import CurveScores, CurveTerm, summed
from causpref.scoring.terms.distance_table import DistanceTable, Screened

_DISTANCE_KM = "distance_km"
_KM_FROM_CHOSEN = "km_from_chosen"
_SOFT_KM = 0.1  # distances under this are much alike
_NEAREST = 128  # near items that are read, as a multiple of the search's depth
_FURTHER = 2  # times as many are read for a user whose list those do not seem to settle
_KEPT = 8  # of those, the candidates, also as a multiple of the depth
_VISITS = 10  # the latest events whose locations count


def log_distance(cosines: Floats) -> Floats:
    """The logarithm of the chord in km, softened near zero."""
    return _log_chord(2 * (1 - cosines))


@subroutine
def _log_chord(squares: Floats) -> Floats:
    signal: Floats = np.log(squares * EARTH_KM**2 + _SOFT_KM**2) / 2
    return signal


class _LocationTerm(CurveTerm):
    """A curve of the distance from an item to the nearest of a user's origins."""

    IS_DENSE = True
    path: CausalPath

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        catalogue.trained.locations.axes  # noqa: B018  worked out now, so that no request pays
        self.table = DistanceTable(lambda squares: self.curves.heights_at(_log_chord(squares)))

    def prepare(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            segment.quantised_by_location  # noqa: B018


class DistanceTerm(_LocationTerm):
    KIND = "distance"
    TITLE = "distance"
    PARENTS = (FEATURE,)
    VIAS: ClassVar = {
        _DISTANCE_KM: {
            "label": "{value} away",
            "clause": ": it is {value} away",
            "unit": "km",
            "replaces_value": True,
        }
    }
    RELATION: ClassVar = {"sign": "km", "legend": "how near the item is", "via": _DISTANCE_KM}
    SLOPES: ClassVar = {"km": -1.5}

    @classmethod
    def edge(cls, spec: TermSpec) -> TermEdge:
        """On each side a latitude and a longitude make one node."""
        node = spec.settings["node"]
        return TermEdge(f"user.{node}", f"item.{node}", cls.KIND)

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        super()._open(arrays, catalogue)
        self.path = CausalPath(FEATURE.kind, self.spec.settings["node"], _DISTANCE_KM)

    def scores(self, users: Users) -> "DistanceScores | None":
        latitude, longitude = self.spec.user_columns
        homes = points_of(users.features, (latitude, longitude))
        return DistanceScores(self, users, homes[:, None], None) if _any_known(homes) else None


class VisitedTerm(_LocationTerm):
    KIND = "visited"
    TITLE = "distance from places chosen before"
    PARENTS = (HISTORY,)
    VIAS: ClassVar = {
        _KM_FROM_CHOSEN: {
            "label": "{value} from a place chosen before",
            "clause": ", as it is {value} from the nearest place that they chose lately",
            "unit": "km",
        }
    }
    SLOPES: ClassVar = {"km": -0.5}

    path = CausalPath(HISTORY.kind, HISTORY.kind, _KM_FROM_CHOSEN)

    def scores(self, users: Users) -> "DistanceScores | None":
        visited = [self._visited(history) if history else [] for history in users.histories]
        if not (most := max(map(len, visited))):
            return None
        rows = np.array([user_rows + [-1] * (most - len(user_rows)) for user_rows in visited])
        origins = self.catalogue.points[rows]
        if len(rows) > 1:
            origins[rows < 0] = np.nan
        return DistanceScores(self, users, origins, rows[0]) if _any_known(origins) else None

    def _visited(self, history: History) -> list[int]:
        rejected = self.catalogue.remembered(history.rejected) if history.rejected else ()
        return [row for row in dict.fromkeys(history.liked(_VISITS)) if row not in rejected]


def _any_known(points: Floats) -> bool:
    """The first number is tried by itself, since that is quick and nearly always settles it."""
    return not math.isnan(points.item(0)) or not np.isnan(points).all()


class _Measured(NamedTuple):
    rows: Rows
    values: Floats  # [users, items]
    squares: Floats  # the first user's squared chords
    nearest: Rows  # which of their origins each chord starts at


class DistanceScores(CurveScores, ScreeningScores):
    def __init__(self, term: _LocationTerm, users: Users, origins: Floats, visited: Rows | None) -> None:
        """`origins` is [users, origins, 3], padded with NaN. `visited` has the items at the first user's."""
        super().__init__(len(origins))
        self._term = term
        self._origins = origins
        self._visited = visited
        self._gains = term.curves.gains_of(users)
        self.error_bound = term.table.error * max(self._gains.ravel().tolist())
        self._last: _Measured | None = None

    def add(self, total: Floats, rows: Rows) -> None:
        self._add(total, rows)

    def _add(self, total: Floats, rows: Rows) -> tuple[Floats, Rows]:
        """It also gives the `squares` and `nearest` of `_Measured`."""
        knots = self._term.curves.knots
        heights = self._term.curves.heights
        squares = np.empty(rows.shape[1])
        nearest = np.zeros(rows.shape[1], np.int64)
        for start, points in self._term.catalogue.points.parts:
            _add_exact(
                total, rows, start, points, self._origins, knots, heights, self._gains, squares, nearest
            )
        return squares, nearest

    def _measured(self, rows: Rows) -> _Measured:
        if self._last is None or self._last.rows is not rows:
            values = np.zeros((self._users, rows.shape[-1]))
            squares, nearest = self._add(values, listed_rows(rows))
            self._last = _Measured(rows, values, squares, nearest)
        return self._last

    def add_rough(self, total: Floats, rows: slice) -> None:
        for segment in self._term.catalogue.segments:
            self._term.table.add(total, rows, segment, self._origins, self._gains)

    def signals(self, rows: Rows) -> Floats:
        return _log_chord(self._measured(rows).squares[None])

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        nearby = segment.locations.nearest(self._origins, _NEAREST * depth)
        found = nearby.positions >= 0
        rows = np.full(found.shape, -1)
        rows[found] = segment.locations.tree.indices[nearby.positions[found]] + segment.start
        return Candidates(rows, self._term.table.upper_bounds(nearby, segment, self._gains))

    def candidates_with(
        self, queries: Floats, upper_bound: Floats, depth: int, segment: Segment, others: int
    ) -> Candidates:
        """A near item's rough score is cheap, as it lies beside its neighbours in memory."""
        table = self._term.table
        most = _KEPT * depth * max(others, 1)

        def search(users: Rows | slice, count: int) -> tuple[Screened, Floats]:
            """The best of so many near items, and the most that an item beyond those can have."""
            gains = self._gains[users]
            nearby = segment.locations.nearest(self._origins[users], count)
            screened = table.screen(nearby, segment, queries[users], gains, most)
            return screened, upper_bound[users] + table.upper_bounds(nearby, segment, gains)

        (rows, dropped, last), beyond = search(slice(None), _NEAREST * depth)
        (unsettled,) = (beyond > last).nonzero()
        if len(unsettled):  # looking further now is cheaper than a second attempt
            further, beyond[unsettled] = search(unsettled, _FURTHER * _NEAREST * depth)
            rows[unsettled] = further.rows
            dropped[unsettled] = further.dropped
        return Candidates(rows, np.maximum(beyond, dropped + self.error_bound))

    def attribution(self, rows: Rows) -> Attribution:
        path = self._term.path
        measured = self._measured(rows)
        shares = measured.values[:, :, None]
        squares = measured.squares.tolist()

        def kilometres(item: int) -> float | None:
            if math.isnan(squares[item]):
                return None
            angle = 2 * math.asin(min(math.sqrt(squares[item]) / 2, 1))
            return round(1000 * EARTH_KM * angle) / 1000

        return Attribution((path,), shares, [kilometres])

    def events(self, kind: str, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != HISTORY.kind or self._visited is None:
            return None
        measured = self._measured(rows)
        return self._visited.take(measured.nearest), diagonal(measured.values[0])

    def tie(self, rows: Rows, item: int, event_row: int) -> str | None:
        return self._term.path.via


@kernel
def _add_exact(
    total: WrittenDoubles2,
    rows: Ints2,
    start: int,
    points: Doubles2,
    origins: Doubles3,
    knots: Doubles2,
    heights: Doubles2,
    gains: Doubles2,
    squares: WrittenDoubles,
    nearest: WrittenInts,
) -> None:
    """Add the values of the items of `points`, which begin at the row `start`.

    The users are taken in reverse, so that `squares` and `nearest` end up as the first user's.
    """
    signals = np.empty((1, rows.shape[1]))
    for user in range(len(origins) - 1, -1, -1):
        user_rows = rows[user % len(rows)]
        for n in range(len(user_rows)):
            index = user_rows[n] - start
            least = np.nan
            if 0 <= index < len(points):
                for origin in range(origins.shape[1]):
                    square = 0.0
                    for axis in range(3):
                        square += (points[index, axis] - origins[user, origin, axis]) ** 2
                    if square < least or np.isnan(least):
                        least = square
                        nearest[n] = origin
                squares[n] = least
            signals[0, n] = least
        for n in range(len(user_rows)):
            signals[0, n] = _log_chord(signals[0, n])
        values = summed(signals, knots, heights, gains[user])
        for n in range(len(user_rows)):
            total[user, n] += values[n]
