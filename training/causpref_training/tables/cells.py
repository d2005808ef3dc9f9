"""Small operations on a whole column of cells."""

from collections.abc import Callable, Collection

import orjson
import polars as pl


def as_text(cells: pl.Series) -> pl.Series:
    """Single values as a file would have them: 7.0 is `7`."""
    if cells.dtype.is_float():
        return cells.cast(pl.String).str.strip_suffix(".0")
    if isinstance(cells.dtype, pl.Datetime):
        return cells.cast(pl.String).str.replace(r"\.0+($|[+-])", "${1}")
    return cells.cast(pl.String)


def any_as_text(cells: pl.Series) -> pl.Series:
    """`as_text`, and a list as a JSON array."""
    if not cells.dtype.is_nested():
        return as_text(cells)
    texts = [
        None if value is None else orjson.dumps(value, default=str).decode() for value in cells.to_list()
    ]
    return pl.Series(cells.name, texts, dtype=pl.String)


def masked(cells: pl.Series, rows: pl.Series) -> pl.Series:
    """The cells with `rows` emptied."""
    return cells.zip_with(~rows.fill_null(False), cells.clear(len(cells))) if rows.any() else cells


def without_markers(cells: pl.Series, markers: Collection[str]) -> pl.Series:
    """The cells, with those that the settings call missing emptied; -999 covers -999.0."""
    if not markers or cells.dtype.is_nested():
        return cells
    text = as_text(cells).str.strip_chars().str.to_lowercase()
    spellings = [marker.strip().lower() + ending for marker in markers for ending in ("", ".0")]
    return masked(cells, text.is_in(spellings))


def map_distinct(text: pl.Series, function: Callable[[str], object], dtype: type[pl.DataType]) -> pl.Series:
    """`function` of each cell, called once for each distinct one."""
    distinct = text.drop_nulls().unique()
    results = pl.Series([function(value) for value in distinct.to_list()], dtype=dtype)
    return recoded(text, distinct, results)


def recoded(text: pl.Series, old: pl.Series, new: pl.Series) -> pl.Series:
    if old.is_empty():
        return new.clear(len(text)).alias(text.name)
    if new.dtype == pl.String and new.equals(old):
        return text
    return text.alias("cells").replace_strict(old, new, default=None).alias(text.name)


def value_counts(values: pl.Series) -> pl.DataFrame:
    """The columns `value` and `count`, commonest first, ties in order of appearance."""
    counts = values.drop_nulls().alias("value").to_frame().group_by("value", maintain_order=True).len("count")
    return counts.sort("count", descending=True, maintain_order=True)
