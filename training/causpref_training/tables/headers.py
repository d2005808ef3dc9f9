"""Find the header among a file's first rows, and name the columns after it."""

import unicodedata
from collections.abc import Sequence

import polars as pl

from causpref.data.cleaning import written_number
from causpref.data.columns import is_pattern
from causpref.errors import DataError
from causpref_training.tables.limits import check_columns
from causpref_training.tables.names import name_key
from causpref_training.tables.raw import Origin
from causpref_training.tables.report import quoted

HEAD_ROWS = 100  # the header is looked for this far down
UNNAMED = "Unnamed: "  # as pandas, too, calls a column without a name

Row = Sequence[str | None]


def header_index(rows: Sequence[Row], keys: frozenset[str]) -> tuple[int, bool]:
    """Which row is the header, and whether it names an id column. Titles and notes above it are narrower."""
    filled = [[cell for cell in row if cell and cell.strip()] for row in rows]
    widths = [len(cells) for cells in filled]
    usual = sorted(filter(None, widths))[sum(map(bool, widths)) * 2 // 3] if any(widths) else 0
    wide = [index for index, width in enumerate(widths) if width and width >= max(usual - 1, min(usual, 2))]
    named = [index for index, cells in enumerate(filled) if _names_an_id(cells, keys)]
    widest_yet = [index for index in named if widths[index] > max(widths[:index], default=0)]
    outright = [index for index in named if {"userid", "itemid"} & set(map(_key, filled[index]))]
    candidates = [index for index in (*outright, *widest_yet) if index in wide] + widest_yet
    return (candidates[0], True) if candidates else (next(iter(wide), 0), False)


def note_preamble(origin: Origin, above: Sequence[Row], header_line: int) -> None:
    if texts := [quoted(cell.strip()) for row in above for cell in row if cell and cell.strip()]:
        message = f"The header is on {origin.unit} {header_line}; the text above it is not read"
        origin.note("text_above_header", message, examples=texts[:1])


def named_columns(origin: Origin, header: Row, cells: Sequence[pl.Series]) -> dict[str, pl.Series]:
    """The cells under their tidied names. A column that is there twice over is kept once."""
    check_columns(origin.name, len(header))
    columns: dict[str, pl.Series] = {}
    for index, (heading, column) in enumerate(zip(header, cells, strict=True)):
        name = heading if origin.settings.exported else _tidied(heading)
        name = name or f"{UNNAMED}{index}"
        if is_pattern(name):
            raise DataError(
                f"{origin.name}: Polars takes the column name {quoted(name)} for a pattern. Rename it."
            )
        if name in columns and not columns[name].equals(column):
            raise DataError(f"{origin.name} has two different columns named {quoted(name)}. Rename one.")
        columns[name] = column.alias(name)
    return columns


def _names_an_id(cells: Sequence[str], keys: frozenset[str]) -> bool:
    matches = keys.intersection(map(_key, cells))
    if len(cells) == 1:
        return any(key.endswith("id") for key in matches)  # `Customer` alone is a title
    return bool(matches) and not (len(cells) == 2 and written_number(cells[1]))  # `Customer,1042` is a note


def _key(cell: str) -> str:
    return name_key(cell[:200]).removesuffix("token")  # RecBole's `user_id:token`


def _tidied(heading: str | None) -> str:
    text = unicodedata.normalize("NFC", heading or "").replace("\0", "").replace("\ufeff", "")
    return " ".join(text.split())
