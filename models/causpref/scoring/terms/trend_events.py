"""Which events count toward a trend. The answer does not depend on the order in which they arrive.

Only the first few items of a user's day count, which bounds what a crawler can do. And in a period of four
weeks a user adds no more to an item than their heaviest event on it weighs.
"""

from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from causpref.arrays import Floats, Mask, Rows
from causpref.data.live_events import CHECKSUM_BITS
from causpref.scoring.terms.event_log import take

DAY = 86_400
_PERIOD = 28  # days


class TrendEvents(NamedTuple):
    """Positive events in time order, with ids as checksums, so that no user can be read from them."""

    times: Floats
    users: Rows
    items: Rows
    weights: Floats  # up to 1
    ids: NDArray[Any]  # of the items
    rows: Rows  # the items' serials; -1 for one that is not listed
    counted: Floats  # the part of each weight that counts

    def at(self, indices: Rows | Mask | slice) -> "TrendEvents":
        return take(self, indices)

    def counting(self) -> tuple[Floats, Rows, Floats]:
        """The times, rows and weights of those that count."""
        (used,) = ((self.counted > 0) & (self.rows >= 0)).nonzero()
        return self.times[used], self.rows[used], self.counted[used]

    def judged(self, most_a_day: int) -> "TrendEvents":
        """In time order, with `counted` set, and without the events that can never count."""
        days = (self.times // DAY).astype(np.int64)
        # Of a user's like events in a day, keep the first.
        order = np.lexsort((self.times, self.weights, self.items, days, self.users))
        order = order[opens_a_run(*(key[order] for key in (self.users, days, self.items, self.weights)))]

        # Of a user's day, keep the first `most_a_day`.
        order = order[np.lexsort([key[order] for key in (self.weights, self.items, self.times, self.users)])]
        opens = opens_a_run(self.users[order], days[order])
        numbers = np.arange(len(order))
        order = order[numbers - np.maximum.accumulate(numbers * opens) < most_a_day]

        # Within a period, an event counts for what it adds to the user's heaviest on that item.
        order = order[np.lexsort((self.items[order], self.users[order]))]  # stable, so still by time
        events = self.at(order)
        offsets = (events.users & CHECKSUM_BITS) ^ events.items  # so that not all periods begin on one day
        opens = opens_a_run(events.users, events.items, (days[order] + offsets) // _PERIOD)
        # Ranks stand in for weights, and each run's start above the last run's, so one scan serves them all.
        weights, ranks = np.unique(events.weights, return_inverse=True)
        heaviest = weights[
            np.maximum.accumulate(ranks + len(weights) * opens.cumsum()) % max(len(weights), 1)
        ]
        counted = np.where(opens, events.weights, np.diff(heaviest, prepend=0))
        return events._replace(counted=counted).at(np.argsort(events.times, kind="stable"))


def checksums(ids: pl.Series | list[str]) -> Rows:
    return np.array([crc32(text.encode(errors="replace")) for text in ids], np.int64)


def opens_a_run(*keys: NDArray[Any]) -> Mask:
    opens = np.ones(len(keys[0]), bool)
    opens[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return opens
