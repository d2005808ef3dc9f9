"""Find a table's id column and read it. Ids are text, and stay exactly as they are written."""

from collections.abc import Sequence

import polars as pl

from causpref.data.cleaning import written_number
from causpref.errors import DataError, suggestion
from causpref_training.tables.cells import as_text
from causpref_training.tables.formats import is_blank
from causpref_training.tables.limits import MAX_ID
from causpref_training.tables.names import aliased, ending_in_an_id, matching, other_ids
from causpref_training.tables.raw import Origin, RawTable
from causpref_training.tables.report import Finding, quoted

_FOOTER = r"(?i)^\s*((grand )?totals?:?|\(\d+ rows?( affected)?\)|```)\s*$"
_PLACEHOLDERS = [f"({word})" for word in ("not set", "none", "null", "blank", "empty", "unknown")]
_ENOUGH_ROWS = 10  # with fewer, all ids being different or the same says nothing
_LARGE_SHARE = 0.1
_EXACT_FLOATS = 2**53


def find_column(
    origin: Origin, header: Sequence[str], field: str, mapped: str | None, *likely: str | None
) -> str | None:
    """The column for `field`: as the settings map it, by its own name, a likely one, or an alias."""
    found = (mapped and matching(mapped, header)) or matching(field, header)
    if mapped and not found:
        raise DataError(
            f"{origin.name} has no column {quoted(mapped)}, which the settings give as its {field}. "
            f"{suggestion(mapped, header)}"
        )
    for name in filter(None, likely):
        found = found or matching(name, header)
    found = found or aliased(field, header)
    if len(found) > 1:
        remedy = origin.setting(f'{_setting_name(origin, field)} = "{found[0]}"')
        raise DataError(
            f"{origin.name}: {' or '.join(map(quoted, found))} could be the {field}. To choose, {remedy}."
        )
    return found[0] if found else None


def find_id(table: RawTable, field: str) -> str:
    origin = table.origin
    header = list(table.columns)
    if (found := find_column(origin, header, field, *origin.id_names[field])) is not None:
        origin.report.fields[field] = found
        return found
    if origin.section == "interactions" and (found := _guessed_id(table, field)) is not None:
        origin.report.fields[field] = found
        return found
    if not header and not len(table):
        raise DataError(f"{origin.name} is empty. It needs a {field} column.")
    columns = ", ".join(map(quoted, header[:30])) + (", …" if len(header) > 30 else "")
    remedy = origin.setting(f'{_setting_name(origin, field)} = "NAME"')
    message = f"{origin.name} has no {field} column; it has {columns}. Rename one, or {remedy}."
    if any(map(written_number, header)) and not origin.settings.header:
        message += f' If the file has no header, set header = ["{field}", …] there.'
    raise DataError(message)


def _guessed_id(table: RawTable, field: str) -> str | None:
    """The only column that could hold the id. One that is constant, or differs in every row, cannot."""
    origin = table.origin
    header = [name for name in table.columns if name not in origin.report.fields.values()]
    groups = {"by the end of its name": ending_in_an_id(field, header)}
    if field == "item_id":
        groups["being the only other id"] = other_ids(header)
    for reason, names in groups.items():
        if possible := [name for name in names if _repeats_and_varies(table.columns[name])]:
            if len(possible) == 1:
                remedy = origin.setting(f'{field} = "NAME"')
                noun = field.removesuffix("_id")
                origin.note("guessed_id", f"It is the {noun}, {reason}. If it is not, {remedy}.", possible[0])
            return possible[0] if len(possible) == 1 else None
    return None


def _repeats_and_varies(cells: pl.Series) -> bool:
    if len(cells) < _ENOUGH_ROWS:
        return True
    filled = cells.filter(~is_blank(cells))
    return 1 < filled.n_unique() < len(filled)


def lacks_id(ids: pl.Series) -> pl.Series:
    return is_blank(ids) | ids.is_in(_PLACEHOLDERS)


def users_share(chunk: RawTable, rank: int, count: int) -> RawTable:
    """The rows of one of `count` shares of the users. A user is in the same share in every chunk."""
    if count == 1:
        return chunk
    origin = chunk.origin
    source = find_column(origin, list(chunk.columns), "user_id", *origin.id_names["user_id"])
    ids = chunk.lines if source is None else as_text(chunk.single(chunk.columns[source]))
    return chunk.set_aside(Finding("other_share", "of other processes' users"), ids.hash() % count != rank)


def with_ids(table: RawTable, sources: Sequence[str]) -> RawTable:
    """The rows that have an id in each of `sources`, with those columns as text."""
    table = table.with_columns(table.columns | {name: id_text(table, name) for name in sources})
    is_exact = table.origin.settings.exported
    if not is_exact and (is_header := table.columns[sources[0]] == sources[0]).any():
        for name, cells in table.columns.items():
            is_header &= cells.dtype == pl.String and (cells.str.strip_chars() == name).fill_null(True)
        table = table.set_aside(Finding("repeated_header", "that repeat the header"), is_header)
    for name in sources:
        ids = table.columns[name]
        lacks_one = (ids == "").fill_null(True) if is_exact else lacks_id(ids)
        if lacks_one.sum() > _LARGE_SHARE * len(table):
            message = "A large share of the rows has no id here, and teaches nothing."
            table.origin.warn("many_without_id", message, name)
        table = table.set_aside(Finding("no_id", "without an id", column=name), lacks_one)
    return table


def without_footer(table: RawTable, source: str) -> RawTable:
    """A spreadsheet's last row is often a total."""
    ids = as_text(table.single(table.columns[source]))
    if table.origin.settings.exported or not ids.tail(1).str.contains(_FOOTER).any():
        return table
    is_last = table.lines == table.lines[-1]
    return table.set_aside(Finding("footer", "at the end that is a total or a footer"), is_last, ids)


def id_text(table: RawTable, source: str) -> pl.Series:
    cells = table.single(table.columns[source])
    if cells.dtype.is_float() and (rounded := cells.abs() >= _EXACT_FLOATS).any():
        raise table.error(rounded, cells, "is a float too large to be an exact id. Load the ids as text.")
    ids = as_text(cells)
    if not table.origin.settings.exported and (too_long := ids.str.len_bytes() > MAX_ID).any():
        raise table.error(too_long, ids, f"has more than {MAX_ID:,} bytes, the limit for an id. Shorten it.")
    if (has_nul := ids.str.contains("\0", literal=True)).any():
        raise table.error(has_nul, ids, "holds a NUL character, which an id cannot. Remove it.")
    return ids


def _setting_name(origin: Origin, field: str) -> str:
    return field if origin.section == "interactions" else "id"
