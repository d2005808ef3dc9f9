"""Read any source as raw rows. A file's content tells its format."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import polars as pl

from causpref.errors import DataError
from causpref.locations import Location, local_copy
from causpref_training.tables.delimited import read_delimited
from causpref_training.tables.formulas import unescape_formulas
from causpref_training.tables.frames import read_frame, read_parquet
from causpref_training.tables.headers import UNNAMED
from causpref_training.tables.jsonlines import read_json
from causpref_training.tables.layouts import movielens_layout, with_genres_as_list, without_atomic_types
from causpref_training.tables.limits import MAX_CELL, MAX_TABLE_CELLS, check_cells, check_columns
from causpref_training.tables.names import name_key
from causpref_training.tables.parts import parts_of
from causpref_training.tables.queries import read_query
from causpref_training.tables.raw import LINES_A_PART, Origin, RawTable, SqlQuery, concatenated
from causpref_training.tables.report import Finding, counted, quoted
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
    source = origin.source
    if isinstance(source, SqlQuery):
        yield from _checked(read_query(origin))
    elif not isinstance(source, Location):
        yield from _checked(read_frame(origin))
    elif source.is_dir():
        yield from _read_parts(origin)
    else:
        yield from _read_file(origin)


def _read_file(origin: Origin, *, may_be_empty: bool = False) -> Iterator[RawTable]:
    try:
        with local_copy(origin.source) as origin.copy:
            with open_bytes(origin) as binary:
                start = binary.read(4096)
            if start or not may_be_empty:
                yield from _checked(_reader(origin, start)(origin))
            else:
                origin.note("empty_part", "Some parts are empty files", examples=[origin.source.name])
    except OSError as error:
        reason = error.strerror or str(error).partition("\n")[0]
        raise DataError(f"Cannot read {origin.name}: {reason}. Check the file and its permissions.") from None


def _read_parts(origin: Origin) -> Iterator[RawTable]:
    """Each part is read as a file of its own, in any format. Its partitions become columns."""
    first: list[str] | None = None
    spellings: dict[str, str] = {}
    for part in parts_of(origin.source):
        inner = replace(origin, source=part.file, parts=[])
        inner.report = origin.report
        offset = len(origin.parts) * LINES_A_PART
        origin.parts.append(inner)
        for chunk in _read_file(inner, may_be_empty=True):
            origin.separator = inner.separator
            origin.declared = inner.declared
            columns = _respelled(chunk, spellings)
            header = [name for name, cells in columns.items() if not is_padding(cells)]
            first = first or header
            _check_same_table(origin, inner, first, header)
            check_cells(origin.name, origin.report.rows_read, len(chunk.columns), MAX_TABLE_CELLS)
            added = {
                name: pl.repeat(value, len(chunk), dtype=pl.String, eager=True).alias(name)
                for name, value in part.partition.items()
                if name not in columns
            }
            yield RawTable(origin, columns | added, chunk.lines + offset)
    if first is None:
        raise DataError(f"{origin.name} is a folder with no parts, such as part-0.csv. Name a file instead.")
    origin.report.form = f"{counted(len(origin.parts), 'part')}, the last in {origin.report.form}"


def _respelled(chunk: RawTable, spellings: dict[str, str]) -> dict[str, pl.Series]:
    """Its columns under the names that earlier parts gave them, as `User ID` under `user_id`."""
    keys = Counter(map(name_key, chunk.columns))
    names = [
        spellings.setdefault(name_key(name), name) if keys[name_key(name)] == 1 else name
        for name in chunk.columns
    ]
    return chunk.with_columns(dict(zip(names, chunk.columns.values(), strict=True))).columns


def _check_same_table(origin: Origin, part: Origin, first: list[str], header: list[str]) -> None:
    """Parts may gain or lose a column over time. In JSON, which leaves out empty values, that is usual."""
    if set(header) == set(first) or not header:
        return
    if set(header).isdisjoint(first):
        raise DataError(
            f"{part.name} shares no column with the first part of {origin.name}. Give each table a folder of "
            f"its own or, if the parts have no header, {origin.setting('header = [...]')}."
        )
    if "JSON" not in origin.report.form:
        names = ", ".join(map(quoted, sorted(set(header) ^ set(first))[:5]))
        origin.warn("parts_differ", f"Some parts lack {names}. Those cells are read as empty.")


def _checked(chunks: Iterator[RawTable]) -> Iterator[RawTable]:
    for chunk in chunks:
        origin = chunk.origin
        origin.report.rows_read += len(chunk)
        if not origin.settings.exported:  # whatever was stored comes back
            _check_cells(chunk)
        if origin.settings.exported and origin.separator:
            chunk = _without_apostrophes(chunk)
        yield with_genres_as_list(_without_empty_rows(without_atomic_types(chunk)))


def is_padding(cells: pl.Series) -> bool:
    return cells.name.startswith(UNNAMED) and is_blank(cells).all()


def is_blank(cells: pl.Series) -> pl.Series:
    return (cells.str.strip_chars() == "").fill_null(True) if cells.dtype == pl.String else cells.is_null()


def _reader(origin: Origin, start: bytes) -> Callable[[Origin], Iterator[RawTable]]:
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
