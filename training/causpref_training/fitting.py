"""From a data set to a trained model: choose settings on held-out users, then refit on everyone."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import numpy as np

from causpref.arrays import Mask
from causpref.checkpoint import Checkpoint
from causpref.data.dataset import Dataset
from causpref.data.schema import Schema
from causpref.errors import DataError
from causpref.recommender import Recommender
from causpref.responses import GraphReply
from causpref_training import shares
from causpref_training.backtest.held_out import HeldOut, choose_held_out
from causpref_training.backtest.validation import LEAST_VISITS, K
from causpref_training.data.interactions import Interactions
from causpref_training.data.user_sample import draw_users, without_users
from causpref_training.default.context import with_context
from causpref_training.default.trainer import DefaultTrainer
from causpref_training.engine import distributed
from causpref_training.engine.run import Progress, Run, choose_device, process_group
from causpref_training.fitted import Fitted, Trainer, assemble
from causpref_training.indexing.plan import with_index
from causpref_training.options import TrainingOptions
from causpref_training.paper import PaperSettings, PaperTrainer
from causpref_training.sequences.blending import SequenceTrainer
from causpref_training.terms.fit import FittedTerms, TermStage
from causpref_training.terms.words import ContentStage

NewTrainer = Callable[[Interactions, Run], Trainer]


@dataclass(frozen=True)
class Trial:
    """The model before the final refit, and the users that it has not seen."""

    recommender: Callable[[], Recommender]  # built only if the gate asks
    user_ids: list[str]
    popular: list[str]  # the items that the other users chose most
    data: Interactions  # everyone's events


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
    trainer: NewTrainer | None = None,
) -> TrainedModel:
    """Train a model. With a `resume` folder, a run on the same data and options continues an interrupted one.

    `trainer` replaces the preset's, for ablations. Under `torchrun`, `dataset` is this process's share of the
    users, and every process returns the same model.
    """
    if options.preset != "default" and (options.environment or options.sequences):
        raise DataError(
            "The paper's model has neither environments nor sequences. Use the default preset for those."
        )
    run = Run(choose_device(options.device), options.seed, progress)
    if distributed.world_size() == 1:
        return _fit(dataset, None, options, run, resume, trainer)
    if options.max_users:
        raise DataError("max_users samples the users, and torchrun shares out all of them. Leave one out.")
    with process_group(run.device):
        dataset = shares.agreed(dataset, run)
        if (log := shares.gathered_log(dataset)) is None:
            return _follow(dataset, options, run, trainer)
        model = _fit(dataset, log, options, replace(run, alone=True), resume, trainer)
        run.from_leader(replace(model, trial=None))
    return model


def _follow(share: Dataset, options: TrainingOptions, run: Run, custom: NewTrainer | None) -> TrainedModel:
    schema, has_terms = cast(tuple[Schema, bool], run.from_leader(None))
    data = shares.with_totals(shares.under_leaders_schema(share, schema, run), run)
    model = shares.follow(data, lambda: _trainer(data, options, run, has_terms, custom), run)
    assert isinstance(model, TrainedModel)
    return model


def _fit(
    dataset: Dataset,
    gathered: Interactions | None,
    options: TrainingOptions,
    run: Run,
    resume: Path | None,
    custom: NewTrainer | None,
) -> TrainedModel:
    """Alone, or as the leader, which has `gathered` a part of everyone's events."""
    run.stage("encoding features")
    dataset = replace(dataset, rule=dataset.rule.resolved(dataset.events))
    sample, whole = (
        draw_users(dataset, options.max_users, run.rng()) if options.max_users else (dataset, gathered)
    )
    data = Interactions.of(sample, options.environment, curves=options.preset == "default")
    data = replace(data, whole=whole)
    run = replace(run, resume=_resume_folder(resume, data, options))
    stage = (
        TermStage(data, dataset, run.stage("proposing terms", 0.01, 0.02))
        if options.preset == "default"
        else None
    )
    stage = stage if stage and stage.trainers else None
    data = stage.data if stage else data
    if options.preset == "default":
        data = with_context(data, dataset.context_columns, replace(run, name="context").rng())
    if gathered:
        replace(run, alone=False).from_leader((data.schema, stage is not None))
        data = shares.with_totals(data, run)
    if stage:
        stage.data = data

    def new_trainer() -> Trainer:
        trainer = _trainer(data, options, run, stage is not None, custom)
        trainer = shares.SharedTrainer(trainer) if gathered else trainer
        return SequenceTrainer(trainer) if options.sequences and not custom else trainer

    fitted, trial, validation = _validate_and_refit(new_trainer, stage, data, dataset, run)
    counts = {"users": data.everyone.users, "items": data.item_count, "events": data.everyone.events}
    metrics = {"validation": validation, "data": counts, "choices": fitted.choices}
    settings = options.model_dump() | {"device": run.device.type}
    checkpoint = with_index(
        assemble(fitted, data, dataset, settings, metrics), data, run.stage("index", 0.9, 1)
    )
    if run.resume is not None:
        shutil.rmtree(run.resume, ignore_errors=True)
    run.stage("done", 1, 1)
    return TrainedModel(checkpoint, _notes(dataset, data, fitted.schema) + fitted.notes, trial)


def _trainer(
    data: Interactions, options: TrainingOptions, run: Run, has_terms: bool, custom: NewTrainer | None
) -> Trainer:
    """Beside other terms NeuMF's parts are weighed one by one, which an MLP branch would not allow."""
    if custom:
        return custom(data, run)
    if options.preset == "default":
        return DefaultTrainer(mlp=not has_terms)
    return PaperTrainer(data, PaperSettings() if options.preset == "paper" else PaperSettings(mlp=()), run)


