"""Neighbours: what follows, and what goes with, the latest items of a history."""

from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Mask, Rows, Weights, compact, section, unpack_sparse
from causpref.compiled import Codes, Doubles2, Ints, Singles, StridedDoubles2, kernel
from causpref.distinct import distinct, slot_of
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import BASKET, BY_CHANCE, HISTORY, CausalPath, Measure, Users
from causpref.scoring.terms.curves import CurveTerm
from causpref.scoring.terms.latest import VIEWS, LatestScores, Sources, signal_of, sources_of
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


class _Pairs(NamedTuple):
    """Each is [items, sources]."""

    ties: Floats
    users: Floats  # who chose both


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
        neighbour_serials = neighbours.rows
        if (current := catalogue.trained_rows(neighbour_serials)) is not neighbour_serials:
            neighbours, _ = distinct(current)
        history = users.histories[sources.user]
        chosen = history.chosen[0].rows if history else history.rows
        signals = _signals(sums, self._item_signals, neighbour_serials, *neighbours, chosen)
        values = self.curves(signals, users.situations[sources.user])
        return _Reached(
            serials, UserItems(sources.user, neighbours, values if sources.sign > 0 else -values), signals
        )


@kernel
def _signals(
    sums: Doubles2, item_signals: Doubles2, serials: Ints, table: Codes, rows: Ints, chosen: Ints
) -> Floats:
    """[SLOPES, neighbours]. They have these serials, and `table` and `rows` are their `Distinct`."""
    signals = np.empty((len(sums) + len(item_signals) + 1, len(rows)))
    for signal in range(len(sums)):
        for n in range(len(rows)):
            signals[signal, n] = signal_of(sums[signal, n])
    for signal in range(len(item_signals)):
        for n in range(len(rows)):
            signals[len(sums) + signal, n] = item_signals[signal, serials[n]]
    for n in range(len(rows)):
        signals[-1, n] = signals[_FOLLOWS_ALL, n]
    for row in chosen:
        index = table[slot_of(table, rows, row)]
        if index >= 0:
            signals[-1, index] = np.nan
    return signals


class NeighbourScores(SparseScores, LatestScores):
    via = CHOSEN_WITH

    def __init__(
        self, term: NeighboursTerm, sources: list[Sources], reached: list[_Reached], users: int
    ) -> None:
        super().__init__([some.valued for some in reached], users)
        self.sources = sources
        self._term = term
        self._reached = reached
        self._last_pairs: tuple[Rows, int, _Pairs] | None = None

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
        return self._pairs(index, rows).ties

    def measure(self, rows: Rows, part: slice) -> Measure:
        """How many users chose both the item and the source that most of them chose it with."""
        users = _most_users(self._pairs(0, rows).users[:, part]).tolist()
        return lambda item: users[item] or None

    def tie(self, rows: Rows, item: int, event_row: int) -> str | None:
        users = self._pairs(0, rows).users[item, self.sources[0].rows == event_row]
        return CHOSEN_WITH if (users >= LEAST_USERS).any() else BY_CHANCE

    def unnamed(self, rows: Rows) -> dict[CausalPath, Mask]:
        masks = {}
        for kind in (HISTORY.kind, BASKET.kind):
            most = np.zeros((self._users, rows.shape[1]))
            # Backwards, so that a user's first sources count, as in `measure`.
            for index, sources in reversed(list(enumerate(self.sources))):
                most[sources.user] = _most_users(self._pairs(index, rows).users[:, sources.part(kind)])
            masks[CausalPath(kind, kind, CHOSEN_WITH)] = most == 0
        return masks

    def _pairs(self, index: int, rows: Rows) -> _Pairs:
        """Of `sources[index]` and the items of its user."""
        last = self._last_pairs
        if last is None or last[0] is not rows or last[1] != index:
            term = self._term
            serials = term.catalogue.serials(rows[self.sources[index].user % len(rows)])
            users = term.users_of_both
            follows, related = term.tables
            sources = self._reached[index].serials
            pairs = _read_pairs(
                sources, serials, users.indptr, users.indices, follows.data, related.data, users.data
            )
            last = self._last_pairs = rows, index, _Pairs(*pairs)
        return last[2]


@kernel
def _read_pairs(
    sources: Ints,
    items: Ints,
    indptr: Codes,
    indices: Codes,
    follows: Singles,
    related: Singles,
    users: Singles,
) -> tuple[Floats, Floats]:
    found = positions(indptr, indices, sources, items)
    return values_at(follows, found) + values_at(related, found), values_at(users, found)


@kernel
def _most_users(users_of_both: StridedDoubles2) -> Floats:
    """[items], or 0. A pair that only one or two made may be chance, so it is not named."""
    most = np.zeros(len(users_of_both))
    for item in range(len(most)):
        for users in users_of_both[item]:
            if users >= LEAST_USERS:
                most[item] = max(most[item], users)
    return most
