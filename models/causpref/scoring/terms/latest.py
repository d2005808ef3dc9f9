"""What neighbours and affinity share: both score an item by its ties to the user's latest few items.

A basket's items count as the very latest. Rejected items are read in the same way as liked ones, and what
they give is subtracted.
"""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Mask, Rows
from causpref.compiled import Doubles, Doubles2, Ints, kernel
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
_EARLIER_VISIT = 0.3  # in the middle of a visit, what the items of earlier ones count among the recent


class Sources(NamedTuple):
    """One user's latest liked items, or their latest rejected ones. The very latest comes first."""

    user: int
    sign: float  # 1 for the liked, and -1 for the rejected
    rows: Rows
    views: Floats  # [VIEWS, sources]: each one's weight
    in_basket: int  # how many of the first come from the basket

    @property
    def weights(self) -> Floats:
        """[sources]: over all the views."""
        last, recent, every = self.views
        total: Floats = last + recent + every
        return total

    def part(self, kind: str) -> slice:
        """Those that belong to the parent of this kind."""
        return slice(self.in_basket) if kind == BASKET.kind else slice(self.in_basket, None)


def sources_of(users: Users, catalogue: Catalogue) -> list[Sources]:
    """For each user in turn: their liked items and their rejected ones, where they have any."""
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
            rows, views, is_liked, in_basket = _latest(
                history.rows, history.weights, history.timestamps, basket_rows, now
            )
            if is_liked.all():
                found.append(Sources(user, 1.0, rows, views, in_basket))
                continue
            if is_liked.any():
                found.append(Sources(user, 1.0, rows[is_liked], views.compress(is_liked, 1), in_basket))
            found.append(Sources(user, -1.0, rows[~is_liked], views.compress(~is_liked, 1), 0))
    return found


@kernel
def _latest(
    rows: Ints, weights: Doubles, times: Doubles, basket: Ints, now: float
) -> tuple[Rows, Floats, Mask, int]:
    """The latest distinct items, their views, whether each is liked, and how many are of the basket."""
    items = np.empty(MOST_SOURCES, np.int64)
    views = np.empty((3, MOST_SOURCES))
    is_liked = np.empty(MOST_SOURCES, np.bool_)
    count = 0
    in_basket = 0
    visit_weight = 1.0
    later_time = now
    for step in range(min(len(basket) + len(rows), _MOST_EVENTS)):
        if step < len(basket):
            item = basket[len(basket) - 1 - step]
            weight = 1.0
        else:
            event = len(rows) - 1 - (step - len(basket))
            item = rows[event]
            weight = weights[event]
            if step > 0 and later_time - times[event] > VISIT_PAUSE:
                visit_weight = _EARLIER_VISIT
            if not np.isnan(times[event]):
                later_time = times[event]
        if item in items[:count]:  # the user's latest word on an item stands
            continue
        items[count] = item
        is_liked[count] = weight > 0
        later = np.count_nonzero(is_liked[:count] == is_liked[count])
        strength = np.sqrt(abs(weight))
        views[0, count] = strength * (later == 0)
        views[1, count] = strength * visit_weight * _RECENT_FADING**later
        views[2, count] = strength / np.sqrt(later + 1)
        count += 1
        in_basket += step < len(basket)
        if count == MOST_SOURCES:
            break
    return items[:count], np.ascontiguousarray(views[:, :count]), is_liked[:count], in_basket


@kernel
def as_signals(sums: Doubles2) -> Floats:
    """Sums of ties as the curves read them. A fourth root spreads them much as a logarithm would, faster."""
    signals = np.empty(sums.shape)
    for signal in range(len(sums)):
        for item in range(sums.shape[1]):
            total = sums[signal, item]
            signals[signal, item] = np.sqrt(np.sqrt(total)) if total > 0 else np.nan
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
            shares = {HISTORY.kind: values}
        elif all(sources.in_basket == len(sources.rows) for sources in self.sources):
            shares = {BASKET.kind: values}
        else:
            of_basket = np.zeros(values.shape)
            for sources, by_source in zip(self.sources, self._shares(rows), strict=True):
                of_basket[sources.user] += by_source[:, : sources.in_basket].sum(1)
            shares = {HISTORY.kind: values - of_basket, BASKET.kind: of_basket}
        return Attribution(
            tuple([CausalPath(kind, kind, self.via) for kind in shares]),
            np.array(list(shares.values())).transpose(1, 2, 0),
            [self.measure(rows, self.sources[0].part(kind)) for kind in shares],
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
