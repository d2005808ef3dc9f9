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
from causpref_training.data.interactions import Problem
from causpref_training.default.trainer import DefaultRecipe
from causpref_training.engine import distributed
from causpref_training.engine.run import Progress, Run, choose_device, process_group
from causpref_training.fitted import Fitted, Recipe, evidence
from causpref_training.indexing import with_index
from causpref_training.options import TrainingOptions
from causpref_training.paper import PaperRecipe, PaperSettings
from causpref_training.sequences.blending import SequenceRecipe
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
    recipe: Callable[[Problem, Run], Recipe] | None = None,
) -> TrainedModel:
    """Train a model. With a `resume` folder, a run on the same data and options continues an interrupted one.

    `recipe` replaces the preset's, for ablations.
    """
    if options.preset != "default" and (options.environment or options.sequences):
        raise DataError(
            "The paper's model has neither environments nor sequences. Use the default preset for those."
        )
    run = Run(choose_device(options.device), options.seed, progress)
    run.stage("encoding features")
    problem = Problem.of(dataset, options.environment, curves=options.preset == "default")
    run = replace(run, resume=_resume_folder(resume, problem, options))
    with process_group(run.device):
        chosen = recipe(problem, run) if recipe else _recipe(problem, options, run)
        fitted, trial, validation = _validate_and_refit(chosen, problem, dataset, run)
    counts = {"users": problem.user_count, "items": problem.item_count, "events": len(problem.chosen)}
    metrics = {"validation": validation, "data": counts, "choices": fitted.choices}
    settings = options.model_dump() | {"device": run.device.type}
    checkpoint = with_index(
        assemble(fitted, problem, dataset, settings, metrics), problem, run.stage("index", 0.9, 1)
    )
    if run.resume is not None and distributed.is_leader():
        shutil.rmtree(run.resume, ignore_errors=True)
    run.stage("done", 1, 1)
    return TrainedModel(checkpoint, _notes(dataset, problem) + fitted.notes, trial)


def _recipe(problem: Problem, options: TrainingOptions, run: Run) -> Recipe:
    if options.preset == "default":
        return SequenceRecipe(DefaultRecipe()) if options.sequences else DefaultRecipe()
    return PaperRecipe(problem, PaperSettings() if options.preset == "paper" else PaperSettings(mlp=()), run)


def _validate_and_refit(
    recipe: Recipe, problem: Problem, dataset: Dataset, run: Run
) -> tuple[Fitted, Trial | None, dict[str, Any] | None]:
    held = choose_held_out(problem, run.rng())
    if held is None:
        return recipe.select(problem, None, run.stage("fitting", 0.02, 0.9)), None, None
    rest, held_out = problem.among(~held), HeldOut(problem.among(held))
    selected = recipe.select(rest, held_out, run.stage("choosing", 0.02, 0.62))
    run.stage("validating", 0.62, 0.65)
    popular = problem.items["item_id"].gather(np.argsort(-rest.audience, kind="stable")[:10_000]).to_list()
    recommender = Recommender(assemble(selected, rest, dataset, {}, {}), "trial")
    trial = Trial(recommender, held_out.problem.users["user_id"].to_list(), popular)
    validation = held_out.report(recommender, popular)
    return recipe.refit(problem, run.stage("refitting", 0.65, 0.9)), trial, validation


def assemble(
    fitted: Fitted, problem: Problem, dataset: Dataset, settings: dict[str, Any], metrics: dict[str, Any]
) -> Checkpoint:
    """A checkpoint without an index, in the precision that it will be stored in."""
    trust, trust_when_new = evidence(problem)
    weights = fitted.weights | {"new_items.evidence": np.array([trust_when_new])}
    item_arrays = {"features": fitted.features, "vectors": fitted.vectors, "evidence": trust}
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
    return Checkpoint(manifest, fitted.schema, fitted.graph, weights, problem.items, item_arrays)


def _resume_folder(parent: Path | None, problem: Problem, options: TrainingOptions) -> Path | None:
    """A folder for exactly this data, these options and this release."""
    if parent is None:
        return None
    what = f"{problem.fingerprint()} {options.model_dump_json()} {version('causpref')}"
    folder = parent / hashlib.sha256(what.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _notes(dataset: Dataset, problem: Problem) -> list[str]:
    notes = []
    if any(name in dataset.events.columns and dataset.events[name].count() for name in ("rating", "event")):
        notes.append(f"Rule: {dataset.rule} ({len(problem.chosen):,} of {dataset.events.height:,}).")
    schema = problem.schema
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
