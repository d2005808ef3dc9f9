"""Typed tables: Parquet files, and Polars or pandas frames from the Python API."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
import polars as pl

from causpref.errors import DataError
from causpref_training.tables.headers import named_columns
from causpref_training.tables.limits import MAX_TABLE_CELLS, check_cells
from causpref_training.tables.raw import Origin, RawTable, numbered

_CHUNK_CELLS = 2_000_000


def read_parquet(origin: Origin) -> Iterator[RawTable]:
    origin.report.form = "Parquet"
    try:
        scan = pl.scan_parquet(origin.path.resolve(), glob=False, hive_partitioning=False)
        width = len(scan.collect_schema())
        height = scan.select(pl.len()).collect().item()
        check_cells(origin.name, height, width, MAX_TABLE_CELLS)
        step = _CHUNK_CELLS // max(width, 1)
        for start in range(0, max(height, 1), step):
            yield _table(origin, scan.slice(start, step).collect().get_columns(), start + 1)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(
            f"{origin.name} is not a readable Parquet file ({reason}). Export it again."
        ) from None


def read_frame(origin: Origin) -> Iterator[RawTable]:
    source = origin.source.collect() if isinstance(origin.source, pl.LazyFrame) else origin.source
    if isinstance(source, pl.DataFrame):
        origin.report.form = "Polars frame"
        columns = source.get_columns()
    elif hasattr(source, "reset_index") and hasattr(source, "columns"):
        origin.report.form = "pandas frame"
        columns = _from_pandas(source)
    else:
        raise DataError(
            f"{origin.section} is a {type(source).__name__}. Pass a path, or a Polars or pandas DataFrame."
        )
    yield _table(origin, columns, 0)


def _table(origin: Origin, columns: list[pl.Series], first: int) -> RawTable:
    plain = [_plain(origin, cells) for cells in columns]
    named = named_columns(origin, [cells.name for cells in columns], plain)
    return RawTable(origin, named, numbered(first, len(columns[0]) if columns else 0))


def _plain(origin: Origin, cells: pl.Series) -> pl.Series:
    """The cells as integers, Float64, dates, text or lists of text."""
    kind = cells.dtype
    name = cells.name
    cells = cells.alias("cells")
    if kind.is_integer() or kind in (pl.String, pl.Date, pl.Datetime):
        return cells
    if kind in (pl.Float16, pl.Float32):
        return cells.cast(pl.String).cast(pl.Float64).fill_nan(None)  # 0.1 stays 0.1
    if kind.is_float():
        return cells.fill_nan(None)
    if isinstance(kind, pl.Duration):
        return cells.dt.total_seconds(fractional=True)
    is_list = isinstance(kind, pl.List | pl.Array) and not kind.inner.is_nested()
    if (kind.is_nested() and not is_list) or kind == pl.Object:
        return pl.Series([value_text(value) for value in cells.to_list()], dtype=pl.String)
    try:
        return cells.cast(pl.List(pl.String) if is_list else pl.String)
    except pl.exceptions.PolarsError:
        raise DataError(
            f"{origin.name}: column {name!r} holds {kind} values that are not text. "
            "Convert it to text, or leave it out."
        ) from None


def _from_pandas(frame: Any) -> list[pl.Series]:
    """Column by column: Polars' own conversion needs pyarrow, and refuses columns of mixed objects."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    return [_from_pandas_column(column).alias(str(name)) for name, column in frame.items()]


def _from_pandas_column(column: Any) -> pl.Series:
    if getattr(column.dtype, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufbMm":
        values = column.to_numpy()
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]") if values.dtype.kind in "Mm" else values)
    values = column.astype(object).to_numpy(na_value=None).tolist()
    return pl.Series(list(map(value_text, values)), dtype=pl.String)


def value_text(value: object) -> str | None:
    """A Python value as a file would have it."""
    if type(value) is str:
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple | dict):
        options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
        return orjson.dumps(value, default=str, option=options).decode()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
