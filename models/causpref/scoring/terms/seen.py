"""Where users hardly ever choose an item twice, what they have chosen sinks, even if it is not left out."""

from typing import Self

import numpy as np

from causpref.arrays import Floats, Rows, Weights
from causpref.data.schema import Schema, TermSpec
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import HISTORY, Attribution, CausalPath, Term, Users, diagonal
from causpref.scoring.terms.sparse import SparseScores, UserItems

_PATH = CausalPath(HISTORY.kind, HISTORY.kind, None)


class SeenTerm(Term):
    """Its value is the log odds that an event of the training log was a repeat."""

    KIND = "seen"
    TITLE = "items already chosen"
    PARENTS = (HISTORY,)

    def __init__(self, spec: TermSpec) -> None:
        self.spec = spec

    @classmethod
    def open(cls, spec: TermSpec, schema: Schema, weights: Weights, catalogue: Catalogue) -> Self:
        return cls(spec)

    def over(self, catalogue: Catalogue) -> Self:
        return self

    def scores(self, users: Users) -> "SeenScores | None":
        """It counts only in a list that mixes seen items with others."""
        if users.query.exclude_seen or users.query.only_seen:
            return None
        valued = []
        for user, history in enumerate(users.histories):
            if history:
                chosen, _ = history.chosen
                valued.append(
                    UserItems(user, chosen, np.full(len(chosen.rows), self.spec.settings["log_odds"]))
                )
        return SeenScores(valued, len(users)) if valued else None


class SeenScores(SparseScores):
    def attribution(self, rows: Rows) -> Attribution:
        return Attribution((_PATH,), self.values(rows)[:, :, None])

    def events(self, kind: str, rows: Rows) -> tuple[Rows, Floats] | None:
        return (rows[0], diagonal(self.values(rows)[0])) if kind == HISTORY.kind else None
