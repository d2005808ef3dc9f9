"""Relevance: a search engine's scores for the candidates, added to the model's. Nothing here is learned."""

import numpy as np

from causpref.arrays import Rows
from causpref.distinct import distinct
from causpref.scoring.terms.base import Attribution, CausalPath, ParentType, Users
from causpref.scoring.terms.sparse import SparseScores, UserItems
from causpref.scoring.terms.untrained import UntrainedTerm

RELEVANCE = ParentType("relevance", {"subject": "The search engine's score", "reason": "Matches your search"})
_PATH = CausalPath(RELEVANCE.kind, RELEVANCE.kind, None)


class RelevanceTerm(UntrainedTerm):
    KIND = "relevance"
    TITLE = "relevance"
    PARENTS = (RELEVANCE,)

    def scores(self, users: Users) -> "RelevanceScores | None":
        relevance = users.query.relevance
        if not relevance:
            return None
        rows = self.catalogue.remembered(list(relevance))
        known = {row: value for row, value in zip(rows, relevance.values(), strict=True) if row is not None}
        if not known:
            return None
        items, _ = distinct(np.array(list(known), np.int64))
        values = np.array([known[row] for row in items.rows.tolist()], np.float64)
        return RelevanceScores([UserItems(user, items, values) for user in range(len(users))], len(users))


class RelevanceScores(SparseScores):
    def attribution(self, rows: Rows) -> Attribution:
        return Attribution((_PATH,), self.values(rows)[:, :, None])
