"""Fitting each feature's encoding to the training rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from causpref.arrays import Floats
from causpref.data.blanks import LEFT_BLANK, with_blanks
from causpref.data.cleaning import category_key
from causpref.data.columns import Column
from causpref.data.encoding import LARGEST, CategoryEncoding, Encoding, NumberEncoding, VectorEncoding
from causpref.data.words import Vocabulary, count_words

_KNOT_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_LEAST_ROWS = 3  # a category held by fewer rows is rare, and counts as missing
_LEAST_BLANKS = 30  # users who leave the same features blank, for that set to be learned from
_LEAST_BLANKS_SHARE = 0.001  # likewise, of all users
_VECTOR_WIDTH = 32
_MOST_VECTOR_CELLS = 8_000_000  # that its directions are found from
_WILD = 20  # times the usual distance from the middle: such a vector does not turn the directions
_MOST_WORDS = 20_000
_MOST_TEXTS = 100_000  # items that words are counted in


def fit_encodings(
    table: pl.DataFrame, columns: Sequence[Column], most_values: int, curves: bool
) -> list[Encoding]:
    """An encoding for every feature that varies. With `curves`, a number's effect may bend."""
    encodings = [
        _fit_number(table.get_column(column.name), curves)
        if column.type == "number"
        else _fit_vector(table.get_column(column.name))
        if column.type == "vector"
        else fit_categories(table.get_column(column.name), most_values)
        for column in columns
        if column.role == "feature" and column.type != "text"
    ]
    return [encoding for encoding in encodings if encoding is not None]


def fit_categories(
    values: pl.Series, most_values: int, least_rows: int = _LEAST_ROWS
) -> CategoryEncoding | None:
    is_list = isinstance(values.dtype, pl.List)
    distinct = values.alias("value").value_counts().with_row_index()
    cells = (distinct.explode("value") if is_list else distinct).drop_nulls()
    spellings = _commonest(cells, "value")
    keys = pl.Series([category_key(text) for text in spellings["value"]], dtype=pl.String)
    spellings = spellings.with_columns(key=keys).with_columns(shown=pl.col("value").first().over("key"))
    cells = cells.join(spellings, on="value").select("index", "shown", "count").unique()
    counts = _commonest(cells, "shown").filter(pl.col("count") >= least_rows).head(most_values)
    holders = int(cells.join(counts, on="shown").unique("index")["count"].sum())
    if not (counts["count"] < holders).any():
        return None
    present = int(cells.unique("index")["count"].sum())
    return CategoryEncoding(
        kind="list" if is_list else "category",
        name=values.name,
        values=tuple(counts["shown"]),
        shares=tuple(counts["count"] / holders),
        missing=1 - present / len(values),
        rare=(present - holders) / len(values),
    )


def _commonest(cells: pl.DataFrame, name: str) -> pl.DataFrame:
    return cells.group_by(name).agg(pl.sum("count")).sort("count", name, descending=[True, False])


def fit_blanks(users: pl.DataFrame, names: Sequence[str], most_values: int) -> CategoryEncoding | None:
    """The common sets of features that users leave blank, unless there is only one."""
    if not names or LEFT_BLANK in users.columns:
        return None
    least = max(_LEAST_BLANKS, int(_LEAST_BLANKS_SHARE * users.height))
    return fit_categories(with_blanks(names, users).get_column(LEFT_BLANK), most_values, least)


def fit_vocabulary(items: pl.DataFrame, columns: Sequence[Column]) -> Vocabulary | None:
    """The commonest words of the label and the texts, unless no word makes some items more alike."""
    names = tuple(c.name for c in columns if c.role == "label" or (c.role, c.type) == ("feature", "text"))
    if not names:
        return None
    sample = items.select(names).gather_every(items.height // _MOST_TEXTS + 1)
    counts = count_words(sample, names)["word"].value_counts().filter(pl.col("count") < sample.height)
    counts = counts.sort("count", "word", descending=[True, False]).head(_MOST_WORDS)
    if not (counts["count"] > 1).any():
        return None
    rarities = np.log((sample.height + 1) / (counts["count"].to_numpy() + 0.5)).round(3)
    return Vocabulary(columns=names, words=tuple(counts["word"]), rarities=tuple(rarities.tolist()))


def _fit_vector(values: pl.Series) -> VectorEncoding | None:
    """Principal components. Together they have about the variance of a number."""
    present = values.drop_nulls()
    if len(present) < _LEAST_ROWS:
        return None
    length = len(present[0])
    sample = present.gather_every(len(present) * length // _MOST_VECTOR_CELLS + 1)
    vectors = sample.list.to_array(length).to_numpy().clip(-LARGEST, LARGEST)
    distances = np.linalg.norm(vectors - np.median(vectors, axis=0), axis=1)
    if not distances.any():
        return None
    vectors = vectors[distances <= _WILD * np.median(distances[distances > 0])]
    mean = vectors.mean(0)
    _, sizes, directions = np.linalg.svd(vectors - mean, full_matrices=False)
    kept = np.flatnonzero(sizes[:_VECTOR_WIDTH] > 1e-3 * sizes[0])
    if not len(kept):
        return None
    scale = float(np.linalg.norm(sizes[kept])) / len(vectors) ** 0.5
    return VectorEncoding(
        name=values.name,
        mean=tuple(mean.tolist()),
        directions=tuple(map(tuple, directions[kept].round(6).tolist())),
        scale=scale,
        longest=float(np.linalg.norm((vectors - mean) @ directions[kept].T, axis=1).max() / scale),
    )


def _fit_number(values: pl.Series, curves: bool) -> NumberEncoding | None:
    numbers = values.cast(pl.Float64).to_numpy()
    numbers = numbers[np.isfinite(numbers)].clip(-LARGEST, LARGEST)
    knots = _knots(numbers) if len(numbers) else numbers
    if len(knots) < 2:
        return None
    within = numbers.clip(knots[0], knots[-1])
    mean = float(within.mean())
    scale = float(within.std())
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
        low = numbers.min()
        high = numbers.max()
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
