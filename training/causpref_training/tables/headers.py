"""Find the header among a file's first rows, and name the columns after it."""

import unicodedata
from collections.abc import Sequence

import polars as pl

from causpref.cleaning import written_number
from causpref.errors import DataError
from causpref_training.tables.limits import check_columns
from causpref_training.tables.names import name_key
from causpref_training.tables.raw import Origin
from causpref_training.tables.report import Finding, quoted

HEAD_ROWS = 100  # the header is looked for this far down
UNNAMED = "Unnamed: "  # as pandas, too, calls a column without a name

Row = Sequence[str | None]


def header_index(rows: Sequence[Row], keys: frozenset[str]) -> tuple[int, bool]:
    """Which row is the header, and whether it names an id column. Titles and notes above it are narrower."""
    filled = [[cell for cell in row if cell and cell.strip()] for row in rows]
    widths = sorted(len(cells) for cells in filled if cells)
    usual = widths[len(widths) * 2 // 3] if widths else 0
    named = [index for index, cells in enumerate(filled) if _names_an_id(cells, keys)]
    for index in named:
        if (
            any(name_key(cell) in ("userid", "itemid") for cell in filled[index])
            and len(filled[index]) >= usual - 1
        ):
            return index, True
    for index in named:
        width = len(filled[index])
        if width >= usual - 1 and all(len(cells) < width for cells in filled[:index]):
            return index, True
    if named and not any(len(cells) >= len(filled[named[0]]) for cells in filled[: named[0]]):
        return named[0], True
    return next((index for index, cells in enumerate(filled) if cells and len(cells) >= usual - 1), 0), False


def note_preamble(origin: Origin, above: Sequence[Row], header_line: int) -> None:
    if texts := [quoted(cell.strip()) for row in above for cell in row if cell and cell.strip()]:
        message = f"The header is on {origin.unit} {header_line}; the text above it is not read"
        origin.report.notes.append(Finding("text_above_header", message, examples=texts[:1]))


def named_columns(origin: Origin, header: Row, cells: Sequence[pl.Series]) -> dict[str, pl.Series]:
    """The cells under their tidied names. A column that is there twice over is kept once."""
    check_columns(origin.name, len(header))
    columns: dict[str, pl.Series] = {}
    for index, (heading, column) in enumerate(zip(header, cells, strict=True)):
        name = heading if origin.settings.exported else _tidied(heading)
        name = name or f"{UNNAMED}{index}"
        if name in columns and not columns[name].equals(column):
            raise DataError(f"{origin.name} has two different columns named {quoted(name)}. Rename one.")
        columns[name] = column.alias(name)
    return columns


def _names_an_id(cells: Sequence[str], keys: frozenset[str]) -> bool:
    if not any(name_key(cell.removesuffix(":token")) in keys for cell in cells):
        return False
    return len(cells) != 2 or not any(map(written_number, cells))  # `Customer,1042` is a note


def _tidied(heading: str | None) -> str:
    text = unicodedata.normalize("NFC", heading or "").replace("\0", "").replace("\ufeff", "")
    return " ".join(text.split())
