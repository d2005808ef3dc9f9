"""Counts of the lists that were served and of those that converted, and the money credited to them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select

from causpref_service.storage.database import put_rows, upsert
from causpref_service.storage.tables import converted_lists, list_counts

GROUP = ("day", "version", "placement")
SHARED = ""  # the writer of the row that holds a group's value, and the conversions of its expired lists
CONVERTED = select(*converted_lists.c[GROUP], func.count().label("converted")).group_by(
    *converted_lists.c[GROUP]
)


class ListGroup(NamedTuple):
    day: int
    version: str
    placement: str


class ListTotals(NamedTuple):
    served: int = 0
    converted: int = 0
    value: float = 0.0


def write_served(connection: Connection, writer: str, totals: Mapping[ListGroup, int]) -> None:
    """Running totals, so a write that is repeated after a lost answer counts nothing twice."""
    rows = [group._asdict() | {"writer": writer, "served": n, "converted": 0} for group, n in totals.items()]
    put_rows(connection, list_counts, rows, "served")


def convert_lists(connection: Connection, lists: Collection[tuple[ListGroup, str]]) -> list[ListGroup]:
    """Takes each list's group and serial. Gives the groups of those that had not converted before."""
    rows = [group._asdict() | {"serial": serial} for group, serial in sorted(lists)]  # so none deadlock
    insert = upsert(connection, converted_lists).on_conflict_do_nothing().returning(*converted_lists.c[GROUP])
    return [ListGroup(*row) for row in connection.execute(insert, rows)] if rows else []


def add_values(connection: Connection, values: Mapping[ListGroup, float]) -> None:
    _add_to_shared_rows(connection, "value", values)


def read_totals(connection: Connection, first_day: int) -> dict[ListGroup, ListTotals]:
    group_columns = list_counts.c[GROUP]
    sums = (func.sum(list_counts.c[name]) for name in ListTotals._fields)
    query = select(*group_columns, *sums).where(list_counts.c.day >= first_day).group_by(*group_columns)
    totals = {
        ListGroup(*group): ListTotals(int(served), int(converted), value)
        for *group, served, converted, value in connection.execute(query)
    }
    for *group, recent in connection.execute(CONVERTED.where(converted_lists.c.day >= first_day)):
        settled = totals.get(ListGroup(*group), ListTotals())
        totals[ListGroup(*group)] = settled._replace(converted=settled.converted + recent)
    # A list that was credited was served, even if its process has not stored that yet.
    return {
        group: each._replace(served=max(each.served, each.converted, 1)) for group, each in totals.items()
    }


def expire_lists(connection: Connection, *, settled_before: int, kept_from: int) -> None:
    """Reduce converted lists to their counts, and drop old counts. The caller holds `Lock.RESULTS`."""
    is_settled = converted_lists.c.day < settled_before
    rows = connection.execute(CONVERTED.where(is_settled))
    _add_to_shared_rows(connection, "converted", {ListGroup(*group): count for *group, count in rows})
    connection.execute(delete(converted_lists).where(is_settled))
    connection.execute(delete(list_counts).where(list_counts.c.day < kept_from))


def _add_to_shared_rows(connection: Connection, column: str, amounts: Mapping[ListGroup, float]) -> None:
    rows = [
        group._asdict() | {"writer": SHARED, "served": 0, "converted": 0} | {column: amount}
        for group, amount in sorted(amounts.items())  # one order for all writers, so none deadlock
    ]
    if rows:
        insert = upsert(connection, list_counts)
        added = {column: list_counts.c[column] + insert.excluded[column]}
        connection.execute(
            insert.on_conflict_do_update(index_elements=list_counts.primary_key, set_=added), rows
        )
