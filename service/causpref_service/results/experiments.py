"""Starting, stopping and reading experiments."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection
from typing_extensions import TypedDict

from causpref.checkpoint import verify
from causpref.data.dataset import PositiveRule
from causpref.errors import QueryError
from causpref.responses import Notice
from causpref_service.checkpoints import read_checkpoint
from causpref_service.errors import ConflictError
from causpref_service.home import Home
from causpref_service.registry import check_servable, iso_time
from causpref_service.results.conversions import MONEY_DIGITS
from causpref_service.results.lift import Lift, Rate, Verdict, lift_of, sizes_mismatch, verdict_of
from causpref_service.results.value_lift import ValueLift, value_lift_of
from causpref_service.serving.loading import NO_MODEL
from causpref_service.storage import experiments, versions
from causpref_service.storage.arms import ArmCounts, arm_counts
from causpref_service.storage.experiments import Kind, StoppedBy, StoredExperiment
from causpref_service.storage.placements import Document
from causpref_service.storage.state import advance
from causpref_service.storage.versions import Version

LEAST_SHARE = 0.001
MOST_SHARE = 0.999
NOTABLE_LOGINS = 0.1  # the share of users who had lists under two ids, from which the reader is warned


class Arm(TypedDict):
    """`active` users had a positive event since their first list. `value` sums those events, less refunds."""

    role: Literal["control", "treatment"]
    version: str | None
    users: int
    converted: int
    rate: float | None
    active: int
    value: float


class Experiment(TypedDict):
    """The treatment is a `version`, a `placement` with `settings`, or a `holdout`. The control comes first.

    In a holdout the treated users are those who get no lists, so lists that work make its verdict `worse`.
    """

    id: str
    version: str | None
    placement: str | None
    settings: dict[str, Any] | None
    holdout: bool
    share: float
    status: Literal["running", "stopped"]
    started_at: str
    stopped_at: str | None
    stopped_by: StoppedBy | None
    arms: list[Arm]
    lift: Lift
    value_lift: ValueLift
    verdict: Verdict
    warnings: list[Notice]


class Experiments(TypedDict):
    experiments: list[Experiment]


@dataclass(frozen=True)
class Treatment:
    """What the treated users get: another version, other settings for a placement, or no lists."""

    version: str | None = None
    placement: str | None = None
    settings: Document | None = None
    holdout: bool = False

    def __post_init__(self) -> None:
        if [self.version is not None, self.settings is not None, self.holdout].count(True) != 1:
            field = "version" if self.placement is None or self.version is not None else "settings"
            raise QueryError(field, "Give one treatment: a version, a placement with settings, or a holdout.")
        if self.settings is not None and self.placement is None:
            raise QueryError("placement", "Name the placement that these settings are for.")
        if self.version is not None and self.placement is not None:
            raise QueryError("placement", "A version is tried on all placements. Leave this out.")

    @property
    def kind(self) -> Kind:
        if self.version is not None:
            return "version"
        return "holdout" if self.holdout else "placement"


def start(home: Home, treatment: Treatment, share: float) -> Experiment:
    """Give a share of users the treatment. The others are the control, and see no change."""
    if not LEAST_SHARE <= share <= MOST_SHARE:
        raise QueryError(
            "share", f"Give a share from {LEAST_SHARE} to {MOST_SHARE}; 0.1 is a tenth of users."
        )
    if treatment.version is not None:
        check_servable(home, treatment.version)
    rule = _live_rule(home)
    with home.database.writing() as connection:
        advance(connection, "registry")
        if running := experiments.current_experiment(connection):
            raise ConflictError(f"Experiment {running.id} is running, and one runs at a time. Stop it first.")
        live = _live_version(connection)
        tried = live if treatment.version is None else versions.find_version(connection, treatment.version)
        if treatment.version is not None and tried.id == live.id:
            raise ConflictError(
                f"Version {live.name} is live, so it is the control. Name another to compare."
            )
        stored = experiments.add_experiment(
            connection,
            treatment.kind,
            share,
            rule,
            control=live.id,
            treatment=tried.id,
            placement=treatment.placement,
            settings=treatment.settings,
        )
    home.redis.announce_change()
    return _describe(stored, ArmCounts(), ArmCounts())


def _live_version(connection: Connection) -> Version:
    live = versions.live_version(connection)
    if live is None:
        raise ConflictError(NO_MODEL)
    return live


def _live_rule(home: Home) -> PositiveRule:
    """An experiment keeps the rule that it started with, whichever versions go live meanwhile."""
    with home.database.reading() as connection:
        live = _live_version(connection)
    return read_checkpoint(home, live, verify).rule


def stop(home: Home, name: str | None) -> str:
    """None is whichever is running. Stopping one again changes nothing. Gives the experiment's id."""
    with home.database.writing() as connection:
        advance(connection, "registry")
        running = experiments.current_experiment(connection)
        wanted = running if name is None else experiments.find_experiment(connection, name)
        if wanted is None:
            raise ConflictError("No experiment is running. `causpref experiments list` shows earlier ones.")
        if wanted == running:
            experiments.end_experiment(connection, "request")
    home.redis.announce_change()
    return str(wanted.id)


