"""A term that follows everyone's feedback, with no retraining."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

from causpref.arrays import Rows
from causpref.data.live_events import LiveEvents
from causpref.scoring.terms.event_log import EventLog


class LiveTerm(ABC):
    """Mixed into a `Term`. The same set of events gives the same term, so all replicas agree."""

    since: float  # the checkpoint has counted the events up to this time
    log: EventLog[Any, Any]  # those after it

    @abstractmethod
    def _read(self, events: LiveEvents) -> Any:
        """Those of the events that this term uses, in the columns of its log."""

    @abstractmethod
    def _count(self, log: EventLog[Any, Any]) -> None:
        """Take this log in place of `self.log`. It is called on a copy that no request has yet."""

    def with_events(self, events: LiveEvents) -> Self:
        return self._with_log(self.log.with_events(self._read(events.at(events.times > self.since))))

    def without_users(self, users: Rows) -> Self:
        """Without the events of those who have these `user_keys`."""
        return self._with_log(self.log.without_users(users))

    def without_events(self) -> Self:
        return self._with_log(self.log.emptied())

    def _with_log(self, log: EventLog[Any, Any]) -> Self:
        if log is self.log:
            return self
        changed = copy.copy(self)
        changed._count(log)
        return changed
