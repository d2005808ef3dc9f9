"""Read a column as moments, in seconds since the epoch. A time without a zone is in UTC."""

import re

import numpy as np
import polars as pl

from causpref.errors import DataError
from causpref_training.tables.cells import masked, recoded
from causpref_training.tables.numbers import Parsed
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import Finding

_DAY_SECONDS = 86_400
_ISO_FORMATS = (
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%d",
)
_EITHER_ORDER = r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{1,2}/\d{1,2}/\d\d|\d\d[-.]\d\d[-.]\d\d"
_MOMENT = (
    r"(?i)^(?:[a-z]{3,9},\s)?"
    rf"(?<day>\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|{_EITHER_ORDER}"
    r"|\d{1,2}\.?[-\s][a-z]{3,9}\.?[-\s](?:\d{4}|\d\d)|[a-z]{3,9}\.?\s\d{1,2},?\s\d{4})"
    r"(?:(?:T|,?\s+)(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d)(?:[.,](?<part>\d+))?)?"
    r"\s*(?<half>[AP]M)?\s*(?:Z|UTC|GMT)?\s*(?:(?<sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?)?$"
)


def parse_dates(table: RawTable, text: pl.Series) -> Parsed:
    """`text` is stripped, and null where missing."""
    microseconds = _iso(text)
    rest = masked(text, microseconds.is_not_null())
    form, ambiguity, warnings = "", None, []
    if rest.count():
        parts = rest.alias("cells").str.extract_groups(_MOMENT).struct.unnest()
        days = parts["day"].alias(text.name)
        order, ambiguity = _order(table, days)
        distinct = days.drop_nulls().unique()
        midnights = (
            recoded(days, distinct, _day_numbers(distinct, order or "day-first")) * _DAY_SECONDS * 10**6
        )
        microseconds = microseconds.fill_null(midnights + _since_midnight(parts))
        form, warnings = f", {order}" if order else "", _short_years(distinct, text.name)
    seconds = divided(microseconds, 1e6).alias(text.name)
    return Parsed(seconds, masked(text, seconds.is_not_null()), form, ambiguity, warnings)


def seconds_of(moments: pl.Series) -> pl.Series:
    """Of a column that is already of dates."""
    return divided(moments.dt.epoch("us"), 1e6)


def decimal_years(seconds: pl.Series) -> pl.Series:
    """`cleaning.decimal_year` of each."""
    moments = (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
    elapsed = divided((moments - moments.dt.truncate("1y")).dt.total_microseconds(), 1e6)
    length = (moments.dt.is_leap_year().cast(pl.Int64) + 365) * _DAY_SECONDS
    return (moments.dt.year() + divided(elapsed, length.to_numpy())).alias(seconds.name)


def divided(values: pl.Series, divisor: float | np.ndarray) -> pl.Series:
    """Correctly rounded; Polars multiplies by the reciprocal, so two spellings of a moment could differ."""
    return pl.Series(values.name, values.cast(pl.Float64).to_numpy() / divisor, nan_to_null=True)


def _iso(text: pl.Series) -> pl.Series:
    """The quick way, for the cells that are written like the first, if that is ISO 8601."""
    first = text.drop_nulls().head(1)
    for pattern in _ISO_FORMATS if first.str.contains(r"^\d{4}-").any() else ():
        if first.str.to_datetime(pattern, time_unit="us", strict=False).count():
            moments = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
            return masked(moments.dt.epoch("us"), ~text.str.contains(r"^\d{4}-"))
    return pl.Series(text.name, dtype=pl.Int64).clear(len(text))


def _order(table: RawTable, days: pl.Series) -> tuple[str | None, DataError | None]:
    """Whether 01/02/2024 is day-first or month-first: the column settles it, or else the file."""
    origin, either = table.origin, days.str.contains(f"^({_EITHER_ORDER})$")
    if not either.any() or origin.settings.date_order:
        return origin.settings.date_order if either.any() else None, None
    orders = _orders_shown(days) | {origin.settled.get(days.name, "")} & {"day-first", "month-first"}
    if len(orders) > 1:
        rows = either & days.str.contains(r"^\d+\D(1[3-9]|[23]\d)\D")
        problem = (
            "has the month first, but other dates here have the day first. Write them all as 2024-01-31."
        )
        return None, table.error(rows if rows.any() else either, days, problem)
    if not orders:
        texts = (cells.str.strip_chars() for cells in table.columns.values() if cells.dtype == pl.String)
        orders = set().union(*map(_orders_shown, texts))
    if len(orders) == 1:
        return origin.settled.setdefault(days.name, orders.pop()), None
    differs = days.str.extract(r"^0?(\d+)") != days.str.extract(r"^\d+\D0?(\d+)")
    rows = either & differs & ~days.str.contains(".", literal=True)  # with dots, the day is always first
    if not rows.any():
        return "day-first", None
    remedy = origin.setting('date_order = "day-first" or "month-first"')
    return None, table.error(rows, days, f"could have the day or the month first. To say which, {remedy}.")


def _orders_shown(text: pl.Series) -> set[str]:
    days = text.str.extract(rf"^({_EITHER_ORDER})\b").drop_nulls().unique()
    shown = {
        "day-first": r"^(1[3-9]|2\d|3[01])\D(0?\d|1[012])\D",
        "month-first": r"^(0?\d|1[012])\D(1[3-9]|2\d|3[01])\D",
    }
    return {order for order, pattern in shown.items() if days.str.contains(pattern).any()}


def _day_numbers(days: pl.Series, order: str) -> pl.Series:
    """Days since the epoch, null for one that the calendar lacks."""
    words = days.str.replace_all(r"[-/.,\s]+", " ").str.replace(r"(?i)\bsept\b", "Sep")
    day_and_month = "%d %m" if order == "day-first" else "%m %d"
    patterns = {
        r"^\d{4} ": "%Y %m %d",
        r"^\d\d? \d+ \d{4}$": f"{day_and_month} %Y",
        r"^\d\d? \d+ \d\d$": f"{day_and_month} %y",
        r"^\d+ \D+ \d{4}$": "%d %B %Y",
        r"^\d+ \D+ \d\d$": "%d %B %y",
        r"^\D": "%B %d %Y",
    }
    attempts = (
        masked(words, ~words.str.contains(shape)).str.to_date(pattern, strict=False).alias("day")
        for shape, pattern in patterns.items()
    )
    return pl.select(pl.coalesce(attempts)).to_series().cast(pl.Int64)


def _since_midnight(parts: pl.DataFrame) -> pl.Series:
    """In microseconds, in UTC."""
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).cast(pl.Int64, strict=False).fill_null(0)
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    half = pl.col("half").str.to_uppercase()
    hour = pl.when(half == "AM").then(hour % 12).when(half == "PM").then(hour % 12 + 12).otherwise(hour)
    zone = (zone_hour * 60 + zone_minute) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    part = pl.col("part").str.head(6).str.pad_end(6, "0").cast(pl.Int64, strict=False).fill_null(0)
    return parts.select(((hour * 60 + minute - zone) * 60 + second) * 10**6 + part).to_series()


def _short_years(days: pl.Series, name: str) -> list[Finding]:
    if not any(re.fullmatch(r"\d\d?\D.*\D\d\d", day) for day in days):
        return []
    message = "Two-digit years are read as 1970 to 2069. For others, write all four digits."
    return [Finding("two_digit_years", message, column=name)]
