"""Model selection: NeuMF's settings on held-out users, and then the terms beside it on a backtest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from causpref.arrays import Mask
from causpref.data.dataset import Dataset
from causpref.scoring.terms.kinds import term_class
from causpref_training import shares
from causpref_training.backtest import splits
from causpref_training.backtest.held_out import HeldOut
from causpref_training.data.interactions import Interactions
from causpref_training.default.context import with_context
from causpref_training.default.trainer import DefaultTrainer
from causpref_training.engine import distributed
from causpref_training.engine.run import Run
from causpref_training.fitted import Fitted, Trainer
from causpref_training.options import TrainingOptions
from causpref_training.paper import PaperSettings, PaperTrainer
from causpref_training.sequences.blending import SequenceTrainer
from causpref_training.terms.base import TermTrainer
from causpref_training.terms.fit import (
    FittedTerms,
    allow_mlp,
    fit_terms,
    fitted_only,
    for_neumf,
    train_neumf_alike,
)

NewTrainer = Callable[[Interactions, Run], Trainer]
_FIRST_ROUND = 0.8  # of the progress bar. The rest is for any further round


@dataclass(frozen=True)
class Job:
    """What `fit` was asked to do."""

    dataset: Dataset
    options: TrainingOptions
    custom_trainer: NewTrainer | None = None

    @property
    def adds_sequences(self) -> bool:
        return self.options.sequences and not self.custom_trainer

    def local_trainer(self, data: Interactions, allow_mlp: bool, run: Run) -> Trainer:
        """The preset's trainer, for the users of this process."""
        if self.custom_trainer:
            return self.custom_trainer(data, run)
        if self.options.preset == "default":
            return DefaultTrainer(mlp=allow_mlp)
        return PaperTrainer(
            data, PaperSettings() if self.options.preset == "paper" else PaperSettings(mlp=()), run
        )

    def trainer(self, data: Interactions, allow_mlp: bool, run: Run) -> Trainer:
        trainer = self.local_trainer(data, allow_mlp, run)
        if distributed.world_size() > 1:
            trainer = shares.SharedTrainer(trainer)
        return SequenceTrainer(trainer) if self.adds_sequences else trainer


@dataclass(frozen=True)
class Selection:
    data: Interactions  # everyone's events, as NeuMF reads them beside the terms
    held_out: Mask | None  # of the users; None if there are too few to spare any
    trainer: Trainer  # it remembers the settings that it chose
    neumf: Fitted  # without the held-out users
    terms: FittedTerms

    def split(self) -> splits.Split:
        """By users. It is nearly as large as the log, so it is not kept."""
        return splits.by_users(self.data, self.held_out)


def select_model(job: Job, data: Interactions, proposed: Sequence[TermTrainer], run: Run) -> Selection:
    """A sequence model takes a share of NeuMF's score, so if it does not help, selection starts again."""
    if not job.adds_sequences:
        return _select_until_settled(job, data, proposed, run)
    selection = _select_until_settled(job, data, proposed, run.within(0, _FIRST_ROUND))
    if selection.terms.sequence_helps is not False:
        return selection
    del selection  # or two rounds' models and data would be in memory at once
    plain = replace(job, options=job.options.model_copy(update={"sequences": False}))
    selection = _select_until_settled(plain, data, proposed, _next_round(run, "without-sequences"))
    return _with_notes(selection, ["The sequence model added nothing to the other terms, so it is left out."])


def _select_until_settled(
    job: Job, data: Interactions, proposed: Sequence[TermTrainer], run: Run
) -> Selection:
    """Some terms change what NeuMF learns from. If validation drops one, selection starts again without."""
    selection = _select_beside(job, data, proposed, run.within(0, _FIRST_ROUND))
    terms = selection.terms
    if train_neumf_alike(proposed, terms.trainers, selection.data):
        return selection
    del selection
    selection = _select_until_settled(job, data, terms.trainers, _next_round(run, "fewer-terms"))
    return _with_notes(selection, terms.dropped_notes)


def _next_round(run: Run, name: str) -> Run:
    """It has the first round's seeds, and so needs a resume folder of its own."""
    resume = run.resume and run.resume / name
    if resume:
        resume.mkdir(exist_ok=True)
    return replace(run.within(_FIRST_ROUND, 1), resume=resume)


def _with_notes(selection: Selection, earlier: Sequence[str]) -> Selection:
    notes = [*earlier, *selection.terms.dropped_notes]
    return replace(selection, terms=replace(selection.terms, dropped_notes=notes))


def _select_beside(job: Job, data: Interactions, proposed: Sequence[TermTrainer], run: Run) -> Selection:
    data = for_neumf(data, proposed, replace(run, name="exposure").rng())
    if job.options.preset == "default":
        data = with_context(data, job.dataset.context_columns, replace(run, name="context").rng())
    if distributed.world_size() > 1:
        data = shares.start_followers(data, allow_mlp(proposed), run)
    trainer = job.trainer(data, allow_mlp(proposed), run)
    held_out = splits.choose_held_out(data, run.rng())
    neumf = _choose_settings(trainer, data, held_out, run.stage("choosing", 0, 0.5))
    if held_out is None and not data.is_timed:
        # Everyone is both known and asked about, so a term that remembers items would hold the answers.
        proposed = [trainer for trainer in proposed if term_class(trainer.spec.kind).KNOWS_NEW_ITEMS]
    if not fitted_only(proposed):
        return Selection(data, held_out, trainer, neumf, FittedTerms(proposed))

    # On its own training events NeuMF looks better than it is, so the terms are fitted on others.
    if data.is_timed:
        split = splits.by_time(data)
        earlier = _fit_earlier(
            job, trainer, split.known, allow_mlp(proposed), run.stage("earlier events", 0.5, 0.7)
        )
    else:
        split = splits.by_users(data, held_out)
        earlier = neumf
    terms = fit_terms(proposed, earlier, split, job.dataset, run.stage("terms", 0.7, 1))
    return Selection(data, held_out, trainer, neumf, terms)


def _choose_settings(trainer: Trainer, data: Interactions, held_out: Mask | None, run: Run) -> Fitted:
    if held_out is None:
        return trainer.select(data, None, run)
    return trainer.select(splits.by_users(data, held_out).known, HeldOut(data.among(held_out)), run)


def _fit_earlier(job: Job, trainer: Trainer, earlier: Interactions, allow_mlp: bool, run: Run) -> Fitted:
    """Only the default trainer can reuse its settings on other items. Any other chooses them afresh."""
    if not job.custom_trainer and not job.options.sequences:
        return cast(DefaultTrainer, trainer).fit_on_earlier_events(earlier, run)
    held_out = splits.choose_held_out(earlier, run.rng())
    return _choose_settings(job.trainer(earlier, allow_mlp, run), earlier, held_out, run)
