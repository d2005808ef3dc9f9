"""Events of guests, whose user id is missing or a placeholder such as `NA` or `0`."""

import polars as pl

from causpref.data.columns import name_words
from causpref_training.tables.cells import masked, value_counts
from causpref_training.tables.ids import find_column, id_text, lacks_id
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import Finding, quoted
from causpref_training.tables.settings import EventSettings

_WORDS = r"(?i)^\s*(na|n/a|#n/a|<na>|nan|null|\\n|none|nil|undefined|unknown|guest|anonymous|-1(\.0)?|-)\s*$"
_ZERO = r"^\s*0[0.-]*\s*$"  # also the UUID of zeros. Some logs number their users from 0.
_LEAST_EVENTS = 5
_LARGE_SHARE = 0.1
_VISITOR_WORDS = ("anonymous", "user", "visitor", "client", "device", "session", "cookie", "distinct")


def with_guests_told_apart(table: RawTable, source: str, settings: EventSettings) -> RawTable:
    """With the `anonymous_id` column in the place of each missing user id, or a warning that suggests it."""
    if settings.exported:
        return table
    origin = table.origin
    ids = id_text(table, source)
    if settings.guest_ids is not None:
        ids = masked(ids, ids.is_in(settings.guest_ids))
    placeholders = [] if settings.guest_ids is not None else _busy_placeholders(ids)
    if settings.anonymous_id is None:
        _warn(table, source, ids, placeholders)
        return table.with_columns(table.columns | {source: ids})
    column = str(find_column(origin, list(table.columns), "anonymous_id", settings.anonymous_id))
    origin.report.fields["anonymous_id"] = column
    stand_ins = id_text(table, column)
    is_guest = lacks_id(ids) | ids.is_in(placeholders)
    if settings.guest_ids is None:
        is_guest |= ids.str.contains(_WORDS)
    remedy = origin.setting("guest_ids = [...]")
    message = f"of guests, who go by {quoted(column)}. To say which ids mean a guest, {remedy}."
    table.note(Finding("guests", message, column=source), is_guest, ids.fill_null(""))
    message = "whose anonymous id is also a user's id, so the two count as one. Give either a prefix."
    is_clash = is_guest & stand_ins.is_in(ids.filter(~is_guest).implode())
    table.warn(Finding("guest_is_a_user", message, column=column), is_clash, stand_ins)
    stand_ins = masked(stand_ins, stand_ins.str.contains(_WORDS))
    return table.with_columns(table.columns | {source: stand_ins.zip_with(is_guest, ids)})


def _busy_placeholders(ids: pl.Series) -> list[str]:
    """Ids such as `NA` and `0` that have over twice the events of any ordinary user."""
    counts = value_counts(ids)
    counts = counts.filter(~lacks_id(counts["value"]))
    is_placeholder = counts["value"].str.contains(_WORDS) | counts["value"].str.contains(_ZERO)
    busiest = counts.filter(~is_placeholder)["count"].head(1).sum()
    is_busy = (counts["count"] > 2 * busiest) & (counts["count"] >= _LEAST_EVENTS)
    return counts.filter(is_placeholder & is_busy)["value"].to_list()


def _warn(table: RawTable, source: str, ids: pl.Series, placeholders: list[str]) -> None:
    origin = table.origin
    if placeholders:
        rows = ids.is_in(placeholders)
        remedy = origin.setting('anonymous_id = "NAME"')
        if stand_in := _stand_in(table, source, rows):
            remedy = origin.setting(f'anonymous_id = "{stand_in}"')
        listed = ", ".join(f'"{placeholder}"' for placeholder in placeholders[:3]).replace("\\", "\\\\")
        message = (
            "with what looks like a placeholder for guests, who would all be one user. "
            f"To tell them apart, {remedy}; to leave them out, set guest_ids = [{listed}] there."
        )
        table.warn(Finding("guests_as_one_user", message, column=source), rows, ids)
    rows = lacks_id(ids)
    if rows.sum() > _LARGE_SHARE * len(table) and (stand_in := _stand_in(table, source, rows)):
        remedy = origin.setting(f'anonymous_id = "{stand_in}"')
        message = (
            f"The rows without an id all have a {quoted(stand_in)}. To use it for those, {remedy}; "
            f'to use it for all, set user_id = "{stand_in}" there.'
        )
        origin.warn("guests_left_out", message, source)


def _stand_in(table: RawTable, source: str, rows: pl.Series) -> str | None:
    """Another id of a visitor, which all of `rows` have."""
    for name, cells in table.columns.items():
        words = name_words(name.rpartition(".")[2])
        is_named_so = name != source and words[-1:] == ["id"] and words[0] in _VISITOR_WORDS
        if (
            is_named_so
            and not cells.dtype.is_nested()
            and not lacks_id(cells.filter(rows).cast(pl.String)).any()
        ):
            return name
    return None
