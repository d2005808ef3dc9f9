"""Find a table's id column and read it. Ids are text, and stay exactly as they are written."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import polars as pl

from causpref.data.cleaning import written_number
from causpref.errors import DataError, suggestion
from causpref_training.tables.cells import as_text
from causpref_training.tables.formats import is_blank
from causpref_training.tables.limits import MAX_ID
from causpref_training.tables.names import aliased, matching
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import EXAMPLES, Finding, quoted

_FOOTER = r"(?i)^\s*((grand )?totals?:?|\(\d+ rows?( affected)?\)|```)\s*$"
_EXACT_FLOATS = 2**53


def find_column(
    table: RawTable, field: str, *, key: str, mapped: str | None, likely: Iterable[str | None] = ()
) -> str | None:
    """The column for `field`: as the setting `key` maps it, by its own name, a likely one, or an alias."""
    origin, header = table.origin, list(table.columns)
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
        remedy = origin.setting(f'{key} = "{found[0]}"')
        raise DataError(
            f"{origin.name}: {' or '.join(map(quoted, found))} could be the {field}. To choose, {remedy}."
        )
    return found[0] if found else None


def find_id(
    table: RawTable, field: str, *, key: str, mapped: str | None, likely: Iterable[str | None] = ()
) -> str:
    origin, header = table.origin, list(table.columns)
    if (found := find_column(table, field, key=key, mapped=mapped, likely=likely)) is not None:
        origin.report.fields[field] = found
        return found
    if not header and not len(table):
        raise DataError(f"{origin.name} is empty. It needs a {field} column.")
    columns = ", ".join(map(quoted, header[:12])) + (", …" if len(header) > 12 else "")
    remedy = origin.setting(f'{key} = "NAME"')
    message = f"{origin.name} has no {field} column; it has {columns}. Rename one, or {remedy}."
    if any(map(written_number, header)) and not origin.settings.header:
        message += f' If the file has no header, set header = ["{field}", …] there.'
    raise DataError(message)


def with_ids(table: RawTable, sources: Sequence[str]) -> RawTable:
    """The rows that have an id in each of `sources`, with those columns as text."""
    table = replace(table, columns=table.columns | {name: id_text(table, name) for name in sources})
    if table.origin.settings.exported:
        return _with_every_id(table, sources, exact=True)
    ids = table.columns[sources[0]]
    is_header = ids == sources[0]
    for name, cells in table.columns.items() if is_header.any() else ():
        is_header &= cells.dtype == pl.String and (cells.str.strip_chars() == name).fill_null(True)
    table = table.set_aside(Finding("repeated_header", "that repeat the header"), is_header)
    return _with_every_id(table, sources, exact=False)


def without_footer(table: RawTable, source: str) -> RawTable:
    """A spreadsheet's last row is often a total."""
    ids = table.columns[source]
    if table.origin.settings.exported or not ids.tail(1).str.contains(_FOOTER).any():
        return table
    is_last = table.lines == table.lines[-1]
    return table.set_aside(Finding("footer", "at the end that is a total or a footer"), is_last, ids)


def id_text(table: RawTable, source: str) -> pl.Series:
    cells = table.single(table.columns[source])
    if cells.dtype.is_float() and (rounded := cells.abs() >= _EXACT_FLOATS).any():
        raise table.error(rounded, cells, "is a float too large to be an exact id. Load the ids as text.")
    ids = as_text(cells)
    if (too_long := ids.str.len_bytes() > MAX_ID).any():
        raise table.error(too_long, ids, f"has more than {MAX_ID:,} bytes, the limit for an id. Shorten it.")
    if (has_nul := ids.str.contains("\0", literal=True)).any():
        raise table.error(has_nul, ids, "holds a NUL character, which an id cannot. Remove it.")
    return ids


def near_misses(unknown: pl.Series, listed: pl.Series) -> list[str]:
    """Unknown ids beside listed ones that differ only in case, spaces, `.0` or leading zeros."""
    if unknown.is_empty():
        return []
    pairs = _loosely(unknown).join(_loosely(listed), on="loose", maintain_order="left")
    return [f"{quoted(one)} against {quoted(other)}" for one, _, other in pairs.head(EXAMPLES).iter_rows()]


def id_warnings(field: str, distinct: pl.Series) -> list[Finding]:
    """Signs that a spreadsheet or a hand has changed the ids."""
    signs = {
        "rounded_ids": (
            r"^\d\.\d+E\+\d\d$",
            "Some ids look rounded by a spreadsheet. Export them again as text.",
        ),
        "float_ids": (
            r"^\d+\.0$",
            "Some ids end in .0, so a request must spell them so. Export them as text.",
        ),
        "padded_ids": (
            r"^\s|\s$",
            "Some ids begin or end with a space. It is part of the id; trim it if that is a slip.",
        ),
    }
    found = (
        (code, distinct.filter(distinct.str.contains(sign)), message)
        for code, (sign, message) in signs.items()
    )
    return [
        Finding(code, message, examples=[quoted(one) for one in ids.head(EXAMPLES)], column=field)
        for code, ids, message in found
        if len(ids)
    ]


def _with_every_id(table: RawTable, sources: Sequence[str], *, exact: bool) -> RawTable:
    for name in sources:
        ids = table.columns[name]
        lacks_one = (ids == "").fill_null(True) if exact else is_blank(ids)
        table = table.set_aside(Finding("no_id", "without an id", column=name), lacks_one)
    return table


def _loosely(ids: pl.Series) -> pl.DataFrame:
    tidy = ids.str.strip_chars().str.normalize("NFKC").str.to_lowercase()
    loose = tidy.str.replace(r"[.,]0+$", "").str.strip_chars_start("'0")
    return pl.DataFrame({"id": ids, "loose": loose}).unique("loose", keep="first", maintain_order=True)
