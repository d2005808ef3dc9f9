"""Read the columns of the interactions table that describe the moment, such as the device."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from causpref.data.columns import Column
from causpref.data.dataset import RESERVED_EVENT_NAMES, Dataset
from causpref.errors import DataError, suggestion
from causpref_training.tables.features import ColumnSpec, column_specs, read_column
from causpref_training.tables.names import matching
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import quoted
from causpref_training.tables.settings import SETTINGS_FILE, ColumnSettings, EventSettings


def context_specs(
    table: RawTable, settings: EventSettings, remembered: Sequence[Column], *, partial: bool
) -> list[ColumnSpec]:
    """For the columns that the settings list or describe, and those of earlier imports that the file has."""
    origin = table.origin
    header = [name for name in table.columns if name not in origin.report.fields.values()]
    listed = {name: ColumnSettings() for name in settings.context if not matching(name, settings.columns)}
    described = listed | settings.columns
    sources = []
    for name, column in described.items():
        found = matching(column.source or name, header) or matching(name, header)
        if not found:
            source = quoted(column.source or name)
            message = f"{SETTINGS_FILE} names the context {source}, which {origin.name} lacks. "
            if not partial:
                raise DataError(message + suggestion(name, header))
            origin.warn("absent_column", message + suggestion(name, header))
        sources += found
    sources += [source for column in remembered for source in matching(column.name, header)]
    specs = column_specs(table, list(dict.fromkeys(sources)), described, remembered)
    for spec in specs:
        if spec.name in RESERVED_EVENT_NAMES:
            raise _name_taken(spec.name, spec.source, "an event's own field")
    return specs


def read_context(table: RawTable, specs: Sequence[ColumnSpec]) -> dict[Column, pl.Series]:
    """They were asked for by name, so none is set aside for being constant or nearly unique."""
    roles = [spec.settings.model_copy(update={"role": spec.settings.role or "feature"}) for spec in specs]
    asked = (replace(spec, settings=settings) for spec, settings in zip(specs, roles, strict=True))
    return dict(read_column(table, spec, of_items=False) for spec in asked)


def check_context(dataset: Dataset, remembered_user_columns: Sequence[Column]) -> None:
    """A request sends context among the user's features, so one name cannot be both."""
    taken = {column.name for column in (*dataset.user_columns, *remembered_user_columns)}
    for column in dataset.context_columns:
        if column.name in taken:
            raise _name_taken(column.name, column.name, "a user column")


def _name_taken(name: str, source: str, by: str) -> DataError:
    return DataError(
        f"The context {quoted(name)} has the name of {by}. To rename it, take it out of context, and "
        f'set from = "{source}" under [interactions.columns.NEW_NAME] in {SETTINGS_FILE}.'
    )
