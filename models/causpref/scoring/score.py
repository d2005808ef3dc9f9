"""A score is the sum of its terms, so its candidates are theirs and its attribution is exact."""

from collections import ChainMap
from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.responses import ParentKind
from causpref.retrieval.ranker import Candidates
from causpref.scoring.terms.base import Attribution, TermScores, Users
from causpref.scoring.terms.neumf import NeuMFScores


@dataclass
class Score(TermScores):
    users: Users
    neumf: NeuMFScores
    others: list[TermScores]

    def __post_init__(self) -> None:
        self.slack = sum([term.slack for term in self.others])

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
        if not self.others:
            return self.neumf.attribution(rows)
        paths, shares, measured = zip(
            *(term.attribution(rows) for term in (self.neumf, *self.others)), strict=True
        )
        return Attribution(sum(paths, ()), np.concatenate(shares, axis=2), ChainMap(*measured))

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        return {
            name: part for term in (self.neumf, *self.others) for name, part in term.baseline(rows).items()
        }

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats]:
        found = (term.events(kind, rows) for term in (self.neumf, *self.others))
        events, shares = zip(*filter(None, found), strict=True)
        return np.concatenate(events), np.concatenate(shares, axis=1)
