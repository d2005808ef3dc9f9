"""Fitting each feature's encoding to the training rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from causpref.arrays import Floats
from causpref.data.blanks import LEFT_BLANK, with_blanks
from causpref.data.cleaning import category_key
from causpref.data.columns import Column
from causpref.data.encoding import CategoryEncoding, Encoding, NumberEncoding

_KNOT_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_LEAST_ROWS = 3  # a category held by fewer rows is rare, and counts as missing
_LEAST_BLANKS, _LEAST_BLANKS_SHARE = 30, 0.001  # of the users, for a set of blanks to be learned from
_LARGEST = 1e100  # squares of numbers stay finite


def fit_encodings(
    table: pl.DataFrame, columns: Sequence[Column], most_values: int, curves: bool
) -> list[Encoding]:
    """An encoding for every feature that varies. With `curves`, a number's effect may bend."""
    encodings = [
        _fit_number(table.get_column(column.name), curves)
        if column.type == "number"
        else fit_categories(table.get_column(column.name), most_values)
        for column in columns
        if column.role == "feature" and column.type not in ("text", "vector")
    ]
    return [encoding for encoding in encodings if encoding is not None]


def fit_categories(
    values: pl.Series, most_values: int, least_rows: int = _LEAST_ROWS
) -> CategoryEncoding | None:
    is_list = isinstance(values.dtype, pl.List)
    cells = pl.DataFrame({"value": values}).with_row_index()
    cells = (cells.explode("value") if is_list else cells).drop_nulls()
    spellings = cells["value"].value_counts().sort("count", "value", descending=[True, False])
    keys = pl.Series([category_key(text) for text in spellings["value"]], dtype=pl.String)
    spellings = spellings.with_columns(key=keys).with_columns(shown=pl.col("value").first().over("key"))
    cells = cells.join(spellings, on="value").select("index", "shown").unique()
    counts = cells["shown"].value_counts().sort("count", "shown", descending=[True, False])
    counts = counts.filter(pl.col("count") >= least_rows).head(most_values)
    holders = cells.join(counts, on="shown")["index"].n_unique()
    if not (counts["count"] < holders).any():
        return None
    present = cells["index"].n_unique()
    return CategoryEncoding(
        kind="list" if is_list else "category",
        name=values.name,
        values=tuple(counts["shown"]),
        shares=tuple(counts["count"] / holders),
        missing=1 - present / len(values),
        rare=(present - holders) / len(values),
    )


def fit_blanks(users: pl.DataFrame, names: Sequence[str], most_values: int) -> CategoryEncoding | None:
    """The common sets of features that users leave blank, unless there is only one."""
    if not names or LEFT_BLANK in users.columns:
        return None
    least = max(_LEAST_BLANKS, int(_LEAST_BLANKS_SHARE * users.height))
    return fit_categories(with_blanks(names, users).get_column(LEFT_BLANK), most_values, least)


def _fit_number(values: pl.Series, curves: bool) -> NumberEncoding | None:
    numbers = values.cast(pl.Float64).to_numpy()
    numbers = numbers[np.isfinite(numbers)].clip(-_LARGEST, _LARGEST)
    knots = _knots(numbers) if len(numbers) else numbers
    if len(knots) < 2:
        return None
    within = numbers.clip(knots[0], knots[-1])
    mean, scale = float(within.mean()), float(within.std())
    if not scale > 0:
        return None
    rows = ((knots - mean) / scale)[:, None]
    if curves and len(knots) > 2:
        rows = np.hstack([rows, _bends(knots, within[:: len(within) // 100_000 + 1], within)])
    return NumberEncoding(
        name=values.name,
        knots=tuple(knots.tolist()),
        rows=tuple(map(tuple, rows.tolist())),
        mean=mean,
        scale=scale,
        median=float(np.median(numbers)),
        shares=tuple(
            np.bincount(np.searchsorted(knots, numbers, "right"), minlength=len(knots) + 1) / len(numbers)
        ),
        missing=1 - len(numbers) / len(values),
    )


def _knots(numbers: Floats) -> Floats:
    """Quantiles, between ends that a few wild values cannot stretch."""
    inner = np.quantile(numbers, _KNOT_QUANTILES, method="nearest")
    low, high = np.quantile(numbers, [0.001, 0.999], method="nearest")
    spread = inner[-1] - inner[0]
    if spread == 0 and len(unusual := numbers[numbers != inner[0]]):  # nearly all rows hold one value
        spread = np.quantile(np.abs(unusual - inner[0]), 0.5, method="lower")
        low, high = numbers.min(), numbers.max()
    return np.unique([max(low, inner[0] - 3 * spread), *inner, min(high, inner[-1] + 3 * spread)])


def _bends(knots: Floats, sample: Floats, numbers: Floats) -> Floats:
    """Columns at the knots for whatever a straight line misses, the smoothest first and largest."""
    count = len(knots)
    waves = np.cos(np.pi * np.outer(np.arange(count) / (count - 1), np.arange(1, count))) / np.arange(
        1, count
    )
    line = np.column_stack([np.ones(count), (knots - knots[0]) / (knots[-1] - knots[0])])

    def at(points: Floats, columns: Floats) -> Floats:
        return np.column_stack([np.interp(points, knots, column) for column in columns.T])

    waves -= line @ np.linalg.lstsq(at(sample, line), at(sample, waves), rcond=None)[0]
    variances, directions = np.linalg.eigh(np.cov(at(sample, waves).T, bias=True))
    bends = waves @ directions[:, :0:-1] / np.sqrt(max(variances[-1], 1e-12))
    centred: Floats = bends - at(numbers, bends).mean(0)
    return centred
