"""Read any supported file as raw rows, telling the format by its content."""

from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from causpref.errors import DataError
from causpref_training.tables.delimited import read_delimited
from causpref_training.tables.formulas import unescape_formulas
from causpref_training.tables.frames import read_frame, read_parquet
from causpref_training.tables.headers import UNNAMED
from causpref_training.tables.jsonlines import read_json
from causpref_training.tables.layouts import movielens_layout, with_genres_as_list, without_atomic_types
from causpref_training.tables.limits import MAX_CELL, check_columns
from causpref_training.tables.raw import Origin, RawTable, concatenated
from causpref_training.tables.report import Finding
from causpref_training.tables.text import open_bytes
from causpref_training.tables.workbooks import read_workbook


def read_table(origin: Origin, kept: Callable[[RawTable], RawTable] = lambda chunk: chunk) -> RawTable:
    """What is `kept` of each chunk, without the nameless empty columns that trailing separators leave."""
    table = concatenated(list(map(kept, read_chunks(origin))))
    check_columns(origin.name, len(table.columns))
    if origin.settings.exported:
        return table
    return table.with_columns({name: cells for name, cells in table.columns.items() if not is_padding(cells)})


def read_chunks(origin: Origin) -> Iterator[RawTable]:
    """At least one chunk, each of a bounded size unless the format is parsed in one piece."""
    try:
        for chunk in _reader(origin)(origin):
            origin.report.rows_read += len(chunk)
            if not origin.settings.exported:  # whatever was stored comes back
                _check_cells(chunk)
            if origin.settings.exported and origin.separator:
                chunk = _without_apostrophes(chunk)
            yield with_genres_as_list(_without_empty_rows(without_atomic_types(chunk)))
    except OSError as error:
        reason = error.strerror or str(error).partition("\n")[0]
        raise DataError(f"Cannot read {origin.name}: {reason}. Check the file and its permissions.") from None


def is_padding(cells: pl.Series) -> bool:
    return cells.name.startswith(UNNAMED) and is_blank(cells).all()


def is_blank(cells: pl.Series) -> pl.Series:
    return (cells.str.strip_chars() == "").fill_null(True) if cells.dtype == pl.String else cells.is_null()


def _reader(origin: Origin) -> Callable[[Origin], Iterator[RawTable]]:
    if not isinstance(origin.source, Path):
        return read_frame
    if origin.path.is_dir():
        return read_parquet
    with open_bytes(origin) as binary:
        start = binary.read(4096)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{origin.name} is an old or password-protected Excel file. Save it as xlsx or CSV.")
    if start.startswith(b"PAR1"):
        return read_parquet
    if start.startswith(b"PK\x03\x04"):
        return read_workbook
    text = start.decode("ascii", "ignore").replace("\0", "").lstrip()
    suffixes = {suffix.lower() for suffix in origin.path.suffixes[-2:]}
    if text.startswith("{") or suffixes & {".json", ".jsonl", ".ndjson"}:
        return read_json
    first_line = text.replace("\r", "\n").partition("\n")[0]
    if not origin.settings.header and (layout := movielens_layout(origin.path.name, first_line)):
        update = {"separator": layout[0], "header": layout[1], "quotes": False}
        origin.settings = origin.settings.model_copy(update=update)
        origin.note("movielens", "It has no header and is laid out as MovieLens is.")
    return read_delimited


def _check_cells(table: RawTable) -> None:
    for cells in table.columns.values():
        is_long = cells.dtype == pl.String and (cells.str.len_bytes() > MAX_CELL).any()
        if is_long and (rows := cells.str.len_chars() > MAX_CELL).any():
            raise table.error(rows, cells, f"has more than {MAX_CELL:,} characters, the limit. Shorten it.")


def _without_apostrophes(table: RawTable) -> RawTable:
    names = unescape_formulas(pl.Series(list(table.columns), dtype=pl.String))
    return table.with_columns(dict(zip(names, map(unescape_formulas, table.columns.values()), strict=True)))


def _without_empty_rows(table: RawTable) -> RawTable:
    if table.origin.settings.exported:
        return table
    empty = pl.repeat(True, len(table), eager=True)
    for cells in table.columns.values():
        if empty.any():
            empty &= is_blank(cells)
    return table.set_aside(Finding("empty_row", "with nothing in them"), empty)
