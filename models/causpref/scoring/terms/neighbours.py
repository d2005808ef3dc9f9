"""Neighbours: what follows, and what goes with, the latest items of a history."""

from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Mask, Rows, Weights, compact, section, unpack_sparse
from causpref.distinct import distinct
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import BASKET, HISTORY, CausalPath, Measure, Users
from causpref.scoring.terms.curves import CurveTerm
from causpref.scoring.terms.latest import VIEWS, LatestScores, Sources, as_signals, sources_of
from causpref.scoring.terms.links import positions, row_sums_of_each, values_at
from causpref.scoring.terms.sparse import SparseScores, UserItems

CHOSEN_WITH = "chosen_with"
TABLES = ("follows", "related")
_FOLLOWS_ALL = VIEWS.index("all")  # among the signals
LEAST_USERS = 3  # who chose both items, for an explanation to say so


class _Reached(NamedTuple):
    """The neighbours of some sources."""

    serials: Rows  # of the sources; a source that training never saw has an empty list
    valued: UserItems
    signals: Floats  # [signals, the valued items]


class NeighboursTerm(CurveTerm):
    """Each trained item has a short list of neighbours, with a weight for each in every one of `TABLES`."""

    KIND = "neighbours"
    TITLE = "neighbours"
    PARENTS = (HISTORY, BASKET)
    VIAS: ClassVar = {
        CHOSEN_WITH: {
            "label": "{value} users chose both",
            "clause": ": it is often chosen with the same items",
        }
    }
    READS_BASKET = True
    NEVER_LOWERS = True
    KNOWS_NEW_ITEMS = False
    SLOPES: ClassVar = {
        **{f"{table}_{view}": 2.0 for table in TABLES for view in VIEWS},
        # Of the neighbour itself, and so the same for everyone who has it as one.
        "lateness": 1.0,  # how late in their histories users choose it, which a new product's users do
        "rarity": 0.3,  # a tie to a rare item says more than one to a best seller
        # `follows_all` again, for an item that the user has not chosen. Their own items are partly tied to
        # each other because they chose them.
        "follows_unchosen": 1.0,
    }

    def _open(self, arrays: Weights, catalogue: Catalogue) -> None:
        # [trained items + 1, trained items], all with the same entries. The last row is empty.
        self.users_of_both = unpack_sparse(section(arrays, "users"), catalogue.split)
        self._item_signals = np.array(arrays["item_signals"], np.float64, order="C")  # [2, trained items]
        entries_of_all = self.users_of_both.indices, self.users_of_both.indptr
        self.tables = [
            compact(sparse.csr_array((arrays[table], *entries_of_all), self.users_of_both.shape))
            for table in TABLES
        ]

    def scores(self, users: Users) -> "NeighbourScores | None":
        sources = sources_of(users, self.catalogue)
        if not sources:
            return None
        reached = [self._reach(some, users) for some in sources]
        return NeighbourScores(self, sources, reached, len(users))

    def _reach(self, sources: Sources, users: Users) -> _Reached:
        catalogue = self.catalogue
        serials = np.minimum(catalogue.serials(sources.rows), catalogue.split)
        neighbours, sums = row_sums_of_each(self.tables, serials, sources.views)
        item_signals = self._item_signals.take(neighbours.rows, 1)
        if (current := catalogue.current_rows(neighbours.rows)) is not neighbours.rows:
            neighbours, _ = distinct(current)
        ties = as_signals(sums)
        signals = np.concatenate([ties, item_signals, ties[_FOLLOWS_ALL, None]])
        if history := users.histories[sources.user]:
            own = neighbours.find(history.chosen[0].rows)
            signals[-1, own[own >= 0]] = np.nan
        values = sources.sign * self.curves(signals, users.situations[sources.user])
        return _Reached(serials, UserItems(sources.user, neighbours, values), signals)


class NeighbourScores(SparseScores, LatestScores):
    via = CHOSEN_WITH

    def __init__(
        self, term: NeighboursTerm, sources: list[Sources], reached: list[_Reached], users: int
    ) -> None:
        super().__init__([some.valued for some in reached], users)
        self.sources = sources
        self._term = term
        self._reached = reached
        self._last_found: tuple[Rows, int, Rows] | None = None

    def signals(self, rows: Rows) -> Floats:
        _, valued, signals = self._reached[0]
        indices = valued.items.find(rows)
        found = np.full((len(signals), len(rows)), np.nan)
        if self.sources[0].sign > 0:
            found[:, indices >= 0] = signals[:, indices[indices >= 0]]
        return found

    def values_from(self, index: int, rows: Rows) -> Floats:
        _, items, values = self._reached[index].valued
        with_none: Floats = np.append(values, 0.0)[items.find(rows)]
        return with_none

    def ties(self, index: int, rows: Rows) -> Floats:
        found = self._positions(index, rows)
        follows, related = self._term.tables
        return values_at(follows.data, found) + values_at(related.data, found)

    def measure(self, rows: Rows, part: slice) -> Measure:
        """How many users chose both the item and the source that most of them chose it with.

        A pair that only one or two made adds a little to the score, but may be chance, so it is not named.
        """
        users = self._users_of_both(0, rows, part).tolist()
        return lambda item: most if (most := max(users[item], default=0)) >= LEAST_USERS else None

    def unnamed(self, rows: Rows) -> dict[CausalPath, Mask]:
        masks = {}
        for kind in (HISTORY.kind, BASKET.kind):
            most = np.zeros((self._users, rows.shape[1]))
            # Backwards, so that a user's first sources count, as in `measure`.
            for index, sources in reversed(list(enumerate(self.sources))):
                most[sources.user] = self._users_of_both(index, rows, sources.part(kind)).max(1, initial=0)
            masks[CausalPath(kind, kind, CHOSEN_WITH)] = most < LEAST_USERS
        return masks

    def _users_of_both(self, index: int, rows: Rows, part: slice) -> Floats:
        """[items, that part of the sources]"""
        return values_at(self._term.users_of_both.data, self._positions(index, rows)[:, part])

    def _positions(self, index: int, rows: Rows) -> Rows:
        """[items, sources]: where each pair stands in the tables, for the items of that source's user."""
        last = self._last_found
        if last is None or last[0] is not rows or last[1] != index:
            serials = self._term.catalogue.serials(rows[self.sources[index].user % len(rows)])
            found = positions(self._term.users_of_both, self._reached[index].serials, serials)
            last = self._last_found = rows, index, found
        return last[2]
