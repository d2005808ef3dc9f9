"""Which items some users may be given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from causpref.arrays import Floats, Mask, Rows
from causpref.data.places import cosine
from causpref.distinct import distinct
from causpref.query import Query
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.filters import parse_filter
from causpref.retrieval.selection import strike_out


@dataclass(slots=True)
class Eligibility:
    size: int  # of the catalogue, in rows
    passing: Mask | None  # None: all
    candidates: list[int] | None
    excluded: dict[int, list[int]]  # by user, for those who have any
    share: float = 1.0  # roughly the share of the items that are `passing`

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
        share = catalogue.listed_share
        if query.filter is not None and query.filter != {}:
            passing = catalogue.passing(parse_filter(query.filter, catalogue.columns))
        for filter in query.placement_filters:
            holds = catalogue.passing(parse_filter(filter, catalogue.columns, "placement.filter"))
            passing = holds if passing is None else holds & passing
        if centre is not None and query.near is not None:
            cosines = np.concatenate([segment.locations.points @ centre for segment in catalogue.segments])
            within = cosines >= cosine(query.near["km"])
            passing = within if passing is None else within & passing
        only = None if query.candidates is None else catalogue.rows(query.candidates)
        excluded_rows = {user: catalogue.rows(ids) for user, ids in enumerate(excluded) if ids}
        eligible = cls(catalogue.size, passing, only, excluded_rows, share)
        return eligible if passing is None or passing is catalogue.listed else eligible.within(passing)

    def within(self, passing: Mask) -> "Eligibility":
        """This eligibility, with another mask in place of `passing`."""
        return replace(self, passing=passing, share=max(int(np.count_nonzero(passing)), 1) / self.size)

    def without(self, rows: Iterable[int]) -> "Eligibility":
        """One user's eligibility, with these rows excluded too."""
        excluded = [*self.excluded.get(0, ()), *rows]
        return replace(self, excluded={0: excluded} if excluded else {})

    def admits(self, row: int) -> bool:
        """Whether the first user may be given this item."""
        return bool(self.passes(np.array([row]))[0]) and row not in self.excluded.get(0, ())

    def passes(self, rows: Rows) -> Mask:
        """Which of these rows meet the query's conditions."""
        passes = np.ones(len(rows), bool) if self.passing is None else self.passing[rows]
        return passes if self.candidates is None else passes & np.isin(rows, self.candidates)

    def admitted(self, rows: Rows) -> Rows:
        """Each user's rows [users, items], with -1 for those that are filtered out or excluded."""
        if self.passing is None and not self.excluded:
            return rows
        rows = rows.copy() if self.passing is None else np.where(self.passing[rows], rows, -1)
        for user, excluded_rows in self.excluded.items():
            excluded, _ = distinct(np.array(excluded_rows, np.int64))
            rows[user, excluded.find(rows[user]) >= 0] = -1
        return rows

    def rows(self, start: int = 0, stop: int | None = None) -> Rows:
        """The rows from `start` to `stop` that pass the query's conditions, ascending."""
        stop = self.size if stop is None else stop
        if self.candidates is None:
            return (
                np.arange(start, stop)
                if self.passing is None
                else self.passing[start:stop].nonzero()[0] + start
            )
        rows = np.array(sorted({row for row in self.candidates if start <= row < stop}), np.int64)
        return rows if self.passing is None else rows[self.passing[rows]]

    def exclude(self, rows: Rows, scores: Floats) -> None:
        """In scores [users, rows] of ascending rows, set those of each user's excluded items to −∞."""
        for user, excluded in self.excluded.items():
            strike_out(scores, user, rows, np.array(excluded, np.int64))
