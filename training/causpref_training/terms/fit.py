"""Proposing the terms, fitting them on visits that NeuMF has not seen, and keeping those that help."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causpref.arrays import Floats, Rows, prefixed
from causpref.checkpoint import Checkpoint
from causpref.data.dataset import Dataset
from causpref.explain.graph import Graph
from causpref_training.backtest.questions import Visit, visits_after, visits_of
from causpref_training.backtest.replay import Rehearsal
from causpref_training.backtest.validation import loses, validate
from causpref_training.data.interactions import Interactions
from causpref_training.data.user_sample import before
from causpref_training.engine.run import Run
from causpref_training.fitted import Fitted, assemble
from causpref_training.terms.base import TermTrainer
from causpref_training.terms.basket import BasketTrainer
from causpref_training.terms.examples import collect
from causpref_training.terms.exposure import exposure
from causpref_training.terms.pairs import DistanceTrainer, MatchTrainer, PairTrainer, VisitedTrainer
from causpref_training.terms.repeat import RepeatTrainer
from causpref_training.terms.selection import FittedCurves, select
from causpref_training.terms.trend import TrendTrainer

TRAINERS: tuple[type[TermTrainer], ...] = (
    TrendTrainer,
    DistanceTrainer,
    VisitedTrainer,
    MatchTrainer,
    RepeatTrainer,
    BasketTrainer,
)
_EARLY = 0.7  # the share of a log that NeuMF learns from, for the terms to be fitted on the rest
_CHECKED = 0.3  # the share of the visits, the latest, that validate what the others fit
_MOST_VISITS = 2500  # of each sort
_LEAST_VISITS = 10
_MOST_SCORES = 4e8  # visits × items
_COMMON_REPEATS = 0.1


@dataclass(frozen=True)
class FittedTerms:
    trainers: Sequence[TermTrainer]
    curves: FittedCurves | None  # None leaves each curve as it starts
    validation: dict[str, Any] | None = None
    notes: Sequence[str] = ()

    def weigh(self, fitted: Fitted) -> Fitted:
        """NeuMF alone, with its parts counting as they do beside the terms."""
        return replace(fitted, weights=fitted.weights | self.curves.weights([])) if self.curves else fitted

    def join(self, fitted: Fitted, data: Interactions) -> Fitted:
        """NeuMF as fitted to `data`, with the terms' counts and lists from the same events."""
        drafts = [trainer.draft(data.counted) for trainer in self.trainers]
        weights = dict(fitted.weights)
        edges = []
        for spec, arrays in drafts:
            weights |= prefixed(f"terms.{spec.name}", arrays)
        if self.curves is not None:
            weights = weights | self.curves.weights([spec for spec, _ in drafts])
            edges = self.curves.edges
        return replace(
            fitted,
            schema=fitted.schema.model_copy(update={"terms": tuple(spec for spec, _ in drafts)}),
            graph=Graph(edges=(*edges, *fitted.graph.edges)),
            weights=weights,
            notes=[*fitted.notes, *self.notes],
            choices=fitted.choices | {"terms": [spec.name for spec, _ in drafts]},
        )


class TermStage:
    def __init__(self, data: Interactions, dataset: Dataset, run: Run) -> None:
        """`data` becomes what NeuMF is to learn from: without what the terms carry."""
        rng = run.rng()
        self._dataset = dataset
        self.trainers = [trainer for kind in TRAINERS for trainer in kind.propose(data, rng)]
        self._trend = next((trainer for trainer in self.trainers if isinstance(trainer, TrendTrainer)), None)
        pairs = [trainer for trainer in self.trainers if isinstance(trainer, PairTrainer)]
        for spec in (pair.spec for pair in pairs if isinstance(pair, DistanceTrainer)):
            data = data.without_coordinates(spec.user_columns, spec.item_columns)
        self.data = replace(data, exposure=exposure(data, pairs, rng)) if pairs else data

    def by_time(self, train: Callable[[Interactions], Fitted], run: Run) -> FittedTerms:
        """On its own training events NeuMF looks better than it is, so `train` fits one to earlier ones."""
        data = self.data
        times = np.sort(data.timestamps[np.isfinite(data.timestamps)])
        moment = max(times[int(_EARLY * len(times))], times[times > times[0]][0])
        if self._trend:  # of a long log it holds only the latest events, and no others can be replayed
            moment = max(moment, self._trend.events.times[0])
        early = before(data, moment)
        most = int(np.clip(_MOST_SCORES / data.item_count / 3, 200, _MOST_VISITS))
        return self._fit(train(early), early, visits_after(data, moment, most, run.rng()), run)

    def by_users(self, base: Fitted, known: Interactions, users: Rows, run: Run) -> FittedTerms:
        """`base` has learned from `known`, and `users` are asked about."""
        return self._fit(base, known, visits_of(self.data, users, _MOST_VISITS, run.rng()), run)

    def _fit(self, base: Fitted, known: Interactions, visits: list[Visit], run: Run) -> FittedTerms:
        data = self.data
        trainers = self.trainers
        trend = self._trend
        repeats = any(isinstance(trainer, RepeatTrainer) for trainer in trainers)
        rehearsal = Rehearsal(data, trend.events if trend else None, hides_seen=not repeats)
        drafted = FittedTerms(trainers, None).join(base, known)

        def checkpoint(weights: dict[str, Floats]) -> Checkpoint:
            return assemble(replace(drafted, weights=drafted.weights | weights), known, self._dataset, {}, {})

        pipeline = rehearsal.open(checkpoint({}))
        cut = int(len(visits) * (1 - _CHECKED))
        examples = collect(pipeline, rehearsal.questions(pipeline, visits), run)
        if examples is None or len(examples) < _LEAST_VISITS:
            return FittedTerms(
                (),
                None,
                notes=[
                    "There are too few visits to learn trend, distance, matches, repeats or baskets from."
                ],
            )
        specs = [trainer.spec for trainer in trainers]
        checked, curves = select(examples, specs, _CHECKED, run.stage("curves", 0.6, 0.9))

        def validated(option: FittedCurves) -> dict[str, Any]:
            served = rehearsal.open(checkpoint(option.weights(specs)))
            assert served.trend is not None
            asked = [visit for visit in visits[cut:] if visit.basket is None]
            return validate(served, served.trend, rehearsal.questions(served, asked), run)

        validation = validated(checked) if trend else None
        notes = []
        for group in ("newcomers", "returning"):  # in this order, as the first can change the trend for both
            if validation and group in validation and loses(validation[group]):
                checked, curves = (
                    option.as_baseline(group, validation[group]) for option in (checked, curves)
                )
                validation = validated(checked)
                notes.append(f"A baseline beat the model ({group}), so that baseline is served instead.")
        kept = [trainer for trainer in trainers if trainer.spec.name in curves.kept]
        if repeats and data.repeat_share >= _COMMON_REPEATS:
            notes.append(
                f"{data.repeat_share:.0%} of events repeat an item that the user had chosen before. "
                "Send exclude_seen: false, or set exclude_seen = false, so that lists can offer those again."
            )
        return FittedTerms(kept, curves, validation, [*curves.notes, *notes])
