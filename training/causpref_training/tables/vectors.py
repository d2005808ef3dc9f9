"""Read a column as vectors: lists of numbers of one length, such as embeddings."""

import polars as pl

from causpref.data.cleaning import MISSING_CATEGORIES, are_vectors
from causpref.data.columns import MAX_VECTOR_LENGTH
from causpref_training.tables.cells import as_text, masked, value_counts
from causpref_training.tables.raw import RawTable

_PART = r"""[^\s\[\](){},;|"']+"""
_SAMPLE = 200  # rows
_NEARLY_ALL = 0.9
_LONG = 8  # so many numbers are a list even without brackets or bars


def holds_vectors(cells: pl.Series) -> bool:
    """Whether nearly all of the first rows are vectors. Reading them refuses the others."""
    sample = masked(cells, cells == "") if cells.dtype == pl.String else cells
    sample = sample.drop_nulls().head(_SAMPLE)
    if not (sample.dtype.is_nested() or sample.dtype == pl.String):
        return False
    numbers = _numbers(sample).drop_nulls()
    length = usual_length(numbers) or 0
    if sample.dtype == pl.String and length < _LONG and not sample.str.contains(r"^\s*[\[{(]|\|").any():
        return False
    rows = [row for row in numbers.to_list() if len(row) == length and None not in row]
    return len(rows) >= _NEARLY_ALL * len(numbers) and are_vectors(rows)


def usual_length(numbers: pl.Series) -> int | None:
    return next(iter(value_counts(numbers.list.len())["value"]), None)


def vectors(table: RawTable, cells: pl.Series, length: int | None) -> pl.Series:
    """Each of `length`, or else of the length that most have."""
    numbers = _numbers(cells)
    length = length or usual_length(numbers)
    remedy = "Correct it, or leave the cell empty."
    if (rows := ~numbers.list.eval(pl.element().is_finite().fill_null(False)).list.all()).any():
        raise table.error(rows, cells, f"is a vector with something other than a finite number. {remedy}")
    if length is None:
        return numbers
    if length > MAX_VECTOR_LENGTH:
        problem = f"has {length:,} numbers; a vector's limit is {MAX_VECTOR_LENGTH:,}. Reduce its dimension."
        raise table.error(numbers.list.len() == length, cells, problem)
    if (rows := numbers.list.len() != length).any():
        raise table.error(rows, cells, f"does not have {length:,} numbers, as this vector must. {remedy}")
    return numbers


def _numbers(cells: pl.Series) -> pl.Series:
    """Null for a missing cell, and for each part that is no number."""
    parts = cells.alias("cells")
    if not parts.dtype.is_nested():
        text = as_text(parts).str.strip_chars()
        parts = masked(text, text.is_in(list(MISSING_CATEGORIES))).str.extract_all(_PART)
    return masked(parts, parts.list.len() == 0).cast(pl.List(pl.Float64), strict=False)
