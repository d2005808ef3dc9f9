"""From a feature's value to the columns that the networks read.

A value is a weighted sum of a few rows of the feature's *basis*: those of two knots, of its categories, or of
its components. A *slot* is the index of such a row. Columns are centred on the training rows, so a missing
value, which has no weights, has the average effect.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from causpref.arrays import Floats, Rows
from causpref.data.cleaning import category_key

LARGEST = 1e100  # squares of numbers stay finite
BasisWeights = tuple[Rows, Rows, Floats]  # for many values: which value, which slot, and its weight


class NumberEncoding(BaseModel):
    """Piecewise linear between knots and flat beyond them. Column 0 is the standardised value."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["number"] = "number"
    name: str
    knots: tuple[float, ...]
    rows: tuple[tuple[float, ...], ...]  # the columns' values at each knot
    mean: float
    scale: float
    median: float
    shares: tuple[float, ...]  # of training values below the first knot, up to each next one, and the rest
    missing: float  # the share of training rows without a value

    @property
    def slot_count(self) -> int:
        return len(self.knots)

    @property
    def width(self) -> int:
        return len(self.rows[0])

    def basis(self) -> Floats:
        return np.array(self.rows)

    def basis_weights(self, value: Any) -> tuple[list[int], list[float]]:
        knots = self.knots
        low = bisect_right(knots, value, 1, len(knots) - 1) - 1
        along = (value - knots[low]) / (knots[low + 1] - knots[low])
        along = 0.0 if along < 0 else 1.0 if along > 1 else along
        return [low, low + 1], [1 - along, along]

    def all_basis_weights(self, values: pl.Series) -> BasisWeights:
        numbers = values.cast(pl.Float64).to_numpy()
        knots = np.array(self.knots)
        present = np.flatnonzero(np.isfinite(numbers))
        numbers = numbers[present].clip(knots[0], knots[-1])
        low = np.searchsorted(knots[1:-1], numbers, side="right")
        along = (numbers - knots[low]) / (knots[low + 1] - knots[low])
        return np.tile(present, 2), np.r_[low, low + 1], np.r_[1 - along, along]

    def describe(self, columns: Floats) -> float | dict[str, float]:
        """Expected columns, in the feature's own units."""
        return round(self.mean + self.scale * float(columns[0]), 6)


class CategoryEncoding(BaseModel):
    """One column for each common value, commonest first. A last slot takes off the training mean."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["category", "list"]
    name: str
    values: tuple[str, ...]
    shares: tuple[float, ...]  # among training rows that hold any of `values`
    missing: float  # the share of training rows without a value
    rare: float  # the share of training rows that hold only values too rare to learn from

    @cached_property
    def codes(self) -> dict[str, int]:
        return {category_key(value): code for code, value in enumerate(self.values)}

    @property
    def slot_count(self) -> int:
        return len(self.values) + 1

    @property
    def width(self) -> int:
        return len(self.values)

    def basis(self) -> Floats:
        return np.vstack([np.eye(self.width), -np.array(self.shares)])

    def code(self, value: str) -> int | None:
        return self.codes.get(category_key(value))

    def code_all(self, values: pl.Series) -> Rows:
        """Each category's code; -1 where it is missing or rare."""
        rows, slots, _ = self.all_basis_weights(values)
        codes = np.full(len(values), -1)
        codes[rows[slots < self.width]] = slots[slots < self.width]
        return codes

    def basis_weights(self, value: Any) -> tuple[list[int], list[float]]:
        codes = {self.code(part) for part in ([value] if isinstance(value, str) else value)}
        slots = sorted(code for code in codes if code is not None)
        if slots:
            slots.append(len(self.values))
        return slots, [1.0] * len(slots)

    def all_basis_weights(self, values: pl.Series) -> BasisWeights:
        cells = pl.DataFrame({"value": values}).with_row_index()
        if self.kind == "list":
            cells = cells.explode("value")
        cells = cells.drop_nulls()
        spellings = cells["value"].unique()
        codes = pl.Series([self.code(text) for text in spellings], dtype=pl.Int64)
        known = pl.DataFrame({"value": spellings, "code": codes}).drop_nulls()
        cells = cells.join(known, on="value", maintain_order="left").select("index", "code")
        if self.kind == "list":
            cells = cells.unique(maintain_order=True)
        rows = cells["index"].to_numpy()
        present = cells["index"].unique(maintain_order=True).to_numpy()
        slots = np.r_[cells["code"].to_numpy(), np.full(len(present), self.width)]
        return np.r_[rows, present].astype(np.int64), slots, np.ones(len(slots))

    def describe(self, columns: Floats) -> float | dict[str, float]:
        """Expected columns, as the share of each value. `columns` may cover only the commonest."""
        usual = np.array(self.shares[: len(columns)])
        shares = (usual + columns).clip(0, 1)
        if self.kind == "category" and shares.sum() > 0 and len(columns) == self.width:
            shares /= shares.sum()
        return dict(zip(self.values, shares.round(6).tolist(), strict=False))


