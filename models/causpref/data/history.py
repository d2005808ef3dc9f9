"""A user's events as the terms read them: judged by the model's rule, with items as catalogue rows."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, islice
from operator import itemgetter
from typing import Any, NamedTuple, overload

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.data.dataset import PositiveRule
from causpref.distinct import Distinct, distinct
from causpref.query import Event

MOST_IMPRESSIONS = 1_000  # of one user. Older ones are forgotten

RowsOf = Callable[[Sequence[str]], list[int | None]]


class Showings(NamedTuple):
    """The items that have been shown to a user since they last liked them, each once."""

    rows: Rows
    counts: Rows  # of its impressions since then
    times: Floats  # of the latest; NaN if that has none


NO_SHOWINGS = Showings(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


class EventColumns(NamedTuple):
    """The fields of some `Event`s, by column."""

    ids: Sequence[str] = ()
    times: Sequence[float | None] = ()
    names: Sequence[str | None] = ()
    ratings: Sequence[float | None] = ()
    amounts: Sequence[float | None] = ()  # each event's own `weight`
    repeats: Sequence[int] = ()

    @classmethod
    def of(cls, events: Iterable[Sequence[Any]]) -> "EventColumns":
        """Each event begins with the fields of an `Event`."""
        return cls(*islice(zip(*events, strict=True), len(cls._fields)))


@dataclass
class History:
    """The events that teach something, oldest first: by their times if all have one, and else as given.

    Impressions are kept apart from them, and a liking that was taken back is left out.
    """

    rows: Rows
    weights: Floats  # below zero for a negative event
    timestamps: Floats  # NaN where there is none
    repeats: Rows
    length: int  # the sum of `repeats`
    seen: Sequence[str] = ()  # the ids of all the events but impressions, whatever they teach
    rejected: Sequence[str] = ()  # the ids whose latest event that teaches anything is negative
    shown: Sequence[str] = ()  # the distinct ids of the latest impressions
    showings: Showings = NO_SHOWINGS

    def __bool__(self) -> bool:
        return self.length > 0

    @classmethod
    def of(cls, entries: Sequence[str | Event], rule: PositiveRule, rows_of: RowsOf) -> "History":
        events = _in_order(entries)
        kinds = list(zip(events.ratings, events.names, events.amounts, strict=True))
        weight_of = {kind: rule.weight(*kind) for kind in set(kinds)}
        weights = list(map(weight_of.__getitem__, kinds))
        if min(weight_of.values(), default=1) > 0:
            return cls._teaching(events.ids, weights, events.times, events.repeats, rows_of)

        if any(rule.takes_back(name) for _, name, _ in weight_of):
            undone = rule.taken_back_among(events.ids, events.names)
            weights = [
                0.0 if is_undone else weight for weight, is_undone in zip(weights, undone, strict=True)
            ]
        ids, times, repeats = (list(compress(column, weights)) for column in itemgetter(0, 1, 5)(events))
        history = cls._teaching(ids, list(filter(None, weights)), times, repeats, rows_of)
        latest = dict(zip(ids, filter(None, weights), strict=True))
        rejected = [item for item, weight in latest.items() if weight < 0]

        shown_kinds = {kind for kind in weight_of if rule.is_impression(*kind)}
        impressions = [n for n, kind in enumerate(kinds) if kind in shown_kinds][-MOST_IMPRESSIONS:]
        return replace(
            history,
            seen=[item for item, kind in zip(events.ids, kinds, strict=True) if kind not in shown_kinds],
            rejected=rejected,
            shown=list(dict.fromkeys(map(events.ids.__getitem__, impressions))),
            showings=_showings(events, weights, impressions, rows_of) if impressions else NO_SHOWINGS,
        )

    @classmethod
    def liking(
        cls, rows: list[int], weights: list[float] | None = None, timestamps: list[float] | None = None
    ) -> "History":
        """From training's arrays."""
        count = len(rows)
        return cls(
            rows=np.array(rows, np.int64),
            weights=np.array(weights or [1.0] * count, float),
            timestamps=np.array(timestamps or [math.nan] * count, float),
            repeats=np.ones(count, np.int64),
            length=count,
        )

    @classmethod
    def _teaching(
        cls,
        ids: Sequence[str],
        weights: Sequence[float],
        times: Sequence[float | None],
        repeats: Sequence[int],
        rows_of: RowsOf,
    ) -> "History":
        """Of events that all weigh something. Those on items that the catalogue lacks are left out."""
        rows: Sequence[int | None] = rows_of(ids)
        if None in rows:
            is_known = [row is not None for row in rows]
            rows = list(compress(rows, is_known))
            weights = list(compress(weights, is_known))
            times = list(compress(times, is_known))
            repeats = list(compress(repeats, is_known))
        return cls(
            rows=np.array(rows, np.int64),
            weights=np.array(weights, float),
            timestamps=np.array(times, float),  # None becomes NaN
            repeats=np.array(repeats, np.int64),
            length=sum(repeats),
            seen=ids,
        )

    def left_out(self, *, exclude_seen: bool, fatigue: bool) -> Sequence[str]:
        """The ids that this user's lists go without. Under `fatigue`, what was only shown may come again."""
        if not exclude_seen:
            return self.rejected
        return self.seen if fatigue or not self.shown else [*self.seen, *self.shown]

    @cached_property
    def chosen(self) -> tuple[Distinct, Rows]:
        """The items of the positive events, and each such event's index among them."""
        return distinct(self.rows[self.weights > 0])

    def liked(self, most: int) -> list[int]:
        """The rows of the latest positive events, among the last `most` of any kind; 0 is all of them."""
        events = zip(self.rows[-most:].tolist(), self.weights[-most:].tolist(), strict=True)
        return [row for row, weight in events if weight > 0]


