"""Write `causpref.toml`: how a user's files were read, or how to read an export back exactly."""

from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from causpref.data.columns import Column
from causpref.data.dataset import Dataset, PositiveRule
from causpref_training.tables.names import matching
from causpref_training.tables.report import Report, TableReport
from causpref_training.tables.settings import KINDS, SETTINGS_FILE, settings_text
from causpref_training.tables.writing import output_file, write_table

EXPORT_VERSION = 2  # 1, which is still read, had no weights, baskets, context, text, vectors or axes


def write_settings(report: Report, folder: Path) -> Path:
    """Add what `report` shows to the settings in `folder`. Whatever they already say is left as it is."""
    path = folder / SETTINGS_FILE
    document = tomlkit.document()
    if report.settings:
        document = tomlkit.parse(settings_text(Path(report.settings)))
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


def _section(table: TableReport, folder: Path, present: Mapping[str, Any]) -> dict[str, Any]:
    file = Path(table.source).absolute()
    is_inside = file.is_relative_to(folder.absolute())
    section: dict[str, Any] = {
        "file": (file.relative_to(folder.absolute()) if is_inside else file).as_posix()
    }
    fields = dict(table.fields)
    if table.table != "interactions":
        section["id"] = fields.pop(next(iter(fields)))
    described = present.get("columns", {})
    columns = {
        next(iter(matching(entry.column.name, described)), entry.column.name): _described(entry.column)
        for entry in table.columns
    }
    return section | fields | ({"columns": columns} if columns else {})


def _described(column: Column) -> dict[str, Any]:
    return column.model_dump(exclude={"name"}, exclude_none=True)


def _add_missing(target: MutableMapping[str, Any], additions: Mapping[str, Any]) -> None:
    for key, value in additions.items():
        if key not in target:
            target[key] = value
        elif isinstance(value, Mapping):
            _add_missing(target[key], value)
