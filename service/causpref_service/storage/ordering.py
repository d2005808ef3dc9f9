"""The order in which a user's stored events happened.

By timestamp, then position, then arrival. An event without a timestamp or a position takes the
highest among the user's events that arrived before it, and so follows them. Serving orders one
user's rows and training a whole frame; a test holds the two to each other.
"""

import math
import sys
from collections.abc import Iterable

import polars as pl

Moment = tuple[float | None, float | None]  # timestamp, position
Key = tuple[float, float]
EARLIEST: Key = (-sys.float_info.max, -sys.float_info.max)  # finite, so that JSON can hold it


def sort_keys(moments: Iterable[Moment], highest: Key = EARLIEST) -> tuple[list[Key], Key]:
    """For a stable sort of one user's events, given in order of arrival; and `highest` for the next."""
    keys = []
    latest, furthest = highest
    for timestamp, position in moments:
        if timestamp is None:
            timestamp = latest
        elif timestamp > latest:
            latest = timestamp
        if position is None:
            position = furthest
        elif position > furthest:
            furthest = position
        keys.append((timestamp, position))
    return keys, (latest, furthest)


def in_order(events: pl.DataFrame) -> pl.DataFrame:
    """All users' events, given in order of arrival."""
    keys = []
    for name in ("timestamp", "position"):
        if name in events.columns:
            given = pl.col(name)
            highest = given.fill_null(-math.inf).cum_max().over("user_id")
            keys.append(given.fill_null(highest) if events[name].has_nulls() else given)
    return events.sort(keys, maintain_order=True) if keys else events
