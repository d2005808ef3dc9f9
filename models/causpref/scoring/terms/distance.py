"""Distance: from where the user is, and from the nearest of the places that they chose lately."""

from typing import ClassVar

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.data.history import History
from causpref.data.places import EARTH_KM, kilometres, points_of
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.scoring.terms.base import Attribution, CausalPath, Users
from causpref.scoring.terms.curves import CurveScores, CurveTerm

_SOFT_KM = 0.1  # distances under this are much alike
_NEAREST = 48  # items offered, as a multiple of the search's depth
_DROPPED_BITS = 16  # of a single-precision number
_VISITS = 10  # the latest events whose places count


def log_distance(cosines: Floats) -> Floats:
    """The logarithm of the chord in km, softened near zero."""
    squares = (1 - cosines) * (2 * EARTH_KM**2) + _SOFT_KM**2
    signal: Floats = np.log(squares, out=squares) / 2
    return signal


class DistanceTerm(CurveTerm):
    SLOPES: ClassVar = {"km": -1.5}

    @property
    def path(self) -> CausalPath:
        return CausalPath("feature", self.spec.settings["node"], "distance_km")

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        self.tree = catalogue.trained.places.tree  # now, so that no request pays
        # A scan looks the curve up by the leading bits of 1 − cosine, which spares it a logarithm.
        with np.errstate(invalid="ignore"):
            gaps = (np.arange(2 ** (32 - _DROPPED_BITS), dtype=np.uint32) << _DROPPED_BITS).view(np.float32)
            self.table = self.curve(1 - np.abs(gaps).astype(np.float64)).astype(np.float32)
        self.step = float(np.abs(np.diff(self.table[(gaps >= 0) & (gaps <= 2.1)][:-1])).max())

    def curve(self, cosines: Floats) -> Floats:
        heights: Floats = np.interp(log_distance(cosines), self.curves.knots[0], self.curves.heights[0])
        heights[np.isnan(heights)] = 0
        return heights

    def scores(self, users: Users) -> "DistanceScores | None":
        latitude, longitude = self.spec.user_columns
        places = points_of(users.features, (latitude, longitude))
        return None if np.isnan(places).all() else DistanceScores(self, users, places[:, None], None)


class VisitedTerm(DistanceTerm):
    SLOPES: ClassVar = {"km": -0.5}

    @property
    def path(self) -> CausalPath:
        return CausalPath("history", "history", "km_from_chosen")

    def scores(self, users: Users) -> "DistanceScores | None":
        visited = [self._visited(history) for history in users.histories]
        if not (most := max(map(len, visited))):
            return None
        rows = np.array([own + [-1] * (most - len(own)) for own in visited])
        places = self.catalogue.axes.T[rows]
        places[rows < 0] = np.nan
        return None if np.isnan(places).all() else DistanceScores(self, users, places, rows[0])

    def _visited(self, history: History) -> list[int]:
        rejected = self.catalogue.remembered(history.rejected)
        return [row for row in dict.fromkeys(history.liked(_VISITS)) if row not in rejected]


class DistanceScores(CurveScores):
    def __init__(self, term: DistanceTerm, users: Users, places: Floats, visited: Rows | None) -> None:
        """`places` is [users, places, 3], padded with NaN, and `visited` has the first user's items."""
        self._term, self._places, self._visited = term, places, visited
        self._gains = term.curves.gains.take([history.length for history in users.histories], 0, mode="clip")
        self.slack = term.step * float(self._gains.max())

    def values(self, rows: Rows | slice) -> Floats:
        if not isinstance(rows, slice):
            return self._term.curve(self._nearest(rows)) * self._gains
        gaps = np.subtract(1, self._nearest(rows)).astype(np.float32)
        return self._term.table.take(gaps.view(np.uint32) >> _DROPPED_BITS) * self._gains.astype(np.float32)

    def signals(self, rows: Rows | slice) -> Floats:
        return log_distance(self._nearest(rows))[:1]

    def candidates(self, depth: int) -> Candidates:
        term, places, trained = self._term, self._places, self._term.catalogue.trained.places
        located = ~np.isnan(places[:, :, 0])
        count = min(_NEAREST * depth // min(places.shape[1], 4), len(trained.located))
        rows, reach = np.full((*located.shape, count), -1), np.full(located.shape, 2.0)
        chords, nearest = term.tree.query(places[located], np.arange(1, count + 1))
        rows[located], reach[located] = trained.located[nearest], chords[:, -1]
        # Any other item is further than the last of every list, or has no place and gets nothing.
        edge = 1 - reach.min(1, keepdims=True) ** 2 / 2
        further = np.where(term.curves.knots > log_distance(edge), term.curves.heights, -np.inf).max(
            1, keepdims=True
        )
        ceiling = (np.maximum(term.curve(edge), further) * self._gains)[:, 0]
        if len(trained.located) < term.catalogue.split:
            ceiling = ceiling.clip(0)
        return Candidates(rows.reshape(len(rows), -1), ceiling * located.any(1))

    def attribution(self, rows: Rows) -> Attribution:
        path, nearest = self._term.path, self._nearest(rows)
        shares = (self._term.curve(nearest) * self._gains)[:, :, None]
        return Attribution((path,), shares, {str(path.via): lambda: kilometres(nearest[0]).round(3)})

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != "history" or self._visited is None:
            return None
        cosines = np.fmax(self._cosines(rows)[0], -2)
        shares = np.zeros(cosines.shape)
        shares[cosines.argmax(0), np.arange(rows.shape[1])] = self.values(rows)[0]
        return self._visited, shares.T

    def _cosines(self, rows: Rows | slice) -> Floats:
        """[users, places, items]"""
        axes, places = self._term.catalogue.axes, self._places
        if isinstance(rows, slice):
            return places @ axes[:, rows]
        # Summed by hand: near zero distance a matrix product's last bit, which follows its shape, would show.
        x, y, z = axes.take(rows, 1)[..., None, :]
        cosines: Floats = places[:, :, :1] * x + places[:, :, 1:2] * y + places[:, :, 2:] * z
        return cosines

    def _nearest(self, rows: Rows | slice) -> Floats:
        cosines = self._cosines(rows)
        nearest: Floats = cosines[:, 0] if cosines.shape[1] == 1 else np.fmax.reduce(cosines, axis=1)
        return nearest
