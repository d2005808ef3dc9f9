"""Find and read an event's optional fields: its time, rating, name, weight and the like."""

from collections.abc import Collection

import polars as pl

from causpref.data.cleaning import category_key
from causpref.data.columns import name_words
from causpref.data.dataset import EVENT_DTYPES, MAX_SLOT, MAX_VALUE
from causpref.errors import DataError
from causpref_training.tables.categories import categories
from causpref_training.tables.cells import as_text, map_distinct, without_markers
from causpref_training.tables.ids import find_column, id_text
from causpref_training.tables.names import GUESSES, matching, name_key
from causpref_training.tables.numbers import Parsed, parse_numbers
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import Finding, quoted
from causpref_training.tables.settings import EventSettings
from causpref_training.tables.timestamps import parse_timestamps

FIELDS = (
    "timestamp",
    "position",
    "rating",
    "event",
    "event_id",
    "weight",
    "basket_id",
    "label",
    "slot",
    "value",
    "recommendation_id",
)

# A column of this very name may well mean something else.
_ONLY_GUESSED = ("weight", "basket_id", "label", "slot", "value", "recommendation_id")
_EARLIEST = 1e8  # seconds, in 1973: smaller numbers under a name such as `time` are more likely durations
_TIME_WORDS = frozenset({"time", "timestamp", "date", "datetime", "ts", "dt", "at"})
_OTHER_TIMES = ("birth", "dob", "releas", "publi", "signup", "regist", "join", "expir")
_LABELS = {"1": 1.0, "yes": 1.0, "0": 0.0, "no": 0.0, "-1": -1.0}
_WITHOUT = {
    "timestamp": "which are put first",
    "position": "which are put first",
    "rating": "which pass any min_rating",
    "weight": "which count as 1",
}


def read_fields(table: RawTable, settings: EventSettings, context: Collection[str]) -> dict[str, pl.Series]:
    """Under the names of `EVENT_DTYPES`, so a `label` is folded into the weight.

    A field is not read if a `context` column has its name.
    """
    wanted = [field for field in FIELDS if field not in context or field == "label"]
    found = {field: _named(table, field, settings) for field in wanted}
    for field in wanted:
        if found[field] is None and getattr(settings, field) is None and not settings.exported:
            found[field] = _guessed(table, field, settings)
    fields = {field: values for field, values in found.items() if values is not None}
    if (label := fields.pop("label", None)) is not None:
        weight = fields.get("weight")
        fields["weight"] = label if weight is None else weight.fill_null(1) * label.fill_null(1)
    return fields


def unclaimed(table: RawTable) -> list[str]:
    return [name for name in table.columns if name not in table.origin.report.fields.values()]


def _named(table: RawTable, field: str, settings: EventSettings) -> pl.Series | None:
    """From the column that the settings or a usual name point to. It must be readable."""
    mapped = getattr(settings, field)
    if mapped is False or (field in _ONLY_GUESSED and not mapped and not settings.exported):
        return None
    if (source := find_column(table.origin, unclaimed(table), field, mapped)) is None:
        return None
    return _read(table, field, source, settings, is_certain=bool(mapped or matching(field, [source])))


def _guessed(table: RawTable, field: str, settings: EventSettings) -> pl.Series | None:
    """From a column that is likely to hold the field. An unreadable one is left, with a warning."""
    origin = table.origin
    sources = [name for key in GUESSES.get(field, ()) for name in unclaimed(table) if name_key(name) == key]
    if field == "timestamp":
        sources = _time_columns(table)
        if len(sources) > 1:
            remedy = origin.setting(f'timestamp = "{sources[0]}"')
            names = " or ".join(map(quoted, sources))
            origin.warn("unused_field", f"No time is read, as {names} could be it. To choose, {remedy}.")
            return None
    for source in sources:
        if name_key(source) == "transactionid" and table.columns[source].drop_nulls().is_unique().all():
            continue  # it numbers the rows
        try:
            return _read(table, field, source, settings, is_certain=False)
        except DataError as error:
            origin.warn("unused_field", f"It is not used as the {field}. {error}", source)
    return None


