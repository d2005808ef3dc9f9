"""What a recommendation needs to know about a stored user."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from causpref.data.columns import Value
from causpref.data.history import StoredEvents
from causpref_service.storage.database import Database
from causpref_service.storage.histories import MOST_UNSUMMARISED, Summary, read_summaries
from causpref_service.storage.users import digest, read_features


@dataclass(frozen=True)
class StoredProfile:
    features: dict[str, Value]
    history: StoredEvents  # oldest first: the model's rule says what each event is worth
    last_event: int  # the id of the last event that it has
    latest_time: float  # of any of its events
    appended: int = 0  # events, since it was read whole

    @classmethod
    def of(cls, features: dict[str, Value], summary: Summary) -> "StoredProfile":
        return cls(features, StoredEvents(summary.entries), summary.last_event, summary.highest[0])

    def followed_by(self, rows: Sequence[Any]) -> "StoredProfile | None":
        """With rows of `histories.FIELDS` that arrived since.

        None if it must be read whole again: an event came late, or a new summary would be shorter.
        """
        if not rows:
            return self
        times = [self.latest_time, *(row[1] for row in rows)]
        appended = self.appended + len(rows)
        if appended > MOST_UNSUMMARISED or None in times or times != sorted(times):
            return None
        history = self.history.followed_by((*row[:5], 1) for row in rows)
        return replace(
            self, history=history, last_event=rows[-1][6], latest_time=times[-1], appended=appended
        )


def load_profiles(database: Database, ids: Sequence[str]) -> dict[str, StoredProfile]:
    """Those of `ids` that are stored."""
    with database.reading() as connection:
        return read_profiles(connection, [user_id for user_id in ids if "\0" not in user_id])


def read_profiles(connection: Connection, ids: Sequence[str]) -> dict[str, StoredProfile]:
    values = read_features(connection, ids)
    summaries = read_summaries(connection, list(values))
    return {user: StoredProfile.of(values[user], summaries.get(user) or Summary()) for user in values}


def cache_key(user_id: str) -> str:
    """Of a user's history in Redis."""
    return f"user:{digest(user_id)}"
