"""Settle each feature column's name, type and role, and clean its values.

`causpref.toml` comes first, then what earlier imports settled, then inference.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from causpref.data.columns import TASTE, Column, ColumnType, Role
from causpref.errors import DataError, suggestion
from causpref_training.tables.categories import categories, labels, lists
from causpref_training.tables.cells import without, without_markers
from causpref_training.tables.column_warnings import describe, remark_on
from causpref_training.tables.names import matching
from causpref_training.tables.quantities import accepted, is_quantities
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import ColumnReport, quoted
from causpref_training.tables.settings import SETTINGS_FILE, ColumnSettings
from causpref_training.tables.type_inference import Evidence, infer_role, infer_type, is_label


@dataclass(frozen=True)
class Plan:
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
            "number" if self.settings.has_range else "list" if self.settings.separator else None
        )

    @property
    def declared_role(self) -> Role | None:
        return "feature" if self.is_environment else self.settings.role

    @property
    def is_declared(self) -> bool:
        return bool(self.declared_type or self.declared_role)


def plan_columns(
    table: RawTable,
    sources: Sequence[str],
    described: dict[str, ColumnSettings],
    remembered: Sequence[Column],
) -> list[Plan]:
    """Names match whatever their case and punctuation; the settings' or the remembered spelling is kept."""
    by_source = {settings.source or name: name for name, settings in described.items()}
    known = {column.name: column for column in remembered}
    plans: dict[str, Plan] = {}
    for source in sources:
        entry = _counterpart(source, list(by_source), sources)
        name = by_source[entry] if entry else _counterpart(source, list(described), sources) or source
        settings = described.get(name, ColumnSettings())
        name = _counterpart(name, list(known), sources) or name
        if name in plans:
            raise DataError(
                f"{table.origin.name}: both {quoted(plans[name].source)} and {quoted(source)} would be "
                f"the column {quoted(name)}. Rename one, in the file or with `from` in {SETTINGS_FILE}."
            )
        plans[name] = Plan(source, name, settings, known.get(name))
    return list(plans.values())


def with_environment(plans: list[Plan], environment: str, source: str) -> list[Plan]:
    names = [plan.name for plan in plans]
    if environment not in names:
        raise DataError(
            f"{source} has no environment column {quoted(environment)}. {suggestion(environment, names)}"
        )
    return [replace(plan, is_environment=plan.name == environment) for plan in plans]


def read_column(table: RawTable, plan: Plan, *, of_items: bool) -> tuple[Column, pl.Series]:
    """The column and its values, with an entry in the table's report."""
    remembered = _still_remembered(plan)
    evidence = evidence_for(table, plan, plan.declared_type or (remembered.type if remembered else None))
    role = plan.declared_role or (remembered.role if remembered else None)
    if role is None and plan.declared_type in (None, "category") and is_label(evidence, of_items=of_items):
        role = "label"
    kind, reason = _type(evidence, plan, remembered, role)
    column = Column(name=plan.name, type=kind, role=role or "feature", **_range(plan, kind))
    if role is None:
        role, why = infer_role(evidence, kind, _draft(evidence, plan, column))
        column, reason = column.model_copy(update={"role": role}), why or reason
    if of_items and column.name == TASTE and role == "feature":
        remedy = table.origin.setting(f'from = "{plan.source}"', "flavour")
        raise DataError(
            f"{table.origin.name}: {TASTE!r} is reserved for the learned item factors. "
            f"To rename the column, {remedy}."
        )
    values = values_of(evidence, plan, column)
    remark_on(
        evidence,
        column,
        values,
        is_inferred=not (plan.is_declared or remembered),
        is_declared=plan.is_declared,
    )
    entry = ColumnReport(column, plan.source, reason, values.null_count(), describe(values))
    table.origin.report.columns.append(entry)
    return column, values


def evidence_for(table: RawTable, plan: Plan, kind: ColumnType | None) -> Evidence:
    """The cells of a column that is to be of `kind`, if that is known."""
    cells = table.columns[plan.source]
    if kind not in (None, "list"):
        remedy = table.origin.setting('type = "list"', plan.name)
        cells = table.single(cells, f"This is a {kind} column: give single values, or {remedy}.")
    return Evidence(table, without_markers(cells, plan.settings.missing), plan.name)


def values_of(evidence: Evidence, plan: Plan, column: Column) -> pl.Series:
    _check_fit(evidence, column)
    if column.type == "number":
        return accepted(evidence.table, evidence.quantities, column).alias(column.name)
    if column.type == "category" and column.role == "label":
        return labels(evidence.text).alias(column.name)
    return _categories(evidence, plan, column).alias(column.name)


def _categories(evidence: Evidence, plan: Plan, column: Column) -> pl.Series:
    one_spelling = column.role != "ignore" and not evidence.table.origin.settings.exported
    if column.type == "category":
        return categories(evidence.text, one_spelling=one_spelling)
    separator = plan.settings.separator or (" " if evidence.recbole_type == "token_seq" else None)
    cells = evidence.cells if evidence.cells.dtype.is_nested() else evidence.text
    return lists(cells, None if separator == "|" else separator, one_spelling=one_spelling)


def _draft(evidence: Evidence, plan: Plan, column: Column) -> pl.Series:
    """The values, near enough to judge the role by, and without a word in the report."""
    if column.type == "number":
        values = evidence.quantities.values
        return without(values, ~values.is_finite())
    if column.type == "list":
        return _categories(evidence, plan, column)
    filled = evidence.filled
    if filled.head(1000).n_unique() <= 20:  # few enough to be spellings of one value
        filled = categories(filled, one_spelling=True)
    return filled.extend_constant(None, len(evidence.cells) - len(filled))


def _counterpart(name: str, others: Sequence[str], siblings: Sequence[str]) -> str | None:
    """The one of `others` that is `name`, unless a sibling has a better claim to it."""
    return next((other for other in matching(name, others) if other == name or other not in siblings), None)


def _still_remembered(plan: Plan) -> Column | None:
    """A column that was set aside is judged afresh when the settings bring it into use."""
    is_revived = (
        plan.remembered and plan.remembered.role == "ignore" and plan.declared_role not in (None, "ignore")
    )
    return None if is_revived else plan.remembered


def _type(
    evidence: Evidence, plan: Plan, remembered: Column | None, role: Role | None
) -> tuple[ColumnType, str]:
    if plan.declared_type:
        return plan.declared_type, "the environment" if plan.is_environment else SETTINGS_FILE
    if remembered:
        return remembered.type, SETTINGS_FILE if plan.is_declared else "as in earlier imports"
    if role == "label" and not evidence.cells.dtype.is_nested():
        return "category", SETTINGS_FILE if plan.is_declared else "named like a label"
    kind, reason = infer_type(evidence)
    return kind, SETTINGS_FILE if plan.is_declared else reason


def _range(plan: Plan, kind: ColumnType) -> dict[str, float | None]:
    is_restated = plan.settings.has_range or plan.settings.type is not None
    source = plan.settings if is_restated or plan.remembered is None else plan.remembered
    return {"minimum": source.minimum, "maximum": source.maximum} if kind == "number" else {}


def _check_fit(evidence: Evidence, column: Column) -> None:
    table, cells = evidence.table, evidence.cells
    if column.type == "number" and column.role != "ignore" and not is_quantities(evidence.quantities):
        remedy = table.origin.setting('type = "category", or missing = [...],', column.name)
        problem = f"is not a number, and {column.name} is a number column. Correct it, or {remedy}."
        raise table.error(evidence.quantities.unread.is_not_null(), cells, problem)
