"""What neighbours and affinity share: both score an item by its ties to the user's latest few items.

A basket's items count as the very latest. Rejected items are read in the same way as liked ones, and what
they give is subtracted.
"""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.compiled import Doubles, Doubles2, Ints, WrittenDoubles2, kernel, subroutine
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import BASKET, HISTORY, Attribution, CausalPath, Measure, Users
from causpref.scoring.terms.curves import CurveScores
from causpref.scoring.terms.links import split_values
from causpref.scoring.terms.situations import VISIT_PAUSE, asked_at

# Three ways to weigh the latest items: only the last; the last few; and all of them, fading slowly.
VIEWS = ("last", "recent", "all")
MOST_SOURCES = 20  # items, so that a request's cost does not grow with the history
_MOST_EVENTS = 64  # that are searched for so many distinct items
_RECENT_FADING = 0.6  # from one item to the one before it
_EARLIER_VISIT = 0.3  # what the items from before the latest visit count among the recent


class Sources(NamedTuple):
    """One user's latest liked items, or their latest rejected ones. The very latest comes first."""

    user: int
    sign: float  # 1 for the liked, and -1 for the rejected
    rows: Rows
    views: Floats  # [VIEWS, sources]: each one's weight
    weights: Floats  # [sources]: over all the views
    in_basket: int  # how many of the first come from the basket

    def part(self, kind: str) -> slice:
        """Those that belong to the parent of this kind."""
        return slice(self.in_basket) if kind == BASKET.kind else slice(self.in_basket, None)


def sources_of(users: Users, catalogue: Catalogue) -> list[Sources]:
    """For each user in turn: their liked items and their rejected ones, where they have any."""
    if not (users.query.basket or any(users.histories)):
        return []
    key = Sources, catalogue
    if key not in users.memo:
        users.memo[key] = _find_sources(users, catalogue)
    found: list[Sources] = users.memo[key]
    return found


def _find_sources(users: Users, catalogue: Catalogue) -> list[Sources]:
    basket = catalogue.remembered(users.query.basket[-MOST_SOURCES:])
    basket_rows = np.array([row for row in basket if row is not None], np.int64)
    now = asked_at(users.query)
    found = []
    for user, history in enumerate(users.histories):
        if history or len(basket_rows):
            for sign in (1.0, -1.0):
                rows, views, weights, in_basket, has_others = _latest(
                    history.rows, history.weights, history.timestamps, basket_rows, now, sign
                )
                if len(rows):
                    found.append(Sources(user, sign, rows, views, weights, in_basket))
                if not has_others:
                    break
    return found


@kernel
def _latest(
    rows: Ints, weights: Doubles, times: Doubles, basket: Ints, now: float, sign: float
) -> tuple[Rows, Floats, Floats, int, bool]:
    """Of the latest distinct items, the `Sources` with this sign; and whether any has the other."""
    items, item_weights, visit_weights, in_basket = _latest_distinct(rows, weights, times, basket, now)
    (wanted,) = (item_weights * sign > 0).nonzero()
    views = np.empty((3, len(wanted)))
    for later, index in enumerate(wanted):
        strength = np.sqrt(abs(item_weights[index]))
        views[0, later] = strength * (later == 0)
        views[1, later] = strength * visit_weights[index] * _RECENT_FADING**later
        views[2, later] = strength / np.sqrt(later + 1)
    return items[wanted], views, views.sum(0), in_basket if sign > 0 else 0, len(wanted) < len(items)


@subroutine
def _latest_distinct(
    rows: Rows, weights: Floats, times: Floats, basket: Rows, now: float
) -> tuple[Rows, Floats, Floats, int]:
    """The items, latest first; the weight of each one's event and of its visit; how many are the basket's."""
    items = np.empty(MOST_SOURCES, np.int64)
    item_weights = np.ones(MOST_SOURCES)
    visit_weights = np.ones(MOST_SOURCES)
    count = 0
    for item in basket[::-1][:MOST_SOURCES]:
        if item not in items[:count]:
            items[count] = item
            count += 1
    in_basket = count

    visit_weight = 1.0
    later_time = now
    oldest = max(len(rows) + len(basket) - _MOST_EVENTS, 0)
    for event in range(len(rows) - 1, oldest - 1, -1):
        if count == MOST_SOURCES:
            break
        if count > 0 and later_time - times[event] > VISIT_PAUSE:
            visit_weight = _EARLIER_VISIT
        if not np.isnan(times[event]):
            later_time = times[event]
        if rows[event] not in items[:count]:  # the user's latest word on an item stands
            items[count] = rows[event]
            item_weights[count] = weights[event]
            visit_weights[count] = visit_weight
            count += 1
    return items[:count], item_weights[:count], visit_weights[:count], in_basket


