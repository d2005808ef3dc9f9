"""A user's events as the terms read them: judged by the model's rule, with items as catalogue rows."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice
from operator import itemgetter
from typing import Any, overload

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.data.dataset import PositiveRule
from causpref.distinct import Distinct, distinct
from causpref.query import Event

_PLAIN = Event("")[1:]


@dataclass
class History:
    """The events that teach something, oldest first: by their times if all have one, and else as given."""

    rows: Rows
    weights: Floats  # below zero for a negative event
    timestamps: Floats  # NaN where there is none
    repeats: Rows
    length: int  # the sum of `repeats`
    seen: Sequence[str] = ()  # the ids of all the events, whatever they teach
    rejected: Sequence[str] = ()  # the ids whose latest such event is negative

    def __bool__(self) -> bool:
        return self.length > 0

    @classmethod
    def of(
        cls,
        entries: Sequence[str | Event],
        rule: PositiveRule,
        rows_of: Callable[[Sequence[str]], list[int | None]],
    ) -> "History":
        if isinstance(entries, StoredEvents):
            ids, times, names, ratings, amounts, repeats = entries.columns
        else:
            events = [(entry, *_PLAIN) if isinstance(entry, str) else entry for entry in entries]
            ids, times, names, ratings, amounts, repeats = zip(*events, strict=True)
        if None not in times and list(times) != sorted(times):
            return cls.of(sorted(entries, key=itemgetter(1)), rule, rows_of)
        kinds = list(zip(ratings, names, amounts, strict=True))
        judged = {kind: rule.weight(*kind) for kind in set(kinds)}
        weights = list(map(judged.__getitem__, kinds))
        rows = rows_of(ids)
        rejected = []
        if min(judged.values()) < 0:
            latest = {item: weight for item, weight in zip(ids, weights, strict=True) if weight}
            rejected = [item for item, weight in latest.items() if weight < 0]
        columns: list[Sequence[Any]] = [
            rows,
            weights,
            [math.nan if time is None else time for time in times],
            repeats,
        ]
        if None in rows or 0 in judged.values():
            teaches = [row is not None and weight != 0 for row, weight in zip(rows, weights, strict=True)]
            columns = [list(compress(column, teaches)) for column in columns]
        return cls._from_lists(*columns, seen=ids, rejected=rejected)

    @classmethod
    def liking(
        cls, rows: list[int], weights: list[float] | None = None, timestamps: list[float] | None = None
    ) -> "History":
        """From training's arrays."""
        count = len(rows)
        return cls._from_lists(rows, weights or [1.0] * count, timestamps or [math.nan] * count, [1] * count)

    @classmethod
    def _from_lists(
        cls, *columns: Sequence[Any], seen: Sequence[str] = (), rejected: Sequence[str] = ()
    ) -> "History":
        rows, weights, timestamps, repeats = map(np.array, columns, (np.int64, float, float, np.int64))
        return cls(rows, weights, timestamps, repeats, sum(columns[-1]), seen, rejected)

    @cached_property
    def chosen(self) -> tuple[Distinct, Rows]:
        """The items of the positive events, and the place among them of each one's."""
        return distinct(self.rows[self.weights > 0])

    def liked(self, most: int) -> list[int]:
        """The rows of the latest positive events, among the last `most` of any kind; 0 is all of them."""
        events = zip(self.rows[-most:].tolist(), self.weights[-most:].tolist(), strict=True)
        return [row for row, weight in events if weight > 0]


class StoredEvents(Sequence[Event]):
    """A stored user's events, which remember how they were last read.

    They are held by column, in plain tuples, which the garbage collector soon stops walking.
    """

    read: tuple[object, History] | None = None  # by which view of which model, and as what

    def __init__(self, events: Iterable[Sequence[Any]]) -> None:
        """Each begins with the fields of an `Event`."""
        width = len(Event._fields)
        self.columns: tuple[tuple[Any, ...], ...] = (
            tuple(islice(zip(*events, strict=True), width)) or ((),) * width
        )

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[Event]:
        return map(Event._make, zip(*self.columns, strict=True))

    @overload
    def __getitem__(self, place: int) -> Event: ...
    @overload
    def __getitem__(self, place: slice) -> list[Event]: ...
    def __getitem__(self, place: int | slice) -> Event | list[Event]:
        parts = [column[place] for column in self.columns]
        return (
            list(map(Event._make, zip(*parts, strict=True)))
            if isinstance(place, slice)
            else Event._make(parts)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)
