"""The items that can be recommended: those trained on, and those posted or changed since.

An item has two numbers:

- Its *row* is where it stands in this view of the catalogue. Scores and histories use rows. An item that
  changes moves to another row.
- Its *serial* never changes, so whatever is learned or counted is kept by serial. A trained item's serial is
  the row that it had in training, which is under `split`. A new item gets the next free number.

`serials` and `current_rows` lead from one to the other. Until an item is posted, the two are the same.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np

from causpref.arrays import Floats, Mask, Rows
from causpref.data.cleaning import shown_value
from causpref.data.columns import Column, Value
from causpref.retrieval.filters import Alternatives, item_column
from causpref.retrieval.segment import SMALL, Reader, Segment, Stacked

_FILTERS_REMEMBERED = 32


@dataclass(frozen=True)
class ItemChange:
    """All of an item's current values, cleaned; None if it is hidden or deleted."""

    item_id: str
    values: Mapping[str, Value] | None


@dataclass(eq=False)
class Catalogue:
    """An unchanging view. Rows count through up to three segments, as in a log-structured merge tree.

    A posted item joins `fresh`, which is small and is rebuilt at each change. Now and then that is merged
    into `indexed`. An item that changes is no longer `listed` where it stood, and stands anew in `fresh`.
    """

    columns: Mapping[str, Column]
    trained: Segment
    indexed: Segment | None = None
    fresh: Segment | None = None
    listed: Mask | None = None  # which rows are current; None if all are
    # The items that have left `indexed`: the serial of a trained one, and None for a new one.
    withdrawn: Mapping[str, int | None] = field(default_factory=dict)
    new_serials: int = 0  # how many have been given

    def __post_init__(self) -> None:
        self.posted = [segment for segment in (self.indexed, self.fresh) if segment]
        self.segments = [self.trained, *self.posted]
        self.split = len(self.trained)  # the first row after the trained items, and the first new serial
        self.size = self.segments[-1].stop
        self.label = next((name for name, column in self.columns.items() if column.role == "label"), None)
        self.vector_columns = {name for name, column in self.columns.items() if column.type == "vector"}
        self.passing = lru_cache(_FILTERS_REMEMBERED)(_masks(self.segments, self.listed))
        self._readers: dict[str | None, Reader] = {}
        # Where ids are looked up. A later table overrides an earlier one.
        self._rows_of: list[Mapping[str, int | None]] = [segment.row_of for segment in self.segments]
        if self.withdrawn:
            self._rows_of.insert(2, self.withdrawn)

    def with_changes(
        self, changed: Sequence[str], arrived: Segment, columns: Iterable[Column]
    ) -> "Catalogue":
        """Without the `changed` items as they were, and with those that have `arrived`."""
        start = (self.indexed or self.trained).stop
        parts = [(arrived, np.ones(len(arrived), bool))]
        serials = []
        new_serials = self.new_serials
        for item in arrived.ids:
            if (row := self.remembered([item])[0]) is None:
                serials.append(self.split + new_serials)
                new_serials += 1
            else:
                home = self.segment_of(row)
                serials.append(int(home.serials[row - home.start]))
        arrived.serials = np.array(serials, np.int64)
        listed = np.ones(self.size, bool) if self.listed is None else self.listed.copy()
        rows = self.rows(changed)
        listed[rows] = False
        if self.fresh:
            parts.append((self.fresh, listed[start:]))
        fresh = Segment.merged(parts, start, self.trained.location_columns)
        were_indexed = np.array([row for row in rows if self.split <= row < start])
        withdrawn = {item: self.trained.row_of.get(item) for item in self.ids(were_indexed)}
        return replace(
            self,
            columns={column.name: column for column in columns},
            fresh=fresh,
            listed=_listed(listed[:start], len(fresh)),
            withdrawn={**self.withdrawn, **withdrawn},
            new_serials=new_serials,
        )

    @property
    def unmerged(self) -> int:
        """How many changes `merged` would take in."""
        return len(self.fresh or ()) + len(self.withdrawn)

    def merged(self) -> "Catalogue":
        """The same items, with all that were posted in `indexed`."""
        listed = np.ones(self.size, bool) if self.listed is None else self.listed
        parts = [(segment, listed[segment.start : segment.stop]) for segment in self.posted]
        indexed = Segment.merged(parts, self.split, self.trained.location_columns)
        return replace(
            self,
            indexed=indexed,
            fresh=None,
            listed=_listed(listed[: self.split], len(indexed)),
            withdrawn={},
        )

    def segment_of(self, row: int) -> Segment:
        return next(segment for segment in self.segments if row < segment.stop)

    def row(self, item_id: str) -> int | None:
        rows = self.rows([item_id])
        return rows[0] if rows else None

    def rows(self, item_ids: Iterable[str]) -> list[int]:
        """The rows of those ids that are current."""
        return [row for row in self._listed_rows(list(item_ids)) if row is not None]

    def absent(self, item_ids: Sequence[str]) -> list[str]:
        """Those ids that are not current."""
        return [item for item, row in zip(item_ids, self._listed_rows(item_ids), strict=True) if row is None]

    def _listed_rows(self, item_ids: Sequence[str]) -> list[int | None]:
        if self.listed is None:
            return self.remembered(item_ids)
        listed = self.listed.data
        return [row if row is not None and listed[row] else None for row in self.remembered(item_ids)]

    def remembered(self, item_ids: Sequence[str]) -> list[int | None]:
        """The rows of a history's items, or None. A withdrawn trained item keeps its row, to count there."""
        rows: Iterable[int | None] = map(self.trained.row_of.get, item_ids)
        for row_of in self._rows_of[1:]:
            rows = map(row_of.get, item_ids, rows)
        return list(rows)

    def serials(self, rows: Rows) -> Rows:
        """The serials of the items at these rows."""
        return self._serials[rows] if self.posted else rows

    def current_rows(self, serials: Rows) -> Rows:
        """The rows of the items with these serials: the same array, if none of them has been posted."""
        if not self.posted or serials.max(initial=-1) < self._first_posted_serial:
            return serials
        return self._row_of_serial.take(serials)

    def trained_rows(self, serials: Rows) -> Rows:
        """`current_rows`, where all are trained items. It is quicker while none of those has been posted."""
        return serials if self._first_posted_serial >= self.split else self.current_rows(serials)

    @cached_property
    def _first_posted_serial(self) -> int:
        return min((int(segment.serials.min()) for segment in self.posted), default=self.split)

    @cached_property
    def _row_of_serial(self) -> Rows:
        rows = np.arange(self.split + self.new_serials)
        for segment in self.posted:
            rows[segment.serials] = np.arange(segment.start, segment.stop)
        return rows

    def listed_serials(self) -> Mask:
        """Whether each serial is a current item's, and last an entry for -1."""
        listed = np.zeros(self.split + self.new_serials + 1, bool)
        listed[: self.split] = True if self.listed is None else self.listed[: self.split]
        for segment in self.posted:
            current = slice(None) if self.listed is None else self.listed[segment.start : segment.stop]
            listed[segment.serials[current]] = True
        return listed

    def ids(self, rows: Rows) -> list[str]:
        return self.values("item_id", rows)

    def values(self, name: str | None, rows: Rows) -> list[Any]:
        return list(map(self.reader(name), rows.tolist()))

    def reader(self, name: str | None) -> Reader:
        """A quick way to one column's value at a row. The name None gives None for every item."""
        if name not in self._readers:
            column = name or ""
            if self.posted and self.size <= SMALL:
                read: Reader = list(chain.from_iterable(s.cells(column) for s in self.segments)).__getitem__
            else:
                read = _end_to_end([(segment.start, segment.reader(column)) for segment in self.segments])
            is_list = column in self.columns and self.columns[column].type in ("list", "vector")
            self._readers[name] = _copying(read) if is_list else read
        return self._readers[name]

    def fields(self, names: Sequence[str], rows: Rows) -> list[dict[str, Value]]:
        """Each item's current values of the columns that a query's `fields` names."""
        columns = {}
        for n, name in enumerate(names):
            column = item_column(self.columns, name, f"fields.{n}")
            columns[name] = [shown_value(column, value) for value in self.values(name, rows)]
        return [{name: values[n] for name, values in columns.items()} for n in range(len(rows))]

    def vectors(self, rows: Rows | slice) -> Floats:
        return _exact_if_gathered(self.stored_vectors, rows)

    def features(self, rows: Rows | slice) -> Floats:
        return _exact_if_gathered(self._features, rows)

    def confidence(self, rows: Rows | slice) -> Floats:
        return (
            self._confidence[rows] if isinstance(rows, slice) else self._confidence[rows].astype(np.float64)
        )

    @cached_property
    def listed_share(self) -> float:
        return 1.0 if self.listed is None else max(int(np.count_nonzero(self.listed)), 1) / self.size

    @cached_property
    def points(self) -> Stacked:
        """[items, 3]: each one's point on the unit sphere; NaN for an item without a location."""
        return Stacked([segment.locations.points for segment in self.segments])

    def words(self, row: int) -> dict[int, float]:
        """The weights of an item's words, by their codes in the vocabulary."""
        segment = self.trained if row < self.split else self.segment_of(row)
        starts, codes, weights = segment.word_cells
        start = starts[row - segment.start]
        stop = starts[row - segment.start + 1]
        return dict(zip(codes[start:stop], weights[start:stop], strict=True))

    def id_order(self, rows: Rows) -> Floats | Rows:
        """Numbers that sort as these rows' ids do."""
        if not self.posted:
            return rows
        return np.where(rows < self.split, rows, self.posted_order.take(rows - self.split, mode="clip"))

    @cached_property
    def posted_order(self) -> Floats:
        """[posted items]: numbers that sort among the trained rows as the ids do.

        Each is a fraction above the number of the id that comes just before it in the earlier segments.
        """
        orders = list[Floats]()
        step = 1.0
        for segment in self.posted:
            floor = segment.ids_before(self.trained) - 1.0
            if orders:
                before = segment.ids_before(self.posted[0]) - 1
                floor = np.where(before < 0, floor, np.maximum(floor, orders[0][before]))
            step /= len(segment) + 1
            orders.append(floor + step * np.arange(1, len(segment) + 1))
        return np.concatenate([np.zeros(0), *orders])

    @cached_property
    def stored_vectors(self) -> Stacked:
        return Stacked([segment.vectors for segment in self.segments])

    @cached_property
    def _features(self) -> Stacked:
        return Stacked([segment.features for segment in self.segments])

    @cached_property
    def _confidence(self) -> Stacked:
        return Stacked([segment.confidence for segment in self.segments])

    @cached_property
    def _serials(self) -> Stacked:
        return Stacked([segment.serials for segment in self.segments])


