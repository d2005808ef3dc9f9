"""Crediting feedback to lists, reporting the rates and the money, and forgetting old ones."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import Connection
from typing_extensions import TypedDict

from causpref_service.results.ids import DAY, ServedList
from causpref_service.settings import Settings
from causpref_service.storage.arms import expire_experiments, final_totals
from causpref_service.storage.conversions import (
    ListGroup,
    add_values,
    convert_lists,
    expire_lists,
    read_totals,
)
from causpref_service.storage.database import Database, Lock, now, take_lock
from causpref_service.storage.experiments import Enrolment, enrol

MONEY_DIGITS = 8  # enough for any currency, and it hides the rounding of sums


class ConversionCount(TypedDict):
    """The lists `served` on that day in UTC, and those of them that have `converted` since.

    `value` is that of the events that name one of these lists, and whose item was on it.
    """

    day: str
    version: str
    placement: str | None
    served: int
    converted: int
    rate: float
    value: float


class Conversions(TypedDict):
    conversions: list[ConversionCount]


def credit(connection: Connection, named: Sequence[tuple[ServedList, str]]) -> list[ListGroup]:
    """Takes the lists that positive events name, each with the event's user. Gives the new conversions."""
    shown = [(served, user_id) for served, user_id in named if not served.is_held_out]
    groups = convert_lists(connection, {(served.group, served.serial) for served, _ in shown})
    # An id has only the second. The process that served the list stores the exact time, which is earlier.
    assigned = {
        served.assignment: Enrolment(user_id, first_list_at=served.served_at + 1)
        for served, user_id in shown
        if served.assignment is not None
    }
    enrol(connection, assigned, converted=True)
    return groups


def credit_value(connection: Connection, named: Sequence[tuple[ServedList, str, float]]) -> None:
    """Takes the lists that new events name, each with the event's item and value."""
    values: dict[ListGroup, float] = defaultdict(float)
    for served, item_id, value in named:
        if served.holds(item_id):
            values[served.group] += value
    add_values(connection, values)


def recent_conversions(connection: Connection, days: int) -> Conversions:
    totals = read_totals(connection, int(now(connection)) // DAY - days + 1)
    rows = [
        ConversionCount(
            day=datetime.fromtimestamp(group.day * DAY, UTC).date().isoformat(),
            version=group.version,
            placement=group.placement or None,
            served=served,
            converted=converted,
            rate=converted / served,
            value=round(value, MONEY_DIGITS),
        )
        for group, (served, converted, value) in sorted(totals.items())
    ]
    return Conversions(conversions=rows)


def expire(database: Database, settings: Settings, moment: float) -> None:
    settled = moment - (settings.conversion_window_days + 1) * DAY  # the extra day allows for slow clocks
    kept = min(settled, moment - settings.keep_results_days * DAY)
    with database.reading() as connection:
        totals = final_totals(connection, settled_before=settled)
    with database.writing() as connection:
        take_lock(connection, Lock.RESULTS)
        expire_lists(connection, settled_before=int(settled // DAY), kept_from=int(kept // DAY))
        expire_experiments(connection, totals, kept_from=kept)
