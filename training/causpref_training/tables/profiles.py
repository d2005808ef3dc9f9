"""Stream a users file for batch recommendation."""

import logging
from collections.abc import Iterator, Sequence

import polars as pl

from causpref.data.columns import Column
from causpref.errors import DataError, suggestion
from causpref.locations import Location, as_location
from causpref_training.tables.consistency import warn_of_changed_ids
from causpref_training.tables.discovery import Located, Sources, locate
from causpref_training.tables.features import ColumnSpec, column_data, column_specs, values_of
from causpref_training.tables.formats import is_padding, read_chunks
from causpref_training.tables.ids import find_id, with_ids, without_footer
from causpref_training.tables.objects import with_objects_spread
from causpref_training.tables.raw import Origin, RawTable
from causpref_training.tables.settings import SETTINGS_FILE

_MAX_ROWS = 20_000

logger = logging.getLogger(__name__)


def read_profiles(path: str | Location, columns: Sequence[Column]) -> Iterator[pl.DataFrame]:
    """`user_id` and those of `columns` that the file has, in chunks, one row for each of the file's.

    `path` is a file, a folder of parts, or a settings file or its folder, if that gives a users table.
    Rows set aside, unknown columns and unreadable values are logged as warnings at the end.
    """
    located = _located(as_location(path))
    source = located.tables["users"]
    settings = located.fitting(located.settings.users, source)
    origin = Origin(source, settings, "users", {"user_id": [settings.id, "id"]})
    for chunk in read_chunks(origin):
        key = find_id(chunk, "user_id")
        rows = without_footer(with_ids(chunk, [key]), key)  # any chunk may be a file's last
        warn_of_changed_ids(origin, rows.columns[key])
        table = with_objects_spread(rows, [key, *(column.name for column in columns)])
        sources = [name for name, cells in table.columns.items() if name != key and not is_padding(cells)]
        specs = column_specs(table, sources, settings.columns, columns)
        values = [typed for spec in specs if (typed := _values(table, spec, columns)) is not None]
        yield from pl.DataFrame([table.columns[key].alias("user_id"), *values]).iter_slices(_MAX_ROWS)
    for finding in origin.report.set_aside:
        logger.warning("%s: set aside %s", origin.name, finding)
    for finding in origin.report.warnings:
        logger.warning("%s: %s", origin.name, finding)


def _located(path: Location) -> Located:
    if path.suffix.lower() == ".toml" or (path.is_dir() and (path / SETTINGS_FILE).is_file()):
        located = locate(Sources(folder=path))
        if "users" in located.tables:
            return located
        if located.folder is None:
            raise DataError(f"{path} names no users. Give a file, or a url and a query, under [users].")
    return locate(Sources(users=path))


def _values(table: RawTable, spec: ColumnSpec, columns: Sequence[Column]) -> pl.Series | None:
    if spec.remembered is None:
        nearest = suggestion(spec.name, (column.name for column in columns))
        message = f"The model has no such column, so it is not used. {nearest}"
        table.origin.warn("unknown_column", message, spec.source)
        return None
    return values_of(column_data(table, spec, spec.remembered.type), spec, spec.remembered)