def read_experiment(connection: Connection, name: str) -> Experiment:
    stored = experiments.find_experiment(connection, name)
    return _describe(stored, *arm_counts(connection, stored))


def read_experiments(connection: Connection) -> Experiments:
    stored = experiments.all_experiments(connection)
    return Experiments(experiments=[_describe(each, *arm_counts(connection, each)) for each in stored])


def _describe(stored: StoredExperiment, control: ArmCounts, treatment: ArmCounts) -> Experiment:
    is_holdout = stored.kind == "holdout"
    # A held-out user has no list to convert, so a holdout compares all that the users did.
    rates = [Rate(arm.users, arm.active if is_holdout else arm.converted) for arm in (control, treatment)]
    lift = lift_of(rates[0], rates[1], stored.share)
    value_lift = value_lift_of(control, treatment)
    deciding = value_lift if is_holdout and (control.paying or treatment.paying) else lift
    control_version = str(stored.control) if stored.kind == "version" else None
    treated_version = str(stored.treatment) if stored.kind == "version" else None
    return Experiment(
        id=str(stored.id),
        version=treated_version,
        placement=stored.placement,
        settings=None if stored.treated_placement is None else stored.treated_placement.settings,
        holdout=is_holdout,
        share=stored.share,
        status="running" if stored.stopped_at is None else "stopped",
        started_at=iso_time(stored.started_at),
        stopped_at=None if stored.stopped_at is None else iso_time(stored.stopped_at),
        stopped_by=stored.stopped_by,
        arms=[_arm("control", control_version, control), _arm("treatment", treated_version, treatment)],
        lift=lift,
        value_lift=value_lift,
        verdict=verdict_of(deciding["low"], deciding["high"]),
        warnings=_warnings(control, treatment, stored.share),
    )


def _arm(role: Literal["control", "treatment"], version: str | None, counts: ArmCounts) -> Arm:
    return Arm(
        role=role,
        version=version,
        users=counts.users,
        converted=counts.converted,
        rate=counts.converted / counts.users if counts.users else None,
        active=counts.active,
        value=round(counts.value, MONEY_DIGITS),
    )


def _warnings(control: ArmCounts, treatment: ArmCounts, share: float) -> list[Notice]:
    users = control.users + treatment.users
    later_ids = control.later_ids + treatment.later_ids
    warnings = []
    if sizes_mismatch(control.users, treatment.users, share):
        message = (
            f"The treatment has {treatment.users / users:.1%} of the users instead of {share:.1%}, "
            "which chance does not explain. Requests may be failing in one arm: look at the errors "
            "before you trust the lift."
        )
        warnings.append(Notice(code="sample_ratio_mismatch", field="share", message=message))
    if later_ids > NOTABLE_LOGINS * users:
        message = (
            f"{later_ids / users:.0%} of the users had lists under another id before they logged in, perhaps "
            "in the other arm. The true difference may be larger than the one measured."
        )
        warnings.append(Notice(code="users_changed_arms", field="user_id", message=message))
    return warnings
