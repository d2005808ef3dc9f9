"""Read the interactions table."""

from collections.abc import Sequence

import polars as pl

from causpref.data.columns import Column
from causpref.data.dataset import EVENT_DTYPES
from causpref_training.tables.cells import as_text, masked
from causpref_training.tables.context import context_specs, read_context
from causpref_training.tables.event_fields import FIELDS, read_fields, unclaimed
from causpref_training.tables.formats import read_table
from causpref_training.tables.ids import find_id, users_share, with_ids, without_footer
from causpref_training.tables.names import matching
from causpref_training.tables.raw import Origin, RawTable
from causpref_training.tables.report import Finding, quoted
from causpref_training.tables.settings import EventSettings


def read_events(
    origin: Origin,
    settings: EventSettings,
    remembered: Sequence[Column],
    *,
    partial: bool,
    share: tuple[int, int] = (0, 1),
) -> tuple[RawTable, tuple[Column, ...]]:
    """The events in file order, under the names of `EVENT_DTYPES` and of the context columns; and those."""
    table = (
        read_table(origin, lambda chunk: users_share(chunk, *share)) if share[1] > 1 else read_table(origin)
    )
    ids = {field: find_id(table, field) for field in origin.id_names}
    table = with_ids(without_footer(table, ids["user_id"]), list(ids.values()))
    specs = context_specs(table, settings, remembered, partial=partial)
    context = read_context(table, specs)
    taken = {spec.source for spec in specs} - {getattr(settings, field) for field in FIELDS}
    table = table.with_columns({name: cells for name, cells in table.columns.items() if name not in taken})
    table = _with_date_and_time_joined(table, settings)
    columns = {field: table.columns[source] for field, source in ids.items()}
    columns |= read_fields(table, settings, [column.name for column in context])
    if unused := [quoted(name) for name in unclaimed(table)]:
        uses = f"To use one as the {', '.join(FIELDS)} or context, {origin.setting('its name')}."
        origin.note("unused_columns", f"Not used: {', '.join(unused)}. {uses}")
    columns |= {column.name: values for column, values in context.items()}
    table = _without_repeats(table.with_columns(columns))
    origin.report.rows_kept = len(table)
    return table, tuple(context)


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
