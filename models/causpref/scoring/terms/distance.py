"""Distance: from where the user is, and from the nearest of the places that they chose lately."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.compiled import (
    Bytes2,
    Doubles,
    Doubles2,
    Doubles3,
    Ints,
    Ints2,
    Singles,
    Singles2,
    WrittenDoubles,
    WrittenDoubles2,
    WrittenInts,
    WrittenSingles2,
    kernel,
    subroutine,
)
from causpref.data.history import History
from causpref.data.places import EARTH_KM, points_of
from causpref.data.schema import TermSpec
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment
from causpref.retrieval.selection import kth_largest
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

_DISTANCE_KM = "distance_km"
_KM_FROM_CHOSEN = "km_from_chosen"
_SOFT_KM = 0.1  # distances under this are much alike
_NEAREST = 128  # items read, as a multiple of the search's depth
_FURTHER = 2  # times as many are read for a user whose list those do not seem to settle
_KEPT = 8  # of those, judged together with NeuMF
_DROPPED_BITS = 16  # of a single-precision number
_SINGLE_ERROR = 1.1e-7  # of a chord between two points held in single precision
_VISITS = 10  # the latest events whose places count


def log_distance(cosines: Floats) -> Floats:
    """The logarithm of the chord in km, softened near zero."""
    return _log_chord(2 * (1 - cosines))


@subroutine
def _log_chord(squares: Floats) -> Floats:
    signal: Floats = np.log(squares * EARTH_KM**2 + _SOFT_KM**2) / 2
    return signal


class _LocationTerm(CurveTerm):
    """A curve of the distance from an item to the nearest of a user's locations."""

    IS_DENSE = True
    path: CausalPath

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        catalogue.trained.places.axes  # noqa: B018  now, so that no request pays
        # A scan looks the curve up by the leading bits of the squared chord, which spares it a logarithm.
        with np.errstate(invalid="ignore"):
            squares = (np.arange(2 ** (31 - _DROPPED_BITS), dtype=np.uint32) << _DROPPED_BITS).view(
                np.float32
            )
            squares = np.where(np.isfinite(squares), squares.astype(np.float64), np.nan)
        heights = self.curve(squares)
        possible = squares <= 4.1
        moved = self.curve((np.sqrt(squares) + _SINGLE_ERROR) ** 2) - heights
        self.table = heights.astype(np.float32)
        self.error = float(np.abs(np.diff(heights[possible])).max() + np.abs(moved[possible]).max())
        self.peaks = np.maximum.accumulate(np.where(possible, heights, -np.inf)[::-1])[::-1] + self.error

    def prepare(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            segment.quantised_by_place  # noqa: B018

    def curve(self, squares: Floats) -> Floats:
        """Of squared chords on the unit sphere; zero for NaN."""
        return self.curves.heights_at(_log_chord(squares))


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
        places = points_of(users.features, (latitude, longitude))
        return DistanceScores(self, users, places[:, None], None) if _any_known(places) else None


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
        rows = np.array([own + [-1] * (most - len(own)) for own in visited])
        places = self.catalogue.points[rows]
        if len(rows) > 1:
            places[rows < 0] = np.nan
        return DistanceScores(self, users, places, rows[0]) if _any_known(places) else None

    def _visited(self, history: History) -> list[int]:
        rejected = self.catalogue.remembered(history.rejected) if history.rejected else ()
        return [row for row in dict.fromkeys(history.liked(_VISITS)) if row not in rejected]


def _any_known(places: Floats) -> bool:
    return not math.isnan(places.item(0)) or not np.isnan(places).all()


class _Measured(NamedTuple):
    rows: Rows
    values: Floats  # [users, items]
    squares: Floats  # the first user's squared chords
    nearest: Rows  # and which of their places each is to


class DistanceScores(CurveScores, ScreeningScores):
    def __init__(self, term: _LocationTerm, users: Users, places: Floats, visited: Rows | None) -> None:
        """`places` is [users, places, 3], padded with NaN, and `visited` has the first user's items."""
        self._term = term
        self._places = places
        self._visited = visited
        self._gains = term.curves.gains_of(users)
        self._users = len(places)
        self.error_bound = term.error * max(self._gains.ravel().tolist())
        self._last: _Measured | None = None

    def add(self, total: Floats, rows: Rows) -> None:
        self._add(total, rows)

    def _add(self, total: Floats, rows: Rows) -> tuple[Floats, Rows]:
        curve = self._term.curves.knots, self._term.curves.heights, self._gains
        squares = np.empty(rows.shape[1])
        nearest = np.zeros(rows.shape[1], np.int64)
        for first, points in self._term.catalogue.points.parts:
            _add_exact(total, rows, first, points, self._places, *curve, squares, nearest)
        return squares, nearest

    def _measured(self, rows: Rows) -> _Measured:
        if self._last is None or self._last.rows is not rows:
            values = np.zeros((self._users, rows.shape[-1]))
            self._last = _Measured(rows, values, *self._add(values, listed_rows(rows)))
        return self._last

    def add_rough(self, total: Floats, rows: slice) -> None:
        for segment in self._term.catalogue.segments:
            start = rows.start - segment.start
            _add_looked_up(total, start, segment.places.axes, self._places, self._term.table, self._gains)

    def signals(self, rows: Rows) -> Floats:
        return _log_chord(self._measured(rows).squares[None])

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        positions, _, reach = segment.places.nearest(self._places, _NEAREST * depth)
        rows = np.full(positions.shape, -1)
        rows[positions >= 0] = segment.places.tree[0][positions[positions >= 0]] + segment.start
        return Candidates(rows, _upper_bounds(reach, self._term.peaks, self._gains, segment.places.has_all))

    def candidates_with(
        self, queries: Floats, upper_bound: Floats, depth: int, segment: Segment, others: int
    ) -> Candidates:
        """A near item's rough score is cheap, as it lies beside its neighbours in memory."""
        term = self._term
        places = segment.places
        items = places.tree[0], segment.start, *segment.quantised_by_place

        def judged(users: Rows | slice, count: int) -> tuple[Floats, Rows, Floats, Floats]:
            gains = self._gains[users]
            own = queries[users]
            positions, squares, reach = places.nearest(self._places[users], count)
            beyond = upper_bound[users] + _upper_bounds(reach, term.peaks, gains, places.has_all)
            return beyond, *_likeliest(
                positions, squares, *items, own, term.table, gains, _KEPT * depth * max(others, 1)
            )

        beyond, rows, passed_over, leading = judged(slice(None), _NEAREST * depth)
        (short,) = (beyond > leading).nonzero()
        if len(short):  # looking further now is cheaper than a second attempt
            beyond[short], rows[short], passed_over[short], _ = judged(short, _FURTHER * _NEAREST * depth)
        return Candidates(rows, np.maximum(beyond, passed_over + self.error_bound))

    def attribution(self, rows: Rows) -> Attribution:
        path = self._term.path
        measured = self._measured(rows)
        shares = measured.values[:, :, None]
        squares = measured.squares.tolist()

        def kilometres(item: int) -> float | None:
            half = math.sqrt(squares[item]) / 2
            return None if math.isnan(half) else round(2000 * EARTH_KM * math.asin(min(half, 1))) / 1000

        return Attribution((path,), shares, {str(path.via): kilometres})

    def events(self, kind: str, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != HISTORY.kind or self._visited is None:
            return None
        measured = self._measured(rows)
        return self._visited.take(measured.nearest), diagonal(measured.values[0])


@kernel
def _add_exact(
    total: WrittenDoubles2,
    rows: Ints2,
    first: int,
    points: Doubles2,
    places: Doubles3,
    knots: Doubles2,
    heights: Doubles2,
    gains: Doubles2,
    squares: WrittenDoubles,
    nearest: WrittenInts,
) -> None:
    """For the rows of `points`, which begin at `first`. The last two arrays are left as the first user's."""
    signals = np.empty((1, rows.shape[1]))
    for user in range(len(places) - 1, -1, -1):
        own = rows[user % len(rows)]
        for n in range(len(own)):
            row = own[n] - first
            least = np.nan
            if 0 <= row < len(points):
                for place in range(places.shape[1]):
                    square = 0.0
                    for axis in range(3):
                        square += (points[row, axis] - places[user, place, axis]) ** 2
                    if square < least or np.isnan(least):
                        least = square
                        nearest[n] = place
                squares[n] = least
            signals[0, n] = least
        for n in range(len(own)):
            signals[0, n] = _log_chord(signals[0, n])
        values = summed(signals, knots, heights, gains[user])
        for n in range(len(own)):
            total[user, n] += values[n]


@kernel
def _likeliest(
    positions: Ints2,
    squares: Singles2,
    rows: Ints,
    start: int,
    codes: Bytes2,
    steps: Doubles,
    queries: Doubles2,
    table: Singles,
    gains: Doubles2,
    most: int,
) -> tuple[Rows, Floats, Floats]:
    """Of the near items, up to `most` by NeuMF and distance together, and the most that another can have.

    Last comes the value that a third of those reach, which is about what a list's last item has.
    """
    leading = np.empty(len(queries))
    found = np.full((len(queries), most), -1, np.int64)
    passed_over = np.empty(len(queries))
    weights = np.empty(len(steps), np.float32)
    rough = np.empty(positions.shape[1], np.float32)
    for user in range(len(queries)):
        error = 0.0
        count = 0
        bits = squares[user].view(np.uint32)
        for column in range(len(steps)):
            weights[column] = queries[user, column] * steps[column]
            error += 0.501 * abs(weights[column])
        while count < len(rough) and positions[user, count] >= 0:
            own = codes[positions[user, count]]
            total = np.float32(0)
            for column in range(len(weights)):
                total += weights[column] * np.float32(own[column])
            rough[count] = total + gains[user, 0] * table[bits[count] >> _DROPPED_BITS]
            count += 1
        bar = kth_largest(rough[:count], most + 1)
        kept = 0
        for n in range(count):
            if rough[n] > bar:
                found[user, kept] = rows[positions[user, n]] + start
                kept += 1
        passed_over[user] = bar + error
        leading[user] = kth_largest(rough[:count], most // 3)
    return found, passed_over, leading


@kernel
def _upper_bounds(reach: Doubles, peaks: Doubles, gains: Doubles2, has_all: int) -> Floats:
    """Any item that was not offered is beyond the reach, or has no place and gets nothing."""
    upper_bounds = np.zeros(len(reach))
    for user in range(len(reach)):
        if reach[user] < np.inf:
            peak = peaks[np.float32(min(reach[user], 4)).view(np.int32) >> _DROPPED_BITS]
            upper_bounds[user] = gains[user, 0] * (peak if has_all else max(peak, 0))
    return upper_bounds


@kernel
def _add_looked_up(
    total: WrittenSingles2, start: int, axes: Singles2, places: Doubles3, table: Singles, gains: Doubles2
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
    for user in range(len(places)):
        least[:] = np.inf  # whose entry in the table is zero
        for place in places[user]:
            x = np.float32(place[0])
            y = np.float32(place[1])
            z = np.float32(place[2])
            for n in range(len(least)):
                dx = xs[n] - x
                dy = ys[n] - y
                dz = zs[n] - z
                square = dx * dx + dy * dy + dz * dz
                least[n] = square if square < least[n] else least[n]
        own = total[user, low - start : high - start]
        gain = np.float32(gains[user, 0])
        for n in range(len(least)):
            own[n] += gain * table[bits[n] >> _DROPPED_BITS]
