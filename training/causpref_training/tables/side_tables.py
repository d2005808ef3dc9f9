"""Join a side table of id and value, such as each restaurant's cuisines, as a list column."""

from collections.abc import Sequence

import polars as pl

from causpref.errors import DataError, suggestion
from causpref_training.tables.categories import categories
from causpref_training.tables.cells import as_text, without_markers
from causpref_training.tables.consistency import warn_of_near_misses
from causpref_training.tables.entities import Entities
from causpref_training.tables.features import ColumnSpec, read_column
from causpref_training.tables.formats import read_table
from causpref_training.tables.ids import find_id, with_ids
from causpref_training.tables.names import matching
from causpref_training.tables.raw import Origin, RawTable
from causpref_training.tables.report import Finding, quoted
from causpref_training.tables.settings import ListSettings


def with_list(entities: Entities, origin: Origin, file: ListSettings, spec: ColumnSpec) -> Entities:
    """`entities` with one more column."""
    name = spec.name
    field = entities.ids.name
    if name in entities.frame.columns:
        raise DataError(f"There is already a column {quoted(name)}. Give [{origin.section}] another name.")
    table = read_table(origin)
    key = find_id(table, field)
    source = origin.report.fields[name] = _value_column(table, key, file.value, name)
    table = _usable_rows(with_ids(table, [key]), key, source, entities.ids, spec.settings.missing)
    origin.report.rows_kept = len(table)
    rows = pl.DataFrame({"id": table.columns[key], "value": table.columns[source], "line": table.lines})
    grouped = rows.group_by("id").agg("value", pl.col("line").first())
    joined = entities.ids.to_frame("id").join(grouped, on="id", how="left", maintain_order="left")
    aligned = RawTable(origin, {name: joined["value"].alias(name)}, joined["line"])
    column, values = read_column(aligned, spec, of_items=field == "item_id")
    return Entities(
        entities.frame.hstack([values]),
        (*entities.columns, column),
        entities.declared | {name},
        entities.hidden,
    )


def _value_column(table: RawTable, key: str, mapped: str | None, name: str) -> str:
    others = [column for column in table.columns if column != key]
    if found := matching(mapped or name, others) or (others if len(others) == 1 and not mapped else []):
        return found[0]
    remedy = table.origin.setting('value = "NAME"')
    raise DataError(
        f"{table.origin.name}: to say which column holds the values, {remedy}. "
        f"{suggestion(mapped or name, others)}"
    )


def _usable_rows(
    table: RawTable, key: str, source: str, known: pl.Series, missing: Sequence[str]
) -> RawTable:
    cells = table.single(table.columns[source])
    values = categories(as_text(without_markers(cells, missing)), one_spelling=True)
    table = table.with_columns({key: table.columns[key], source: values})
    table = table.set_aside(Finding("no_value", "without a value"), values.is_null())
    ids = table.columns[key]
    is_unknown = ~ids.is_in(known.implode())
    warn_of_near_misses(table.origin, ids.filter(is_unknown), known, "the other tables")
    table = table.set_aside(Finding("unknown_id", "whose id is in no other table"), is_unknown, ids)
    pairs = pl.DataFrame({"id": table.columns[key], "value": table.columns[source]})
    is_repeat = ~pairs.to_struct().is_first_distinct()
    return table.set_aside(Finding("duplicate", "the same as an earlier one"), is_repeat, pairs["id"])
