"""Counts of the lists that were served, and of those that converted."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select

from causpref_service.storage.database import put_rows, upsert
from causpref_service.storage.tables import converted_lists, list_counts

GROUP = ("day", "version", "placement")
SETTLED = ""  # the writer of the conversions of lists whose ids have expired
CONVERTED = select(*converted_lists.c[GROUP], func.count().label("converted")).group_by(
    *converted_lists.c[GROUP]
)


class ListGroup(NamedTuple):
    day: int
    version: str
    placement: str


def write_served(connection: Connection, writer: str, totals: Mapping[ListGroup, int]) -> None:
    """Running totals, so a write that is repeated after a lost answer counts nothing twice."""
    rows = [group._asdict() | {"writer": writer, "served": n, "converted": 0} for group, n in totals.items()]
    put_rows(connection, list_counts, rows, "served")


def convert_lists(connection: Connection, lists: Collection[tuple[ListGroup, str]]) -> list[ListGroup]:
    """Takes each list's group and serial. Gives the groups of those that had not converted before."""
    rows = [group._asdict() | {"serial": serial} for group, serial in sorted(lists)]  # so none deadlock
    insert = upsert(connection, converted_lists).on_conflict_do_nothing().returning(*converted_lists.c[GROUP])
    return [ListGroup(*row) for row in connection.execute(insert, rows)] if rows else []


def read_counts(connection: Connection, first_day: int) -> dict[ListGroup, tuple[int, int]]:
    """Lists served and lists converted."""
    sums = select(*list_counts.c[GROUP], func.sum(list_counts.c.served), func.sum(list_counts.c.converted))
    sums = sums.where(list_counts.c.day >= first_day).group_by(*list_counts.c[GROUP])
    counts = {ListGroup(*row[:3]): (int(row[3]), int(row[4])) for row in connection.execute(sums)}
    for *group, recent in connection.execute(CONVERTED.where(converted_lists.c.day >= first_day)):
        served, settled = counts.get(ListGroup(*group), (0, 0))
        counts[ListGroup(*group)] = served, settled + recent
    return {group: (max(pair), pair[1]) for group, pair in counts.items()}  # a list that converted was served


def expire_lists(connection: Connection, *, settled_before: int, kept_from: int) -> None:
    """Reduce converted lists to their counts, and drop old counts. The caller holds `Lock.RESULTS`."""
    is_settled = converted_lists.c.day < settled_before
    insert = upsert(connection, list_counts)
    add = insert.on_conflict_do_update(
        index_elements=list_counts.primary_key,
        set_={"converted": list_counts.c.converted + insert.excluded.converted},
    )
    for row in connection.execute(CONVERTED.where(is_settled)).mappings().all():
        connection.execute(add, {**row, "writer": SETTLED, "served": 0})
    connection.execute(delete(converted_lists).where(is_settled))
    connection.execute(delete(list_counts).where(list_counts.c.day < kept_from))