class VectorEncoding(BaseModel):
    """An embedding's first principal components, each a slot and a column."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["vector"] = "vector"
    name: str
    mean: tuple[float, ...]
    directions: tuple[tuple[float, ...], ...]
    scale: float
    longest: float  # in training, once encoded. A longer vector is shortened to this

    @cached_property
    def _projection(self) -> tuple[Floats, Floats]:
        return np.array(self.mean), np.array(self.directions).T

    @property
    def width(self) -> int:
        return len(self.directions)

    @property
    def slot_count(self) -> int:
        return self.width

    def basis(self) -> Floats:
        return np.eye(self.width)

    def basis_weights(self, value: Any) -> tuple[list[int], list[float]]:
        if len(value) != len(self.mean):
            return [], []
        return list(range(self.width)), self._project(np.array([value]))[0].tolist()

    def all_basis_weights(self, values: pl.Series) -> BasisWeights:
        lists = values.cast(pl.List(pl.Float64))
        present = (lists.list.len() == len(self.mean)).arg_true().to_numpy().astype(np.int64)
        vectors = lists.gather(present).list.to_array(len(self.mean)).to_numpy()
        columns = self._project(vectors.reshape(-1, len(self.mean)))
        return present.repeat(self.width), np.tile(np.arange(self.width), len(present)), columns.ravel()

    def _project(self, vectors: Floats) -> Floats:
        mean, directions = self._projection
        columns = (vectors.clip(-LARGEST, LARGEST) - mean) @ directions
        lengths = np.linalg.norm(columns, axis=1, keepdims=True)
        encoded: Floats = columns / np.maximum(self.scale, lengths / self.longest)
        return encoded


ScalarEncoding = NumberEncoding | CategoryEncoding  # of values that can be counted and shown
Encoding = Annotated[NumberEncoding | CategoryEncoding | VectorEncoding, Field(discriminator="kind")]


def spans(widths: Sequence[int]) -> list[slice]:
    """Where each of several blocks lies when they stand side by side."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]


def encode(encodings: Sequence[Encoding], table: pl.DataFrame, widths: Sequence[int] | None = None) -> Floats:
    """A table's rows as columns, each feature cut to its first `widths`. An absent column is missing."""
    widths = [encoding.width for encoding in encodings] if widths is None else widths
    matrix = np.zeros((table.height, sum(widths)), np.float32)
    for encoding, span in zip(encodings, spans(widths), strict=False):
        if encoding.name not in table.columns:
            continue
        rows, slots, weights = encoding.all_basis_weights(table.get_column(encoding.name))
        block = matrix[:, span]
        if isinstance(encoding, NumberEncoding):
            parts = encoding.basis()[slots, : block.shape[1]] * weights[:, None]
            block[rows[: len(rows) // 2]] = parts[: len(rows) // 2] + parts[len(rows) // 2 :]
        elif isinstance(encoding, VectorEncoding):
            block[rows[:: encoding.width]] = weights.reshape(-1, encoding.width)[:, : block.shape[1]]
        else:
            block[rows[slots == encoding.width]] = np.negative(encoding.shares[: block.shape[1]])
            shown = slots < block.shape[1]
            block[rows[shown], slots[shown]] += 1
    return matrix
