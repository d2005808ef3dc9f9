"""Read the users or the items table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from causpref.data.columns import Column
from causpref.errors import DataError, suggestion
from causpref_training.tables.cells import masked
from causpref_training.tables.features import ColumnSpec, column_specs, read_column, with_environment
from causpref_training.tables.formats import is_blank, read_table
from causpref_training.tables.hidden import read_hidden
from causpref_training.tables.ids import find_id, with_ids, without_footer
from causpref_training.tables.layouts import check_wide
from causpref_training.tables.names import matching
from causpref_training.tables.objects import with_objects_spread
from causpref_training.tables.raw import Origin, RawTable
from causpref_training.tables.report import Finding, quoted
from causpref_training.tables.settings import SETTINGS_FILE, EntitySettings, ItemSettings, Mapped


@dataclass(frozen=True)
class Entities:
    frame: pl.DataFrame  # the id, then one typed column for each of `columns`
    columns: tuple[Column, ...] = ()
    declared: frozenset[str] = frozenset()
    hidden: pl.Series | None = None  # for each id, whether the file hides it; null where it does not say

    @property
    def ids(self) -> pl.Series:
        return self.frame.to_series(0)

    def including(self, ids: pl.Series) -> "Entities":
        """With a row without values for each of `ids`, which are new."""
        rows = [ids.alias(self.ids.name), *(cells.clear(len(ids)) for cells in self.frame.get_columns()[1:])]
        return replace(self, frame=self.frame.vstack(pl.DataFrame(rows)).rechunk())


def read_entities(
    origin: Origin,
    settings: EntitySettings,
    remembered: Sequence[Column],
    environment: str | None,
    *,
    partial: bool,
) -> Entities:
    """One row for each id, with its typed columns."""
    table = read_table(origin)
    (field,) = origin.id_names
    source = find_id(table, field)
    known = [column.name for column in remembered]
    in_use = [source, *known, *settings.columns, *(c.source for c in settings.columns.values() if c.source)]
    table = with_objects_spread(without_footer(with_ids(table, [source]), source), in_use)
    check_wide(table, source, in_use)
    table = _one_row_each(table, source)
    origin.report.rows_kept = len(table)
    ids = table.columns[source].alias(field)
    mapped: Mapped = settings.hidden if isinstance(settings, ItemSettings) else False
    hidden = read_hidden(table, mapped, in_use, partial=partial)
    taken = origin.report.fields.values()
    table = table.with_columns({name: cells for name, cells in table.columns.items() if name not in taken})
    _check_described(table, settings, known, partial=partial)
    specs = column_specs(table, list(table.columns), settings.columns, remembered)
    if environment and (environment not in known or any(spec.name == environment for spec in specs)):
        specs = with_environment(specs, environment, origin.name)
    entities = _typed(table, ids, specs)
    _check_location(origin, [*remembered, *entities.columns])
    return replace(entities, hidden=hidden)


def _check_location(origin: Origin, columns: Sequence[Column]) -> None:
    axes = sorted(axis for axis in {column.name: column.axis for column in columns}.values() if axis)
    if axes not in ([], ["latitude", "longitude"]):
        raise DataError(
            f'{origin.name}: a location is one column with axis = "latitude" '
            f'and one with axis = "longitude". Correct {SETTINGS_FILE}.'
        )


def _typed(table: RawTable, ids: pl.Series, specs: Sequence[ColumnSpec]) -> Entities:
    if clash := next((spec for spec in specs if spec.name == ids.name), None):
        remedy = table.origin.setting(f'from = "{clash.source}"', f"other_{ids.name}")
        raise DataError(
            f"{table.origin.name}: only the id can be called {ids.name}. To rename the other, {remedy}."
        )
    read = [read_column(table, spec, of_items=ids.name == "item_id") for spec in specs]
    frame = pl.DataFrame([ids, *(values for _, values in read)])
    declared = frozenset(spec.name for spec in specs if spec.is_declared)
    return Entities(frame, tuple(column for column, _ in read), declared)


def _check_described(
    table: RawTable, settings: EntitySettings, known: Sequence[str], *, partial: bool
) -> None:
    """A column that the settings describe and nothing has is a slip, unless this file is only an update."""
    origin = table.origin
    header = list(table.columns)
    for name, column in settings.columns.items():
        source = column.source or name
        if matching(source, header) or matching(name, [*header, *known, *settings.lists]):
            continue
        message = f"{SETTINGS_FILE} describes the column {quoted(source)}, which {origin.name} lacks. "
        if not partial:
            raise DataError(message + suggestion(source, header))
        origin.warn("absent_column", message + suggestion(source, header))


def _one_row_each(table: RawTable, source: str) -> RawTable:
    """Of rows with one id the last wins, but its blanks erase nothing. It takes the place of the first."""
    ids = table.columns[source]
    if ids.n_unique() == len(ids):
        return table
    rows = pl.DataFrame({"id": ids}).with_row_index("row")
    winners = rows.select(pl.col("row").last().over("id")).to_series()
    is_earlier = rows["row"] != winners
    is_same = pl.repeat(True, len(table), eager=True)
    for cells in table.columns.values():
        is_same &= cells.eq_missing(cells.gather(winners))
    table.set_aside(Finding("duplicate", "the same as a later one"), is_earlier & is_same, ids)
    table.set_aside(
        Finding("conflicting_duplicate", "overruled by a later row with the same id, where that is filled"),
        ~is_same,
        ids,
    )
    if not is_same.all():
        _warn_of_conflicts(table, source, int((~is_same).sum()))
    firsts = ids.is_first_distinct()
    columns = {}
    for name, cells in table.columns.items():
        filled = rows.with_columns(row=masked(rows["row"], is_blank(cells)))
        lasts = filled.select(pl.col("row").max().over("id")).to_series().fill_null(winners)
        columns[name] = cells.gather(lasts.filter(firsts))
    return RawTable(table.origin, columns, table.lines.gather(winners.filter(firsts)))


def _warn_of_conflicts(table: RawTable, source: str, count: int) -> None:
    """With the column that tells an id's rows apart, such as a language: the one with the fewest values."""
    origin = table.origin
    repeated = pl.DataFrame(table.columns).filter(table.columns[source].is_duplicated()).unique()
    ids = repeated.get_column(source)
    telling = {
        cells.name: cells.n_unique()
        for cells in repeated
        if pl.DataFrame({"id": ids, "cell": cells}).n_unique() == repeated.height
    }
    name = min(telling, key=telling.__getitem__, default=None)
    is_a_kind = name is not None and telling[name] < ids.n_unique()
    if not is_a_kind and count <= len(table) / 10:
        return
    message = "Many ids have several different rows, of which the last wins."
    if name is not None:
        message = (
            f"Some ids have a row for each {quoted(name)}, and the last row's values win. "
            "Keep the rows of one of them, or give each an id of its own."
        )
    section = f"[{origin.section}.lists.NAME]"
    message += f" If each row adds a value to a list, name the file under {section} in {SETTINGS_FILE}."
    origin.warn("many_conflicts", message, name)
