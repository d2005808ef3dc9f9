"""Fitting the proposed terms on questions that NeuMF has not seen, and keeping those that help."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from causpref.arrays import prefixed
from causpref.data.dataset import Dataset
from causpref.data.schema import Fallback, TermSpec, UserGroup
from causpref.explain.graph import Edge, Graph
from causpref.pipeline import Pipeline
from causpref.scoring.terms.kinds import term_class
from causpref_training.backtest.questions import Question, Sort, of_every_sort
from causpref_training.backtest.replay import Replay
from causpref_training.backtest.splits import Split
from causpref_training.backtest.validation import Findings, validate
from causpref_training.data.click_model import slot_offsets
from causpref_training.data.interactions import Interactions
from causpref_training.engine.run import Run
from causpref_training.fitted import Fitted, assemble
from causpref_training.terms.base import TermTrainer
from causpref_training.terms.curves import LEAST_AS_IF_NEW, reaches_newcomers
from causpref_training.terms.examples import collect
from causpref_training.terms.exposure import exposure
from causpref_training.terms.pairs import PairTrainer
from causpref_training.terms.selection import FittedCurves, select

MOST_QUESTIONS = 2500  # of each sort
_MOST_SCORES = 1.5e8  # questions of one sort × items
_LEAST_QUESTIONS = 10
_CHECKED = 0.3  # the share of the questions, the last, that validate what the others fit
_GROUPS: dict[Sort, UserGroup] = {Sort.NEWCOMERS: "newcomers", Sort.RETURNING: "returning"}


@dataclass(frozen=True)
class FittedTerms:
    trainers: Sequence[TermTrainer]  # of the terms that are kept
    curves: FittedCurves | None = None  # None leaves each curve as it starts, and NeuMF as it is
    edges: Sequence[Edge] = ()
    fallbacks: Mapping[UserGroup, Fallback] = field(default_factory=dict)
    findings: Mapping[Sort, Findings] = field(default_factory=dict)
    notes: Sequence[str] = ()
    dropped_notes: Sequence[str] = ()  # on what was proposed and is not kept
    sequence_helps: bool | None = None  # whether a sequence model adds to the terms; None without any

    def join(self, neumf: Fitted, data: Interactions) -> Fitted:
        """NeuMF as fitted to `data`, with the terms' counts and lists from the same events."""
        drafts = [trainer.draft(data.counted) for trainer in self.trainers]
        specs = tuple(draft.spec for draft in drafts)
        weights = dict(neumf.weights)
        for draft in drafts:
            weights |= prefixed(f"terms.{draft.spec.name}", draft.arrays)
        if self.curves is not None:
            weights |= self.curves.weights(specs)
        return replace(
            neumf,
            schema=neumf.schema.model_copy(update={"terms": specs, "fallbacks": dict(self.fallbacks)}),
            graph=Graph(edges=(*self.edges, *neumf.graph.edges)),
            weights=weights,
            notes=[*neumf.notes, *self.notes, *self.dropped_notes],
            choices=neumf.choices | {"terms": [trainer.spec.name for trainer in fitted_only(self.trainers)]},
        )


def fitted_only(trainers: Sequence[TermTrainer]) -> list[TermTrainer]:
    return [trainer for trainer in trainers if trainer.IS_FITTED]


def for_neumf(data: Interactions, trainers: Sequence[TermTrainer], rng: np.random.Generator) -> Interactions:
    """What NeuMF learns from beside these terms."""
    for trainer in trainers:
        data = trainer.for_neumf(data)
    pairs = [trainer for trainer in trainers if isinstance(trainer, PairTrainer)]
    return replace(data, exposure=exposure(data, pairs, rng)) if pairs else data


def allow_mlp(trainers: Sequence[TermTrainer]) -> bool:
    """Beside a term that reaches newcomers the item bias is reweighed, which an MLP would not allow."""
    return not any(reaches_newcomers(trainer.spec) for trainer in fitted_only(trainers))


def train_neumf_alike(
    first: Sequence[TermTrainer], second: Sequence[TermTrainer], data: Interactions
) -> bool:
    """Whether NeuMF comes out the same beside either set of terms."""
    changing_first = [trainer for trainer in first if trainer.CHANGES_NEUMF]
    changing_second = [trainer for trainer in second if trainer.CHANGES_NEUMF]
    never_has_mlp = data.is_mostly_shown or not data.schema.users
    return changing_first == changing_second and (never_has_mlp or allow_mlp(first) == allow_mlp(second))


