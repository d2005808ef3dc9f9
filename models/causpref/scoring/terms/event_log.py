"""The events that a live term holds. The result depends only on the set of events, not on how they arrived.

They lie in blocks, by time, each with a summary. New, late or erased events rebuild only the blocks whose
events change, so their cost does not follow the length of the log.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from causpref.arrays import Floats, Mask, Rows
from causpref.retrieval.catalogue import Catalogue

BLOCK_EVENTS = 16_384  # a block holds up to twice as many, and more only if they share one moment
LATEST_EVENTS = 512  # the last block holds up to four times as many, and then passes on all but these


class Columns(Protocol):
    """A named tuple of arrays, with an entry in each for each event. It may have more than these."""

    @property
    def times(self) -> Floats: ...
    @property
    def users(self) -> Rows: ...
    @property
    def ids(self) -> NDArray[Any]: ...  # of the items
    @property
    def rows(self) -> Rows: ...  # the items' `listed_serials`
    def __iter__(self) -> Iterator[Any]: ...
    def _replace(self, *, rows: Rows) -> Self: ...


E = TypeVar("E", bound=Columns)
S = TypeVar("S")


def take(events: E, indices: Rows | Mask | slice) -> E:
    return type(events)(*(column[indices] for column in events))


def concatenate(parts: Sequence[E]) -> E:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def listed_serials(catalogue: Catalogue, ids: Sequence[str]) -> Rows:
    """The serials under which these items are counted; -1 for one that is not listed."""
    rows = np.array([-1 if row is None else row for row in catalogue.remembered(ids)], np.int64)
    is_listed = rows >= 0 if catalogue.listed is None else (rows >= 0) & catalogue.listed[rows]
    return np.where(is_listed, catalogue.serials(rows), -1)


@dataclass(eq=False)
class Block(Generic[E, S]):
    """Events in time order. Those of one moment are never in two blocks."""

    events: E
    summarise: Callable[[E], S]

    def __len__(self) -> int:
        return len(self.events.times)

    @cached_property
    def summary(self) -> S:
        return self.summarise(self.events)

    @cached_property
    def _by_user(self) -> tuple[Rows, Rows]:
        order = self.events.users.argsort()
        return order, self.events.users[order]

    def indices_of(self, users: Rows) -> Rows:
        """Where these distinct users' events are, in time order."""
        order, sorted_users = self._by_user
        starts = sorted_users.searchsorted(users)
        counts = sorted_users.searchsorted(users, "right") - starts
        ends = counts.cumsum()
        if not ends[-1]:
            return ends[:0]
        return np.sort(order[np.arange(ends[-1]) + (starts + counts - ends).repeat(counts)])


