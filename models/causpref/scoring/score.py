"""A score is the sum of its terms, so its candidates are theirs and its attribution is exact."""

from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.responses import ParentKind
from causpref.retrieval.ranker import Candidates
from causpref.scoring.terms.base import Attribution, TermScores, Users
from causpref.scoring.terms.neumf import NeuMFScores


@dataclass(slots=True)
class Score(TermScores):
    users: Users
    neumf: NeuMFScores
    others: list[TermScores]

    def values(self, rows: Rows | slice) -> Floats:
        total = self.neumf.values(rows)
        for term in self.others:
            total += term.values(rows)
        return total

    def candidates(self, depth: int) -> Candidates:
        rows, ceiling = self.neumf.candidates(depth)
        for more, higher in (term.candidates(depth) for term in self.others):
            rows, ceiling = np.hstack([rows, more]), ceiling + higher
        if self.others:
            rows.sort()
            rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
        return Candidates(rows, ceiling)

    def attribution(self, rows: Rows) -> Attribution:
        paths, shares = self.neumf.attribution(rows)
        for more, theirs in (term.attribution(rows) for term in self.others):
            paths, shares = paths + more, np.concatenate([shares, theirs], axis=2)
        return Attribution(paths, shares)

    def baseline(self, rows: Rows) -> Floats:
        return sum((term.baseline(rows) for term in self.others), self.neumf.baseline(rows))

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats]:
        events, shares = zip(*(term.events(kind, rows) for term in (self.neumf, *self.others)), strict=True)
        return np.concatenate(events), np.hstack(shares)
