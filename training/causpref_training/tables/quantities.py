"""Read a feature column as quantities: numbers, or dates in decimal years."""

from dataclasses import replace

import polars as pl

from causpref.data.cleaning import CURRENCIES
from causpref.data.columns import Column, name_words
from causpref_training.tables.cells import as_text, masked
from causpref_training.tables.dates import decimal_years, parse_dates, seconds_of
from causpref_training.tables.numbers import Parsed, parse_numbers
from causpref_training.tables.raw import RawTable, add_finding
from causpref_training.tables.report import Finding

_UNREAD_SHARE = 0.05  # of a number column's cells may be something else
_FAR_OUT = 50  # times the width of the middle nine tenths
_BEYOND_YEARS = 10_000
_MONEY = frozenset({"price", "cost", "fee", "fare", "charge", "amount"})
_FREE = r"(?i)^(free|gratis|free to (play|use))$"
_DATE_SHAPED = r"(?i)^(\d{1,4}[-/. ]|(jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec)[a-z.]* \d|[a-z]{3,9}, )"


def parse_quantities(table: RawTable, cells: pl.Series) -> Parsed:
    if cells.dtype.is_temporal():
        return Parsed(decimal_years(seconds_of(cells)), as_text(cells.clear(len(cells))), "dates, in years")
    numbers = _with_free_as_zero(parse_numbers(table, cells), cells.name)
    as_numbers = replace(numbers, form=f"numbers{numbers.form}")
    shaped = masked(numbers.unread, ~numbers.unread.str.contains(_DATE_SHAPED))
    if not shaped.count():
        return as_numbers
    dates = parse_dates(table, shaped)
    years = masked(numbers.values, ~numbers.values.is_between(1000, 2200))  # 1995 may stand among dates
    if not dates.values.count() or dates.values.count() + years.count() <= numbers.values.count():
        return as_numbers
    values = decimal_years(dates.values).fill_null(years)
    is_missing = numbers.values.is_null() & numbers.unread.is_null()
    unread = masked(as_text(cells), values.is_not_null() | is_missing)
    return Parsed(values, unread, f"dates{dates.form}, in years", dates.ambiguity, dates.warnings)


def _with_free_as_zero(numbers: Parsed, name: str) -> Parsed:
    """Among prices, which a currency sign or the column's name shows."""
    is_money = _MONEY.intersection(name_words(name)) or any(sign in numbers.form for sign in CURRENCIES)
    if not is_money:
        return numbers
    is_free = numbers.unread.str.contains(_FREE).fill_null(False)
    if not is_free.any() or (not numbers.values.count() and is_free.sum() < numbers.unread.count()):
        return numbers
    values = numbers.values.clone().scatter(is_free.arg_true(), 0.0)
    form = f"{numbers.form}, with free as 0"
    return replace(numbers, values=values, unread=masked(numbers.unread, is_free), form=form)


def is_quantities(parsed: Parsed) -> bool:
    """Whether what could not be read is a few slips, or a word or two among many different numbers."""
    read = parsed.values.count()
    unread = parsed.unread.count()
    if unread <= _UNREAD_SHARE * (read + unread):
        return True
    return unread < read and parsed.unread.drop_nulls().n_unique() <= 2 and parsed.values.n_unique() > 20


def accepted(table: RawTable, parsed: Parsed, column: Column) -> pl.Series:
    """The values to store, with a word in the report for each that is left out."""
    origin = table.origin
    values = parsed.values
    name = column.name
    if column.role == "ignore":
        values = values.clear(len(values)) if parsed.ambiguity else values
        return masked(values, ~values.is_finite() | _is_outside(values, column))
    if parsed.ambiguity:
        raise parsed.ambiguity
    for warning in parsed.warnings:
        add_finding(origin.report.warnings, warning)
    remedy = origin.setting('type = "category"', name)
    unread = Finding(
        "not_a_number", f"without a number, read as missing. To keep them, {remedy}.", column=name
    )
    table.warn(unread, parsed.unread.is_not_null(), parsed.unread)
    infinite = Finding("infinite", "with an infinite value, read as missing", column=name)
    table.warn(infinite, values.is_infinite())
    values = masked(values, ~values.is_finite())
    outside = _is_outside(values, column)
    table.note(Finding("out_of_range", "out of range, read as missing", column=name), outside, values)
    values = masked(values, outside)
    if column.format == "date" and not origin.settings.exported:
        values = _only_years(table, values, name)
    _warn_of_outliers(table, values, name)
    return values


def _only_years(table: RawTable, values: pl.Series, name: str) -> pl.Series:
    """A date column is in years, which a spreadsheet's day number or a count of seconds is not."""
    no_year = values.abs() >= _BEYOND_YEARS
    message = "with a number that is no date or year, read as missing. Write dates as 2024-01-31."
    table.warn(Finding("not_a_date", message, column=name), no_year, as_text(values))
    return masked(values, no_year)


def _is_outside(values: pl.Series, column: Column) -> pl.Series:
    lowest = -float("inf") if column.minimum is None else column.minimum
    highest = float("inf") if column.maximum is None else column.maximum
    return (values < lowest) | (values > highest)


def _warn_of_outliers(table: RawTable, values: pl.Series, name: str) -> None:
    low = values.quantile(0.05, "higher")
    high = values.quantile(0.95, "lower")
    if low is None or high is None or high <= low or values.count() < 20:
        return
    reach = _FAR_OUT * (high - low)
    remedy = table.origin.setting("minimum and maximum", name)
    finding = Finding("outlier", f"far from all the others, kept. If they are slips, {remedy}.", column=name)
    table.warn(finding, (values < low - reach) | (values > high + reach), values)
