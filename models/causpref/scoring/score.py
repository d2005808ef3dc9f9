"""A score is the sum of its terms, so its candidates are theirs and its attribution is exact."""

from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.base import (
    Attribution,
    CausalPath,
    Measure,
    ScreeningScores,
    TermScores,
    Users,
    listed_rows,
)
from causpref.scoring.terms.neumf import NeuMFScores

# Up to this depth, other terms offer the near items and the posted ones, and NeuMF gives only a bound.
_BOUND_ONLY_DEPTH = 40


@dataclass
class Score:
    users: Users
    neumf: NeuMFScores
    others: list[TermScores]

    @property
    def error_bound(self) -> float:
        return sum([term.error_bound for term in self.others], self.neumf.error_bound)

    def values(self, rows: Rows | slice) -> Floats:
        """[users, items]. Those of a slice are for a scan, and may be off by the `error_bound`."""
        total = self.neumf.values(rows)
        if isinstance(rows, slice):
            total = np.ascontiguousarray(total, np.float32)
            for term in self.others:
                term.add_rough(total, rows)
        else:
            rows = listed_rows(rows)
            for term in self.others:
                term.add(total, rows)
        return total

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        neumf = self.neumf
        if not self.others:
            return neumf.candidates(depth, segment)
        screening = next(
            (term for term in self.others if isinstance(term, ScreeningScores) and neumf.is_product), None
        )
        bound_only = depth <= _BOUND_ONLY_DEPTH and (screening is not None or segment.start > 0)
        rows, upper_bound = neumf.candidates(depth, segment, bound_only=bound_only)
        offers = [rows]
        if screening is not None:
            more, upper_bound = screening.candidates_with(
                neumf.queries, upper_bound, depth, segment, len(self.others) - 1
            )
            offers.append(more)
        for term in self.others:
            if term is not screening:
                more, higher = term.candidates(depth, segment)
                offers.append(more)
                upper_bound = upper_bound + higher
        rows = np.concatenate(offers, axis=1)
        rows.sort()  # which puts an item that is offered twice beside itself
        return Candidates(rows, upper_bound)

    def attribution(self, rows: Rows) -> Attribution:
        """With an entry of `measures` for each path."""
        paths: tuple[CausalPath, ...] = ()
        shares = []
        measures: list[Measure | None] = []
        for term in (self.neumf, *self.others):
            if (its := term.attribution(rows)) is not None:
                paths += its.paths
                shares.append(its.shares)
                measures += its.measures or [None] * len(its.paths)
        return Attribution(paths, shares[0] if len(shares) == 1 else np.concatenate(shares, axis=2), measures)

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        return {
            name: part for term in (self.neumf, *self.others) for name, part in term.baseline(rows).items()
        }

    def events(self, kind: str, rows: Rows) -> tuple[Rows, Floats]:
        """Every term's events for the first user's parent of this kind. An item may stand several times."""
        events = []
        shares = []
        for term in (self.neumf, *self.others):
            if (found := term.events(kind, rows)) is not None:
                events.append(found[0])
                shares.append(found[1])
        if not events:
            return np.zeros(0, np.int64), np.zeros((rows.shape[1], 0))
        return np.concatenate(events), np.ascontiguousarray(np.concatenate(shares, axis=1))