def _select(trainer: Trainer, data: Interactions, held: Mask | None, run: Run) -> Fitted:
    if held is None:
        return trainer.select(data, None, run)
    return trainer.select(without_users(data, held), HeldOut(data.among(held)), run)


def _validate_and_refit(
    new_trainer: Callable[[], Trainer],
    stage: TermStage | None,
    data: Interactions,
    dataset: Dataset,
    run: Run,
) -> tuple[Fitted, Trial | None, dict[str, Any] | None]:
    trainer = new_trainer()
    held = choose_held_out(data, run.rng())
    inner = trainer.inner if isinstance(trainer, shares.SharedTrainer) else trainer
    share = 0.3 if stage else 0.62
    selected = _select(trainer, data, held, run.stage("fitting" if held is None else "choosing", 0.02, share))

    def earlier_model(early: Interactions) -> Fitted:
        earlier = run.stage("earlier events", share, 0.45)
        if isinstance(inner, DefaultTrainer):
            return cast(DefaultTrainer, trainer).fit_apart(early, earlier)
        return _select(new_trainer(), early, choose_held_out(early, run.rng()), earlier)

    @cache
    def rest() -> Interactions:
        """Nearly as large as `data`, so it is not kept while another model is fitted."""
        return data if held is None else without_users(data, held)

    terms = None
    if stage and data.is_timed:
        terms = stage.by_time(earlier_model, replace(run, name="terms").within(0.45, 0.62))
    elif stage:
        asked = np.arange(data.user_count) if held is None else np.flatnonzero(held)
        terms = stage.by_users(selected, rest(), asked, run.stage("terms", share, 0.62))
    content = ContentStage(data, dataset, run)
    held_out = HeldOut(data if held is None else data.among(held))
    if isinstance(inner, DefaultTrainer | SequenceTrainer):
        content.select(terms.weigh(selected) if terms else selected, rest(), held_out.data)
    if held is None:
        return content.join(terms.join(selected, data) if terms else selected), None, _by_time(terms)

    @cache
    def checkpoint() -> Checkpoint:
        return assemble(terms.join(selected, rest()) if terms else selected, rest(), dataset, {}, {})

    run.stage("validating", 0.62, 0.65)
    most_chosen = np.argsort(-rest().counted.item_user_counts, kind="stable")[:10_000]
    popular = data.items["item_id"].gather(most_chosen).to_list()
    user_ids = held_out.data.users["user_id"].to_list()
    trial = Trial(lambda: Recommender(checkpoint(), "trial"), user_ids, popular, data.counted)
    validation = _by_time(terms) or held_out.report(checkpoint(), popular, run)
    rest.cache_clear()
    refitted = trainer.refit(data, run.stage("refitting", 0.65, 0.9))
    return content.join(terms.join(refitted, data) if terms else refitted), trial, validation


def _by_time(terms: FittedTerms | None) -> dict[str, Any] | None:
    """The headline figures are the newcomers', unless they were too few to go by."""
    if terms is None or not terms.validation:
        return None
    first = max(terms.validation.values(), key=lambda group: min(group["visits"], LEAST_VISITS))
    headline = {
        "ndcg": first["ndcg"],
        "popularity_ndcg": first["recent_popularity_ndcg"],
        "margin": first["margin"],
    }
    return {"k": K, "users": first["visits"], **headline, "by_time": terms.validation}


def _resume_folder(parent: Path | None, data: Interactions, options: TrainingOptions) -> Path | None:
    """A folder for exactly this data, these options and this release."""
    if parent is None:
        return None
    prints = " ".join(log.fingerprint() for log in (data, data.whole) if log)
    what = f"{prints} {options.model_dump_json()} {version('causpref')}"
    folder = parent / hashlib.sha256(what.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _notes(dataset: Dataset, data: Interactions, schema: Schema) -> list[str]:
    notes = []
    positive = len((data if data.totals else data.counted).item_indices)
    if any(name in dataset.events.columns and dataset.events[name].count() for name in ("rating", "event")):
        notes.append(f"Rule: {dataset.rule} ({positive:,} of {dataset.events.height:,}).")
    if data.totals:
        notes.append(
            f"{distributed.world_size()} processes shared {data.totals.users:,} users. Edge tests, terms and "
            f"validation are from the leader's {data.user_count:,}, as are the counts of rows."
        )
    elif data.whole:
        notes.append(
            f"max_users sampled {data.user_count:,} of the {data.whole.user_count:,} users. "
            f"Item counts are from all {positive:,} events."
        )
    by_terms = {name for term in schema.terms for name in (*term.user_columns, *term.item_columns)}
    by_terms.update(schema.vocabulary.columns if schema.vocabulary else ())
    for side, columns, encodings in (
        ("user", schema.request_columns, (*schema.user_encodings, *schema.users)),
        ("item", dataset.item_columns, schema.items),
    ):
        learned = {encoding.name for encoding in encodings} | by_terms
        if flat := [
            column.name for column in columns if column.role == "feature" and column.name not in learned
        ]:
            notes.append(
                f"These {side} features are too uniform or too rare to learn from: {', '.join(flat)}."
            )
    if not schema.users and not by_terms:
        notes.append(
            "There are no user features, so users differ by history alone. A users table would add some."
        )
    if not schema.items and not by_terms:
        notes.append(
            "There are no item features, so all new items score alike. An items table would add some."
        )
    return notes
