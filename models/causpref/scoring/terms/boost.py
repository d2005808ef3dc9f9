"""Boosts: what the caller adds to the scores of the items that pass a filter. Nothing here is learned."""

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.errors import QueryError
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.filters import parse_filter
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.base import Attribution, CausalPath, ParentType, TermScores, Users
from causpref.scoring.terms.untrained import UntrainedTerm

BOOST = ParentType("boost", {"subject": "The boost on {feature}", "reason": "Featured"})
_OFFERED = 32  # a boost offers all its items, up to this many times the search's depth


class BoostTerm(UntrainedTerm):
    KIND = "boost"
    TITLE = "boosts"
    PARENTS = (BOOST,)

    def scores(self, users: Users) -> "BoostScores | None":
        return BoostScores(self.catalogue, users) if users.query.boost else None


class BoostScores(TermScores):
    def __init__(self, catalogue: Catalogue, users: Users) -> None:
        self._users = len(users)
        self._masks = []
        names = []
        boosts = users.query.boost or ()
        for n, boost in enumerate(boosts):
            alternatives = parse_filter(boost["filter"], catalogue.columns, f"boost.{n}.filter")
            if not all(alternatives):
                raise QueryError(f"boost.{n}.filter", "This passes every item. Give it a condition.")
            self._masks.append(catalogue.passing(alternatives))
            names.append(", ".join(dict.fromkeys(test.column for tests in alternatives for test in tests)))
        self._amounts = np.array([float(boost["by"]) for boost in boosts])
        distinct = list(dict.fromkeys(names))  # boosts on the same columns are one parent
        self._paths = tuple(CausalPath(BOOST.kind, name, None) for name in distinct)
        self._by_path = (
            np.eye(len(distinct))[[distinct.index(name) for name in names]] * self._amounts[:, None]
        )

    def add(self, total: Floats, rows: Rows) -> None:
        total += self._passes(rows) @ self._amounts

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        offered = [np.zeros(0, np.int64)]
        upper_bound = 0.0
        for mask, amount in zip(self._masks, self._amounts.tolist(), strict=True):
            passing = mask[segment.start : segment.stop]
            if amount > 0 and np.count_nonzero(passing) <= _OFFERED * depth:
                offered.append(np.flatnonzero(passing) + segment.start)
            elif amount > 0:
                upper_bound += amount
        return Candidates(
            np.tile(np.concatenate(offered), (self._users, 1)), np.full(self._users, upper_bound)
        )

    def attribution(self, rows: Rows) -> Attribution:
        return Attribution(self._paths, self._passes(rows) @ self._by_path)

    def _passes(self, rows: Rows) -> Floats:
        """[..., items, boosts]"""
        return np.stack([mask[rows] for mask in self._masks], -1, dtype=np.float64)
