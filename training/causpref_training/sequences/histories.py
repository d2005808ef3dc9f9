"""Every user's events in one array, and the windows cut from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from causpref.arrays import Mask, Rows
from causpref.data.dataset import Dataset
from causpref_training.backtest.questions import LEAST_REPEAT_SHARE
from causpref_training.data.interactions import rows_of


@dataclass(frozen=True)
class Histories:
    """User u's items, oldest first, are `items[indptr[u]:indptr[u + 1]]`. An *event* indexes `items`."""

    indptr: Rows
    items: Rows
    catalogue: int

    @classmethod
    def of(cls, dataset: Dataset) -> "Histories":
        """The positive events. Users and items are numbered by their rows in the data set's tables."""
        events = dataset.events.filter(dataset.rule.resolved(dataset.events).mask(dataset.events))
        users = rows_of(events["user_id"], dataset.users["user_id"])
        items = rows_of(events["item_id"], dataset.items["item_id"])
        indptr = np.concatenate([[0], np.cumsum(np.bincount(users, minlength=dataset.users.height))])
        return cls(indptr, items[np.argsort(users, kind="stable")], dataset.items.height)

    @cached_property
    def lengths(self) -> Rows:
        return np.diff(self.indptr)

    @cached_property
    def item_counts(self) -> Rows:
        return np.bincount(self.items, minlength=self.catalogue)

    @cached_property
    def transitions(self) -> int:
        """How many events follow another of the same user."""
        return int(np.maximum(self.lengths - 1, 0).sum())

    @cached_property
    def repeats(self) -> bool:
        """Whether users come back to items often enough for that to be worth predicting."""
        return len(self.items) - self._first_events.nnz >= LEAST_REPEAT_SHARE * len(self.items)

    def select(self, users: Rows, lengths: Rows | None = None) -> "Histories":
        """These users' histories, or only the first `lengths` events of each."""
        lengths = self.lengths[users] if lengths is None else lengths
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        return Histories(indptr, self.items[_ranges(self.indptr[users], lengths)], self.catalogue)

    def users_of(self, events: Rows) -> Rows:
        return np.searchsorted(self.indptr, events, side="right") - 1

    def seen_before(self, events: Rows, items: Rows) -> Mask:
        """[events, items]: whether the event's user had met the item earlier."""
        users, inverse = np.unique(self.users_of(events), return_inverse=True)
        first = self._first_events[users][:, items].toarray()
        first[first == 0] = np.iinfo(first.dtype).max
        seen: Mask = first[inverse] <= events.astype(first.dtype)[:, None]
        return seen

    def packed_windows(self, window: int, rng: np.random.Generator) -> Rows:
        """[windows, window] events that have a successor: shuffled users end to end, with no padding."""
        users = rng.permutation(len(self.lengths))
        events = _ranges(self.indptr[users], np.maximum(self.lengths[users] - 1, 0))
        events = np.roll(events, rng.integers(window))
        return np.resize(events, (-(-len(events) // window), window))

    def windows_before(self, events: Rows, window: int) -> Rows:
        """[events, window]: what preceded each event. A short history repeats its first event on the left."""
        first = self.indptr[self.users_of(events)]
        windows: Rows = np.maximum(events[:, None] + np.arange(-window, 0), first[:, None])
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


def history_starts(windows: Rows) -> Mask:
    """Where in each window an event does not follow from the one to its left."""
    return np.not_equal(np.diff(windows, axis=1, prepend=-2), 1)


def _ranges(starts: Rows, lengths: Rows) -> Rows:
    """The ranges `starts[i] : starts[i] + lengths[i]`, joined."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
