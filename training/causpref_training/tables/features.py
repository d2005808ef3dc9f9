"""Settle each feature column's name, type and role, and clean its values.

`causpref.toml` comes first, then what earlier imports settled, then inference.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from causpref.data.cleaning import category_key
from causpref.data.columns import TASTE, Column, ColumnType, Role, named_axis
from causpref.errors import DataError, suggestion
from causpref_training.tables.categories import categories, labels, lists
from causpref_training.tables.cells import as_text, masked, without_markers
from causpref_training.tables.column_warnings import describe, warn_about
from causpref_training.tables.names import matching
from causpref_training.tables.numbers import without_missing
from causpref_training.tables.quantities import accepted, is_quantities
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import ColumnReport, Finding, quoted
from causpref_training.tables.settings import SETTINGS_FILE, ColumnSettings
from causpref_training.tables.type_inference import ColumnData, infer_role, infer_type, is_label
from causpref_training.tables.vectors import usual_length, vectors

_OPPOSITES = {"1": "0", "yes": "no", "y": "n", "x": "no"}
_ENOUGH_FOR_A_FLAG = 20  # rows


@dataclass(frozen=True)
class ColumnSpec:
    """What is known of a column before its cells are looked at."""

    source: str
    name: str
    settings: ColumnSettings
    remembered: Column | None
    is_environment: bool = False

    @property
    def declared_type(self) -> ColumnType | None:
        if self.is_environment:
            return "category"
        return self.settings.type or (
            "number"
            if self.settings.has_range or self.settings.axis or self.settings.format
            else "list"
            if self.settings.separator
            else None
        )

    @property
    def declared_role(self) -> Role | None:
        return "feature" if self.is_environment else self.settings.role

    @property
    def is_declared(self) -> bool:
        return bool(self.declared_type or self.declared_role)


def column_specs(
    table: RawTable,
    sources: Sequence[str],
    described: dict[str, ColumnSettings],
    remembered: Sequence[Column],
) -> list[ColumnSpec]:
    """Names match whatever their case and punctuation; the settings' or the remembered spelling is kept."""
    by_source = {settings.source or name: name for name, settings in described.items()}
    known = {column.name: column for column in remembered}
    specs: dict[str, ColumnSpec] = {}
    for source in sources:
        entry = _counterpart(source, list(by_source), sources)
        name = by_source[entry] if entry else _counterpart(source, list(described), sources) or source
        settings = described.get(name, ColumnSettings())
        name = _counterpart(name, list(known), sources) or name
        if name in specs:
            raise DataError(
                f"{table.origin.name}: both {quoted(specs[name].source)} and {quoted(source)} would be "
                f"the column {quoted(name)}. Rename one, in the file or with `from` in {SETTINGS_FILE}."
            )
        specs[name] = ColumnSpec(source, name, settings, known.get(name))
    return list(specs.values())


def with_environment(specs: list[ColumnSpec], environment: str, source: str) -> list[ColumnSpec]:
    names = [spec.name for spec in specs]
    if environment not in names:
        raise DataError(
            f"{source} has no environment column {quoted(environment)}. {suggestion(environment, names)}"
        )
    return [replace(spec, is_environment=spec.name == environment) for spec in specs]


def read_column(table: RawTable, spec: ColumnSpec, *, of_items: bool) -> tuple[Column, pl.Series]:
    """The column and its values, with an entry in the table's report."""
    remembered = _still_remembered(spec)
    data = column_data(table, spec, spec.declared_type or (remembered.type if remembered else None))
    role = spec.declared_role or (remembered.role if remembered else None)
    if (
        role is None
        and spec.declared_type in (None, "category", "text")
        and is_label(data, of_items=of_items)
    ):
        role = "label"
    kind, reason = _type(data, spec, remembered, role)
    column = Column(name=spec.name, type=kind, role=role or "feature", **_particulars(spec, kind))
    if (
        kind == "number"
        and not (remembered or spec.settings.type)
        and data.quantities.form.startswith("dates")
    ):
        column = column.model_copy(update={"format": "date"})
    if role is None:
        role, why = infer_role(data, kind, _draft(data, spec, column))
        column = column.model_copy(update={"role": role})
        reason = why or reason
    if of_items and column.name == TASTE and role == "feature":
        remedy = table.origin.setting(f'from = "{spec.source}"', "flavour")
        raise DataError(
            f"{table.origin.name}: {TASTE!r} is reserved for the learned item factors. "
            f"To rename the column, {remedy}."
        )
    values = values_of(data, spec, column)
    if kind == "vector" and column.length is None:
        column = column.model_copy(update={"length": usual_length(values)})
    if not spec.is_declared and role != "label":
        warn_about(data, column, values, is_inferred=not remembered)
    entry = ColumnReport(column, spec.source, reason, values.null_count(), describe(column, values))
    table.origin.report.columns.append(entry)
    return column, values


