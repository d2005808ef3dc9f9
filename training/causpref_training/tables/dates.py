"""Read a column as moments, in seconds since the epoch. A time without a zone is in UTC."""

import numpy as np
import polars as pl

from causpref.errors import DataError
from causpref_training.tables.cells import masked, recoded
from causpref_training.tables.numbers import Parsed
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import Finding

_DAY_SECONDS = 86_400
_EITHER_ORDER = r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{1,2}/\d{1,2}/\d\d|\d\d[-.]\d\d[-.]\d\d"
_MOMENT = (
    r"(?i)^(?:[a-z]{3,9},\s)?"
    rf"(?<day>\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|{_EITHER_ORDER}"
    r"|\d{1,2}\.?[-\s][a-z]{3,9}\.?[-\s](?:\d{4}|\d\d)|[a-z]{3,9}\.?\s\d{1,2},?\s\d{4})"
    r"(?:(?:T|,?\s+)(?<clock>\d\d?:\d\d.*))?$"
)
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p")


def parse_dates(table: RawTable, text: pl.Series) -> Parsed:
    """`text` is stripped, and null where missing."""
    iso = masked(text, ~text.str.contains(r"^\d{4}-")).alias("cells")
    microseconds = iso.str.to_datetime(time_unit="us", time_zone="UTC", strict=False).dt.epoch("us")
    rest = masked(text, microseconds.is_not_null())
    order = None
    ambiguity = None
    warnings = []
    if rest.count():
        days, clocks = rest.alias("cells").str.extract_groups(_MOMENT).struct.unnest()
        order, ambiguity = _order(table, days.alias(text.name))
        microseconds = microseconds.fill_null(_midnights(days, order) + _since_midnight(clocks))
        if days.str.contains(r"^\d\d?\D.*\D\d\d$").any():
            message = "Two-digit years are read as 1970 to 2069. For others, write all four digits."
            warnings.append(Finding("two_digit_years", message, column=text.name))
    seconds = divided(microseconds, 1e6).alias(text.name)
    return Parsed(
        seconds, masked(text, seconds.is_not_null()), f", {order}" if order else "", ambiguity, warnings
    )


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


def _order(table: RawTable, days: pl.Series) -> tuple[str | None, DataError | None]:
    """Whether 01/02/2024 is day-first or month-first: the column settles it, or else the file."""
    origin = table.origin
    either = days.str.contains(f"^({_EITHER_ORDER})$")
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


def _midnights(days: pl.Series, order: str | None) -> pl.Series:
    """In microseconds since the epoch, null for a day that the calendar lacks."""
    distinct = days.drop_nulls().unique()
    words = distinct.str.replace_all(r"[-/.,\s]+", " ").str.replace(r"(?i)\bsept\b", "Sep")
    day_and_month = "%m %d" if order == "month-first" else "%d %m"
    patterns = {
        r"^\d{4} ": "%Y %m %d",
        r"^\d\d? \d+ \d{4}$": f"{day_and_month} %Y",
        r"^\d\d? \d+ \d\d$": f"{day_and_month} %y",
        r"^\d+ \D+ \d{4}$": "%d %B %Y",
        r"^\d+ \D+ \d\d$": "%d %B %y",
        r"^\D": "%B %d %Y",
    }
    attempts = (
        masked(words, ~words.str.contains(shape)).str.to_date(pattern, strict=False)
        for shape, pattern in patterns.items()
    )
    return recoded(days, distinct, pl.select(pl.coalesce(attempts)).to_series().dt.epoch("us"))


def _since_midnight(clocks: pl.Series) -> pl.Series:
    """In microseconds, in UTC."""
    named_zone = r"(\d [-+]\d{4}) (?:[A-Za-z]{2,5}|[-+]\d+)(?: m=\S+)?$"  # as in 10:00:00 +0100 CET
    bare = (
        clocks.fill_null("0:00")
        .str.replace(named_zone, "${1}")
        .str.replace_all(r"(?i)\s|Z|UTC|GMT", "")
        .str.replace(",", ".")
    )
    bare = bare.str.replace(r"(?i)^(0?0:.*)AM|^((?:1[3-9]|2\d):.*)PM", "${1}${2}")  # 13:30 PM is 13:30
    zoned = "1970-01-01 " + bare.str.replace(r"^[^-+]*$", "${0}+00")
    attempts = (zoned.str.to_datetime(f"%F {clock}%#z", time_unit="us", strict=False) for clock in _CLOCKS)
    return pl.select(pl.coalesce(attempts)).to_series().dt.epoch("us")
