"""Spread a column of JSON objects over columns of their own, as `labels.plan` and `labels.seats`."""

from collections.abc import Collection

import orjson
import polars as pl

from causpref_training.tables.headers import named_columns
from causpref_training.tables.jsonlines import DECODER, cell_text
from causpref_training.tables.limits import check_columns
from causpref_training.tables.names import matching, name_key
from causpref_training.tables.raw import RawTable

_MAX_KEYS = 50  # with more, the keys are data rather than names
_MAX_DEPTH = 3


def with_objects_spread(table: RawTable, kept: Collection[str], wanted: Collection[str] = ()) -> RawTable:
    """The columns `kept`, which the settings or earlier imports know by name, stay whole.

    Of an object with very many keys, only those that lead to a `wanted` column are taken out.
    """
    for _ in range(0 if table.origin.settings.exported else _MAX_DEPTH):
        columns: dict[str, pl.Series] = {}
        for name, cells in table.columns.items():
            spread = {} if matching(name, kept) else _spread(table, cells, wanted)
            is_free = not any(key in table.columns or key in columns for key in spread)
            columns |= spread if spread and is_free else {name: cells}
            check_columns(table.origin.name, len(columns))
        if columns.keys() == table.columns.keys():
            break
        table = table.with_columns(columns)
    return table


def _spread(table: RawTable, cells: pl.Series, wanted: Collection[str]) -> dict[str, pl.Series]:
    """Nothing, unless every filled cell is an object."""
    if cells.dtype != pl.String or not cells.str.contains(r'^\s*\{\s*"').any():
        return {}
    try:
        records = [DECODER.decode((cell or "").strip() or "null") or {} for cell in cells]
        keys = list(dict.fromkeys(key for record in records for key, _ in record.items()))
        if len(keys) > _MAX_KEYS:
            paths = [name_key(name) for name in wanted]
            keys = [
                key for key in keys if any(path.startswith(name_key(f"{cells.name}.{key}")) for path in paths)
            ]
        parts = [
            pl.Series([cell_text(record.get(key)) for record in records], dtype=pl.String) for key in keys
        ]
    except (ValueError, AttributeError, RecursionError, orjson.JSONEncodeError):
        return {}
    return named_columns(table.origin, [f"{cells.name}.{key}" for key in keys], parts)
