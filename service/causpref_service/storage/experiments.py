"""Experiments, and the users that each has served."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal, NamedTuple

import orjson
from sqlalchemy import Connection, delete, func, insert, select, update

from causpref_service.errors import NotFoundError
from causpref_service.storage.database import now, put_rows, serial_number, upsert
from causpref_service.storage.tables import experiment_users, experiments

StoppedBy = Literal["request", "promotion", "rollback"]
IS_RUNNING = experiments.c.stopped_at.is_(None)


class Assignment(NamedTuple):
    experiment: int
    draw: int
    treated: bool


class ArmCounts(NamedTuple):
    users: int = 0
    converted: int = 0


@dataclass(frozen=True)
class StoredExperiment:
    id: int
    control: int
    treatment: int
    share: float
    salt: str
    started_at: float
    stopped_at: float | None
    stopped_by: StoppedBy | None
    totals: str | None

    def assign(self, user_id: str) -> Assignment:
        """The same in every process, and independent of any other experiment."""
        draw = int.from_bytes(blake2b(user_id.encode(), key=self.salt.encode(), digest_size=8).digest()) >> 1
        return Assignment(self.id, draw, draw < self.share * 2**63)


def add_experiment(connection: Connection, control: int, treatment: int, share: float) -> StoredExperiment:
    row = insert(experiments).values(
        control=control,
        treatment=treatment,
        share=share,
        salt=secrets.token_hex(16),
        started_at=now(connection),
    )
    return find_experiment(connection, str(connection.scalar(row.returning(experiments.c.id))))


def end_experiment(connection: Connection, stopped_by: StoppedBy) -> None:
    """Whichever is running, if any."""
    ended = update(experiments).where(IS_RUNNING).values(stopped_at=now(connection), stopped_by=stopped_by)
    connection.execute(ended)


def running_experiment(connection: Connection) -> StoredExperiment | None:
    row = connection.execute(select(experiments).where(IS_RUNNING)).one_or_none()
    return None if row is None else StoredExperiment(*row)


def all_experiments(connection: Connection) -> list[StoredExperiment]:
    """Newest first."""
    rows = connection.execute(select(experiments).order_by(experiments.c.id.desc()))
    return [StoredExperiment(*row) for row in rows]


def find_experiment(connection: Connection, name: str) -> StoredExperiment:
    row = connection.execute(select(experiments).where(experiments.c.id == serial_number(name))).one_or_none()
    if row is None:
        raise NotFoundError(
            f"There is no experiment {name!r}. `causpref experiments list` or GET /experiments lists them."
        )
    return StoredExperiment(*row)


def enrol(connection: Connection, user_ids: Mapping[Assignment, str], *, converted: bool) -> None:
    """A conversion may be stored before the list that led to it is, so either makes the row."""
    rows = [
        assignment._asdict() | {"user_id": user_id, "converted": converted}
        for assignment, user_id in sorted(user_ids.items())  # one order for all writers, so none deadlock
    ]
    if converted:
        put_rows(connection, experiment_users, rows, "converted")
    elif rows:
        connection.execute(upsert(connection, experiment_users).on_conflict_do_nothing(), rows)


def arm_counts(connection: Connection, experiment: StoredExperiment) -> tuple[ArmCounts, ArmCounts]:
    """Of the control, then of the treatment."""
    if experiment.totals is not None:
        control, treatment = orjson.loads(experiment.totals)
        return ArmCounts(*control), ArmCounts(*treatment)
    user = experiment_users.c
    counts = select(user.treated, func.count(), func.count().filter(user.converted)).group_by(user.treated)
    rows = connection.execute(counts.where(user.experiment == experiment.id))
    arms = {treated: ArmCounts(users, converted) for treated, users, converted in rows}
    return arms.get(False, ArmCounts()), arms.get(True, ArmCounts())


def expire_experiments(connection: Connection, *, settled_before: float, kept_from: float) -> None:
    """Reduce the users of long-stopped experiments to their counts, and drop old experiments."""
    for experiment in all_experiments(connection):
        if experiment.stopped_at is None or experiment.stopped_at >= settled_before:
            continue
        this = experiments.c.id == experiment.id
        if experiment.stopped_at < kept_from:
            connection.execute(delete(experiments).where(this))
        elif experiment.totals is None:
            totals = orjson.dumps(list(map(tuple, arm_counts(connection, experiment)))).decode()
            connection.execute(update(experiments).where(this).values(totals=totals))
        connection.execute(delete(experiment_users).where(experiment_users.c.experiment == experiment.id))