def fit_terms(
    proposed: Sequence[TermTrainer], neumf: Fitted, split: Split, dataset: Dataset, run: Run
) -> FittedTerms:
    """`neumf` has learned from the split's known events alone."""
    trainers = fitted_only(proposed)
    specs = [trainer.spec for trainer in trainers]
    replay = Replay(split.log, split.moment)
    drafted = FittedTerms(trainers).join(neumf, split.known)

    def opened(curves: FittedCurves | None) -> Pipeline:
        weights = drafted.weights if curves is None else drafted.weights | curves.weights(specs)
        return replay.open(assemble(replace(drafted, weights=weights), split.known, dataset))

    most = int(np.clip(_MOST_SCORES / split.log.item_count, min(200, MOST_QUESTIONS), MOST_QUESTIONS))
    questions = of_every_sort(split.log, split.asked, most, run.rng())
    if not any(map(reaches_newcomers, specs)):
        questions = [question for question in questions if question.sort is not Sort.NEWCOMERS]
    pipeline = opened(None)
    posed = replay.pose(pipeline, questions)
    examples = collect(posed, slot_offsets(split.log), run.rng(1))
    if examples is None or len(examples) < _LEAST_QUESTIONS:
        unfitted = [trainer for trainer in proposed if not trainer.IS_FITTED]
        return FittedTerms(unfitted, dropped_notes=[f"There are too few visits to learn {_titles(specs)}."])

    first_checked = int(len(examples) * (1 - _CHECKED))
    selected = select(
        examples,
        specs,
        first_checked,
        _share_as_if_new(split.log),
        run.stage("curves", 0.6, 0.9),
    )
    checked = (
        opened(selected.before_check) if selected.kept else replay.open(assemble(neumf, split.known, dataset))
    )
    findings, fallbacks = _validated(
        split, checked, examples.questions[first_checked:], trainers, selected.kept
    )
    kept = [trainer for trainer in proposed if trainer.spec in selected.kept or not trainer.IS_FITTED]
    notes = [f"Terms of the score, kept by validation: {_titles(selected.kept)}."] if selected.kept else []
    notes += [
        f"A baseline beat the model ({group}), so that baseline is served instead." for group in fallbacks
    ]
    notes += [note for trainer in kept for note in trainer.notes()]
    curves = selected.final if selected.kept else None
    dropped = [spec for spec in specs if spec not in selected.kept]
    dropped_notes = [f"Switched off, as they did not help: {_titles(dropped)}."] if dropped else []
    sequence_helps = selected.sequence_helps if selected.kept else None
    return FittedTerms(
        kept, curves, selected.edges, fallbacks, findings, notes, dropped_notes, sequence_helps
    )


def _share_as_if_new(data: Interactions) -> float:
    """Of returning users' questions, how many go without the neighbours, so that the rest carries new items.

    Affinity reads a new item's categories and words. Only NeuMF reads its numbers and vectors, and beside
    the neighbours NeuMF would otherwise get almost no gain. A timed log's questions have new items
    of their own.
    """
    needs_neumf = any(encoding.kind in ("number", "vector") for encoding in data.schema.items)
    return 0.4 if needs_neumf and not data.is_timed else LEAST_AS_IF_NEW


def _validated(
    split: Split,
    pipeline: Pipeline,
    questions: Sequence[Question],
    trainers: Sequence[TermTrainer],
    kept: Sequence[TermSpec],
) -> tuple[dict[Sort, Findings], dict[UserGroup, Fallback]]:
    """The model's figures as it will be served: with a baseline for any group where one clearly wins."""
    half_lives = next((trainer.half_lives for trainer in trainers if trainer.half_lives), ())
    findings = validate(split, pipeline, questions, half_lives)
    fallbacks = {}
    for sort, group in _GROUPS.items():
        if sort in findings and findings[sort].loses:
            baseline, _ = findings[sort].best_baseline
            for trainer in trainers:
                if trainer.spec in kept and (fallback := trainer.fallback(baseline)):
                    # With times, it won at the starts of visits, which says nothing of following a click.
                    fallbacks[group] = fallback.model_copy(update={"mid_visit": not split.log.is_timed})
    if fallbacks:
        findings = validate(split, pipeline.with_fallbacks(fallbacks), questions, half_lives)
    return findings, fallbacks


def _titles(specs: Sequence[TermSpec]) -> str:
    """As in "trend; match of area and area_id"."""
    return "; ".join(term_class(spec.kind).title(spec) for spec in specs)
