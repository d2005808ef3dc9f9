"""Read the interactions table."""

import polars as pl

from causpref.data.dataset import EVENT_DTYPES
from causpref_training.tables.categories import categories
from causpref_training.tables.cells import as_text, masked, without_markers
from causpref_training.tables.formats import read_table
from causpref_training.tables.ids import find_column, find_id, id_text, with_ids, without_footer
from causpref_training.tables.names import matching
from causpref_training.tables.numbers import Parsed, parse_numbers
from causpref_training.tables.raw import Origin, RawTable
from causpref_training.tables.report import Finding, quoted
from causpref_training.tables.settings import EventSettings
from causpref_training.tables.timestamps import parse_timestamps

_OPTIONAL = ("timestamp", "position", "rating", "event", "event_id")
_EARLIEST = 1e8  # seconds, in 1973: smaller numbers under a name such as `time` are more likely durations


def read_events(origin: Origin, settings: EventSettings) -> RawTable:
    """The events in file order, under the names of `EVENT_DTYPES`."""
    table = read_table(origin)
    ids = {field: find_id(table, field) for field in origin.id_names}
    table = with_ids(without_footer(table, ids["user_id"]), list(ids.values()))
    table = _with_date_and_time_joined(table, settings)
    columns = {field: table.columns[source] for field, source in ids.items()}
    for field in _OPTIONAL:
        if (values := _optional(table, field, settings)) is not None:
            columns[field] = values
    if unused := [quoted(name) for name in table.columns if name not in origin.report.fields.values()]:
        uses = f"To use one as the {', '.join(_OPTIONAL[:-1])} or event_id, {origin.setting('its name')}."
        origin.note("unused_columns", f"Not used: {', '.join(unused)}. {uses}")
    table = _without_repeats(table.with_columns(columns))
    origin.report.rows_kept = len(table)
    return table


def in_time_order(table: RawTable | None) -> pl.DataFrame:
    """Ties, and events without a time, which come first, keep the order of the file."""
    if table is None:
        return pl.DataFrame(schema={name: EVENT_DTYPES[name] for name in ("user_id", "item_id")})
    events = pl.DataFrame(list(table.columns.values()))
    order = [name for name in ("timestamp", "position") if name in events.columns]
    return events.sort(order, maintain_order=True) if order else events


def _with_date_and_time_joined(table: RawTable, settings: EventSettings) -> RawTable:
    """`date` and `time` in two columns, as one."""
    found = [*matching("date", table.columns), *matching("time", table.columns)]
    if len(found) != 2 or settings.timestamp not in (None, found[0]):
        return table
    day, clock = (as_text(table.columns[name]).str.strip_chars() for name in found)
    clock = masked(clock, clock == "").str.strip_prefix("1899-12-31 ")  # a spreadsheet's day zero
    if not clock.str.contains(r"^\d{1,2}:\d\d").all():
        return table
    joined = (day.str.strip_suffix(" 00:00:00") + " " + clock).fill_null(day)
    others = {name: cells for name, cells in table.columns.items() if name != found[1]}
    table.origin.note("date_and_time", f"{found[0]} and {found[1]} are read as one")
    return table.with_columns(others | {found[0]: joined})


def _optional(table: RawTable, field: str, settings: EventSettings) -> pl.Series | None:
    origin, mapped = table.origin, getattr(settings, field)
    unclaimed = [name for name in table.columns if name not in origin.report.fields.values()]
    if mapped is False or (source := find_column(origin, unclaimed, field, mapped)) is None:
        return None
    cells = without_markers(table.single(table.columns[source]), settings.missing)
    if field == "timestamp":
        parsed = parse_timestamps(table, cells)
        is_guess = not mapped and not matching(field, [source])
        if is_guess and parsed.form.startswith("seconds") and not (parsed.values > _EARLIEST).any():
            return None
        origin.note("timestamps", f"It is read as {parsed.form or 'seconds since 1970'}", source)
    origin.report.fields[field] = source
    if field == "event" and not settings.exported:
        return categories(as_text(cells), one_spelling=True)
    if field in ("event", "event_id"):
        return id_text(table.with_columns({source: cells}), source).replace("", None)
    return _numbers(table, field, parsed if field == "timestamp" else parse_numbers(table, cells))


def _numbers(table: RawTable, field: str, parsed: Parsed) -> pl.Series:
    """Nothing unreadable passes: an event without its rating would count as positive."""
    origin, values = table.origin, parsed.values.fill_nan(None)
    if parsed.ambiguity:
        raise parsed.ambiguity
    if (rows := parsed.unread.is_not_null() | values.is_infinite()).any():
        expected = "a time such as 2024-01-31 09:30 or 1706693400" if field == "timestamp" else "a number"
        remedy = origin.setting(f"missing = [...] or {field} = false")
        source = table.columns[origin.report.fields[field]]
        raise table.error(rows, source, f"is not {expected}. Correct it, or {remedy}.")
    origin.report.warnings += parsed.warnings
    if values.count():
        effect = "which pass any min_rating" if field == "rating" else "which are put first"
        table.note(Finding(f"no_{field}", f"without a {field}, {effect}"), values.is_null())
    return values


def _without_repeats(table: RawTable) -> RawTable:
    """A repeated `event_id` counts once. Any other repeat is a real event."""
    is_repeat = ~pl.DataFrame(list(table.columns.values())).hash_rows().is_first_distinct()
    repeats = Finding("repeated_event", "the same as an earlier one, kept as real events")
    if (ids := table.columns.get("event_id")) is None:
        table.note(repeats, is_repeat)
        return table
    table.note(repeats, is_repeat & ids.is_null())
    is_again = ids.is_not_null() & ~ids.is_first_distinct()
    remedy = table.origin.setting("event_id = false")
    message = f"with the event_id of a different event. If ids are shared, as an order's is, {remedy}."
    table.warn(Finding("conflicting_event_id", message), is_again & ~is_repeat, ids)
    return table.set_aside(Finding("duplicate", "with an earlier row's event_id"), is_again, ids)