def _time_columns(table: RawTable) -> list[str]:
    """The columns that hold moments, judged by their first rows, but for such as a date of birth.

    One from inside an object counts only if there is no other.
    """
    found = []
    for name in unclaimed(table):
        cells = table.columns[name].drop_nulls().head(1000)
        words = name_words(name)
        if cells.dtype.is_nested() or any(word.startswith(_OTHER_TIMES) for word in words):
            continue
        if not (_TIME_WORDS.intersection(words) or as_text(cells).str.contains(r"^\d{4}-\d\d-\d\d").any()):
            continue
        parsed = parse_timestamps(table, cells)
        if parsed.values.count() > parsed.unread.count() and not _are_durations(parsed):
            found.append(name)
    return [name for name in found if "." not in name] or found


def _are_durations(parsed: Parsed) -> bool:
    return parsed.form.startswith("seconds") and not (parsed.values > _EARLIEST).any()


def _read(
    table: RawTable, field: str, source: str, settings: EventSettings, *, is_certain: bool
) -> pl.Series | None:
    origin = table.origin
    cells = without_markers(table.single(table.columns[source]), settings.missing)
    if field == "timestamp":
        parsed = parse_timestamps(table, cells)
        if not is_certain and _are_durations(parsed):
            return None
        values = _numbers(table, field, source, parsed)
        origin.note("timestamps", f"It is read as {parsed.form or 'seconds since 1970'}", source)
    elif field == "label":
        values = _labels(table, cells)
    elif field in ("event", "basket_id") and not settings.exported:
        values = categories(as_text(cells), one_spelling=field == "event")
    elif field in ("event", "event_id", "basket_id", "recommendation_id"):
        values = id_text(table.with_columns({source: cells}), source).replace("", None)
    else:
        values = _numbers(table, field, source, parse_numbers(table, cells))
        values = _in_range(table, field, source, values)
    origin.report.fields[field] = source
    return values


def _numbers(table: RawTable, field: str, source: str, parsed: Parsed) -> pl.Series:
    """Nothing unreadable passes: an event without its rating would count as positive."""
    origin = table.origin
    values = parsed.values.fill_nan(None)
    if parsed.ambiguity:
        raise parsed.ambiguity
    if (rows := parsed.unread.is_not_null() | values.is_infinite()).any():
        expected = "a time such as 2024-01-31 09:30 or 1706693400" if field == "timestamp" else "a number"
        remedy = origin.setting(f"missing = [...] or {field} = false")
        raise table.error(rows, table.columns[source], f"is not {expected}. Correct it, or {remedy}.")
    origin.report.warnings += parsed.warnings
    if values.count() and (effect := _WITHOUT.get(field)):
        table.note(Finding(f"no_{field}", f"without a {field}, {effect}"), values.is_null())
    return values


def _in_range(table: RawTable, field: str, source: str, values: pl.Series) -> pl.Series:
    if field == "slot":
        rows = (values < 1) | (values > MAX_SLOT) | (values != values.floor())
        expected = f"a whole number from 1 to {MAX_SLOT:,}"
    elif field == "value":
        rows = values.abs() > MAX_VALUE
        expected = f"within {MAX_VALUE:g} of 0"
    else:
        return values
    if rows.any():
        remedy = table.origin.setting(f"missing = [...] or {field} = false")
        raise table.error(rows, table.columns[source], f"is not {expected}. Correct it, or {remedy}.")
    return values.cast(EVENT_DTYPES[field])


def _labels(table: RawTable, cells: pl.Series) -> pl.Series:
    text = categories(as_text(cells), one_spelling=False)
    values = map_distinct(text, lambda cell: _LABELS.get(category_key(cell)), pl.Float64)
    if (rows := text.is_not_null() & values.is_null()).any():
        remedy = table.origin.setting(f'label = false, rating = "{cells.name}" or event = "{cells.name}"')
        raise table.error(rows, cells, f"is not 0 or 1. Correct it, or {remedy}.")
    return values
