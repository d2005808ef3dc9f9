"""Stored users' histories. A long one is read as a summary and the few events that have come since.

A summary has the latest events as they are, one entry for each group of like events before them, and only the
latest impressions. That changes no score. So its size follows the items that a user has chosen, and not how
often they chose them or how much they were shown.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import itemgetter
from typing import Any, get_args

import orjson
from sqlalchemy import Connection, Row, Text, bindparam, func, select

from causpref.data.dataset import Default, PositiveRule
from causpref.data.history import MOST_IMPRESSIONS
from causpref.query import RECENT_EVENTS
from causpref_service.storage.database import Database, Lock, in_batches, put_rows, take_lock, try_sharing
from causpref_service.storage.ordering import EARLIEST, Key, sort_keys
from causpref_service.storage.state import read_rule
from causpref_service.storage.tables import events, users
from causpref_service.storage.tables import history_summaries as summaries

MOST_UNSUMMARISED = 1_000  # events of one user
CHECKS = 5  # how often, on average, feedback counts a user's events while they gather that many
DETAILED = 2 * RECENT_EVENTS  # of each kind; twice, since a model passes over items that it does not know

IDS = bindparam("ids", expanding=True, type_=Text)
SUMMARIES = select(summaries).where(summaries.c.user_id.in_(IDS))
SUMMARISED = select(summaries.c.last_event).where(summaries.c.user_id == users.c.user_id).correlate(users)
IS_LATER = (events.c.user_id == users.c.user_id) & (
    events.c.id > func.coalesce(SUMMARISED.scalar_subquery(), 0)
)
FIELDS = events.c["item_id", "timestamp", "event", "rating", "weight", "position", "id"]  # for `Summary.add`
LATER_EVENTS = (
    select(*FIELDS, events.c.user_id)
    .join_from(users, events, IS_LATER)
    .where(users.c.user_id.in_(IDS))
    .order_by(events.c.id)
)
OVERDUE = select(users.c.user_id).where(
    select(func.count()).select_from(events).where(IS_LATER).scalar_subquery() > MOST_UNSUMMARISED
)
OVERDUE_AMONG = OVERDUE.where(users.c.user_id.in_(IDS))


@dataclass
class Summary:
    entries: list[list[Any]] = field(default_factory=list)  # an `Event`'s fields, then its sort key; in order
    highest: Key = EARLIEST
    last_event: int = 0  # the id of the last to arrive

    def add(self, rows: Sequence[Any]) -> None:
        """Rows of `FIELDS`, in order of arrival."""
        keys, self.highest = sort_keys(map(itemgetter(1, 5), rows), self.highest)
        self.entries += [[*row[:5], 1, *key] for row, key in zip(rows, keys, strict=True)]
        self.entries.sort(key=itemgetter(6, 7))
        if rows:
            self.last_event = rows[-1][6]

    def collapse(self, rule: PositiveRule) -> None:
        """Forget the older impressions, and put each group of like events in the place of its latest.

        Which other kinds of event teach anything is for a model's rule to say, so the latest of each stay.
        """
        is_impression = cache(rule.is_impression)
        kept = []
        impressions = 0
        kinds = Counter[tuple[object, ...]]()
        groups: dict[tuple[object, ...], list[Any]] = {}
        for entry in reversed(self.entries):
            item_id, _, event, rating, weight, repeats = entry[:6]
            if is_impression(rating, event, weight):
                impressions += 1
                if impressions <= MOST_IMPRESSIONS:
                    kept.append(entry)
                continue
            kind = (event, rating, weight == 0)
            kinds[kind] += 1
            group = (item_id, event, rating, weight)
            if kinds[kind] <= DETAILED or groups.setdefault(group, entry) is entry:
                kept.append(entry)
            else:
                groups[group][5] += repeats
        self.entries = kept[::-1]


def read_summaries(connection: Connection, ids: Sequence[str]) -> dict[str, Summary]:
    """For those of `ids` that have events: the stored summary, if any, with the later events added."""
    found = defaultdict[str, Summary](Summary)
    later = defaultdict[str, list[Row[Any]]](list)
    for some in in_batches(ids):
        for row in connection.execute(SUMMARIES, {"ids": some}).all():
            found[row.user_id] = Summary(**orjson.loads(row.summary), last_event=row.last_event)
        for row in connection.execute(LATER_EVENTS, {"ids": some}).all():
            later[row[7]].append(row)
    for user_id, rows in later.items():
        found[user_id].add(rows)
    return dict(found)


def summarise_now_and_then(connection: Connection, added: Mapping[str, int]) -> None:
    """After feedback, by user. Counting a user's events costs more than adding one, so it is done by lot."""
    drawn = [user for user, count in added.items() if random.random() * MOST_UNSUMMARISED < CHECKS * count]
    summarise_overdue(connection, drawn)


def summarise_overdue(connection: Connection, ids: Sequence[str]) -> None:
    """The caller has locked these users' rows, so only an import could still add events with lower ids."""
    overdue = _overdue(connection, ids)
    if not overdue or not try_sharing(connection, Lock.IMPORT):
        return
    rule = read_rule(connection).model_copy(update={"defaults": get_args(Default)})
    for user_id, summary in read_summaries(connection, overdue).items():
        summary.collapse(rule)
        text = orjson.dumps({"entries": summary.entries, "highest": summary.highest}).decode()
        row = {"user_id": user_id, "last_event": summary.last_event, "summary": text}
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
    return [user for some in in_batches(ids) for user in connection.scalars(OVERDUE_AMONG, {"ids": some})]
