"""Every user's events in one array, and the windows cut from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import scipy.sparse as sp
from numpy.typing import NDArray

from causpref.data.dataset import Dataset

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

RARE_REPEATS = 0.01


@dataclass(frozen=True)
class Histories:
    """User u's items, oldest first, are `items[indptr[u]:indptr[u + 1]]`. An *event* indexes `items`."""

    indptr: Ints
    items: Ints
    catalogue: int

    @classmethod
    def of(cls, dataset: Dataset) -> "Histories":
        """The positive events. Users and items are numbered by their rows in the data set's tables."""
        events = dataset.events.filter(dataset.rule.mask(dataset.events))
        users, items = _rows(events["user_id"], dataset.users), _rows(events["item_id"], dataset.items)
        indptr = np.concatenate([[0], np.cumsum(np.bincount(users, minlength=dataset.users.height))])
        return cls(indptr, items[np.argsort(users, kind="stable")], dataset.items.height)

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.indptr)

    @cached_property
    def transitions(self) -> int:
        """How many events follow another of the same user."""
        return int(np.maximum(self.lengths - 1, 0).sum())

    @cached_property
    def repeats(self) -> bool:
        """Whether users come back to items often enough for that to be worth predicting."""
        return len(self.items) - self._first_events.nnz > RARE_REPEATS * len(self.items)

    def select(self, users: Ints, lengths: Ints | None = None) -> "Histories":
        """These users' histories, or only the first `lengths` events of each."""
        lengths = self.lengths[users] if lengths is None else lengths
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        return Histories(indptr, self.items[_ranges(self.indptr[users], lengths)], self.catalogue)

    def users_of(self, events: Ints) -> Ints:
        return np.searchsorted(self.indptr, events, side="right") - 1

    def seen_before(self, events: Ints, items: Ints) -> Flags:
        """[events, items]: whether the event's user had met the item earlier."""
        users, inverse = np.unique(self.users_of(events), return_inverse=True)
        first = self._first_events[users][:, items].toarray()
        first[first == 0] = np.iinfo(first.dtype).max
        seen: Flags = first[inverse] <= events.astype(first.dtype)[:, None]
        return seen

    def packed_windows(self, window: int, rng: np.random.Generator) -> Ints:
        """[windows, window] events that have a successor: shuffled users end to end, with no padding."""
        users = rng.permutation(len(self.lengths))
        events = _ranges(self.indptr[users], np.maximum(self.lengths[users] - 1, 0))
        events = np.roll(events, rng.integers(window))
        return rng.permutation(np.resize(events, (-(-len(events) // window), window)))

    def windows_before(self, events: Ints, window: int) -> Ints:
        """[events, window]: what preceded each event. A short history repeats its first event on the left."""
        first = self.indptr[self.users_of(events)]
        windows: Ints = np.maximum(events[:, None] + np.arange(-window, 0), first[:, None])
        return windows

    @cached_property
    def _first_events(self) -> "sp.csr_array[np.signedinteger]":
        """[users, items]: one more than the event at which the user first met the item."""
        users = np.repeat(np.arange(len(self.lengths)), self.lengths)
        _, first = np.unique(users * self.catalogue + self.items, return_index=True)
        values = first.astype(np.int32) + 1 if len(self.items) < 2**31 - 1 else first + 1
        return sp.csr_array(
            (values, (users[first], self.items[first])), shape=(len(self.lengths), self.catalogue)
        )


def history_starts(windows: Ints) -> Flags:
    """Where in each window an event does not follow from the one to its left."""
    return np.not_equal(np.diff(windows, axis=1, prepend=-2), 1)


def _ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `starts[i] : starts[i] + lengths[i]`, joined."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def _rows(ids: pl.Series, table: pl.DataFrame) -> Ints:
    return ids.cast(pl.Enum(table[ids.name])).to_physical().to_numpy().astype(np.int64)
