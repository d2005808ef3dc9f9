"""From a data set to a trained model: choose settings on held-out users, then refit on everyone."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from causpref.checkpoint import Checkpoint, Manifest
from causpref.data.dataset import Dataset
from causpref.errors import DataError, TrainingError
from causpref.recommender import Recommender
from causpref.responses import GraphReply
from causpref.retrieval.index import IndexPlan
from causpref_training.data.interactions import Interactions
from causpref_training.default.trainer import DefaultTrainer
from causpref_training.engine import distributed
from causpref_training.engine.run import Progress, Run, choose_device, process_group
from causpref_training.fitted import Fitted, Trainer, item_confidence
from causpref_training.indexing.plan import with_index
from causpref_training.options import TrainingOptions
from causpref_training.paper import PaperSettings, PaperTrainer
from causpref_training.sequences.blending import SequenceTrainer
from causpref_training.validation import HeldOut, choose_held_out


@dataclass(frozen=True)
class Trial:
    """The model before the final refit, and the users that it has not seen."""

    recommender: Recommender
    user_ids: list[str]
    popular: list[str]  # the items that the other users chose most


@dataclass(frozen=True)
class TrainedModel:
    checkpoint: Checkpoint
    notes: list[str]
    trial: Trial | None

    @property
    def metrics(self) -> dict[str, Any]:
        return self.checkpoint.manifest.metrics

    @property
    def graph(self) -> GraphReply:
        return self.checkpoint.graph.describe(self.checkpoint.schema, "unsaved")

    def save(self, path: str | Path) -> None:
        """Write the checkpoint folder, whole or not at all. Under `torchrun` only the leader writes."""
        if distributed.is_leader():
            self.checkpoint.save(Path(path))


def fit(
    dataset: Dataset,
    options: TrainingOptions,
    *,
    progress: Progress | None = None,
    resume: Path | None = None,
    trainer: Callable[[Interactions, Run], Trainer] | None = None,
) -> TrainedModel:
    """Train a model. With a `resume` folder, a run on the same data and options continues an interrupted one.

    `trainer` replaces the preset's, for ablations.
    """
    if options.preset != "default" and (options.environment or options.sequences):
        raise DataError(
            "The paper's model has neither environments nor sequences. Use the default preset for those."
        )
    run = Run(choose_device(options.device), options.seed, progress)
    run.stage("encoding features")
    data = Interactions.of(dataset, options.environment, curves=options.preset == "default")
    run = replace(run, resume=_resume_folder(resume, data, options))
    with process_group(run.device):
        chosen = trainer(data, run) if trainer else _trainer(data, options, run)
        fitted, trial, validation = _validate_and_refit(chosen, data, dataset, run)
    counts = {"users": data.user_count, "items": data.item_count, "events": len(data.item_indices)}
    metrics = {"validation": validation, "data": counts, "choices": fitted.choices}
    settings = options.model_dump() | {"device": run.device.type}
    checkpoint = with_index(
        assemble(fitted, data, dataset, settings, metrics), data, run.stage("index", 0.9, 1)
    )
    if run.resume is not None and distributed.is_leader():
        shutil.rmtree(run.resume, ignore_errors=True)
    run.stage("done", 1, 1)
    return TrainedModel(checkpoint, _notes(dataset, data) + fitted.notes, trial)


def _trainer(data: Interactions, options: TrainingOptions, run: Run) -> Trainer:
    if options.preset == "default":
        return SequenceTrainer(DefaultTrainer()) if options.sequences else DefaultTrainer()
    return PaperTrainer(data, PaperSettings() if options.preset == "paper" else PaperSettings(mlp=()), run)


def _validate_and_refit(
    trainer: Trainer, data: Interactions, dataset: Dataset, run: Run
) -> tuple[Fitted, Trial | None, dict[str, Any] | None]:
    held = choose_held_out(data, run.rng())
    if held is None:
        return trainer.select(data, None, run.stage("fitting", 0.02, 0.9)), None, None
    rest, held_out = data.among(~held), HeldOut(data.among(held))
    selected = trainer.select(rest, held_out, run.stage("choosing", 0.02, 0.62))
    run.stage("validating", 0.62, 0.65)
    popular = (
        data.items["item_id"].gather(np.argsort(-rest.item_user_counts, kind="stable")[:10_000]).to_list()
    )
    recommender = Recommender(assemble(selected, rest, dataset, {}, {}), "trial")
    trial = Trial(recommender, held_out.data.users["user_id"].to_list(), popular)
    validation = held_out.report(recommender, popular)
    return trainer.refit(data, run.stage("refitting", 0.65, 0.9)), trial, validation


def assemble(
    fitted: Fitted, data: Interactions, dataset: Dataset, settings: dict[str, Any], metrics: dict[str, Any]
) -> Checkpoint:
    """A checkpoint without an index, in the precision that it will be stored in."""
    confidence, when_new = item_confidence(data)
    weights = fitted.weights | {"new_items.evidence": np.array([when_new])}
    item_arrays = {"features": fitted.features, "vectors": fitted.vectors, "evidence": confidence}
    weights, item_arrays = (
        {k: np.asarray(v, np.float32) for k, v in part.items()} for part in (weights, item_arrays)
    )
    if broken := [name for name, array in (weights | item_arrays).items() if not np.isfinite(array).all()]:
        raise TrainingError(
            f"Training diverged: {broken[0]} is not finite, so no model was written. Try another --seed."
        )
    manifest = Manifest(
        created_at=datetime.now(UTC).isoformat(timespec="seconds"),
        user_columns=dataset.user_columns,
        item_columns=dataset.item_columns,
        rule=dataset.rule,
        settings=settings,
        metrics=metrics,
        index=IndexPlan(),
    )
    return Checkpoint(manifest, fitted.schema, fitted.graph, weights, data.items, item_arrays)


def _resume_folder(parent: Path | None, data: Interactions, options: TrainingOptions) -> Path | None:
    """A folder for exactly this data, these options and this release."""
    if parent is None:
        return None
    what = f"{data.fingerprint()} {options.model_dump_json()} {version('causpref')}"
    folder = parent / hashlib.sha256(what.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _notes(dataset: Dataset, data: Interactions) -> list[str]:
    notes = []
    if any(name in dataset.events.columns and dataset.events[name].count() for name in ("rating", "event")):
        notes.append(f"Rule: {dataset.rule} ({len(data.item_indices):,} of {dataset.events.height:,}).")
    schema = data.schema
    for side, columns, encodings in (
        ("user", dataset.user_columns, (*schema.users, *filter(None, [schema.environment]))),
        ("item", dataset.item_columns, schema.items),
    ):
        learned = {encoding.name for encoding in encodings}
        if flat := [
            column.name for column in columns if column.role == "feature" and column.name not in learned
        ]:
            notes.append(
                f"These {side} features are too uniform or too rare to learn from: {', '.join(flat)}."
            )
    if not schema.users:
        notes.append(
            "There are no user features, so users differ by history alone. A users table would add some."
        )
    if not schema.items:
        notes.append(
            "There are no item features, so all new items score alike. An items table would add some."
        )
    return notes
