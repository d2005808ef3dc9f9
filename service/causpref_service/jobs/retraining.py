"""Snapshot, train, judge, register. The command line and the worker both run this."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from sqlalchemy import Connection

from causpref.data.cleaning import clean_category
from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref.errors import CheckpointError, DataError
from causpref_service import checkpoints, registry
from causpref_service.home import Home
from causpref_service.jobs.request import JobRequest
from causpref_service.serving.loading import load_version
from causpref_service.settings import Settings
from causpref_service.storage import experiments, versions
from causpref_service.storage.snapshot import DataSnapshot, list_items, take_snapshot
from causpref_service.storage.versions import Version
from causpref_training.evaluation.gate.verdict import Incumbent, Verdict, judge, judge_first
from causpref_training.fitting import TrainedModel, fit
from causpref_training.options import TrainingOptions

Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class TrainingSpec:
    options: TrainingOptions
    min_rating: float | None

    @classmethod
    def of(cls, request: JobRequest, settings: Settings, inherited: dict[str, Any]) -> "TrainingSpec":
        return cls(
            TrainingOptions(**request.options(settings, inherited)), request.rating_threshold(inherited)
        )

    def applied_to(self, dataset: Dataset) -> Dataset:
        if self.min_rating is not None:
            dataset = replace(dataset, rule=dataset.rule.model_copy(update={"min_rating": self.min_rating}))
        return _with_environment(dataset, self.options.environment)


@dataclass(frozen=True)
class Publication:
    version: Version
    verdict: Verdict
    promoted: bool
    message: str

    def to_dict(self) -> dict[str, Any]:
        return {
            "model_version": self.version.name,
            "gate": {"passed": self.verdict.passed, "reason": self.verdict.reason},
            "promoted": self.promoted,
            "message": self.message,
        }


@dataclass(frozen=True)
class Trained:
    """A model that has been judged but is not registered yet."""

    model: TrainedModel
    spec: TrainingSpec
    snapshot: DataSnapshot
    verdict: Verdict
    rival: Version | None


def choose(home: Home, request: JobRequest, *, inherit: bool) -> TrainingSpec:
    with home.database.reading() as connection:
        live = versions.live_version(connection) if inherit else None
    return TrainingSpec.of(request, home.settings, live.settings if live else {})


def snapshot_for_training(home: Home, up_to: int | None = None) -> DataSnapshot:
    with home.database.reading() as connection:
        snapshot = take_snapshot(connection, up_to=up_to)
    if snapshot.dataset.events.is_empty():
        raise DataError(
            "The database holds no events to learn from. Run `causpref import DATA`, or send feedback."
        )
    return snapshot


def train_and_judge(
    home: Home, snapshot: DataSnapshot, spec: TrainingSpec, progress: Progress, resume: Path | None
) -> Trained:
    if home.model_store is not None:
        home.model_store.check_writable()  # wrong credentials are better found before the training
    dataset = spec.applied_to(snapshot.dataset)
    model = fit(dataset, spec.options, progress=progress, resume=resume)
    with home.database.reading() as connection:
        rival = versions.live_version(connection)
    if rival is None:
        return Trained(model, spec, snapshot, judge_first(model.metrics["validation"]), None)
    withdrawn = set(snapshot.withdrawn["item_id"])
    verdict = judge(model, dataset, _incumbent(home, rival, snapshot), withdrawn)
    return Trained(model, spec, snapshot, verdict, rival)


def publish(
    home: Home,
    trained: Trained,
    *,
    source: str,
    promote: bool,
    also: Callable[[Connection, Publication], None] | None = None,
) -> Publication:
    """Register and perhaps promote. `also` joins the transaction, and undoes it by raising."""
    unlisted = trained.snapshot.unlisted
    with (
        checkpoints.staging(home, trained.model.save) as staged,
        home.database.writing(patient=True) as connection,
    ):
        list_items(connection, unlisted.filter(~unlisted.is_in(trained.verdict.refused_ids)))
        version = registry.register(home, connection, staged, source=source, **_record(trained))
        outcome = _decide(connection, version, trained, promote)
        if also is not None:
            also(connection, outcome)
    home.redis.announce_change()
    registry.prune(home)
    return outcome


def _record(trained: Trained) -> dict[str, object]:
    manifest = trained.model.checkpoint.manifest
    return {
        "revision": trained.snapshot.revision,
        "last_event": trained.snapshot.last_event,
        "user_features": trained.model.checkpoint.schema.request_names,
        "settings": manifest.settings | {"min_rating": trained.spec.min_rating},
        "metrics": trained.model.metrics,
        "gate_passed": trained.verdict.passed,
        "gate_reason": trained.verdict.reason,
    }


def _decide(connection: Connection, version: Version, trained: Trained, promote: bool) -> Publication:
    obstacle = _obstacle(connection, trained) if promote else "promotion was not asked for"
    if obstacle is None:
        versions.make_live(connection, version)
        return Publication(version, trained.verdict, True, f"Version {version.name} is live.")
    message = (
        f"Version {version.name} is registered but not live: {obstacle}. "
        f"`causpref models promote {version.name}` makes it live."
    )
    return Publication(version, trained.verdict, False, message)


def _obstacle(connection: Connection, trained: Trained) -> str | None:
    if not trained.verdict.passed:
        return "the gate refused it"
    if versions.promotion_held(connection):
        return "automatic promotion is held since a rollback"
    if experiments.running_experiment(connection):
        return "automatic promotion waits while an experiment runs"
    if versions.live_version(connection) != trained.rival:
        return "another version went live after it was judged"
    return None


def _incumbent(home: Home, rival: Version, snapshot: DataSnapshot) -> Incumbent | None:
    """None if it is damaged. An outage of the model store raises instead, and so cannot weaken the gate."""
    try:
        served = load_version(home, rival, indexed=False)  # FAISS stays out of a process that holds torch
        return Incumbent(served.recommender, snapshot.arrivals > rival.last_event)
    except CheckpointError:
        return None


def _with_environment(dataset: Dataset, name: str | None) -> Dataset:
    """The environment is a category feature for this training, however it was stored."""
    column = next((column for column in dataset.user_columns if column.name == name), None)
    if column is None or column.type == "list":
        return dataset  # training explains what is wrong
    values = dataset.users.get_column(column.name).alias("value")
    if column.type == "number":
        spelled = {number: clean_category(number) for number in values.drop_nulls().unique()}
        values = values.replace_strict(spelled, default=None, return_dtype=pl.String)
    category = Column(name=column.name, type="category")
    return replace(
        dataset,
        users=pl.DataFrame([values.alias(s.name) if s.name == name else s for s in dataset.users]),
        user_columns=tuple(category if other is column else other for other in dataset.user_columns),
    )
