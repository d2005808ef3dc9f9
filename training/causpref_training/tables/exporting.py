"""Write `causpref.toml`: how a user's files were read, or how to read an export back exactly."""

from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from causpref.data.columns import Column
from causpref.data.dataset import Dataset, PositiveRule
from causpref.locations import Location, as_location
from causpref_training.tables.names import matching
from causpref_training.tables.report import Report, TableReport
from causpref_training.tables.settings import KINDS, SETTINGS_FILE, settings_text
from causpref_training.tables.writing import output_file, write_table

# Format 2 had no slots, values, recommendation ids, dates or placements. Format 1 also had no weights,
# baskets, context, text, vectors or axes. Both are still read.
EXPORT_VERSION = 3


def write_settings(report: Report, folder: Location, name: str = SETTINGS_FILE) -> Location:
    """Add what `report` shows to the settings in `folder`. Whatever they already say is left as it is."""
    path = folder / name
    document = tomlkit.document()
    if report.settings:  # its text names a remote file without the login, which `path` has
        followed = path if report.settings == str(path) else as_location(report.settings)
        document = tomlkit.parse(settings_text(followed))
    for table in report.tables:
        if table.table in KINDS:
            _add_missing(document, {table.table: _section(table, folder, document.get(table.table, {}))})
    with output_file(path) as draft:
        draft.write_bytes(tomlkit.dumps(document).encode())
    return path


def write_dataset(dataset: Dataset, folder: Path, format: str = "csv") -> None:
    """Write the three tables and their settings. Reading the folder gives the same dataset."""
    for kind, frame in zip(KINDS, (dataset.users, dataset.items, dataset.events), strict=True):
        write_table([frame], folder / f"{kind}.{format}")
    describe_export(
        folder, dataset.user_columns, dataset.item_columns, dataset.rule, format, dataset.context_columns
    )


def describe_export(
    folder: Path,
    user_columns: Sequence[Column],
    item_columns: Sequence[Column],
    rule: PositiveRule,
    format: str = "csv",
    context_columns: Sequence[Column] = (),
) -> None:
    """The settings for `users`, `items` and `interactions` files that `write_table` put in `folder`."""
    document: dict[str, Any] = rule.model_dump(
        mode="json", exclude_none=True, include={"min_rating", "positive_events"}
    )
    if rule.event_weights:
        document["events"] = rule.event_weights
    for kind, columns in zip(KINDS, (user_columns, item_columns, context_columns), strict=True):
        document[kind] = {"file": f"{kind}.{format}", "exported": EXPORT_VERSION}
        if columns:
            document[kind]["columns"] = {column.name: _described(column) for column in columns}
    with output_file(folder / SETTINGS_FILE) as draft:
        draft.write_bytes(tomlkit.dumps(document).encode())


def _section(table: TableReport, folder: Location, present: Mapping[str, Any]) -> dict[str, Any]:
    section: dict[str, Any] = {} if "query" in present else {"file": _file_name(table.source, folder)}
    fields = dict(table.fields)
    if table.table != "interactions":
        section["id"] = fields.pop(next(iter(fields)))
    described = present.get("columns", {})
    columns = {
        next(iter(matching(entry.column.name, described)), entry.column.name): _described(entry.column)
        for entry in table.columns
    }
    return section | fields | ({"columns": columns} if columns else {})


def _file_name(source: str, folder: Location) -> str:
    """Relative to `folder`, if it is inside."""
    if "://" in source:
        return "." if source == str(folder) else source.removeprefix(f"{folder}/")
    file = Path(source).absolute()
    if isinstance(folder, Path) and file.is_relative_to(folder.absolute()):
        file = file.relative_to(folder.absolute())
    return file.as_posix()


def _described(column: Column) -> dict[str, Any]:
    return column.model_dump(exclude={"name"}, exclude_none=True)


def _add_missing(target: MutableMapping[str, Any], additions: Mapping[str, Any]) -> None:
    for key, value in additions.items():
        if key not in target:
            target[key] = value
        elif isinstance(value, Mapping):
            _add_missing(target[key], value)