@dataclass(frozen=True)
class EventLog(Generic[E, S]):
    """`judge` takes all the events of some users, in any order and with repeats.

    It returns them in time order with what each counts for, and without repeats or events that can never
    count. It must judge no event by a later one, and leave an event out only for others of its `period`.
    """

    judge: Callable[[E], E]
    summarise: Callable[[E], S]
    most_events: int  # the oldest periods are dropped while this many events remain
    period: int  # seconds
    latest: Block[E, S]  # small, since nearly every write changes it
    earlier: tuple[Block[E, S], ...] = ()  # oldest first. It stays the same object until one of them changes
    is_full: bool = False  # whether a period has been dropped, so that older events can change nothing

    @classmethod
    def empty(
        cls, no_events: E, judge: Callable[[E], E], summarise: Callable[[E], S], most_events: int, period: int
    ) -> Self:
        return cls(judge, summarise, most_events, period, Block(no_events, summarise))

    @property
    def blocks(self) -> tuple[Block[E, S], ...]:
        return (*self.earlier, self.latest)

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def emptied(self) -> Self:
        no_events = take(self.latest.events, np.arange(0))
        return replace(self, latest=Block(no_events, self.summarise), earlier=(), is_full=False)

    def with_events(self, more: E) -> Self:
        if self.is_full:
            more = take(more, more.times >= self._start_of_period(0))
        if not len(more.times):
            return self
        users = np.unique(more.users)
        blocks = self.blocks
        found = [block.indices_of(users) for block in blocks]
        stored = [take(block.events, at) for block, at in zip(blocks, found, strict=True) if len(at)]
        judged = self.judge(concatenate([*stored, more]))

        # An event joins the first block that ends no sooner than it happened, or else the latest.
        ends = np.array([block.events.times[-1] for block in self.earlier])
        cuts = [0, *judged.times.searchsorted(ends, "right").tolist(), len(judged.times)]
        first = int(ends.searchsorted(more.times.min()))
        changed = list(blocks[:first])
        for n in range(first, len(blocks)):
            changed.append(self._exchanged(blocks[n], found[n], take(judged, slice(cuts[n], cuts[n + 1]))))
        return self._with_blocks(changed)._trimmed()

    def without_users(self, users: Rows) -> Self:
        """If that leaves a full log short, it is no longer full, and needs its older events again."""
        if not len(users):
            return self
        users = np.unique(users)
        nothing = take(self.latest.events, slice(0))
        log = self._with_blocks([self._exchanged(b, b.indices_of(users), nothing) for b in self.blocks])
        return replace(log, is_full=False) if log.is_full and len(log) < self.most_events else log

    def over(self, catalogue: Catalogue, previous: Catalogue) -> Self:
        """With `rows` as they are in this catalogue. A change of an item's values costs nothing here."""
        is_listed = catalogue.listed_serials()
        if np.array_equal(is_listed, previous.listed_serials()):
            return self
        blocks = []
        for block in self.blocks:
            events = block.events
            rows = events.rows.copy()
            (unlisted,) = (~is_listed[rows]).nonzero()
            rows[unlisted] = listed_serials(catalogue, events.ids[unlisted].tolist())
            is_same = np.array_equal(rows, events.rows)
            blocks.append(block if is_same else Block(events._replace(rows=rows), self.summarise))
        return self._with_blocks(blocks)

    def _exchanged(self, block: Block[E, S], indices: Rows, events: E) -> Block[E, S]:
        """The block with `events` in place of those at `indices`."""
        if len(indices) == len(events.times) and (
            not len(indices) or all(map(np.array_equal, take(block.events, indices), events))
        ):
            return block
        joined = concatenate([block.events, events])
        order = np.delete(np.arange(len(joined.times)), indices)
        return Block(take(joined, order[joined.times[order].argsort(kind="stable")]), self.summarise)

    def _with_blocks(self, blocks: Sequence[Block[E, S]]) -> Self:
        """The log of these blocks, with any that has grown too long divided."""
        if tuple(blocks) == self.blocks:
            return self
        *earlier, latest = blocks
        if len(latest) > 4 * LATEST_EVENTS:
            times = latest.events.times
            if cut := int(times.searchsorted(times[-LATEST_EVENTS])):
                joining = [block.events for block in earlier[-1:]]
                passed = concatenate([*joining, take(latest.events, slice(cut))])
                earlier[-1:] = [Block(passed, self.summarise)]
                latest = Block(take(latest.events, np.arange(cut, len(times))), self.summarise)
        divided = tuple(part for block in earlier if len(block) for part in self._divided(block))
        return replace(self, earlier=self.earlier if divided == self.earlier else divided, latest=latest)

    def _divided(self, block: Block[E, S]) -> list[Block[E, S]]:
        if len(block) <= 2 * BLOCK_EVENTS:
            return [block]
        times = block.events.times
        cuts = np.unique([*times.searchsorted(times[:-BLOCK_EVENTS:BLOCK_EVENTS]), len(times)])
        if len(cuts) == 2:
            return [block]
        # Copies, since a slice would keep the whole in memory.
        return [Block(take(block.events, np.arange(*span)), self.summarise) for span in pairwise(cuts)]

    def _trimmed(self) -> Self:
        """Drop the oldest periods while `most_events` remain, then judge the rest without them."""
        surplus = len(self) - self.most_events
        if surplus <= 0 or (start := self._start_of_period(surplus)) == self._start_of_period(0):
            return self
        events = concatenate([block.events for block in self.blocks])
        kept = self.judge(take(events, events.times >= start))
        return replace(self, earlier=(), is_full=True)._with_blocks([Block(kept, self.summarise)])

    def _start_of_period(self, index: int) -> float:
        """When the period of the log's event at this index began."""
        for block in self.blocks:
            if index < len(block):
                break
            index -= len(block)
        return float(block.events.times[index] // self.period * self.period)
