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

DAY = 86_400
_PERIOD = 28  # days
_LATEST = 1024  # events, at least, that are kept apart from the earlier ones


class TrendEvents(NamedTuple):
    """Positive events in time order, with ids as checksums, so that no user can be read from them."""

    times: Floats
    users: Rows
    items: Rows
    weights: Floats  # up to 1
    ids: NDArray[Any]  # of the items
    rows: Rows  # the items' serials; -1 for one that is not listed
    counted: Floats  # the part of each weight that counts

    def at(self, places: Rows | Mask | slice) -> "TrendEvents":
        columns: list[Any] = [column[places] for column in self]
        return TrendEvents(*columns)

    def joined(self, other: "TrendEvents") -> "TrendEvents":
        return TrendEvents(*map(np.concatenate, zip(self, other, strict=True)))

    def counting(self) -> tuple[Floats, Rows, Floats]:
        """The times, rows and weights of those that count."""
        (used,) = ((self.counted > 0) & (self.rows >= 0)).nonzero()
        return self.times[used], self.rows[used], self.counted[used]

    def with_more(self, more: "TrendEvents", most_a_day: int, most: int) -> "TrendEvents":
        """The fewest whole days that hold `most`. What counts in them owes nothing to the days let go."""
        merged = self.joined(more).judging(more.users, most_a_day)
        if len(merged.times) <= most:
            return merged
        cut = int(merged.times.searchsorted(merged.times[-most] // DAY * DAY))
        return merged.at(slice(cut, None)).judging(merged.users[:cut], most_a_day) if cut else merged

    def judging(self, users: Rows, most_a_day: int) -> "TrendEvents":
        theirs = np.isin(self.users, users)
        merged = self.at(~theirs).joined(self.at(theirs).judged(most_a_day))
        return merged.at(np.argsort(merged.times, kind="stable"))

    def judged(self, most_a_day: int) -> "TrendEvents":
        """Without the events that can never count, whatever else arrives."""
        days = (self.times // DAY).astype(np.int64)
        order = np.lexsort((self.times, self.weights, self.items, days, self.users))
        order = order[_opens_a_run(*(key[order] for key in (self.users, days, self.items, self.weights)))]

        order = order[np.lexsort([key[order] for key in (self.weights, self.items, self.times, self.users)])]
        opens = _opens_a_run(self.users[order], days[order])
        places = np.arange(len(order))
        order = order[places - np.maximum.accumulate(places * opens) < most_a_day]

        order = order[np.lexsort((self.items[order], self.users[order]))]  # stable, so still by time
        events = self.at(order)
        periods = (days[order] + (events.users ^ events.items)) // _PERIOD  # so that not all begin on one day
        opens = _opens_a_run(events.users, events.items, periods)
        # Each run starts above the last.
        heaviest = np.maximum.accumulate(events.weights + 2 * opens.cumsum())
        counted = np.where(opens, events.weights, np.diff(heaviest, prepend=0))
        return events._replace(counted=counted).at(np.argsort(events.times, kind="stable"))


class TrendLog(NamedTuple):
    """Events in two parts. None is judged by a later one, so new ones seldom touch the `earlier` part."""

    earlier: TrendEvents
    by_user: Rows  # the places of the earlier events, in the order of `users`
    users: Rows  # ascending
    latest: TrendEvents
    room: int  # how many `latest` may hold

    @classmethod
    def of(cls, events: TrendEvents) -> "TrendLog":
        cut = int(events.times.searchsorted(events.times[-_LATEST])) if len(events.times) > _LATEST else 0
        earlier = events.at(slice(cut))
        latest = events.at(slice(cut, None))
        by_user = earlier.users.argsort()
        return cls(earlier, by_user, earlier.users[by_user], latest, len(latest.times) + 2 * _LATEST)

    @property
    def begins(self) -> float:
        return float(
            min(self.earlier.times[:1].min(initial=np.inf), self.latest.times[:1].min(initial=np.inf))
        )

    def with_more(self, more: TrendEvents, most_a_day: int, most: int) -> "TrendLog":
        """The same events as `TrendEvents.with_more` gives."""
        times = self.earlier.times
        users = np.unique(more.users)
        cut = times[-1] if len(times) else -np.inf
        if more.times.min() > cut and len(self.latest.times) + len(more.times) <= min(self.room, most):
            spans = map(slice, self.users.searchsorted(users), self.users.searchsorted(users, "right"))
            theirs = self.earlier.at(np.concatenate([self.by_user[span] for span in spans]))
            merged = theirs.joined(self.latest).joined(more).judging(users, most_a_day)
            latest = merged.at(slice(merged.times.searchsorted(cut, "right"), None))
            beyond = len(times) + len(latest.times) - most
            if beyond <= 0 or times[beyond] // DAY == times[0] // DAY:  # no day is let go
                return self._replace(latest=latest)
        return self.of(self.earlier.joined(self.latest).with_more(more, most_a_day, most))


def checksums(ids: pl.Series | list[str]) -> Rows:
    return np.array([crc32(text.encode(errors="replace")) for text in ids], np.int64)


def _opens_a_run(*keys: NDArray[Any]) -> Mask:
    opens = np.ones(len(keys[0]), bool)
    opens[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return opens
