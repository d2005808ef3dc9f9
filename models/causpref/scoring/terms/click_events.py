"""Which showings and clicks count toward live click rates. Their order of arrival does not matter.

A user's showings of an item on one day count as one, which is taken if they liked the item that day. Only
their first two such days count for each item, so nobody moves an item far, however often they are shown it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from causpref.arrays import Floats, Mask, Rows
from causpref.distinct import distinct
from causpref.scoring.terms.event_log import take
from causpref.scoring.terms.trend_events import DAY, opens_a_run

MOST_A_DAY = 400  # of one user's events
MOST_DAYS = 2  # on which one user's showings of one item count
_LOGGING_DELAY = 60  # seconds by which an impression may be dated after its own click
_BUCKETS = 64  # of items, from which the overall level is read
_BUCKET_CLICKS = 5.0  # a bucket with this many clicks, real and expected, counts half
_PRIOR_BUCKETS = 2.0  # that say the level is as in training


class ClickEvents(NamedTuple):
    """Likings and impressions. The last three columns are what each counts for."""

    times: Floats
    users: Rows
    items: Rows  # checksums
    ids: NDArray[Any]  # of the items
    rows: Rows  # the items' serials; -1 for one that is not listed
    is_liking: Mask
    is_showing: Mask  # an impression, or a liking that says it was shown
    slot_odds: Floats  # of a usual item's being taken in its slot
    showings: Floats
    clicks: Floats
    passed_odds: Floats  # an impression adds its `slot_odds`, and a click on it takes them off again

    def judged(self) -> "ClickEvents":
        """In time order, with only a user's first impression and first liking of an item each day."""
        days = self.times // DAY
        keys = (self.is_liking, self.items, days, self.users)
        order = np.lexsort((self.slot_odds, ~self.is_showing, self.times, *keys))
        order = order[opens_a_run(*(key[order] for key in keys))]

        order = order[
            np.lexsort([key[order] for key in (self.is_liking, self.items, self.times, self.users)])
        ]
        order = order[_counts_within(opens_a_run(self.users[order], days[order])) <= MOST_A_DAY]

        order = order[np.lexsort((self.items[order], self.users[order]))]  # stable, so still by time
        events = take(self, order)._counted()
        return take(events, np.argsort(events.times, kind="stable"))

    def _counted(self) -> "ClickEvents":
        """These events come pair by pair of a user and an item, in time order, and at most two a day."""
        opens_pair = opens_a_run(self.users, self.items)
        is_first = opens_pair | opens_a_run(self.times // DAY)
        previous = np.arange(len(self.times)) - 1
        is_outcome = ~is_first & self.is_liking
        was_logged_late = (
            ~is_first
            & ~self.is_liking
            & ~self.is_showing[previous]
            & (self.times - self.times[previous] <= _LOGGING_DELAY)
        )
        is_new = (is_first & self.is_showing) | was_logged_late
        counts = _counts_within(opens_pair, is_new) <= MOST_DAYS
        passed_odds = self.slot_odds * (is_first & ~self.is_liking) - self.slot_odds[previous] * is_outcome
        return self._replace(
            showings=1.0 * (counts & is_new),
            clicks=1.0 * (counts & (is_outcome | was_logged_late | (is_new & self.is_liking))),
            passed_odds=counts * passed_odds,
        )


def _counts_within(opens: Mask, counted: Mask | None = None) -> Rows:
    """For each entry, how many of its run so far are `counted`, itself included. By default all are."""
    counted = np.ones(len(opens), bool) if counted is None else counted
    totals = counted.cumsum()
    within: Rows = totals - np.maximum.accumulate((totals - counted) * opens)
    return within


class ClickCounts(NamedTuple):
    """Sums over some events."""

    serials: Rows  # of the items that have any
    by_item: Floats  # [3, items]: showings, clicks, and the slot odds of those passed over
    by_bucket: Floats  # [2, buckets]: clicks, and those that training expected
    impressions: int
    shown_likings: int  # those that said so themselves

    @classmethod
    def of(cls, events: ClickEvents, item_odds: Floats) -> "ClickCounts":
        """`item_odds` are by serial, and the last stands for any beyond."""
        impressions = int(np.count_nonzero(~events.is_liking))
        shown_likings = int(np.count_nonzero(events.is_showing)) - impressions
        events = take(events, (events.rows >= 0) & (events.showings + events.clicks > 0))
        by_event = np.array([events.showings, events.clicks, events.passed_odds])
        expected = events.passed_odds * item_odds.take(events.rows, mode="clip")
        buckets = events.items % _BUCKETS
        by_bucket = np.array(
            [np.bincount(buckets, part, _BUCKETS) for part in (events.clicks, expected)], float
        )
        return cls(*_by_item(events.rows, by_event), by_bucket, impressions, shown_likings)

    @classmethod
    def total(cls, parts: Sequence["ClickCounts"]) -> "ClickCounts":
        serials, by_item, by_bucket, impressions, shown_likings = zip(*parts, strict=True)
        items = _by_item(np.concatenate(serials), np.hstack(by_item))
        return cls(*items, np.sum(by_bucket, 0), sum(impressions), sum(shown_likings))

    def level(self) -> float:
        """How the odds of all items together compare with those in training.

        A change of page or of audience moves every item alike, and says nothing of any. No bucket has more
        than one vote, so that a single item cannot set the level.
        """
        clicks, expected = (self.by_bucket / (self.by_bucket.sum(0) + _BUCKET_CLICKS)).sum(1)
        return float((_PRIOR_BUCKETS + clicks) / (_PRIOR_BUCKETS + expected))


def _by_item(serials: Rows, columns: Floats) -> tuple[Rows, Floats]:
    items, indices = distinct(serials)
    return items.rows, np.array([np.bincount(indices, column, len(items.rows)) for column in columns], float)
