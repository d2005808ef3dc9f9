"""The context that a timestamp gives: the hour and the weekday, in UTC."""

from collections.abc import Iterable

import polars as pl

from causpref.data.columns import Column, Value

HOUR = Column(name="hour", type="number")
WEEKDAY = Column(name="weekday", type="category")
CLOCK = (HOUR, WEEKDAY)
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")  # as 1970 began


def clock_at(timestamp: float, names: Iterable[str]) -> dict[str, Value]:
    days, hour = divmod(int(timestamp // 3600), 24)
    return {name: float(hour) if name == HOUR.name else _WEEKDAYS[days % 7] for name in names}


def clock_of(timestamps: pl.Series) -> pl.DataFrame:
    """`clock_at` for each; missing where the timestamp is."""
    hours = (timestamps.fill_nan(None) // 3600).cast(pl.Int64)
    weekdays = pl.Series(_WEEKDAYS).gather(hours // 24 % 7)
    return pl.DataFrame({HOUR.name: (hours % 24).cast(pl.Float64), WEEKDAY.name: weekdays})