def column_data(table: RawTable, spec: ColumnSpec, kind: ColumnType | None) -> ColumnData:
    """The cells of a column that is to be of `kind`, if that is known."""
    cells = table.columns[spec.source]
    if kind not in (None, "list", "vector"):
        remedy = table.origin.setting('type = "list"', spec.name)
        cells = table.single(cells, f"This is a {kind} column: give single values, or {remedy}.")
    if kind in (None, "number", "category") and not (
        table.origin.settings.exported or cells.dtype.is_nested()
    ):
        cells = _with_blanks_as_no(table, cells)
    cells = without_markers(cells, spec.settings.missing)
    is_coordinate = spec.settings.axis or named_axis(spec.name) or (spec.remembered and spec.remembered.axis)
    return ColumnData(
        table, _as_degrees(cells) if is_coordinate and kind in (None, "number") else cells, spec.name
    )


def _with_blanks_as_no(table: RawTable, cells: pl.Series) -> pl.Series:
    """A flag is often written as 1 or nothing."""
    if len(cells) < _ENOUGH_FOR_A_FLAG or cells.head(1000).n_unique() > 3:
        return cells
    text = as_text(cells).str.strip_chars().fill_null("")
    keys = {category_key(value) for value in text.unique().head(4)}
    if len(keys) != 2 or "" not in keys or (no := _OPPOSITES.get(max(keys))) is None:
        return cells
    table.note(Finding("blank_flag", f"left blank in a flag, read as {no}", column=cells.name), text == "")
    return text.replace("", no)


def _as_degrees(cells: pl.Series) -> pl.Series:
    """A coordinate has no thousands, so `52,370` and `52.370` are both a little over 52."""
    if cells.dtype != pl.String:
        return cells
    text = without_missing(cells.str.strip_chars())
    degrees = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return degrees if degrees.count() == text.count() else cells


def values_of(data: ColumnData, spec: ColumnSpec, column: Column) -> pl.Series:
    _check_fit(data, column)
    if column.type == "number":
        return accepted(data.table, data.quantities, column).alias(column.name)
    if column.type == "vector":
        return vectors(data.table, data.cells, column.length).alias(column.name)
    if column.type == "text":
        return categories(data.text, one_spelling=False).alias(column.name)
    if column.type == "category" and column.role == "label":
        return labels(data.text).alias(column.name)
    return _categories(data, spec, column).alias(column.name)


def _categories(data: ColumnData, spec: ColumnSpec, column: Column) -> pl.Series:
    one_spelling = column.role != "ignore" and not data.table.origin.settings.exported
    if column.type == "category":
        return categories(data.text, one_spelling=one_spelling)
    separator = spec.settings.separator or (" " if data.recbole_type == "token_seq" else None)
    cells = data.cells if data.cells.dtype.is_nested() else data.text
    return lists(cells, None if separator == "|" else separator, one_spelling=one_spelling)


def _draft(data: ColumnData, spec: ColumnSpec, column: Column) -> pl.Series:
    """Roughly cleaned values to infer the role from. Nothing is added to the report."""
    if column.type == "number":
        values = data.quantities.values
        return masked(values, ~values.is_finite())
    if column.type == "list":
        return _categories(data, spec, column)
    if column.type == "vector":
        return values_of(data, spec, column)
    filled = data.filled
    if filled.head(1000).n_unique() <= 20:  # few enough to be spellings of one value
        filled = categories(filled, one_spelling=True)
    return filled.extend_constant(None, len(data.cells) - len(filled))


def _counterpart(name: str, others: Sequence[str], siblings: Sequence[str]) -> str | None:
    """The one of `others` that matches `name`, unless another column of the file has exactly that name."""
    return next((other for other in matching(name, others) if other == name or other not in siblings), None)


def _still_remembered(spec: ColumnSpec) -> Column | None:
    """A column that was set aside is judged afresh when the settings bring it into use."""
    is_revived = (
        spec.remembered and spec.remembered.role == "ignore" and spec.declared_role not in (None, "ignore")
    )
    return None if is_revived else spec.remembered


def _type(
    data: ColumnData, spec: ColumnSpec, remembered: Column | None, role: Role | None
) -> tuple[ColumnType, str]:
    if spec.declared_type:
        return spec.declared_type, "the environment" if spec.is_environment else SETTINGS_FILE
    if remembered:
        return remembered.type, SETTINGS_FILE if spec.is_declared else "as in earlier imports"
    if role == "label" and not data.cells.dtype.is_nested():
        return "category", SETTINGS_FILE if spec.is_declared else "named like a label"
    kind, reason = infer_type(data)
    return kind, SETTINGS_FILE if spec.is_declared else reason


def _particulars(spec: ColumnSpec, kind: ColumnType) -> dict[str, Any]:
    """A number's range, axis and format, or a vector's length."""
    settings = spec.settings
    remembered = spec.remembered or spec.settings
    if kind == "vector":
        return {"length": remembered.length or settings.length}
    if kind != "number":
        return {}
    source = settings if settings.has_range or settings.type is not None else remembered
    return {
        "minimum": source.minimum,
        "maximum": source.maximum,
        "axis": settings.axis or remembered.axis,
        "format": settings.format or remembered.format,
    }


def _check_fit(data: ColumnData, column: Column) -> None:
    table = data.table
    cells = data.cells
    if column.type == "number" and column.role != "ignore" and not is_quantities(data.quantities):
        remedy = table.origin.setting('type = "category", or missing = [...],', column.name)
        problem = f"is not a number, and {column.name} is a number column. Correct it, or {remedy}."
        raise table.error(data.quantities.unread.is_not_null(), cells, problem)
