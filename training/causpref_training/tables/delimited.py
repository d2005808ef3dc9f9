"""CSV, TSV and their kin, a block at a time.

Polars parses each regular block. A block with anything unusual (a stray quote, a short row, a quoted
line break across its end) goes to the standard `csv` module, which is slower and knows its line.
"""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

import polars as pl

from causpref.errors import DataError
from causpref_training.tables.dialects import SEPARATORS, Dialect, sniff
from causpref_training.tables.headers import HEAD_ROWS, named_columns
from causpref_training.tables.limits import MAX_CELL, MAX_LINE, check_block, check_columns
from causpref_training.tables.raw import Origin, RawTable, add_finding, numbered
from causpref_training.tables.report import Finding, quoted
from causpref_training.tables.text import BLOCK, next_line, next_lines, open_text

Block = tuple[list[pl.Series], pl.Series, int]  # the cells by column, each row's line, the next line


def read_delimited(origin: Origin) -> Iterator[RawTable]:
    with open_text(origin) as stream:
        dialect = sniff(origin, _head(origin, stream))
        check_columns(origin.name, len(dialect.header))
        origin.separator = dialect.separator
        origin.report.form += f", separated by {SEPARATORS.get(dialect.separator, repr(dialect.separator))}"
        stream.seek(0)
        for _ in range(dialect.header_lines):
            next_line(origin, stream)
        line, text = dialect.header_lines + 1, next_lines(origin, stream)
        while True:
            block = _regular(dialect, text, line) or _irregular(origin, dialect, text, stream, line)
            cells, lines, following = block
            table = RawTable(origin, named_columns(origin, dialect.header, cells), lines)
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
        table.record(table.origin.report.warnings, finding, rows, cells)


def _head(origin: Origin, stream: TextIO) -> list[str]:
    lines: list[str] = []
    while len(lines) < HEAD_ROWS and sum(map(len, lines)) < BLOCK and (line := next_line(origin, stream)):
        lines.append(line)
    return lines


def _regular(dialect: Dialect, text: str, first: int) -> Block | None:
    """The block as Polars reads it, provided that every row has exactly the header's width."""
    text, width, mark = dialect.prepared(text), len(dialect.header), dialect.delimiter
    quotes = text.count('"') if dialect.is_quoted else 0
    marks, breaks = text.count(mark), text.count("\n")
    if dialect.padded or quotes % 2 or text.startswith("\ufeff") or (width - 1) * breaks > 4 * marks:
        return None
    try:
        frame = pl.read_csv(
            b"\n" + text.encode(),  # so that no first row can pass for a compressed file's signature
            has_header=False,
            skip_lines=1,
            separator=mark,
            quote_char='"' if quotes else None,
            schema={str(index): pl.String for index in range(width)},
        )
    except pl.exceptions.PolarsError:
        return None
    inner_marks = _occurrences(frame, mark).sum() if quotes and marks != (width - 1) * frame.height else 0
    if marks - inner_marks != (width - 1) * frame.height:
        return None
    lines = numbered(first, frame.height)
    if breaks != frame.height:
        inner_breaks = _occurrences(frame, "\n")
        if inner_breaks.sum() != breaks - frame.height:
            return None
        lines += inner_breaks.cum_sum() - inner_breaks
    return frame.get_columns(), lines, first + breaks


def _occurrences(frame: pl.DataFrame, letter: str) -> pl.Series:
    counts = pl.sum_horizontal(pl.all().str.count_matches(letter, literal=True))
    return frame.select(counts).to_series().cast(pl.Int64)


def _irregular(origin: Origin, dialect: Dialect, text: str, stream: TextIO, first: int) -> Block:
    """The block row by row, reading on in `stream` if its last row continues there."""
    lines = io.StringIO(text, newline="\n").readlines()
    reader = dialect.reader(chain(lines, _continuation(origin, stream)), strict=True)
    rows, starts, blanks = [], [], []
    while (done := reader.line_num) < len(lines):
        try:
            row = next(reader)
        except csv.Error as error:
            mended = _mended(dialect, lines[done]) if reader.line_num == done + 1 else None
            if mended is None:
                raise _quoting_error(origin, first + done, error) from None
            row = mended
        if row:
            rows.append(_fitted(origin, dialect, row, first + done))
            starts.append(first + done)
            if len(row) < len(dialect.header):
                check_block(origin.name, len(rows), len(dialect.header))
        else:
            blanks.append(first + done)
    count_blank_lines(origin, blanks)
    by_column = zip(*rows, strict=True) if rows else [()] * len(dialect.header)
    cells = [pl.Series(column, dtype=pl.String) for column in by_column]
    return cells, pl.Series(starts, dtype=pl.Int64), first + reader.line_num


def count_blank_lines(origin: Origin, lines: list[int]) -> None:
    """Account for lines with nothing on them, without building a row for each."""
    if lines:
        origin.report.rows_read += len(lines)
        examples = [f"line {line}" for line in lines[:3]]
        add_finding(
            origin.report.set_aside, Finding("empty_row", "with nothing in them", len(lines), examples)
        )


def _continuation(origin: Origin, stream: TextIO) -> Iterator[str]:
    length = 0
    while length < MAX_LINE and (line := next_line(origin, stream)):
        length += len(line)
        yield line


def _mended(dialect: Dialect, line: str) -> list[str] | None:
    """A row in which text follows a closing quote, if it can be read in only one way."""
    if line.count('"') % 2 or len(line) > MAX_CELL or "\r" in line:
        return None
    lenient = next(dialect.reader([line], strict=False))
    literal = line.removesuffix("\n").split(dialect.separator)
    if len(lenient) != len(dialect.header) or '\\"' in line:
        return None
    if len(literal) != len(lenient):
        return lenient
    pairs = zip(lenient, literal, strict=True)  # `"Big" film` keeps its quotes; `"film" ` does not
    return [parsed if written.rstrip().endswith('"') else written for parsed, written in pairs]


def _fitted(origin: Origin, dialect: Dialect, row: list[str], line: int) -> list[str]:
    width = len(dialect.header)
    if len(row) == width:
        return row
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
