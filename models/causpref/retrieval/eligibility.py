"""Which items some users may be given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from causpref.arrays import Floats, Mask, Rows
from causpref.data.places import cosine
from causpref.query import Query
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.filters import parse_filter


@dataclass(slots=True)
class Eligibility:
    size: int  # of the catalogue, in rows
    passing: Mask | None  # None: all
    candidates: list[int] | None
    excluded: dict[int, set[int]]  # by user, for those who have any

    @classmethod
    def of(
        cls,
        catalogue: Catalogue,
        query: Query,
        excluded: Iterable[Sequence[str]] = (),
        centre: Floats | None = None,
    ) -> "Eligibility":
        """`excluded` has each user's own ids. The conditions are everyone's, and `near` needs a `centre`."""
        passing = catalogue.listed
        if query.filter is not None and query.filter != {}:
            passing = catalogue.passing(parse_filter(query.filter, catalogue.columns))
        if centre is not None and query.near is not None:
            within = centre @ catalogue.axes >= cosine(query.near["km"])
            passing = within if passing is None else within & passing
        only = None if query.candidates is None else catalogue.rows(query.candidates)
        own = {user: set(catalogue.rows(ids)) for user, ids in enumerate(excluded) if ids}
        return cls(catalogue.size, passing, only, own)

    def without(self, rows: Iterable[int]) -> "Eligibility":
        """For one user."""
        own = {*self.excluded.get(0, ()), *rows}
        return replace(self, excluded={0: own} if own else {})

    def passes(self, rows: Rows) -> Mask:
        """Which of these rows meet the query's conditions."""
        passes = np.ones(len(rows), bool) if self.passing is None else self.passing[rows]
        return passes if self.candidates is None else passes & np.isin(rows, self.candidates)

    def bars(self, rows: Rows) -> Mask:
        """Which of each user's rows [users, items] are padding, filtered out or excluded."""
        barred = rows < 0 if self.passing is None else (rows < 0) | ~self.passing[rows]
        for user, own in self.excluded.items():
            barred[user] |= np.array([row in own for row in rows[user].tolist()], bool)
        return barred

    def rows(self, start: int = 0) -> Rows:
        """The rows from `start` on that pass the query's conditions, ascending."""
        if self.candidates is None:
            return (
                np.arange(start, self.size)
                if self.passing is None
                else np.flatnonzero(self.passing[start:]) + start
            )
        rows = np.array(sorted({row for row in self.candidates if row >= start}), np.int64)
        return rows if self.passing is None else rows[self.passing[rows]]

    def exclude(self, rows: Rows, scores: Floats) -> None:
        """In scores [users, rows] of ascending rows, set those of each user's excluded items to −∞."""
        for user, own in self.excluded.items():
            excluded = np.fromiter(own, np.int64, len(own))
            places = np.searchsorted(rows, excluded).clip(max=len(rows) - 1)
            scores[user, places[rows[places] == excluded]] = -np.inf
