"""Read the time of each event: a date, or a count since the epoch in any usual unit."""

from dataclasses import replace

import numpy as np
import polars as pl

from causpref_training.tables.cells import as_text
from causpref_training.tables.dates import divided, parse_dates, seconds_of
from causpref_training.tables.numbers import Parsed, parse_numbers, without_missing
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import Finding

_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_UNIT_STARTS = (1e11, 1e14, 1e17)  # where each finer unit takes over: 1973 in it, the year 5138 in the last
_SERIAL_DAYS = (32_874, 54_789)  # a spreadsheet's 1990 to 2050
_SERIAL_EPOCH = 25_569
_DIGIT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def parse_timestamps(table: RawTable, cells: pl.Series) -> Parsed:
    if cells.dtype.is_temporal():
        return Parsed(seconds_of(cells), as_text(cells.clear(len(cells))), "dates")
    if cells.dtype == pl.String and cells.head(100).str.contains(r"\d[-/:]\d").any():
        dates = parse_dates(table, without_missing(cells.str.strip_chars()))
        if not dates.unread.count():  # the usual case, which need not be tried as numbers first
            return replace(dates, form=f"dates{dates.form}")
    numbers = parse_numbers(table, cells)
    counts = numbers if table.origin.settings.exported else _from_counts(numbers)
    if not counts.unread.count():
        return counts
    dates = parse_dates(table, counts.unread)
    form = f"{counts.form} and dates{dates.form}" if counts.values.count() else f"dates{dates.form}"
    values = counts.values.fill_null(dates.values)
    return Parsed(
        values, dates.unread, form, counts.ambiguity or dates.ambiguity, counts.warnings + dates.warnings
    )


def _from_counts(numbers: Parsed) -> Parsed:
    values = numbers.values
    finite = values.filter(values.is_finite()).to_numpy()
    if not finite.size:
        return numbers
    if (seconds := _from_digits(values, finite.min(), finite.max())) is not None:
        return replace(numbers, values=seconds, form="dates written as digits")
    if _SERIAL_DAYS[0] <= finite.min() and finite.max() <= _SERIAL_DAYS[1]:
        message = (
            "The numbers are read as a spreadsheet's dates. If they only give the order, call them position."
        )
        warning = Finding("serial_dates", message, column=values.name)
        seconds = ((values - _SERIAL_EPOCH) * 86_400).round()
        return replace(numbers, values=seconds, form="spreadsheet dates", warnings=[warning])
    unit = np.searchsorted(_UNIT_STARTS, np.abs(values.fill_null(0).to_numpy()), side="right")
    form = f"{_UNITS[np.bincount(unit[values.is_not_null().to_numpy()]).argmax()]} since 1970"
    return replace(numbers, values=divided(values, 1000.0**unit) if unit.any() else values, form=form)


def _from_digits(values: pl.Series, lowest: float, highest: float) -> pl.Series | None:
    """Dates such as 20240131 and 20240131093000, if every number is one."""
    for digits, pattern in _DIGIT_FORMATS.items():
        if 1970 * 10 ** (digits - 4) <= lowest and highest < 2100 * 10 ** (digits - 4):
            moments = as_text(values).str.to_datetime(pattern, time_unit="us", strict=False)
            return seconds_of(moments) if moments.count() == values.count() else None
    return None
