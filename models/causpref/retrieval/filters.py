"""Conditions on items' stored values, turned into a mask over a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from causpref.arrays import Mask, Rows
from causpref.data.cleaning import category_key, clean
from causpref.data.columns import Column
from causpref.errors import QueryError, suggestion
from causpref.query import item_id
from causpref.steering import MOST_ALTERNATIVES, Filter

_ID = Column(name="item_id", type="category")
_MANY = (list, tuple, set, frozenset)
_CONDITION_SIZE = 10
_OPERATORS = {
    "number": ("eq", "in", "not_in", "gte", "lte"),
    "category": ("eq", "in", "not_in", "all"),
    "text": ("eq", "in", "not_in", "all"),
    "list": ("eq", "in", "not_in", "all"),
}


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    operands: tuple[Any, ...]  # numbers, category keys, or ids


Alternatives = tuple[tuple[Condition, ...], ...]  # an item passes if all the conditions of any one hold


def parse_filter(filter: Filter, columns: Mapping[str, Column], field: str = "filter") -> Alternatives:
    if not isinstance(filter, list | tuple) or not all(isinstance(one, Mapping) for one in filter):
        return (_all_of(filter, columns, field),)
    if not 1 <= len(filter) <= MOST_ALTERNATIVES:
        raise QueryError(field, f"A list holds 1 to {MOST_ALTERNATIVES} filters, of which any must hold.")
    return tuple(_all_of(one, columns, f"{field}.{n}") for n, one in enumerate(filter))


def filter_size(filter: object, enough: int) -> int:
    """How many values a filter names, with each condition counting as ten. Counting stops at `enough`."""
    size = 0
    for conditions in filter if isinstance(filter, list | tuple) else [filter]:
        size += 1
        for tests in conditions.values() if isinstance(conditions, Mapping) else ():
            for operand in tests.values() if isinstance(tests, Mapping) else ():
                size += _CONDITION_SIZE + (len(operand) if isinstance(operand, _MANY) else 1)
                if size >= enough:
                    return size
    return size


def item_column(columns: Mapping[str, Column], name: str, field: str) -> Column:
    if name not in columns:
        raise QueryError(field, f"Items have no column {name!r}. {suggestion(str(name), columns)}")
    return columns[name]


def comparable_column(columns: Mapping[str, Column], name: str, field: str) -> Column:
    if (column := item_column(columns, name, field)).type == "vector":
        raise QueryError(field, f"{name!r} is a vector, whose values are not compared; use another column.")
    return column


def _all_of(filter: object, columns: Mapping[str, Column], field: str) -> tuple[Condition, ...]:
    if not isinstance(filter, Mapping):
        raise QueryError(field, 'Give columns and conditions, such as {"price": {"lte": 80}}.')
    conditions = []
    for name, tests in filter.items():
        path = f"{field}.{name}"
        column = _ID if name == _ID.name else comparable_column(columns, name, path)
        if not isinstance(tests, Mapping):
            raise QueryError(path, 'Give an operator and its value, such as {"eq": "hotpot"}.')
        conditions += [_condition(column, test, operand, f"{path}.{test}") for test, operand in tests.items()]
    return tuple(conditions)


def _condition(column: Column, operator: str, operand: object, field: str) -> Condition:
    if operator not in (allowed := _OPERATORS[column.type]):
        raise QueryError(field, f"{column.name!r} is a {column.type}; use one of {', '.join(allowed)}.")
    takes_many = operator in ("in", "not_in", "all")
    if takes_many != isinstance(operand, _MANY):
        raise QueryError(field, f"{operator} takes {'a list of values' if takes_many else 'one value'}.")
    given: Any = operand if takes_many else [operand]
    if column is _ID:  # an id is compared byte for byte
        return Condition(column.name, operator, tuple(item_id(field, raw) for raw in given))
    # A bound may lie outside the column's valid range, and one value of a list is a category.
    single = Column(name=column.name, type="number" if column.type == "number" else "category")
    try:
        values = [clean(single, raw) for raw in given]
    except ValueError as error:
        raise QueryError(field, str(error)) from None
    if None in values:
        raise QueryError(field, "A missing value cannot be compared; give a value, or drop the condition.")
    keys = [category_key(value) if isinstance(value, str) else value for value in values]
    return Condition(column.name, operator, tuple(keys))


class FilterableTable:
    """Evaluates conditions on one table. A missing value, or a missing column, passes only `not_in`."""

    def __init__(self, table: pl.DataFrame) -> None:
        self._table = table
        self._cells: dict[str, InvertedColumn] = {}

    def passing(self, conditions: tuple[Condition, ...]) -> Mask:
        mask = np.ones(self._table.height, bool)
        for condition in conditions:
            mask &= self._test(condition)
        return mask

    def _test(self, condition: Condition) -> Mask:
        if condition.operator in ("gte", "lte"):
            numbers = self._numbers(condition.column)
            (bound,) = condition.operands
            within: Mask = numbers >= bound if condition.operator == "gte" else numbers <= bound
            return within
        if condition.operator == "all":
            parts = (Condition(condition.column, "eq", (operand,)) for operand in condition.operands)
            return self.passing(tuple(parts))
        holds = self._holds_any(condition.column, condition.operands)
        return ~holds if condition.operator == "not_in" else holds

    def _numbers(self, name: str) -> np.ndarray:
        if name in self._table.columns and self._table.schema[name].is_numeric():
            return self._table.get_column(name).to_numpy()
        return np.full(self._table.height, np.nan)

    def _holds_any(self, name: str, operands: tuple[Any, ...]) -> Mask:
        if not operands or name not in self._table.columns:
            return np.zeros(self._table.height, bool)
        if name == _ID.name:
            return self._table.get_column(name).is_in(list(operands)).to_numpy()
        if not isinstance(operands[0], str):
            return np.isin(self._numbers(name), operands)
        mask = np.zeros(self._table.height, bool)
        for key in operands:
            mask[self.categories(name).rows(key)] = True
        return mask

    def categories(self, name: str) -> "InvertedColumn":
        if name not in self._cells:
            missing = pl.Series(dtype=pl.String).extend_constant(None, self._table.height)
            self._cells[name] = InvertedColumn(self._table.get_column(name, default=missing))
        return self._cells[name]


class InvertedColumn:
    """A column of categories or lists, inverted: the rows that hold each category."""

    def __init__(self, values: pl.Series) -> None:
        cells = pl.DataFrame({"value": values}).with_row_index()
        self._size = len(values)
        if isinstance(values.dtype, pl.List):
            cells = cells.explode("value")
        cells = cells.drop_nulls().cast({"value": pl.String})
        spellings = cells["value"].unique()
        self._codes = dict[str, int]()
        codes = [self._codes.setdefault(category_key(text), len(self._codes)) for text in spellings]
        code_of_cell = cells["value"].replace_strict(spellings, codes, return_dtype=pl.Int64).to_numpy()
        self._rows = cells["index"].to_numpy().astype(np.int64)[np.argsort(code_of_cell, kind="stable")]
        self._starts = np.r_[0, np.bincount(code_of_cell.astype(np.int64)).cumsum()]

    @cached_property
    def by_row(self) -> tuple[Rows, Rows]:
        """Where each row's codes start, and the codes. If no row has two, there is one each and no starts."""
        codes = np.arange(len(self._starts) - 1, dtype=np.int32).repeat(np.diff(self._starts))
        counts = np.bincount(self._rows, minlength=self._size)
        if counts.max(initial=0) > 1:
            return np.r_[0, counts.cumsum()], codes[np.argsort(self._rows, kind="stable")]
        one_each = np.full(self._size, -2, np.int32)
        one_each[self._rows] = codes
        return counts[:0], one_each

    def code(self, key: str) -> int:
        """-1 if no row holds it."""
        return self._codes.get(key, -1)

    def rows(self, key: str) -> Rows:
        """Ascending."""
        code = self._codes.get(key)
        return self._rows[:0] if code is None else self._rows[self._starts[code] : self._starts[code + 1]]
