"""Crediting feedback to lists, reporting the rates, and forgetting old ones."""

from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import Connection
from typing_extensions import TypedDict

from causpref_service.results.ids import DAY, ServedList
from causpref_service.settings import Settings
from causpref_service.storage.conversions import ListGroup, convert_lists, expire_lists, read_counts
from causpref_service.storage.database import Database, Lock, now, take_lock
from causpref_service.storage.experiments import enrol, expire_experiments


class ConversionCount(TypedDict):
    """The lists `served` on that day in UTC, and those of them that have `converted` since."""

    day: str
    version: str
    placement: str | None
    served: int
    converted: int
    rate: float


class Conversions(TypedDict):
    conversions: list[ConversionCount]


def credit(connection: Connection, named: Sequence[tuple[ServedList, str]]) -> list[ListGroup]:
    """Takes the lists that positive events name, each with the event's user. Gives the new conversions."""
    groups = convert_lists(connection, {(served.group, served.serial) for served, _ in named})
    assigned = {served.assignment: user_id for served, user_id in named if served.assignment is not None}
    enrol(connection, assigned, converted=True)
    return groups


def recent_conversions(connection: Connection, days: int) -> Conversions:
    counts = read_counts(connection, int(now(connection)) // DAY - days + 1)
    rows = [
        ConversionCount(
            day=datetime.fromtimestamp(group.day * DAY, UTC).date().isoformat(),
            version=group.version,
            placement=group.placement or None,
            served=served,
            converted=converted,
            rate=converted / served,
        )
        for group, (served, converted) in sorted(counts.items())
    ]
    return Conversions(conversions=rows)


def expire(database: Database, settings: Settings, moment: float) -> None:
    settled = moment - (settings.conversion_window_days + 1) * DAY  # the extra day allows for slow clocks
    kept = min(settled, moment - settings.keep_results_days * DAY)
    with database.writing() as connection:
        take_lock(connection, Lock.RESULTS)
        expire_lists(connection, settled_before=int(settled // DAY), kept_from=int(kept // DAY))
        expire_experiments(connection, settled_before=settled, kept_from=kept)
