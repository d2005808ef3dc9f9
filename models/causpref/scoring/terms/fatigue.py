"""Fatigue: an item that a user keeps passing over sinks for them, and recovers while it is not shown."""

import time
from typing import ClassVar, Self

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.data.schema import Schema, TermSpec
from causpref.distinct import distinct
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import Attribution, CausalPath, ParentType, Term, Users
from causpref.scoring.terms.sparse import SparseScores, UserItems
from causpref.scoring.terms.trend_events import DAY

# For a model whose log could not tell.
USUAL_STRENGTH = 0.7  # what the first showing takes off, which halves the odds
USUAL_HALF_LIFE = 3.0  # days
_POWER = 0.7  # each further showing costs a little less

FATIGUE = ParentType("fatigue", {"subject": "Having passed it over"})
_TIMES_SHOWN = "times_shown"
_PATH = CausalPath(FATIGUE.kind, FATIGUE.kind, _TIMES_SHOWN)


def tiredness(counts: Rows, days: Floats, half_life: float) -> Floats:
    """After so many showings, of which the latest was so many days ago. Without a time it was just now."""
    amounts: Floats = counts**_POWER * np.exp2(-np.fmax(days, 0) / half_life)
    return amounts


class FatigueTerm(Term):
    KIND = "fatigue"
    TITLE = "fatigue"
    PARENTS = (FATIGUE,)
    VIAS: ClassVar = {
        _TIMES_SHOWN: {"label": "shown {value}", "clause": ": they were shown it {value}", "unit": "times"}
    }
    IS_IMPLICIT = True

    def __init__(self, spec: TermSpec) -> None:
        self.spec = spec
        self._strength: float = spec.settings.get("strength", USUAL_STRENGTH)
        self._half_life: float = spec.settings.get("half_life", USUAL_HALF_LIFE)

    @classmethod
    def open(cls, spec: TermSpec, schema: Schema, weights: Weights, catalogue: Catalogue) -> Self:
        return cls(spec)

    def over(self, catalogue: Catalogue) -> Self:
        return self

    def scores(self, users: Users) -> "FatigueScores | None":
        if not users.query.fatigue:
            return None
        now = time.time() if users.query.timestamp is None else users.query.timestamp
        valued = []
        for user, history in enumerate(users.histories):
            rows, counts, times = history.showings
            if len(rows):
                values = -self._strength * tiredness(counts, (now - times) / DAY, self._half_life)
                valued.append(UserItems(user, distinct(rows)[0], values))
        return FatigueScores(valued, users) if valued else None


class FatigueScores(SparseScores):
    def __init__(self, valued: list[UserItems], users: Users) -> None:
        super().__init__(valued, len(users))
        self._showings = users.histories[0].showings

    def attribution(self, rows: Rows) -> Attribution:
        def times_shown(item: int) -> float | None:
            return float(self._showings.counts[self._showings.rows == rows[0, item]].sum()) or None

        return Attribution((_PATH,), self.values(rows)[:, :, None], [times_shown])
