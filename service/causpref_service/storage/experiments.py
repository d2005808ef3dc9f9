"""Experiments, and the users that each has served."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Literal, NamedTuple

import orjson
from sqlalchemy import Connection, insert, select, update

from causpref.data.dataset import PositiveRule
from causpref_service.errors import NotFoundError
from causpref_service.storage.database import now, put_rows, serial_number, upsert
from causpref_service.storage.placements import Document, Placement
from causpref_service.storage.tables import experiment_users, experiments

Kind = Literal["version", "placement", "holdout"]  # what the treatment is
StoppedBy = Literal["request", "promotion", "rollback"]
IS_RUNNING = experiments.c.stopped_at.is_(None)


class Assignment(NamedTuple):
    experiment: int
    draw: int
    treated: bool


class Enrolment(NamedTuple):
    user_id: str
    first_list_at: float


@dataclass(frozen=True)
class StoredExperiment:
    """Unless its `kind` is `version`, `control` and `treatment` only say what was live at its start."""

    id: int
    control: int
    treatment: int
    share: float
    salt: str
    started_at: float
    stopped_at: float | None
    stopped_by: StoppedBy | None
    totals: str | None
    kind: Kind
    placement: str | None
    settings: str | None
    rule: str | None

    def assign(self, user_id: str) -> Assignment:
        """The same in every process, and independent of any other experiment."""
        draw = int.from_bytes(blake2b(user_id.encode(), key=self.salt.encode(), digest_size=8).digest()) >> 1
        return Assignment(self.id, draw, draw < self.share * 2**63)

    @cached_property
    def treated_placement(self) -> Placement | None:
        """What treated users get in place of the stored placement."""
        if self.placement is None or self.settings is None:
            return None
        return Placement(self.placement, orjson.loads(self.settings))


def add_experiment(
    connection: Connection,
    kind: Kind,
    share: float,
    rule: PositiveRule,
    *,
    control: int,
    treatment: int,
    placement: str | None,
    settings: Document | None,
) -> StoredExperiment:
    row = insert(experiments).values(
        kind=kind,
        share=share,
        rule=rule.model_dump_json(),
        control=control,
        treatment=treatment,
        placement=placement,
        settings=None if settings is None else orjson.dumps(settings).decode(),
        salt=secrets.token_hex(16),
        started_at=now(connection),
    )
    return find_experiment(connection, str(connection.scalar(row.returning(experiments.c.id))))


def end_experiment(connection: Connection, stopped_by: StoppedBy) -> None:
    """Whichever is running, if any. A promotion or a rollback ends only one that compares versions."""
    ended = update(experiments).where(IS_RUNNING).values(stopped_at=now(connection), stopped_by=stopped_by)
    connection.execute(ended if stopped_by == "request" else ended.where(experiments.c.kind == "version"))


def current_experiment(connection: Connection) -> StoredExperiment | None:
    """The one that is running, of any kind."""
    row = connection.execute(select(experiments).where(IS_RUNNING)).one_or_none()
    return None if row is None else StoredExperiment(*row)


def running_experiment(connection: Connection) -> StoredExperiment | None:
    """The one that is running, if it compares versions. The other kinds leave the registry free to change."""
    experiment = current_experiment(connection)
    return experiment if experiment is not None and experiment.kind == "version" else None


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


def enrol(connection: Connection, users: Mapping[Assignment, Enrolment], *, converted: bool) -> None:
    """A conversion may be stored before the list that led to it is, so either makes the row."""
    rows = [
        assignment._asdict() | enrolment._asdict() | {"converted": converted}
        for assignment, enrolment in sorted(users.items())  # one order for all writers, so none deadlock
    ]
    if converted:
        put_rows(connection, experiment_users, rows, "converted")
    elif rows:
        statement = upsert(connection, experiment_users)
        keep_earliest = statement.on_conflict_do_update(
            index_elements=experiment_users.primary_key,
            set_={"first_list_at": statement.excluded.first_list_at},
            where=statement.excluded.first_list_at < experiment_users.c.first_list_at,
        )
        connection.execute(keep_earliest, rows)