def _exact_if_gathered(arrays: Stacked, rows: Rows | slice) -> Floats:
    """Rows come in double precision, and a slice as it is stored."""
    return arrays[rows] if isinstance(rows, slice) else arrays.doubles(rows)


def _end_to_end(readers: Sequence[tuple[int, Reader]]) -> Reader:
    """One reader of rows, from each segment's start and reader. There are three segments at most."""
    if len(readers) == 1:
        return readers[0][1]
    _, read_first = readers[0]
    second_start, read_second = readers[1]
    last_start, read_last = readers[-1]

    def read(row: int) -> Any:
        if row < second_start:
            return read_first(row)
        if row < last_start:
            return read_second(row - second_start)
        return read_last(row - last_start)

    return read


def _copying(read: Reader) -> Reader:
    """A reader that copies each list, since the caller may change what it is given."""
    return lambda row: (cell := read(row)) and cell[:]


def _listed(earlier: Mask, later: int) -> Mask | None:
    """The mask of current rows, after so many `later` ones are added."""
    return None if earlier.all() else np.concatenate([earlier, np.ones(later, bool)])


def _masks(segments: Sequence[Segment], listed: Mask | None) -> Callable[[Alternatives], Mask]:
    """Holds no reference to the catalogue, so a replaced one is freed without waiting for the collector."""

    def passing(alternatives: Alternatives) -> Mask:
        mask = np.zeros(segments[-1].stop, bool)
        for conditions in alternatives:
            mask |= np.concatenate([segment.filterable.passing(conditions) for segment in segments])
        return mask if listed is None else mask & listed

    return passing
