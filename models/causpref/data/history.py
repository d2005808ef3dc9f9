"""A user's events as the terms read them: judged by the model's rule, with items as catalogue rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import itemgetter
from typing import Any

from causpref.data.dataset import PositiveRule
from causpref.query import Event

_PLAIN = Event("")[1:]


@dataclass(slots=True)
class History:
    """The events that teach something, oldest first: by their times if all have one, and else as given."""

    rows: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)  # below zero for a negative event
    timestamps: list[float] = field(default_factory=list)  # NaN where there is none
    repeats: list[int] = field(default_factory=list)
    length: int = 0  # the sum of `repeats`
    seen: list[str] = field(default_factory=list)  # the ids of all the events, whatever they teach
    rejected: list[str] = field(default_factory=list)  # the ids whose latest such event is negative

    def __bool__(self) -> bool:
        return bool(self.rows)

    @classmethod
    def of(
        cls,
        entries: Sequence[str | Event],
        rule: PositiveRule,
        rows_of: Callable[[list[str]], list[int | None]],
    ) -> "History":
        events = [(entry, *_PLAIN) if isinstance(entry, str) else entry for entry in entries]
        ids, times, names, ratings, amounts, repeats = map(list, zip(*events, strict=True))
        if None not in times and times != sorted(times):
            return cls.of(sorted(entries, key=itemgetter(1)), rule, rows_of)
        kinds = list(zip(ratings, names, amounts, strict=True))
        judged = {kind: rule.weight(*kind) for kind in set(kinds)}
        weights, rows, rejected = list(map(judged.__getitem__, kinds)), rows_of(ids), []
        if min(judged.values()) < 0:
            latest = {item: weight for item, weight in zip(ids, weights, strict=True) if weight}
            rejected = [item for item, weight in latest.items() if weight < 0]
        columns: list[list[Any]] = [
            rows,
            weights,
            [math.nan if time is None else time for time in times],
            repeats,
        ]
        if None in rows or 0 in judged.values():
            teaches = [row is not None and weight != 0 for row, weight in zip(rows, weights, strict=True)]
            columns = [list(compress(column, teaches)) for column in columns]
        return cls(columns[0], columns[1], columns[2], columns[3], sum(columns[3]), ids, rejected)

    @classmethod
    def liking(
        cls, rows: list[int], weights: list[float] | None = None, timestamps: list[float] | None = None
    ) -> "History":
        """From training's arrays."""
        count = len(rows)
        return cls(rows, weights or [1.0] * count, timestamps or [math.nan] * count, [1] * count, count)

    def liked(self, most: int) -> list[int]:
        """The rows of the latest positive events, among the last `most` of any kind; 0 is all of them."""
        return [
            row for row, weight in zip(self.rows[-most:], self.weights[-most:], strict=True) if weight > 0
        ]
