"""One sheet of an xlsx workbook."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import fastexcel
import polars as pl

from causpref.errors import DataError, suggestion
from causpref_training.tables import limits
from causpref_training.tables.headers import HEAD_ROWS, header_index, named_columns, note_preamble
from causpref_training.tables.names import matching
from causpref_training.tables.raw import Origin, RawTable, numbered
from causpref_training.tables.report import quoted
from causpref_training.tables.text import BLOCK

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')


def read_workbook(origin: Origin) -> Iterator[RawTable]:
    with _opened(origin.path, origin.name) as book:
        sheet = _chosen_sheet(origin, book)
        origin.report.form = f"xlsx, sheet {quoted(sheet)}"
        frame = _cells(book, sheet)
    if not frame.width:
        raise DataError(
            f"{origin.name}: the sheet {quoted(sheet)} is empty. Choose another: {origin.setting('sheet')}."
        )
    header = origin.settings.header
    start = 0
    if header is None:
        rows = frame.head(HEAD_ROWS).rows()
        index, _ = header_index(rows, origin.header_keys)
        header = rows[index]
        start = index + 1
        note_preamble(origin, rows[:index], start)
    if len(header) != frame.width:
        raise DataError(
            f"{origin.name} has {frame.width} columns. List as many under `header`, not {len(header)}."
        )
    body = frame.slice(start)
    yield RawTable(
        origin, named_columns(origin, header, body.get_columns()), numbered(start + 1, body.height)
    )


def sheet_names(path: Path, name: str) -> list[str]:
    with _opened(path, name) as book:
        return book.sheet_names


@contextmanager
def _opened(path: Path, name: str) -> Iterator[fastexcel.ExcelReader]:
    try:
        _check_extent(path, name)
        yield fastexcel.read_excel(path.read_bytes())
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise DataError(
            f"{name} is not a readable xlsx workbook. If it is an archive, unpack it; "
            "otherwise save it again as xlsx or CSV, without a password."
        ) from None


def _check_extent(path: Path, name: str) -> None:
    """A sheet is held as a full rectangle, so one far-off cell in a tiny file could fill the memory."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        limits.check_size(name, size, path.stat().st_size, limits.MAX_WHOLE)
        for member in members:
            if "worksheets/" in member.filename:
                with archive.open(member) as sheet:
                    limits.check_cells(name, *_extent(sheet), limits.MAX_SHEET_CELLS)


def _extent(sheet: IO[bytes]) -> tuple[int, int]:
    rows = 0
    letters = {b""}
    tail = b""
    while block := sheet.read(BLOCK):
        if cells := _FILLED_CELL.findall(tail + block):
            rows = max(rows, *(int(row) for row in {row for _, row in cells}))
            letters.update(column for column, _ in cells)
        tail = block[-200:]
    last = max(letters, key=lambda column: (len(column), column))
    return rows, sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(last)))


def _chosen_sheet(origin: Origin, book: fastexcel.ExcelReader) -> str:
    names = book.sheet_names
    wanted = origin.settings.sheet
    if found := matching(wanted or origin.section, names):
        return found[0]
    if wanted:
        raise DataError(f"{origin.name} has no sheet {quoted(wanted)}. {suggestion(wanted, names)}")
    sheets = (book.load_sheet(name, header_row=None, n_rows=HEAD_ROWS, dtypes="string") for name in names)
    heads = {
        sheet.name: sheet.to_polars().rows() for sheet in sheets if sheet.visible == "visible" and sheet.width
    }
    tables = [name for name, rows in heads.items() if header_index(rows, origin.header_keys)[1]]
    if len(tables) > 1:
        choice = origin.setting(f'sheet = "{tables[0]}"')
        raise DataError(
            f"{origin.name} has tables on the sheets {', '.join(tables)}. To choose one, {choice}."
        )
    chosen = (tables or list(heads) or names)[0]
    if others := [quoted(name) for name in heads if name != chosen]:
        origin.note("other_sheets", "Other sheets are not read", examples=others)
    return chosen


def _cells(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """Every cell as text. The reader's own text rounds to nine decimals, so numbers are read twice."""
    texts = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    numbers = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        is_rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        columns.append(number.cast(pl.String).zip_with(is_rounded, text))
    return pl.DataFrame(columns)
