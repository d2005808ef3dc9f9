"""Placements: the stored defaults and dated rules of the places where lists are shown."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any

import orjson
from sqlalchemy import Connection, delete, func, select

from causpref.query import seconds
from causpref_service.errors import ConflictError, NotFoundError
from causpref_service.storage.database import now, put_rows
from causpref_service.storage.state import advance
from causpref_service.storage.tables import placements

MOST_PLACEMENTS = 100
NOT_STORED = "new"  # the revision of a name that has no placement
RULE_FIELDS = ("filter", "boost", "pin")

Document = dict[str, Any]


@dataclass(frozen=True)
class Placement:
    """`settings` has `defaults` and `rules`, already checked, and spelled as they were given."""

    name: str
    settings: Document
    updated_at: float = 0.0

    @cached_property
    def revision(self) -> str:
        """A digest of the settings, so it is the same in every home that holds them."""
        return blake2b(orjson.dumps(self.settings, option=orjson.OPT_SORT_KEYS), digest_size=8).hexdigest()

    @cached_property
    def periods(self) -> list[tuple[float, float]]:
        """For each rule, the first moment at which it is in force, and the first at which it no longer is."""
        return [
            (
                seconds(rule["from"]) if "from" in rule else -math.inf,
                seconds(rule["until"]) if "until" in rule else math.inf,
            )
            for rule in self.settings["rules"]
        ]

    @cached_property
    def all_layers(self) -> list[Document]:
        """The defaults, then each rule's fields of a query."""
        rules = self.settings["rules"]
        rule_layers = [{name: rule[name] for name in RULE_FIELDS if name in rule} for rule in rules]
        return [self.settings["defaults"], *rule_layers]

    def rules_in_force(self, timestamp: float | None) -> list[int]:
        """Their positions. None is now."""
        moment = time.time() if timestamp is None else timestamp
        return [n for n, (start, end) in enumerate(self.periods) if start <= moment < end]

    def layers(self, timestamp: float | None) -> list[Document]:
        """The layers of a query that lie under the request's: the defaults, then each rule in force."""
        defaults, *rules = self.all_layers
        return [defaults, *(rules[n] for n in self.rules_in_force(timestamp))]


def all_placements(connection: Connection) -> list[Placement]:
    """By name."""
    rows = sorted(connection.execute(select(placements)), key=lambda row: row.name)
    return [Placement(row.name, orjson.loads(row.settings), row.updated_at) for row in rows]


def find_placement(connection: Connection, name: str) -> Placement | None:
    row = connection.execute(select(placements).where(placements.c.name == name)).one_or_none()
    return None if row is None else Placement(row.name, orjson.loads(row.settings), row.updated_at)


def read_placement(connection: Connection, name: str) -> Placement:
    placement = find_placement(connection, name)
    if placement is None:
        raise NotFoundError(
            f"There is no placement {name!r}. `causpref placements list` or GET /placements lists them."
        )
    return placement


def put_placement(
    connection: Connection, name: str, settings: Document, revision: str | None = None
) -> Placement:
    """Add or replace one. With the `revision` that the editor began from, only if that is still stored."""
    advance(connection, "registry")  # writers take turns, and replicas see that something has changed
    stored = find_placement(connection, name)
    placement = Placement(name, settings, now(connection))
    if stored is not None and stored.revision == placement.revision:
        return stored  # a retry overwrites nothing
    _check_revision(name, stored, revision)
    count = connection.execute(select(func.count()).select_from(placements)).scalar_one()
    if stored is None and count >= MOST_PLACEMENTS:
        raise ConflictError(f"A home holds at most {MOST_PLACEMENTS} placements. Delete one first.")
    row = {"name": name, "settings": orjson.dumps(settings).decode(), "updated_at": placement.updated_at}
    put_rows(connection, placements, [row], "settings", "updated_at")
    return placement


def delete_placement(connection: Connection, name: str, revision: str | None = None) -> None:
    advance(connection, "registry")
    _check_revision(name, read_placement(connection, name), revision)
    connection.execute(delete(placements).where(placements.c.name == name))


def _check_revision(name: str, stored: Placement | None, revision: str | None) -> None:
    if revision is None or revision == (NOT_STORED if stored is None else stored.revision):
        return
    if stored is None:
        cause = "is not stored, and may have been deleted since you read it"
        remedy = "Leave out `revision` to add it."
    else:
        cause = (
            "exists already" if revision == NOT_STORED else "was changed by someone else since you read it"
        )
        remedy = "Read it again and repeat your change, or leave out `revision` to overwrite it."
    raise ConflictError(f"The placement {name!r} {cause}, so nothing has changed. {remedy}")


def export_placements(connection: Connection) -> dict[str, Document]:
    return {placement.name: placement.settings for placement in all_placements(connection)}


def import_placements(connection: Connection, settings_by_name: Mapping[str, Document]) -> list[str]:
    """Add those that are not stored. Gives the names that are stored with other settings, which are kept."""
    advance(connection, "registry")
    stored = export_placements(connection)
    for name, settings in settings_by_name.items():
        if name not in stored:
            put_placement(connection, name, settings)
    return [name for name, settings in settings_by_name.items() if stored.get(name, settings) != settings]
