"""Read the interactions table."""

from collections.abc import Collection, Sequence

import polars as pl

from causpref.data.columns import Column
from causpref.data.dataset import EVENT_DTYPES
from causpref.data.event_names import names_a_failed_order
from causpref_training.tables.categories import arrays_in
from causpref_training.tables.cells import as_text, masked
from causpref_training.tables.context import context_specs, read_context
from causpref_training.tables.event_fields import FIELDS, read_fields, unclaimed
from causpref_training.tables.formats import read_table
from causpref_training.tables.guests import with_guests_told_apart
from causpref_training.tables.ids import find_column, find_id, users_share, with_ids, without_footer
from causpref_training.tables.names import matching
from causpref_training.tables.raw import Origin, RawTable
from causpref_training.tables.report import Finding, quoted
from causpref_training.tables.settings import EventSettings
from causpref_training.tables.trackers import TrackerReader

_MOST_NAMES = 30


def read_events(
    origin: Origin,
    settings: EventSettings,
    remembered: Sequence[Column],
    *,
    partial: bool,
    share: tuple[int, int] = (0, 1),
) -> tuple[RawTable, tuple[Column, ...]]:
    """The events in file order, and the context columns.

    The events' columns have the names of `EVENT_DTYPES` and of the context columns.
    """
    tracker = TrackerReader(settings, _named_columns(settings, remembered))
    table = read_table(origin, lambda chunk: users_share(tracker(chunk), *share))
    table, ids = _with_user_and_item(tracker.with_visitors_merged(table), settings)
    specs = context_specs(table, settings, remembered, partial=partial)
    context = read_context(table, specs)
    taken = {spec.source for spec in specs} - {getattr(settings, field) for field in FIELDS}
    table = table.with_columns({name: cells for name, cells in table.columns.items() if name not in taken})
    table = _with_date_and_time_joined(table, settings)
    columns = {field: table.columns[source] for field, source in ids.items()}
    columns |= read_fields(table, settings, [column.name for column in context])
    _report_unused(table, columns)
    if tracker.is_tracker:
        columns = {name: values for name, values in columns.items() if values.count() or name in ids}
    columns |= {column.name: values for column, values in context.items()}
    table = table.with_columns(columns)
    if columns["item_id"].dtype.is_nested():
        table = _an_event_for_each_item(table)
    table = _without_repeats(table)
    origin.report.rows_kept = len(table)
    return table, tuple(context)


def in_time_order(table: RawTable | None) -> pl.DataFrame:
    """Ties, and events without a time, which come first, keep the order of the file."""
    if table is None:
        return pl.DataFrame(schema={name: EVENT_DTYPES[name] for name in ("user_id", "item_id")})
    events = pl.DataFrame(list(table.columns.values()))
    order = [name for name in ("timestamp", "position") if name in events.columns]
    return events.sort(order, maintain_order=True) if order else events


def _with_user_and_item(table: RawTable, settings: EventSettings) -> tuple[RawTable, dict[str, str]]:
    """The rows that have both ids, and each id's column. If some rows name several items, all hold lists."""
    origin = table.origin
    user_column = find_column(origin, list(table.columns), "user_id", *origin.id_names["user_id"])
    if user_column is None and settings.anonymous_id is not None:  # JSON in which everyone is a guest
        table = table.with_columns(table.columns | {"user_id": pl.Series(dtype=pl.String).clear(len(table))})
    ids = {field: find_id(table, field) for field in origin.id_names}
    table = with_guests_told_apart(without_footer(table, ids["user_id"]), ids["user_id"], settings)
    item_lists = None if settings.exported else arrays_in(table.columns[ids["item_id"]])
    if item_lists is None:
        return with_ids(table, list(ids.values())), ids
    return with_ids(table.with_columns(table.columns | {ids["item_id"]: item_lists}), [ids["user_id"]]), ids


def _named_columns(settings: EventSettings, remembered: Sequence[Column]) -> list[str]:
    mapped = [getattr(settings, field) for field in ("user_id", "anonymous_id", "item_id", *FIELDS)]
    described = [column.source or name for name, column in settings.columns.items()]
    return [*filter(None, mapped), *settings.context, *described, *(column.name for column in remembered)]


def _report_unused(table: RawTable, fields: Collection[str]) -> None:
    origin = table.origin
    unused = unclaimed(table)
    if unused:
        names = ", ".join(map(quoted, unused[:_MOST_NAMES])) + (", …" if len(unused) > _MOST_NAMES else "")
        uses = f"To use one as the {', '.join(FIELDS)} or context, {origin.setting('its name')}."
        origin.note("unused_columns", f"Not used: {names}. {uses}")
    for name in unused:
        _warn_of_statuses(table, name, has_event="event" in fields)


def _warn_of_statuses(table: RawTable, name: str, *, has_event: bool) -> None:
    """An unused column of a few words, some of which say that an order came to nothing."""
    cells = table.columns[name]
    if cells.dtype != pl.String or cells.head(1000).n_unique() > _MOST_NAMES:
        return
    statuses = cells.drop_nulls().unique().head(10 * _MOST_NAMES)
    failures = [status for status in statuses if len(status) < 40 and names_a_failed_order(status)]
    remedy = table.origin.setting(f'event = "{name}"')
    if has_event:
        remedy += ", or leave these rows out"
    message = (
        "that look cancelled or failed, and may count as likings: this column is not read. "
        f"To weigh events by it, {remedy}."
    )
    table.warn(Finding("unread_status", message, column=name), cells.is_in(failures), cells)


def _an_event_for_each_item(table: RawTable) -> RawTable:
    """A row with a list of items shares its `value` among them, and gives each an `event_id` of its own."""
    item_lists = table.columns["item_id"].list.drop_nulls()
    counts = item_lists.list.len().fill_null(0).cast(pl.Int64)
    table.note(Finding("item_lists", "with several items, read as an event for each"), counts > 1)
    table.set_aside(Finding("no_id", "without an id", column="item_id"), counts == 0)
    table = table.repeated(counts)
    lists = pl.DataFrame({"item_id": item_lists, "count": counts}).filter(counts > 0)
    each = lists.with_columns(index=pl.int_ranges("count")).explode("item_id", "index")
    columns = table.columns | {"item_id": each["item_id"]}
    if "value" in table.origin.report.fields and "value" in columns:
        columns["value"] = columns["value"] / each["count"]
    if (event_ids := columns.get("event_id")) is not None:
        numbered = event_ids + ":" + each["index"].cast(pl.String)
        columns["event_id"] = numbered.zip_with(each["count"] > 1, event_ids)
    return with_ids(table.with_columns(columns), ["item_id"])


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
