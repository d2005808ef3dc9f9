"""Starting, stopping and reading experiments."""

from typing import Literal

from sqlalchemy import Connection
from typing_extensions import TypedDict

from causpref.errors import QueryError
from causpref.responses import Notice
from causpref_service.errors import ConflictError
from causpref_service.home import Home
from causpref_service.registry import check_servable, iso_time
from causpref_service.results.lift import Lift, Verdict, lift_of, sizes_mismatch, verdict_of
from causpref_service.serving.loading import NO_MODEL
from causpref_service.storage import experiments, versions
from causpref_service.storage.experiments import ArmCounts, StoppedBy, StoredExperiment
from causpref_service.storage.state import advance

LEAST_SHARE = 0.001
MOST_SHARE = 0.999


class Arm(TypedDict):
    role: Literal["control", "treatment"]
    version: str
    users: int
    converted: int
    rate: float | None


class Experiment(TypedDict):
    """`version` is the treatment, and `share` its part of the users. `arms` has the control first."""

    id: str
    version: str
    share: float
    status: Literal["running", "stopped"]
    started_at: str
    stopped_at: str | None
    stopped_by: StoppedBy | None
    arms: list[Arm]
    lift: Lift
    verdict: Verdict
    warnings: list[Notice]


class Experiments(TypedDict):
    experiments: list[Experiment]


def start(home: Home, name: str, share: float) -> Experiment:
    """Give a share of users to a version. The live one is the control."""
    if not LEAST_SHARE <= share <= MOST_SHARE:
        raise QueryError(
            "share", f"Give a share from {LEAST_SHARE} to {MOST_SHARE}; 0.1 is a tenth of users."
        )
    check_servable(home, name)
    with home.database.writing() as connection:
        advance(connection, "registry")
        treatment = versions.find_version(connection, name)
        live = versions.live_version(connection)
        if running := experiments.running_experiment(connection):
            raise ConflictError(f"Experiment {running.id} is running, and one runs at a time. Stop it first.")
        if live is None:
            raise ConflictError(NO_MODEL)
        if live.id == treatment.id:
            raise ConflictError(f"Version {name} is live, so it is the control. Name another to compare.")
        started = _describe(connection, experiments.add_experiment(connection, live.id, treatment.id, share))
    home.redis.announce_change()
    return started


def stop(home: Home, name: str | None) -> Experiment:
    """None is whichever is running. Stopping one again changes nothing."""
    with home.database.writing() as connection:
        advance(connection, "registry")
        running = experiments.running_experiment(connection)
        wanted = running if name is None else experiments.find_experiment(connection, name)
        if wanted is None:
            raise ConflictError("No experiment is running. `causpref experiments list` shows earlier ones.")
        if wanted == running:
            experiments.end_experiment(connection, "request")
    home.redis.announce_change()
    with home.database.reading() as connection:
        return read_experiment(connection, str(wanted.id))


def read_experiment(connection: Connection, name: str) -> Experiment:
    return _describe(connection, experiments.find_experiment(connection, name))


def read_experiments(connection: Connection) -> Experiments:
    return Experiments(
        experiments=[_describe(connection, e) for e in experiments.all_experiments(connection)]
    )


def _describe(connection: Connection, stored: StoredExperiment) -> Experiment:
    control, treatment = experiments.arm_counts(connection, stored)
    lift = lift_of(control, treatment, stored.share)
    mismatched = sizes_mismatch(control, treatment, stored.share)
    return Experiment(
        id=str(stored.id),
        version=str(stored.treatment),
        share=stored.share,
        status="running" if stored.stopped_at is None else "stopped",
        started_at=iso_time(stored.started_at),
        stopped_at=None if stored.stopped_at is None else iso_time(stored.stopped_at),
        stopped_by=stored.stopped_by,
        arms=[_arm("control", stored.control, control), _arm("treatment", stored.treatment, treatment)],
        lift=lift,
        verdict=verdict_of(lift),
        warnings=[_mismatch(control, treatment, stored.share)] if mismatched else [],
    )


def _arm(role: Literal["control", "treatment"], version: int, counts: ArmCounts) -> Arm:
    rate = counts.converted / counts.users if counts.users else None
    return Arm(role=role, version=str(version), users=counts.users, converted=counts.converted, rate=rate)


def _mismatch(control: ArmCounts, treatment: ArmCounts, share: float) -> Notice:
    actual = treatment.users / (control.users + treatment.users)
    message = (
        f"The treatment has {actual:.1%} of the users instead of {share:.1%}, which chance does not explain. "
        "Requests may be failing in one arm: look at the errors before you trust the lift."
    )
    return Notice(code="sample_ratio_mismatch", field="share", message=message)
