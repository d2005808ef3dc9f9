"""Live click rates: how much more or less often an item has been taken, when shown, than training expected.

The term is ln((prior + clicks) / (prior + expected clicks)). It is 0 for an item that has not been shown
since training, and the prior is the larger, the more training knew about the item.
"""

import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from causpref.arrays import Floats, Rows, Weights, section
from causpref.data.live_events import LiveEvents
from causpref.data.schema import Schema, TermSpec
from causpref.data.slots import slot_bands
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.exploration import Uncertainty
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.base import Term, TermScores, Users, add_gathered, add_scaled
from causpref.scoring.terms.click_events import ClickCounts, ClickEvents
from causpref.scoring.terms.event_log import EventLog, listed_serials
from causpref.scoring.terms.live import LiveTerm, as_live_events
from causpref.scoring.terms.trend_events import DAY, checksums

MOST_EVENTS = 1_000_000  # kept since the checkpoint's newest
_LEADERS = 10  # items offered, as a multiple of the depth
_WIDEST_ODDS = 3.0  # the most that a new item's predicted log-odds count for, either way
_IMPRESSIONS_A_LIKING = 0.1  # the fewest at which a site is taken to have begun logging them


class ClickRateTerm(LiveTerm, Term):
    KIND = "click_rate"
    TITLE = "recent click rate"
    IS_SHARED = True

    log: EventLog[ClickEvents, ClickCounts]

    def __init__(self, spec: TermSpec, arrays: Weights, catalogue: Catalogue) -> None:
        self.spec = spec
        self.since = spec.settings["since"]
        self._catalogue = catalogue
        self._slot_odds = np.exp(arrays["slots"].astype(np.float64))
        # By serial, with a last entry for any new item. Without impressions in training there is no other.
        self._trained = _TrainedItems(*(arrays[name].astype(np.float64) for name in _TrainedItems._fields))
        item_odds = np.exp(self._trained.log_odds)
        self.log = EventLog.empty(
            self._read(as_live_events([])),
            judge=ClickEvents.judged,
            summarise=lambda events: ClickCounts.of(events, item_odds),
            most_events=MOST_EVENTS,
            period=DAY,
        )
        self._earlier = self.log.latest.summary
        self._count(self.log)

    @classmethod
    def open(cls, spec: TermSpec, schema: Schema, weights: Weights, catalogue: Catalogue) -> Self:
        return cls(spec, section(weights, f"terms.{spec.name}"), catalogue)

    def over(self, catalogue: Catalogue) -> Self:
        changed = copy.copy(self)
        changed._catalogue = catalogue
        changed._count(self.log.over(catalogue, self._catalogue))
        return changed

    def scores(self, users: Users) -> "ClickRateScores | None":
        if not users.query.popularity or not self._is_counting:
            return None
        return ClickRateScores(self._rates, users) if len(self._rates.rows) else None

    def uncertainty(self) -> Uncertainty | None:
        was_trained = self.spec.settings["was_trained"]
        if not was_trained and not self._is_counting:
            return None
        serials = self._catalogue.serials(np.arange(self._catalogue.size))
        showings = self._trained.showings.take(serials, mode="clip")
        precisions = self._trained.precisions.take(serials, mode="clip")
        rates = self._rates
        showings[rates.rows] += rates.showings
        precisions[rates.rows] += rates.information
        return Uncertainty(precisions**-0.5, showings >= self.spec.settings["enough_showings"], was_trained)

    def _read(self, events: LiveEvents) -> ClickEvents:
        ids = events.ids.tolist()
        is_liking = events.weights > 0
        is_labelled = events.has_weight & self.spec.settings["labelled"]
        nothing = np.zeros(len(ids))
        return ClickEvents(
            times=events.times,
            users=events.users,
            items=checksums(ids),
            ids=events.ids,
            rows=listed_serials(self._catalogue, ids),
            is_liking=is_liking,
            is_showing=~is_liking | (events.slots > 0) | is_labelled,
            slot_odds=self._slot_odds[slot_bands(events.slots)],
            showings=nothing,
            clicks=nothing,
            passed_odds=nothing,
        )

    def _count(self, log: EventLog[ClickEvents, ClickCounts]) -> None:
        if log.earlier is not self.log.earlier:
            nothing = log.emptied().latest.summary
            self._earlier = ClickCounts.total([nothing, *(block.summary for block in log.earlier)])
        self.log = log
        self._known_rates: _Rates | None = None

    @property
    def _is_counting(self) -> bool:
        """A model that was trained without impressions waits for them, whatever slots its likings have."""
        earlier = self._earlier
        latest = self.log.latest.summary
        shown_likings = earlier.shown_likings + latest.shown_likings
        has_begun = earlier.impressions + latest.impressions > _IMPRESSIONS_A_LIKING * shown_likings
        return bool(has_begun or self.spec.settings["was_trained"])

    @property
    def _rates(self) -> "_Rates":
        """Worked out when a request first needs them, and not at each write."""
        if self._known_rates is None:
            self._known_rates = self._compared(ClickCounts.total([self._earlier, self.log.latest.summary]))
        return self._known_rates

    def _compared(self, counts: ClickCounts) -> "_Rates":
        """The Mantel-Haenszel form of the ratio, so that it is a change in log-odds at any click rate."""
        settings = self.spec.settings
        catalogue = self._catalogue
        rows = catalogue.current_rows(counts.serials)
        log_odds = self._trained.log_odds.take(counts.serials, mode="clip")
        (new,) = (counts.serials >= catalogue.split).nonzero()
        if len(new):
            predicted = settings["bias_share"] * catalogue.vectors(rows[new])[:, -1]
            log_odds[new] = predicted.clip(-_WIDEST_ODDS, _WIDEST_ODDS)
        odds = np.exp(log_odds) * counts.level()
        chance_of_passing = 1 / (1 + odds * settings["usual_odds"])
        showings, clicks, passed_odds = counts.by_item
        clicks = chance_of_passing * clicks
        expected = chance_of_passing * odds * passed_odds
        priors = self._trained.precisions.take(counts.serials, mode="clip")
        values = np.log((priors + clicks) / (priors + expected))
        return _Rates(catalogue.size, rows, values, showings, (clicks + expected) / 2)


