"""A score is the sum of its terms, so its candidates are theirs and its attribution is exact."""

from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.responses import ParentKind
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.base import Attribution, ScreeningScores, TermScores, Users, listed_rows
from causpref.scoring.terms.neumf import NeuMFScores

_GLANCING = 40  # the depth up to which other terms are expected to bring the near items, and the posted ones


@dataclass
class Score:
    users: Users
    neumf: NeuMFScores
    others: list[TermScores]

    @property
    def slack(self) -> float:
        return sum([term.slack for term in self.others], self.neumf.slack)

    def values(self, rows: Rows | slice) -> Floats:
        """[users, items]. Those of a slice are for a scan, and may be off by the `slack`."""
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
        glance = depth <= _GLANCING and (screening is not None or segment.start > 0)
        own, ceiling = neumf.candidates(depth, segment, glance=glance)
        offers = [own]
        if screening is not None:
            more, ceiling = screening.candidates_with(
                neumf.queries, ceiling, depth, segment, len(self.others) - 1
            )
            offers.append(more)
        for term in self.others:
            if term is not screening:
                more, higher = term.candidates(depth, segment)
                offers.append(more)
                ceiling = ceiling + higher
        rows = np.concatenate(offers, axis=1)
        rows.sort()  # which puts an item that is offered twice beside itself
        return Candidates(rows, ceiling)

    def attribution(self, rows: Rows) -> Attribution:
        own = self.neumf.attribution(rows)
        if not self.others:
            return own
        paths = own.paths
        shares = [own.shares]
        measured = dict(own.measured)
        for term in self.others:
            if (more := term.attribution(rows)) is not None:
                paths += more.paths
                shares.append(more.shares)
                measured.update(more.measured)
        return Attribution(paths, np.concatenate(shares, axis=2), measured)

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        return {
            name: part for term in (self.neumf, *self.others) for name, part in term.baseline(rows).items()
        }

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats]:
        found = [term.events(kind, rows) for term in (self.neumf, *self.others)]
        events, shares = zip(*filter(None, found), strict=True)
        if len(events) == 1:
            return events[0], shares[0]
        return np.concatenate(events), np.concatenate(shares, axis=1)
