"""A run of the catalogue's rows, and reading several runs as one."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from causpref.arrays import Floats, Mask, Rows
from causpref.compiled import Ints, Singles2, WrittenDoubles2, kernel
from causpref.retrieval.filters import FilterableTable
from causpref.retrieval.locations import Locations
from causpref.retrieval.resemblance import Traits

_BEST_KNOWN = 200
SMALL = 16_384  # items. Up to so many, it pays to keep copies in forms that are quicker to read

Reader = Callable[[int], Any]


class Segment:
    """Items in the order of their ids, with what scoring needs of each."""

    def __init__(
        self,
        table: pl.DataFrame,
        features: Floats,
        vectors: Floats,
        confidence: Floats,
        traits: Traits | None = None,
        location_columns: tuple[str, str] | None = None,
        *,
        start: int = 0,
        serials: Rows | None = None,
    ) -> None:
        self.location_columns = location_columns  # latitude and longitude
        self.table = table  # item_id and the stored values
        self.features = np.ascontiguousarray(features, np.float32)  # [items, V]
        self.vectors = np.ascontiguousarray(vectors, np.float32)  # [items, vector]
        self.confidence = confidence  # [items]: from 0, never chosen, toward 1
        self.traits = traits or Traits((), table, None)
        self.start = start  # its first row in the catalogue. An item's *index* is its row less this
        self.stop = start + table.height
        self.serials = np.arange(table.height) if serials is None else serials
        self.ids: list[str] = table["item_id"].to_list()
        self.row_of = dict(zip(self.ids, range(self.start, self.stop), strict=True))
        self.filterable = FilterableTable(table)
        self._readers: dict[str, Reader] = {"item_id": self.ids.__getitem__}
        self._cells: dict[str, list[Any]] = {"item_id": self.ids}
        self._ids_before: dict[int, Rows] = {}

    @classmethod
    def merged(
        cls, parts: Sequence[tuple["Segment", Mask]], start: int, location_columns: tuple[str, str] | None
    ) -> "Segment":
        """The items that each mask keeps."""
        segments = [segment for segment, _ in parts]
        kept = np.flatnonzero(np.concatenate([mask for _, mask in parts]))
        table = pl.concat([segment.table for segment in segments], how="diagonal_relaxed")
        order = kept[table["item_id"].gather(kept).arg_sort().to_numpy()]
        table = table[order]
        words = sparse.csr_array(sparse.vstack([s.traits.words for s in segments]))
        return cls(
            table,
            np.concatenate([segment.features for segment in segments])[order],
            np.concatenate([segment.vectors for segment in segments])[order],
            np.concatenate([segment.confidence for segment in segments])[order],
            Traits(segments[0].traits.encodings, table, words[order]),
            location_columns,
            start=start,
            serials=np.concatenate([segment.serials for segment in segments])[order],
        )

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def locations(self) -> Locations:
        return Locations(self.table, self.location_columns)

    @cached_property
    def quantised(self) -> tuple[Rows, Floats]:
        """The vectors as bytes [vector, items], which fit a processor's cache, and each column's step."""
        codes, steps = self._as_bytes(np.arange(len(self)))
        return np.ascontiguousarray(codes.T), steps

    @cached_property
    def quantised_by_location(self) -> tuple[Rows, Floats]:
        """The same as [items, vector], in the order of the tree of locations, so neighbours lie together."""
        return self._as_bytes(self.locations.tree.indices)

    def _as_bytes(self, indices: Rows) -> tuple[Rows, Floats]:
        steps = np.maximum(self.vectors.max(0), -self.vectors.min(0)).clip(1e-30) / 127
        parts = np.array_split(indices, len(indices) // SMALL + 1)
        codes = [(self.vectors.take(part, 0) / steps).round().astype(np.int8) for part in parts]
        return np.concatenate(codes), steps.astype(np.float64)

    @cached_property
    def word_cells(self) -> tuple[Any, Any, Any]:
        """The arrays of the matrix of words as views, from which single cells are quicker to read."""
        words = self.traits.words
        return words.indptr.data, words.indices.data, words.data.data

    @cached_property
    def lengths(self) -> Floats:
        """Of the vectors without the item bias; never zero."""
        body = self.vectors[:, :-1]
        lengths: Floats = np.sqrt(np.einsum("ij,ij->i", body, body)).clip(1e-12)
        return lengths

    @cached_property
    def low_confidence(self) -> float:
        """The lower quartile of the items' confidence."""
        return float(np.quantile(self.confidence, 0.25, method="lower"))

    @cached_property
    def best_known(self) -> Rows:
        """The items that most users chose: a few hundred, and no more than half of all."""
        return np.argsort(-self.confidence, kind="stable")[: min(_BEST_KNOWN, len(self) // 2 + 1)]

    def ids_before(self, earlier: "Segment") -> Rows:
        """How many ids of an earlier segment sort before each of this one's."""
        if earlier.start not in self._ids_before:
            counts = earlier.table["item_id"].search_sorted(self.table["item_id"])
            self._ids_before[earlier.start] = counts.to_numpy().astype(np.int64)
        return self._ids_before[earlier.start]

    def has_read(self, names: Iterable[str]) -> bool:
        """Whether these columns are ready to be read. A column's first reading takes a pass over it."""
        return all(name in self._readers for name in names)

    def cells(self, name: str) -> list[Any]:
        """A whole column, of a small segment."""
        if name not in self._cells:
            column = self.table.get_column(name, default=None)
            self._cells[name] = [None] * len(self) if column is None else column.to_list()
        return self._cells[name]

    def reader(self, name: str) -> Reader:
        """A quick way to one column's value for an item, by its index."""
        if name not in self._readers:
            column = self.table.get_column(name, default=None)
            self._readers[name] = self.cells(name).__getitem__ if len(self) <= SMALL else _reader(column)
        return self._readers[name]


def _reader(column: pl.Series | None) -> Reader:
    """For a large segment. It makes a Python object for each distinct value, not for each item."""
    if column is None:
        return lambda index: None
    if column.dtype.is_numeric():
        numbers = np.ascontiguousarray(column.to_numpy()).data
        if column.has_nulls():
            return lambda index: None if math.isnan(numbers[index]) else numbers[index]
        return numbers.__getitem__
    groups = pl.DataFrame({"value": column}).with_row_index().group_by("value").agg("index")
    coded = np.empty(len(column), np.int32)
    coded[groups["index"].explode().to_numpy()] = np.repeat(
        np.arange(groups.height), groups["index"].list.len()
    )
    distinct = groups["value"].to_list()
    codes = coded.data
    return lambda index: distinct[codes[index]]


class Stacked:
    """An array for each segment, read as if they stood end to end."""

    def __init__(self, arrays: Sequence[NDArray[Any]]) -> None:
        if len(arrays) > 1 and sum(map(len, arrays)) <= SMALL:
            arrays = [np.concatenate(arrays)]
        # Pairs of a first row and an array.
        self.parts = list(zip(accumulate(map(len, arrays), initial=0), arrays, strict=False))
        (_, self._first), *self._later = self.parts

    def __getitem__(self, rows: Rows | slice) -> NDArray[Any]:
        """The padding row -1 gives the first item's."""
        if isinstance(rows, slice):
            return self._span(rows) if self._later else self._first[rows]
        gathered = self._first.take(rows, 0, mode="clip")
        for start, array in self._later:
            is_later = rows >= start
            later_rows = rows[is_later]
            if len(later_rows):
                gathered[is_later] = array.take(later_rows - start, 0, mode="clip")
        return gathered

    def _span(self, rows: slice) -> NDArray[Any]:
        """It copies only if the rows lie in several segments."""
        pieces = [
            array[max(rows.start - start, 0) : max(rows.stop - start, 0)] for start, array in self.parts
        ]
        pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def doubles(self, rows: Rows) -> Floats:
        """Some rows of single-precision matrices, in double precision. The padding row gives zeros."""
        gathered = np.zeros((rows.size, self._first.shape[1]))
        for start, array in self.parts:
            _copy_rows(gathered, rows.ravel(), start, array)
        return gathered if rows.ndim == 1 else gathered.reshape(*rows.shape, gathered.shape[1])


@kernel
def _copy_rows(into: WrittenDoubles2, rows: Ints, first: int, array: Singles2) -> None:
    for n in range(len(rows)):
        if 0 <= rows[n] - first < len(array):
            source = array[rows[n] - first]
            target = into[n]
            for column in range(len(source)):
                target[column] = source[column]