class _TrainedItems(NamedTuple):
    log_odds: Floats  # of being taken, beside a usual item
    precisions: Floats  # of those
    showings: Floats


class _Rates:
    """Of the items that have been shown since training."""

    def __init__(self, size: int, rows: Rows, values: Floats, showings: Floats, information: Floats) -> None:
        self.rows = rows
        self.showings = showings
        self.information = information  # what the showings add to the precision of the log-odds
        self.by_row = np.zeros(size)
        self.by_row[rows] = values
        self._rising = rows[values > 0]
        self._leaders: dict[tuple[Segment, int], tuple[Rows, float]] = {}

    @cached_property
    def rough(self) -> Floats:
        return self.by_row.astype(np.float32)

    def leaders(self, segment: Segment, count: int) -> tuple[Rows, float]:
        """A segment's first rows by value, and the most that any other has."""
        if (segment, count) not in self._leaders:
            rows = self._rising[(segment.start <= self._rising) & (self._rising < segment.stop)]
            upper_bound = 0.0
            if len(rows) > count:
                rows = rows[np.argpartition(-self.by_row[rows], count)]
                upper_bound = float(self.by_row[rows[count]])
            self._leaders[segment, count] = rows[:count], upper_bound
        return self._leaders[segment, count]


class ClickRateScores(TermScores):
    """`popularity` weighs it, as it does the item bias that it corrects."""

    def __init__(self, rates: _Rates, users: Users) -> None:
        super().__init__(len(users))
        self._rates = rates
        self._popularity = users.query.popularity

    def add(self, total: Floats, rows: Rows) -> None:
        add_gathered(total, rows, self._rates.by_row, self._popularity)

    def add_rough(self, total: Floats, rows: slice) -> None:
        for user in range(self._users):
            add_scaled(total, user, self._rates.rough[rows], self._popularity)

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        # Rounded up, so that few lists are kept.
        rows, upper_bound = self._rates.leaders(segment, 1 << (_LEADERS * depth - 1).bit_length())
        upper_bounds = np.full(self._users, self._popularity * upper_bound)
        return Candidates(rows[None].repeat(self._users, 0), upper_bounds)

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        return {ClickRateTerm.KIND: self.values(rows)}
