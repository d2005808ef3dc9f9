"""The items that can be recommended: those trained on, and those posted or changed since."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl

from causpref.arrays import Floats, Mask, Rows
from causpref.data.columns import Column, Value
from causpref.retrieval.filters import Alternatives, FilterableTable, item_column
from causpref.retrieval.places import Places
from causpref.retrieval.resemblance import Traits

_FILTERS_REMEMBERED = 32
_BEST_KNOWN = 200


@dataclass(frozen=True)
class ItemChange:
    """All of an item's current values, cleaned; None if it is hidden or deleted."""

    item_id: str
    values: Mapping[str, Value] | None


class Segment:
    """Items in the order of their ids, with what scoring needs of each."""

    def __init__(
        self,
        table: pl.DataFrame,
        features: Floats,
        vectors: Floats,
        confidence: Floats,
        traits: Traits | None = None,
        place: tuple[str, str] | None = None,
    ) -> None:
        self.place = place  # the columns of latitude and longitude
        self.table = table  # item_id and the stored values
        self.features = features  # [items, V]
        self.vectors = vectors  # [items, vector]
        self.confidence = confidence  # [items]: from 0, never chosen, toward 1
        self.traits = traits or Traits((), table, None)
        self.ids: list[str] = table["item_id"].to_list()
        self.row_of = dict(zip(self.ids, range(table.height), strict=True))
        self.filterable = FilterableTable(table)
        self._readers: dict[str, Callable[[Rows], list[Any]]] = {}

    def __len__(self) -> int:
        return len(self.ids)

    def emptied(self) -> "Segment":
        table = self.table.clear()
        traits = Traits(self.traits.encodings, table, self.traits.words[:0])
        return Segment(table, self.features[:0], self.vectors[:0], self.confidence[:0], traits, self.place)

    @cached_property
    def places(self) -> Places:
        return Places(self.table, self.place)

    @cached_property
    def lengths(self) -> Floats:
        """Of the vectors without the item bias; never zero."""
        body = self.vectors[:, :-1]
        lengths: Floats = np.sqrt(np.einsum("ij,ij->i", body, body)).clip(1e-12)
        return lengths

    @cached_property
    def low_confidence(self) -> float:
        """The lower quartile."""
        return float(np.quantile(self.confidence, 0.25, method="lower"))

    @cached_property
    def best_known(self) -> Rows:
        """The items that most users chose: a few hundred, and no more than half of all."""
        return np.argsort(-self.confidence, kind="stable")[: min(_BEST_KNOWN, len(self) // 2 + 1)]

    def has_read(self, names: Iterable[str]) -> bool:
        """A column's first reading takes a pass over it."""
        return all(name in self._readers for name in names)

    def reader(self, name: str) -> Callable[[Rows], list[Any]]:
        """A quick way to one column's values at some rows."""
        if name not in self._readers:
            self._readers[name] = _reader(self.table.get_column(name, default=None))
        return self._readers[name]


def _reader(column: pl.Series | None) -> Callable[[Rows], list[Any]]:
    if column is None:
        return lambda rows: [None] * len(rows)
    if column.dtype.is_numeric():
        numbers = column.to_numpy()
        if column.has_nulls():
            return lambda rows: [
                None if number != number else number for number in numbers.take(rows).tolist()
            ]
        return lambda rows: numbers.take(rows).tolist()
    groups = pl.DataFrame({"value": column}).with_row_index().group_by("value").agg("index")
    codes = np.empty(len(column), np.int32)
    codes[groups["index"].explode().to_numpy()] = np.repeat(
        np.arange(groups.height), groups["index"].list.len()
    )
    distinct = np.fromiter(groups["value"].to_list(), object, groups.height)
    if isinstance(column.dtype, pl.List):  # copies, since the caller may change what it is given
        return lambda rows: [cell and cell[:] for cell in distinct.take(codes.take(rows)).tolist()]
    return lambda rows: distinct.take(codes.take(rows)).tolist()


class Catalogue:
    """An unchanging view. Rows count through `trained`, then on through `posted`.

    A trained item that has changed is `gone` from the first segment and stands anew in the second.
    """

    def __init__(
        self, columns: Sequence[Column], trained: Segment, posted: Segment, gone: Mask | None
    ) -> None:
        self.columns = {column.name: column for column in columns}
        self.trained, self.posted, self.gone = trained, posted, gone
        self.split = len(trained)
        self.size = len(trained) + len(posted)
        self.label = next((column.name for column in columns if column.role == "label"), None)
        self.vector_columns = {column.name for column in columns if column.type == "vector"}
        self.passing = lru_cache(_FILTERS_REMEMBERED)(_masks(trained, posted, self.listed))

    @cached_property
    def listed(self) -> Mask | None:
        """Which rows are current; None if all are."""
        return None if self.gone is None else np.r_[~self.gone, np.ones(len(self.posted), bool)]

    def row(self, item_id: str) -> int | None:
        if (row := self.posted.row_of.get(item_id)) is not None:
            return self.split + row
        row = self.trained.row_of.get(item_id)
        return None if row is None or (self.gone is not None and self.gone[row]) else row

    def rows(self, item_ids: Iterable[str]) -> list[int]:
        """The rows of those ids that are current."""
        return [row for row in map(self.row, item_ids) if row is not None]

    def remembered(self, item_ids: Sequence[str]) -> list[int | None]:
        """Rows for a history: a trained item that has been withdrawn still says what a user likes."""
        return list(map(self._posted_rows.get, item_ids, map(self.trained.row_of.get, item_ids)))

    @cached_property
    def _posted_rows(self) -> dict[str, int]:
        return dict(zip(self.posted.ids, range(self.split, self.size), strict=True))

    @cached_property
    def moved(self) -> tuple[Rows, Rows]:
        """The trained rows of the items that have changed, ascending, and their rows now."""
        rows = np.array([self.trained.row_of.get(item, -1) for item in self.posted.ids], np.int64)
        return rows[rows >= 0], np.flatnonzero(rows >= 0) + self.split

    def trained_rows(self, rows: Rows) -> Rows:
        """Where these items stood in training; -1 for a new one."""
        before, now = self.moved
        return _translated(rows, now, before, np.where(rows < self.split, rows, -1))

    def current_rows(self, trained_rows: Rows) -> Rows:
        return _translated(trained_rows, *self.moved, trained_rows)

    def ids(self, rows: Rows) -> list[str]:
        trained, posted, split = self.trained.ids, self.posted.ids, self.split
        return [trained[row] if row < split else posted[row - split] for row in rows.tolist()]

    def values(self, name: str | None, rows: Rows) -> list[Any]:
        if name is None:
            return [None] * len(rows)
        if self.size == self.split:
            return self.trained.reader(name)(rows)
        old = rows < self.split
        trained = iter(self.trained.reader(name)(rows[old]))
        posted = iter(self.posted.reader(name)(rows[~old] - self.split))
        return [next(trained if is_old else posted) for is_old in old.tolist()]

    def fields(self, names: Sequence[str], rows: Rows) -> list[dict[str, Value]]:
        """Each item's current values of the columns that a query's `fields` names."""
        for n, name in enumerate(names):
            item_column(self.columns, name, f"fields.{n}")
        columns = {name: self.values(name, rows) for name in names}
        return [{name: values[n] for name, values in columns.items()} for n in range(len(rows))]

    def vectors(self, rows: Rows | slice) -> Floats:
        return self._gather(self.trained.vectors, self.posted.vectors, rows)

    def features(self, rows: Rows | slice) -> Floats:
        return self._gather(self.trained.features, self.posted.features, rows)

    def confidence(self, rows: Rows | slice) -> Floats:
        return self._gather(self.trained.confidence, self.posted.confidence, rows)

    @cached_property
    def axes(self) -> Floats:
        """[3, items]: each one's point on the unit sphere; NaN for an item without a place."""
        trained, posted = self.trained.places.axes, self.posted.places.axes
        return np.hstack([trained, posted]) if len(self.posted) else trained

    def words(self, row: int) -> tuple[Rows, Floats]:
        """An item's words, by their places in the vocabulary, and their weights."""
        segment, row = (self.trained, row) if row < self.split else (self.posted, row - self.split)
        words = segment.traits.words
        cells = slice(words.indptr[row], words.indptr[row + 1])
        return words.indices[cells], words.data[cells]

    def id_order(self, rows: Rows) -> Floats | Rows:
        """Numbers that sort as these rows' ids do."""
        if self.size == self.split:
            return rows
        return np.where(rows < self.split, rows, self._posted_order.take(rows - self.split, mode="clip"))

    @cached_property
    def _posted_order(self) -> Floats:
        after = self.trained.table["item_id"].search_sorted(self.posted.table["item_id"]).to_numpy()
        order: Floats = after - np.arange(len(after), 0, -1) / (len(after) + 1)
        return order

    def _gather(self, trained: Floats, posted: Floats, rows: Rows | slice) -> Floats:
        """Rows come in double precision. A slice, which lies within one segment, comes as it is stored."""
        if isinstance(rows, slice):
            return (
                trained[rows]
                if rows.start < self.split
                else posted[rows.start - self.split : rows.stop - self.split]
            )
        gathered = trained.take(rows, 0, mode="clip").astype(np.float64)
        if len(posted):
            new = rows >= self.split
            gathered[new] = posted[rows[new] - self.split]
        return gathered


def _translated(rows: Rows, sources: Rows, targets: Rows, otherwise: Rows) -> Rows:
    if not len(sources):
        return otherwise
    places = sources.searchsorted(rows).clip(max=len(sources) - 1)
    return np.where(sources[places] == rows, targets[places], otherwise)


def _masks(trained: Segment, posted: Segment, listed: Mask | None) -> Callable[[Alternatives], Mask]:
    """Holds no reference to the catalogue, so a replaced one is freed without waiting for the collector."""

    def passing(alternatives: Alternatives) -> Mask:
        mask = np.zeros(len(trained) + len(posted), bool)
        for conditions in alternatives:
            mask |= np.r_[trained.filterable.passing(conditions), posted.filterable.passing(conditions)]
        return mask if listed is None else mask & listed

    return passing