@subroutine
def signal_of(ties: float) -> float:
    """A sum of ties as a curve reads it. A fourth root spreads them much as a logarithm would, faster."""
    return float(np.sqrt(np.sqrt(np.float32(ties)))) if ties > 0 else np.nan


@subroutine
def as_signals(sums: Floats) -> Floats:
    signals = np.empty(sums.shape)
    for signal in range(len(sums)):
        for item in range(sums.shape[1]):
            signals[signal, item] = signal_of(sums[signal, item])
    return signals


class LatestScores(CurveScores):
    """Divides a term's values among the items that they are owed to, and between history and basket."""

    sources: list[Sources]
    via: str
    _last_shares: tuple[Rows, list[Floats]] | None = None

    @abstractmethod
    def values_from(self, index: int, rows: Rows) -> Floats:
        """[items]: what `sources[index]` give these items, with its sign."""

    @abstractmethod
    def ties(self, index: int, rows: Rows) -> Floats:
        """[items, sources]: how closely each of `sources[index]` is tied to each of its user's `rows`."""

    @abstractmethod
    def measure(self, rows: Rows, part: slice) -> Measure | None:
        """As in `Attribution`, for the parent that has this part of `sources[0]`."""

    def attribution(self, rows: Rows) -> Attribution:
        values = self.values(rows)
        if not any(sources.in_basket for sources in self.sources):
            parents = [HISTORY]
            shares = values[:, :, None]
        elif all(sources.in_basket == len(sources.rows) for sources in self.sources):
            parents = [BASKET]
            shares = values[:, :, None]
        else:
            parents = [HISTORY, BASKET]
            shares = np.zeros((*values.shape, 2))
            for sources, by_source in zip(self.sources, self._shares(rows), strict=True):
                _add_by_parent(shares[sources.user], by_source, sources.in_basket)
        return Attribution(
            tuple([CausalPath(parent.kind, parent.kind, self.via) for parent in parents]),
            shares,
            [self.measure(rows, self.sources[0].part(parent.kind)) for parent in parents],
        )

    def events(self, kind: str, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind not in (HISTORY.kind, BASKET.kind):
            return None
        found = []
        for index, sources in enumerate(self.sources):
            part = sources.part(kind)
            if sources.user == 0 and len(items := sources.rows[part]):
                found.append((items, self._shares(rows)[index][:, part]))
        if len(found) < 2:
            return found[0] if found else None
        return np.concatenate([items for items, _ in found]), np.hstack([shares for _, shares in found])

    def tie(self, rows: Rows, item: int, event_row: int) -> str | None:
        return self.via

    def _shares(self, rows: Rows) -> list[Floats]:
        """For each of `sources`, [items, its items]: the values, divided by ties and weights."""
        if self._last_shares is None or self._last_shares[0] is not rows:
            shares = []
            for index, sources in enumerate(self.sources):
                if len(self.sources) == 1:  # the attribution has worked these out already
                    values = self.values(rows)[sources.user]
                else:
                    values = self.values_from(index, rows[sources.user % len(rows)])
                shares.append(split_values(values, self.ties(index, rows), sources.weights))
            self._last_shares = rows, shares
        return self._last_shares[1]


@kernel
def _add_by_parent(shares: WrittenDoubles2, by_source: Doubles2, in_basket: int) -> None:
    """Add shares [items, sources] to those of the history and of the basket [items, 2]."""
    for item in range(len(shares)):
        shares[item, 0] += by_source[item, in_basket:].sum()
        shares[item, 1] += by_source[item, :in_basket].sum()
