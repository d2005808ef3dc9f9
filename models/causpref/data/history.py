"""A user's events as the terms read them: judged by the model's rule, with items as catalogue rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from causpref.data.dataset import PositiveRule
from causpref.query import Event


@dataclass(slots=True)
class History:
    """The events that teach something, oldest first."""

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
        cls, entries: Sequence[str | Event], rule: PositiveRule, row_of: Callable[[str], int | None]
    ) -> "History":
        history, latest = cls(), {}
        judged: dict[tuple[str | None, float | None, float | None], float] = {}
        for entry in entries:
            item, time, name, rating, amount, repeats = (
                (entry, None, None, None, None, 1) if isinstance(entry, str) else entry
            )
            if (weight := judged.get((name, rating, amount))) is None:
                weight = judged[name, rating, amount] = rule.weight(rating, name, amount)
            history.seen.append(item)
            if weight:
                latest[item] = weight
                if (row := row_of(item)) is not None:
                    history.rows.append(row)
                    history.weights.append(weight)
                    history.timestamps.append(math.nan if time is None else time)
                    history.repeats.append(repeats)
        history.length = sum(history.repeats)
        history.rejected = [item for item, weight in latest.items() if weight < 0]
        return history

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
