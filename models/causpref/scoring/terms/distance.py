"""Distance: from where the user is, and from the nearest of the places that they chose lately."""

from typing import ClassVar

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.data.columns import LOCATION
from causpref.data.places import EARTH_KM, kilometres, points_of
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.scoring.terms.base import Attribution, CausalPath, Users
from causpref.scoring.terms.curves import CurveScores, CurveTerm

_SOFT_KM = 0.1  # distances under this are much alike
_NEAREST = 48  # items offered, as a multiple of the search's depth
_VISITS = 10  # the latest events whose places count


def log_distance(cosines: Floats) -> Floats:
    """The logarithm of the chord in km, softened near zero."""
    squares = (1 - cosines) * (2 * EARTH_KM**2) + _SOFT_KM**2
    signal: Floats = np.log(squares, out=squares) / 2
    return signal


class DistanceTerm(CurveTerm):
    SLOPES: ClassVar = {"km": -1.5}
    PATH = CausalPath("feature", LOCATION, "distance_km")

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        self.tree = catalogue.trained.places.tree  # now, so that no request pays

    def scores(self, users: Users) -> "DistanceScores | None":
        latitude, longitude = self.spec.user_columns
        places = points_of(users.features, (latitude, longitude))
        return None if np.isnan(places).all() else DistanceScores(self, users, places[:, None], None)


class VisitedTerm(DistanceTerm):
    SLOPES: ClassVar = {"km": -0.5}
    PATH = CausalPath("history", "history", "km_from_chosen")

    def scores(self, users: Users) -> "DistanceScores | None":
        visited = [list(dict.fromkeys(history.liked(_VISITS))) for history in users.histories]
        if not (most := max(map(len, visited))):
            return None
        rows = np.array([own + [-1] * (most - len(own)) for own in visited])
        places = self.catalogue.points(rows)
        places[rows < 0] = np.nan
        return None if np.isnan(places).all() else DistanceScores(self, users, places, rows[0])


class DistanceScores(CurveScores):
    def __init__(self, term: DistanceTerm, users: Users, places: Floats, visited: Rows | None) -> None:
        """`places` is [users, places, 3], padded with NaN, and `visited` has the first user's items."""
        self._term, self._places, self._visited = term, places, visited
        self._lengths = np.array([[history.length] for history in users.histories])

    def values(self, rows: Rows | slice) -> Floats:
        return self._term.curves(log_distance(self._nearest(rows))[None], self._lengths)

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
        edge = log_distance(1 - reach.min(1, keepdims=True) ** 2 / 2)
        ceiling = term.curves(np.maximum(edge, term.curves.knots)[None], self._lengths).max(1)
        if len(trained.located) < len(trained.points):
            ceiling = ceiling.clip(0)
        return Candidates(rows.reshape(len(rows), -1), ceiling * located.any(1))

    def attribution(self, rows: Rows) -> Attribution:
        path = self._term.PATH
        shown = {str(path.via): lambda: kilometres(self._nearest(rows)[0]).round(3)}
        return Attribution((path,), self.values(rows)[:, :, None], shown)

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats]:
        if kind != "history" or self._visited is None:
            return super().events(kind, rows)
        nearest = np.nan_to_num(self._cosines(rows)[0], nan=-2).argmax(0)
        return self._visited, np.eye(len(self._visited))[nearest] * self.values(rows).T

    def _cosines(self, rows: Rows | slice) -> Floats:
        """[users, places, items]"""
        return self._places @ self._term.catalogue.points(rows).swapaxes(-1, -2)

    def _nearest(self, rows: Rows | slice) -> Floats:
        cosines = self._cosines(rows)
        nearest: Floats = cosines[:, 0] if cosines.shape[1] == 1 else np.fmax.reduce(cosines, axis=1)
        return nearest
