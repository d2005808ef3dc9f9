"""Counters that order writes, and the small facts that the store remembers."""

from collections.abc import Sequence
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, select, update

from causpref.data.columns import Column
from causpref.data.dataset import PositiveRule
from causpref_service.storage.database import put_rows
from causpref_service.storage.tables import counters, facts

Counter = Literal["data", "imports", "registry", "rewrites"]  # the last: stored events were erased or changed
Side = Literal["user", "item", "context"]
COUNTERS = select(counters)
FACT = select(facts.c.value).where(facts.c.name == bindparam("name"))


def advance(connection: Connection, name: Counter) -> int:
    """The counter's next value.

    Its row stays locked until the transaction ends. So writers take turns, and values commit in
    order, as those of a sequence would not: "rows after the last revision seen" skips nothing.
    """
    step = update(counters).where(counters.c.name == name).values(value=counters.c.value + 1)
    return int(connection.execute(step.returning(counters.c.value)).scalar_one())


def read_counters(connection: Connection) -> dict[Counter, int]:
    return dict(connection.execute(COUNTERS).all())


def recall(connection: Connection, name: str) -> Any:
    return connection.scalar(FACT, {"name": name})


def remember(connection: Connection, name: str, value: object) -> None:
    put_rows(connection, facts, [{"name": name, "value": value}], "value")


def read_columns(connection: Connection, side: Side) -> tuple[Column, ...]:
    return tuple(map(Column.model_validate, recall(connection, f"{side}_columns") or ()))


def rival_names(connection: Connection, side: Side) -> set[str]:
    """Requests send user features and context side by side, so a name belongs to one of the two."""
    if side == "item":
        return set()
    return {column.name for column in read_columns(connection, "context" if side == "user" else "user")}


def write_columns(connection: Connection, side: Side, columns: Sequence[Column]) -> None:
    remember(connection, f"{side}_columns", [column.model_dump(mode="json") for column in columns])


def read_rule(connection: Connection) -> PositiveRule:
    return PositiveRule.model_validate(recall(connection, "rule") or {})


def amend_rule(connection: Connection, stated: PositiveRule) -> None:
    """The tests that `stated` makes replace the remembered ones; the others stay."""
    remembered = read_rule(connection).model_dump(mode="json")
    remember(connection, "rule", remembered | stated.model_dump(mode="json", exclude_none=True))
