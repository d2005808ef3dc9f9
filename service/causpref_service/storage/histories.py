"""Stored users' histories. A long one is read as a summary and the few events that have come since.

A summary has the latest events as they are, and one entry for each group of like events before them, which
changes no score. So its size follows the items that a user has met, and not how often they met them.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import orjson
from sqlalchemy import Connection, Row, Text, bindparam, func, select

from causpref.query import RECENT_EVENTS, Event
from causpref_service.storage.database import Database, Lock, in_batches, put_rows, take_lock, try_sharing
from causpref_service.storage.ordering import EARLIEST, Key, sort_keys
from causpref_service.storage.tables import events, users
from causpref_service.storage.tables import history_summaries as summaries

MOST_UNSUMMARISED = 1_000  # events of one user
DETAILED = 2 * RECENT_EVENTS  # of each kind; twice, since a model passes over items that it does not know

IDS = bindparam("ids", expanding=True, type_=Text)
SUMMARIES = select(summaries.c.user_id, summaries.c.summary).where(summaries.c.user_id.in_(IDS))
SUMMARISED = select(summaries.c.last_event).where(summaries.c.user_id == users.c.user_id).correlate(users)
IS_LATER = (events.c.user_id == users.c.user_id) & (
    events.c.id > func.coalesce(SUMMARISED.scalar_subquery(), 0)
)
FIELDS = events.c["item_id", "timestamp", "event", "rating", "weight", "position"]  # that a summary adds
LATER_EVENTS = (
    select(*FIELDS, *events.c["id", "user_id"])
    .join_from(users, events, IS_LATER)
    .where(users.c.user_id.in_(IDS))
    .order_by(events.c.id)
)
OVERDUE = select(users.c.user_id).where(
    select(func.count()).select_from(events).where(IS_LATER).scalar_subquery() > MOST_UNSUMMARISED
)


@dataclass
class Summary:
    entries: list[list[Any]] = field(default_factory=list)  # an `Event`'s fields, then its sort key; in order
    highest: Key = EARLIEST

    def add(self, rows: Sequence[Any]) -> None:
        keys, self.highest = sort_keys(map(itemgetter(1, 5), rows), self.highest)
        self.entries += [[*row[:5], 1, *key] for row, key in zip(rows, keys, strict=True)]
        self.entries.sort(key=itemgetter(6, 7))

    def collapse(self) -> None:
        """Each group of like events takes the place of its latest.

        Which kinds of event teach anything is for a model's rule to say, so the latest of every kind stay.
        """
        kept = []
        kinds = Counter[tuple[object, ...]]()
        groups: dict[tuple[object, ...], list[Any]] = {}
        for entry in reversed(self.entries):
            item_id, _, event, rating, weight, repeats = entry[:6]
            kinds[kind := (event, rating, weight == 0)] += 1
            group = (
                entry
                if kinds[kind] <= DETAILED
                else groups.setdefault((item_id, event, rating, weight), entry)
            )
            if group is entry:
                kept.append(entry)
            else:
                group[5] += repeats
        self.entries = kept[::-1]


def read_histories(connection: Connection, ids: Sequence[str]) -> dict[str, list[Event]]:
    """Oldest first, for those of `ids` that have events."""
    return {
        user_id: [Event._make(entry[:6]) for entry in summary.entries]
        for some in in_batches(ids)
        for user_id, summary in _read(connection, some)[0].items()
    }


def summarise_overdue(connection: Connection, ids: Sequence[str]) -> None:
    """The caller has locked these users' rows, so only an import could still add events with lower ids."""
    overdue = _overdue(connection, ids)
    if not overdue or not try_sharing(connection, Lock.IMPORT):
        return
    found, last_events = _read(connection, overdue)
    for user_id, last_event in last_events.items():
        found[user_id].collapse()
        row = {"user_id": user_id, "last_event": last_event, "summary": orjson.dumps(found[user_id]).decode()}
        put_rows(connection, summaries, [row], "last_event", "summary")


def summarise_long_histories(database: Database, ids: Sequence[str] | None = None) -> None:
    """Of these users, or of all. Each has a short transaction, so that feedback goes on meanwhile."""
    with database.reading() as connection:
        overdue = connection.scalars(OVERDUE).all() if ids is None else _overdue(connection, ids)
    for user_id in overdue:
        with database.writing(patient=True) as connection:
            take_lock(connection, Lock.ERASURE, shared=True)
            connection.execute(select(users.c.stamp).where(users.c.user_id == user_id).with_for_update())
            summarise_overdue(connection, [user_id])


def _overdue(connection: Connection, ids: Sequence[str]) -> list[str]:
    among = OVERDUE.where(users.c.user_id.in_(IDS))
    return [user_id for some in in_batches(ids) for user_id in connection.scalars(among, {"ids": some})]


def _read(connection: Connection, ids: Sequence[str]) -> tuple[dict[str, Summary], dict[str, int]]:
    """Each user's summary with their later events added, and the id of the last of those."""
    stored = connection.execute(SUMMARIES, {"ids": ids}).all()
    found = {user_id: Summary(**orjson.loads(summary)) for user_id, summary in stored}
    later: dict[str, list[Row[Any]]] = defaultdict(list)
    for row in connection.execute(LATER_EVENTS, {"ids": ids}).all():
        later[row[7]].append(row)
    for user_id, rows in later.items():
        found.setdefault(user_id, Summary()).add(rows)
    return found, {user_id: rows[-1].id for user_id, rows in later.items()}
