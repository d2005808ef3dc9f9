"""CSV, TSV and their kin, a block at a time. The `csv` module knows each row's line and width."""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

import polars as pl

from causpref.errors import DataError
from causpref_training.tables.dialects import SEPARATORS, Dialect, sniff
from causpref_training.tables.headers import HEAD_ROWS, named_columns
from causpref_training.tables.limits import MAX_CELL, MAX_LINE, check_columns, check_density
from causpref_training.tables.raw import Origin, RawTable, add_finding, numbered
from causpref_training.tables.report import Finding, quoted
from causpref_training.tables.text import BLOCK, count_blank_line, next_line, next_lines, open_text


def read_delimited(origin: Origin) -> Iterator[RawTable]:
    csv.field_size_limit(MAX_LINE if origin.settings.exported else MAX_CELL)
    with open_text(origin) as stream:
        dialect = sniff(origin, _head(origin, stream))
        check_columns(origin.name, len(dialect.header))
        origin.separator = dialect.separator
        origin.report.form += f", separated by {SEPARATORS.get(dialect.separator, repr(dialect.separator))}"
        stream.seek(0)
        for _ in range(dialect.header_lines):
            next_line(origin, stream)
        line = dialect.header_lines + 1
        text = next_lines(origin, stream)
        while True:
            table, following = _plain_block(origin, dialect, text, line) or _block(
                origin, dialect, text, stream, line
            )
            if following - line > len(table):
                _warn_of_swallowed_rows(table, dialect)
            yield table
            line = following
            if not (text := next_lines(origin, stream)):
                return


def _warn_of_swallowed_rows(table: RawTable, dialect: Dialect) -> None:
    """Two stray quotes make one valid cell of all the rows between them."""
    marks = len(dialect.header) - 1
    remedy = table.origin.setting("quotes = false")
    finding = Finding(
        "swallowed_rows", f"with a quoted cell that looks like several rows. If it is, {remedy}."
    )
    for cells in table.columns.values() if marks > 1 or dialect.separator == "\t" else ():
        breaks = cells.str.count_matches("\n", literal=True)
        rows = (breaks > 0) & (cells.str.count_matches(dialect.separator, literal=True) == breaks * marks)
        table.warn(finding, rows, cells)


def _head(origin: Origin, stream: TextIO) -> list[str]:
    lines: list[str] = []
    while len(lines) < HEAD_ROWS and sum(map(len, lines)) < BLOCK and (line := next_line(origin, stream)):
        lines.append(line)
    return lines


def _plain_block(origin: Origin, dialect: Dialect, text: str, first: int) -> tuple[RawTable, int] | None:
    """Without quotes, and with the header's width in every row, there is nothing to do but split."""
    width = len(dialect.header)
    if not text or width == 1 or dialect.padded or "\r" in text or (dialect.quotes and '"' in text):
        return None
    lines = pl.Series([text.removesuffix("\n")]).str.split("\n").explode()
    if (lines.str.count_matches(dialect.separator, literal=True) != width - 1).any():
        return None
    cells = lines.str.split_exact(dialect.separator, width - 1).struct.unnest().get_columns()
    columns = named_columns(origin, dialect.header, cells)
    return RawTable(origin, columns, numbered(first, len(lines))), first + len(lines)


def _block(origin: Origin, dialect: Dialect, text: str, stream: TextIO, first: int) -> tuple[RawTable, int]:
    """The rows that start in `text`, and the number of the next line. The last may continue in `stream`."""
    lines = io.StringIO(text, newline="\n").readlines()
    width = len(dialect.header)
    reader = dialect.reader(chain(lines, _continuation(origin, stream)), strict=True)
    cells: list[str] = []
    starts: list[int] = []
    while (done := reader.line_num) < len(lines):
        try:
            row = next(reader)
        except csv.Error as error:
            row = _mended(dialect, lines[done]) if reader.line_num == done + 1 else []
            if not row:
                raise _quoting_error(origin, first + done, error) from None
        if not row or (width > 1 and lines[done].isspace() and len(row) == 1):
            count_blank_line(origin, first + done)
            continue
        if len(row) != width:
            check_density(origin.name, len(starts), width, len(text) // 10)
            row = _fitted(origin, dialect, row, first + done)
        cells += row
        starts.append(done)
    flat = pl.Series(cells, dtype=pl.String)
    columns = named_columns(origin, dialect.header, [flat.gather_every(width, at) for at in range(width)])
    return RawTable(origin, columns, pl.Series(starts, dtype=pl.Int64) + first), first + reader.line_num


def _continuation(origin: Origin, stream: TextIO) -> Iterator[str]:
    length = 0
    while length < MAX_LINE and (line := next_line(origin, stream)):
        length += len(line)
        yield line


def _mended(dialect: Dialect, line: str) -> list[str]:
    """A row in which text follows a closing quote, or nothing if it could be read in several ways."""
    if line.count('"') % 2 or len(line) > MAX_CELL or "\r" in line:
        return []
    lenient = next(dialect.reader([line], strict=False))
    literal = line.removesuffix("\n").split(dialect.separator)
    if len(lenient) != len(dialect.header) or '\\"' in line:
        return []
    if len(literal) != len(lenient):
        return lenient
    pairs = zip(lenient, literal, strict=True)  # `"Big" film` keeps its quotes; `"film" ` does not
    return [parsed if written.rstrip().endswith('"') else written for parsed, written in pairs]


def _fitted(origin: Origin, dialect: Dialect, row: list[str], line: int) -> list[str]:
    width = len(dialect.header)
    if surplus := [cell for cell in row[width:] if cell.strip()]:
        raise DataError(
            f"{origin.name}, line {line}: the row has {len(row)} cells and the header has {width}, so "
            f"{quoted(surplus[0])} has no column. Put quotes around any cell that holds "
            f"{dialect.separator!r}, or name every column in the header."
        )
    if any(dialect.header[len(row) :]) and any(cell.strip() for cell in row):
        message = "with fewer cells than the header. Their last columns are read as empty."
        add_finding(origin.report.warnings, Finding("short_row", message, 1, [f"line {line}"]))
    return row[:width] + [""] * (width - len(row))


def _quoting_error(origin: Origin, line: int, error: csv.Error) -> DataError:
    problem = "a quote opens here and is not closed where its cell ends"
    if "field limit" in str(error):
        problem = f"a cell has more than {MAX_CELL:,} characters, the limit, or {problem}"
    return DataError(
        f'{origin.name}, line {line}: {problem}. Write a quote inside a quoted cell twice (""), '
        f"or, if quotes mean nothing in this file, {origin.setting('quotes = false')}."
    )