def _in_order(entries: Sequence[str | Event]) -> EventColumns:
    if isinstance(entries, StoredEvents):
        events = entries.columns
    else:
        events = EventColumns.of(Event(entry) if isinstance(entry, str) else entry for entry in entries)
    times: list[Any] = list(events.times)
    if None in times or times == sorted(times):
        return events
    return EventColumns.of(sorted(zip(*events, strict=True), key=itemgetter(1)))


def _showings(
    events: EventColumns, weights: list[float], impressions: list[int], rows_of: RowsOf
) -> Showings:
    """`impressions` are indices into `events`."""
    ids = events.ids
    last_liking = {ids[n]: n for n in range(impressions[0], len(ids)) if weights[n] > 0}
    counts: dict[str, int] = {}
    times: dict[str, float | None] = {}
    for n in impressions:
        item = ids[n]
        if n > last_liking.get(item, -1):
            counts[item] = counts.get(item, 0) + events.repeats[n]
            times[item] = events.times[n]
    rows = rows_of(list(counts))
    is_known = [row is not None for row in rows]
    return Showings(
        rows=np.array(list(compress(rows, is_known)), np.int64),
        counts=np.array(list(compress(counts.values(), is_known)), np.int64),
        times=np.array(list(compress(times.values(), is_known)), float),
    )


class StoredEvents(Sequence[Event]):
    """A stored user's events, which remember how they were last read.

    They are held by column, in plain tuples, which the garbage collector soon stops walking.
    """

    read: tuple[object, History] | None = None  # by which view of which model, and as what

    def __init__(self, events: Iterable[Sequence[Any]]) -> None:
        """Each begins with the fields of an `Event`."""
        self.columns = EventColumns.of(events)

    def followed_by(self, events: Iterable[Sequence[Any]]) -> "StoredEvents":
        longer = StoredEvents(events)
        pairs: Iterator[tuple[Any, Any]] = zip(self.columns, longer.columns, strict=True)
        longer.columns = EventColumns(*(earlier + later for earlier, later in pairs))
        return longer

    def __len__(self) -> int:
        return len(self.columns.ids)

    def __iter__(self) -> Iterator[Event]:
        return map(Event._make, zip(*self.columns, strict=True))

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> list[Event]: ...
    def __getitem__(self, index: int | slice) -> Event | list[Event]:
        parts: list[Any] = [column[index] for column in self.columns]
        if isinstance(index, slice):
            return list(map(Event._make, zip(*parts, strict=True)))
        return Event._make(parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)
