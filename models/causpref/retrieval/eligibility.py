"""Which items a request may be given."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from causpref.arrays import Mask, Rows
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.filters import Filter, parse_filter


@dataclass(slots=True)
class Eligibility:
    size: int  # of the catalogue, in rows
    passing: Mask | None  # None: all
    excluded: set[int]
    candidates: list[int] | None

    @classmethod
    def of(
        cls,
        catalogue: Catalogue,
        filter: Filter | None,
        candidates: Iterable[str] | None,
        excluded: Iterable[str],
    ) -> "Eligibility":
        passing = catalogue.passing(parse_filter(filter, catalogue.columns)) if filter else catalogue.listed
        only = None if candidates is None else catalogue.rows(candidates)
        return cls(catalogue.size, passing, set(catalogue.rows(excluded)) if excluded else set(), only)

    def keep(self, rows: list[int]) -> list[int]:
        """The eligible ones among rows from a search, in their order."""
        passing, excluded = self.passing, self.excluded
        if passing is None:
            return [row for row in rows if row >= 0 and row not in excluded]
        return [row for row in rows if row >= 0 and passing[row] and row not in excluded]

    def rows(self, start: int = 0) -> Rows:
        """All the eligible rows from `start` on, ascending."""
        if self.candidates is not None:
            return np.array(sorted(row for row in set(self.keep(self.candidates)) if row >= start), np.int64)
        mask = np.ones(self.size - start, bool) if self.passing is None else self.passing[start:].copy()
        mask[[row - start for row in self.excluded if row >= start]] = False
        return np.flatnonzero(mask) + start
