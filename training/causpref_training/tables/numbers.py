"""Read a column as numbers, whatever its decimal mark, thousands separator and unit."""

from dataclasses import dataclass, field

import polars as pl

from causpref.data.cleaning import CURRENCIES, MISSING_NUMBERS, WrittenNumber, written_number
from causpref.errors import DataError
from causpref_training.tables.cells import as_text, masked, recoded
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import Finding

_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"  # 1.234
_NUMBER_SHAPED = r"^[-+−－(\p{Sc}\s]*[.,]?\d[\d.,．'’\s]*([eE][-+]?\d+)?\s?[\p{Sc}%°\p{L}]{0,13}[²³23]?[-)]?$"
_ONLY_WITH = {
    ",": r"^[-+]?([\d.\s]*\d,(\d{1,2}|\d{4,})|0,\d+|.*\.\d{3},\d+)$",
    ".": r"^[-+]?([\d,\s]*\d\.(\d{1,2}|\d{4,})|0\.\d+|.*,\d{3}\.\d+)$",
}


@dataclass(frozen=True)
class Parsed:
    """An attempt to read a column. `ambiguity` is the error to raise if the result is going to be used."""

    values: pl.Series  # Float64
    unread: pl.Series  # the text of the cells that are neither understood nor missing; null elsewhere
    form: str = ""
    ambiguity: DataError | None = None
    warnings: list[Finding] = field(default_factory=list)


def parse_numbers(table: RawTable, cells: pl.Series) -> Parsed:
    if cells.dtype.is_numeric():
        return Parsed(cells.cast(pl.Float64), pl.Series(cells.name, dtype=pl.String).clear(len(cells)))
    text = as_text(cells).str.strip_chars()
    values = text.cast(pl.Float64, strict=False)
    is_dotted = values.is_not_null() & text.str.contains(".", literal=True)
    if is_dotted.any() and not table.origin.settings.exported:
        is_ambiguous = is_dotted & text.str.contains(_AMBIGUOUS)
        values = masked(values, is_ambiguous)
        is_dotted = is_dotted & ~is_ambiguous
    rest = without_missing(masked(text, values.is_not_null()))
    written = _written(rest, plain_count=values.count())
    if not written:
        return Parsed(values, rest)
    mark, ambiguity, warnings = _decimal_mark(table, rest, written, has_points=is_dotted.any())
    numbers = pl.Series([_meaning(number, mark) for number in written.values()], dtype=pl.Float64)
    others = recoded(rest, pl.Series(list(written)), numbers)
    form = _form(mark, written)
    return Parsed(values.fill_null(others), masked(rest, others.is_not_null()), form, ambiguity, warnings)


def without_missing(text: pl.Series) -> pl.Series:
    if not text.count():
        return text
    return masked(text, text.str.to_lowercase().is_in(list(MISSING_NUMBERS)))


def _written(rest: pl.Series, plain_count: int) -> dict[str, WrittenNumber]:
    """The cells that are numbers. A unit counts only if it cannot change what the other cells mean."""
    shaped = rest.filter(rest.str.contains(_NUMBER_SHAPED)).unique(maintain_order=True)
    written = {text: number for text in shaped.to_list() if (number := written_number(text))}
    units = {number.unit for number in written.values()} | ({""} if plain_count else set())
    named = units - {""}
    if len(named) == 1 and (units == named or next(iter(named)) in CURRENCIES):
        return written
    return {text: number for text, number in written.items() if not number.unit}


def _decimal_mark(
    table: RawTable, rest: pl.Series, written: dict[str, WrittenNumber], *, has_points: bool
) -> tuple[str, DataError | None, list[Finding]]:
    """The column settles it, or else the rest of the file, or else the file's separator."""
    origin = table.origin
    marks = {"." if number.comma is None else "," for number in written.values() if None in number[:2]}
    marks |= {"."} if has_points else set()
    if len(marks) == 1:
        origin.settled.setdefault(rest.name, *marks)
    ambiguous = [text for text, number in written.items() if number.is_ambiguous]
    if (mark := origin.settings.decimal or origin.settled.get(rest.name)) or not ambiguous:
        return mark or ".", None, []
    has_commas = any("," in text for text in ambiguous)
    remedy = origin.setting('decimal = "." or ","')
    mark = None if marks else _mark_of_file(table)
    if not marks and mark != "," and not has_commas and (mark or origin.separator != ";"):
        return ".", None, []
    number = written[ambiguous[0]]
    rows = rest == ambiguous[0]
    if mark or (origin.separator == "," and not marks):
        message = (
            f"{ambiguous[0]} is read as {_meaning(number, mark or '.'):.10g}. If that is wrong, {remedy}."
        )
        return mark or ".", None, [Finding("decimal_mark", message, column=rest.name)]
    problem = f"could be {number.point:.10g} or {number.comma:.10g}. To give the decimal mark, {remedy}."
    return ".", table.error(rows, rest, problem), []


def _mark_of_file(table: RawTable) -> str | None:
    if table.origin.separator is None:  # a typed format writes its own numbers with a point
        return None
    texts = (cells.str.strip_chars() for cells in table.columns.values() if cells.dtype == pl.String)
    numeric = [text for text in texts if without_missing(text).str.contains(_NUMBER_SHAPED).all()]
    marks = [
        mark for mark, only in _ONLY_WITH.items() if any(text.str.contains(only).any() for text in numeric)
    ]
    return marks[0] if len(marks) == 1 else None


def _meaning(number: WrittenNumber, mark: str) -> float:
    preferred = (number.comma, number.point) if mark == "," else (number.point, number.comma)
    return next(value for value in preferred if value is not None)


def _form(mark: str, written: dict[str, WrittenNumber]) -> str:
    unit = max(number.unit for number in written.values())
    return (f" in {unit}" if unit else "") + (" with a decimal comma" if mark == "," else "")
