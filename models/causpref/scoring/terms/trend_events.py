"""Which events count toward a trend. The answer does not depend on the order in which they arrive.

A user's day counts an item once, and only its first few items, which bounds what a crawler can do. Of those
events, a user's first on an item in a period of four weeks is the one that counts.
"""

from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from causpref.arrays import Floats, Mask, Rows

DAY = 86_400
_PERIOD = 28  # days


class TrendEvents(NamedTuple):
    """Positive events in time order, with ids as checksums, so that no user can be read from them."""

    times: Floats
    users: Rows
    items: Rows
    weights: Floats
    ids: NDArray[Any]  # of the items
    rows: Rows  # in the catalogue; -1 for an item that is not there
    counted: Mask

    def at(self, places: Rows | Mask | slice) -> "TrendEvents":
        columns: list[Any] = [column[places] for column in self]
        return TrendEvents(*columns)

    def joined(self, other: "TrendEvents") -> "TrendEvents":
        return TrendEvents(*map(np.concatenate, zip(self, other, strict=True)))

    def with_more(self, more: "TrendEvents", most_a_day: int) -> "TrendEvents":
        """Only the users of `more` are judged again."""
        theirs = np.isin(self.users, more.users)
        merged = self.at(~theirs).joined(self.at(theirs).joined(more).judged(most_a_day))
        return merged.at(np.argsort(merged.times, kind="stable"))

    def judged(self, most_a_day: int) -> "TrendEvents":
        """Without the events that can never count, whatever else arrives."""
        days = (self.times // DAY).astype(np.int64)
        order = np.lexsort((self.times, self.items, days, self.users))
        events, days = self.at(order), days[order]
        firsts = np.flatnonzero(_opens_a_run(events.users, days, events.items))
        weights = np.maximum.reduceat(events.weights, firsts)
        events, days = events.at(firsts)._replace(weights=weights), days[firsts]

        order = np.lexsort((events.items, events.times, events.users))
        opens, places = _opens_a_run(events.users[order], days[order]), np.arange(len(order))
        kept = order[places - np.maximum.accumulate(places * opens) < most_a_day]
        events, days = events.at(kept), days[kept]

        periods = (days + (events.users ^ events.items)) // _PERIOD  # so that not all begin on one day
        order = np.lexsort((days, events.items, events.users))
        events.counted[order] = _opens_a_run(events.users[order], events.items[order], periods[order])
        return events.at(np.argsort(events.times, kind="stable"))


def checksums(ids: pl.Series | list[str]) -> Rows:
    return np.array([crc32(text.encode(errors="replace")) for text in ids], np.int64)


def _opens_a_run(*keys: Rows) -> Mask:
    opens = np.ones(len(keys[0]), bool)
    opens[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return opens
