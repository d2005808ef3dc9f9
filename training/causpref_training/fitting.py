"""From a data set to a trained model, stage by stage. Read `_run_stages` first."""

import hashlib
import shutil
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from causpref.checkpoint import Checkpoint
from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref_training import shares
from causpref_training.data.features import fit_vocabulary
from causpref_training.data.interactions import Interactions
from causpref_training.data.user_sample import draw_users
from causpref_training.engine import distributed
from causpref_training.engine.run import Progress, Run, choose_device, process_group
from causpref_training.figures import validation_figures
from causpref_training.fitted import assemble
from causpref_training.indexing.plan import with_index
from causpref_training.notes import notes_on_data
from causpref_training.options import TrainingOptions
from causpref_training.recipes import with_recipes
from causpref_training.selection import Job, NewTrainer, Selection, select_model
from causpref_training.similar import SimilarItems
from causpref_training.terms.kinds import propose_terms
from causpref_training.terms.words import fit_words
from causpref_training.trained import TrainedModel, Trial

__all__ = ["NewTrainer", "TrainedModel", "Trial", "fit"]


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
        dataset = replace(dataset, rule=dataset.rule.resolved(dataset.events))
        return _run_stages(Job(dataset, options, trainer), None, run, resume)
    if options.max_users:
        raise DataError("max_users samples the users, and torchrun shares out all of them. Leave one out.")
    with process_group(run.device):
        return _lead_or_follow(Job(shares.agreed(dataset, run), options, trainer), run, resume)


def _run_stages(job: Job, gathered: Interactions | None, run: Run, resume: Path | None) -> TrainedModel:
    """Alone, or as the leader of several processes, which has `gathered` a part of everyone's events."""
    dataset = job.dataset
    options = job.options

    data = _encode(job, gathered, run.stage("encoding features", 0, 0.01))
    run = replace(run, resume=_resume_folder(resume, data, options))

    proposing = run.stage("proposing terms", 0.01, 0.02)
    proposed = propose_terms(data, proposing.rng()) if options.preset == "default" else []

    selection = select_model(job, data, proposed, run.within(0.02, 0.6))
    data = selection.data

    validation = validation_figures(selection, dataset, run.stage("validating", 0.6, 0.62))

    similar = SimilarItems(data, run.stage("similar items", 0.62, 0.63).rng())

    reading = run.stage("words", 0.63, 0.65)
    words = fit_words(
        selection.neumf, selection.terms, selection.split(), dataset, similar.feature_weights, reading.rng()
    )

    fitted = selection.neumf
    if selection.held_out is not None:
        fitted = selection.trainer.refit(data, run.stage("refitting", 0.65, 0.9))

    fitted = selection.terms.join(fitted, data)
    fitted = similar.join(fitted)
    fitted = words.join(fitted, data, dataset)
    counts = {"users": data.everyone.users, "items": data.item_count, "events": data.everyone.events}
    metrics = {"validation": validation, "data": counts, "choices": fitted.choices}
    checkpoint = assemble(fitted, data, dataset, options.model_dump() | {"device": run.device.type}, metrics)

    checkpoint = with_index(checkpoint, data, run.stage("index", 0.9, 0.97))

    checkpoint = with_recipes(checkpoint, data, run.stage("recipes", 0.97, 1).rng())

    if run.resume is not None:
        shutil.rmtree(run.resume, ignore_errors=True)
    run.stage("done", 1, 1)
    notes = notes_on_data(dataset, data, fitted.schema) + fitted.notes
    return TrainedModel(checkpoint, notes, _trial(selection, dataset))


def _lead_or_follow(job: Job, run: Run, resume: Path | None) -> TrainedModel:
    """The leader runs the stages, and the other processes join in wherever NeuMF is fitted."""
    gathered = shares.gathered_log(job.dataset, job.options.sequences)
    if gathered is None:
        new_trainer = partial(job.local_trainer, run=run)
        model = shares.follow(job.dataset, job.options.sequences, new_trainer, run)
        assert isinstance(model, TrainedModel)
        return model
    model = _run_stages(job, gathered, replace(run, alone=True), resume)
    run.from_leader(replace(model, trial=None))
    return model


def _encode(job: Job, gathered: Interactions | None, run: Run) -> Interactions:
    options = job.options
    sample = job.dataset
    whole = gathered
    if options.max_users:
        sample, whole = draw_users(job.dataset, options.max_users, options.sequences, run.rng())
    data = Interactions.of(
        sample, options.environment, curves=options.preset == "default", trust_order=options.sequences
    )
    vocabulary = fit_vocabulary(data.items, job.dataset.item_columns)
    return replace(data, whole=whole, schema=data.schema.model_copy(update={"vocabulary": vocabulary}))


def _trial(selection: Selection, dataset: Dataset) -> Trial | None:
    if selection.held_out is None:
        return None

    def checkpoint() -> Checkpoint:
        known = selection.split().known
        return assemble(selection.terms.join(selection.neumf, known), known, dataset)

    return Trial(checkpoint, selection.data, selection.held_out)


def _resume_folder(parent: Path | None, data: Interactions, options: TrainingOptions) -> Path | None:
    """A folder for exactly this data, these options and this release."""
    if parent is None:
        return None
    prints = " ".join(log.fingerprint() for log in (data, data.whole) if log)
    what = f"{prints} {options.model_dump_json()} {version('causpref')}"
    folder = parent / hashlib.sha256(what.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder
