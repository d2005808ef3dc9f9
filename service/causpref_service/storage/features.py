"""Between typed columns and the JSON that a row's features are stored as.

Column names are the user's text, so they never appear in a Polars expression, which would read
some of them as patterns.
"""

from collections.abc import Sequence

import orjson
import polars as pl

from causpref.data.columns import DTYPES, Column, Value

EMPTY = "{}"


def encode(values: dict[str, Value]) -> str:
    return orjson.dumps(values).decode()


def decode(stored: str) -> dict[str, Value]:
    return {name: value for name, value in orjson.loads(stored).items() if value is not None}


def stored_alike(one: Column, other: Column) -> bool:
    """Whether either can read the other's values, as a category and a text can."""
    return DTYPES[one.type] == DTYPES[other.type] and one.length == other.length


def encode_all(values: Sequence[pl.Series], height: int) -> pl.Series:
    if not values:
        return pl.repeat(EMPTY, height, eager=True).alias("features")
    return pl.DataFrame(list(values)).to_struct("features").struct.json_encode()


def decode_all(stored: pl.Series, columns: Sequence[Column]) -> list[pl.Series]:
    """One series for each column. A null in `stored` is a row without values."""
    if not columns:
        return []
    shape = pl.Struct({column.name: DTYPES[column.type] for column in columns})
    if stored.is_empty():
        return pl.DataFrame(schema=shape.to_schema()).get_columns()
    return stored.fill_null(EMPTY).str.json_decode(shape).struct.unnest().get_columns()


def differ(one: Sequence[pl.Series], other: Sequence[pl.Series], height: int) -> pl.Series:
    """For each row, whether any of the paired columns differs."""
    changed = pl.repeat(False, height, eager=True)
    for left, right in zip(one, other, strict=True):
        changed |= left.alias("value").ne_missing(right.alias("value"))
    return changed


def choose(mask: pl.Series, chosen: pl.Series, otherwise: pl.Series) -> pl.Series:
    return chosen.alias("chosen").zip_with(mask, otherwise.alias("otherwise")).alias(otherwise.name)
