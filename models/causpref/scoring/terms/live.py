"""A term that follows everyone's feedback, with no retraining."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from causpref.arrays import Rows
from causpref.data.live_events import LiveEvents, user_keys
from causpref.scoring.terms.base import Feedback, Term
from causpref.scoring.terms.event_log import EventLog


class LiveTerm(Term):
    """The same set of events gives the same term, so all replicas agree."""

    since: float  # the checkpoint has counted the events up to this time
    log: EventLog[Any, Any]  # those after it

    @abstractmethod
    def _read(self, events: LiveEvents) -> Any:
        """Those of the events that this term uses, in the columns of its log."""

    @abstractmethod
    def _count(self, log: EventLog[Any, Any]) -> None:
        """Take this log in place of `self.log`. It is called on a copy that no request has yet."""

    @property
    def is_full(self) -> bool:
        return self.log.is_full

    def with_events(self, events: LiveEvents) -> Self:
        return self._with_log(self.log.with_events(self._read(events.at(events.times > self.since))))

    def without_users(self, users: Rows) -> Self:
        return self._with_log(self.log.without_users(users))

    def without_events(self) -> Self:
        return self._with_log(self.log.emptied())

    def replay(self, events: Sequence[Feedback], moments: Iterable[float]) -> Iterator[Self]:
        columns = as_live_events(events)
        term = self
        done = 0
        for moment in moments:
            stop = int(columns.times.searchsorted(moment))
            if stop > done:
                term = term.with_events(columns.at(np.arange(done, stop)))
                done = stop
            yield term

    def _with_log(self, log: EventLog[Any, Any]) -> Self:
        if log is self.log:
            return self
        changed = copy.copy(self)
        changed._count(log)
        return changed


def as_live_events(events: Sequence[Feedback]) -> LiveEvents:
    return LiveEvents(
        times=np.array([event.timestamp for event in events], np.float64),
        users=user_keys(event.user_id for event in events),
        ids=np.array([event.item_id for event in events], object),
        weights=np.array([event.weight for event in events], np.float64),
        slots=np.array([event.slot for event in events], np.int64),
        has_weight=np.array([event.has_weight for event in events], bool),
    )
