"""A study's figures. `dataclasses.asdict` of `StudyFindings` is what `--json` prints."""

from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats
from causpref.responses import GraphReply
from causpref_training.backtest.intervals import Bootstrap, Estimate
from causpref_training.evaluation.conditions import ShiftCondition
from causpref_training.evaluation.models import Model
from causpref_training.evaluation.splits import TEST, TRAINING, VALIDATION
from causpref_training.evaluation.study import Study


@dataclass(frozen=True)
class ShiftResult:
    ndcg: Estimate
    recall: Estimate
    coverage: float  # the share of the catalogue that some test user was offered
    drop: Estimate | None  # the share of NDCG lost since the unshifted condition, if that was run
    over_popularity: Estimate | None  # the difference in NDCG
    under_best: Estimate  # how far NDCG is below that of the condition's best model
    over_parent: Estimate | None  # the share of NDCG gained on the parent, if that was run


@dataclass(frozen=True)
class Sizes:
    """Means over the seeds."""

    training_events: int
    validation_events: int
    test_events: int
    test_users: int
    new_users: float  # the share of test events whose user is not in training
    new_items: float  # likewise, whose item is not


@dataclass(frozen=True)
class ShiftFindings:
    name: str
    description: str
    unshifted: str  # the name of the condition that drops are measured from
    sizes: Sizes
    results: dict[str, ShiftResult]
    failures: dict[str, str]


@dataclass(frozen=True)
class ModelFindings:
    name: str
    parent: str | None
    tuned: dict[str, float]


@dataclass(frozen=True)
class LearnedGraph:
    model: str
    shift: str
    graph: GraphReply


@dataclass(frozen=True)
class StudyFindings:
    k: int
    seeds: list[int]
    epochs: int
    items: int
    models: list[ModelFindings]
    shifts: list[ShiftFindings]
    learned: LearnedGraph | None


def summarise(study: Study) -> StudyFindings:
    plan = study.plan
    everyone = (user for outcomes in study.outcomes.values() for one in outcomes for user in one.users)
    bootstrap = Bootstrap(everyone, len(plan.seeds))
    ndcg = {
        cell: bootstrap.means([(one.users, one.ndcg) for one in outcomes])
        for cell, outcomes in study.outcomes.items()
    }

    def result(condition: ShiftCondition, model: Model) -> ShiftResult:
        outcomes = study.outcomes[condition, model.name]
        draws = ndcg[condition, model.name]
        unshifted = None if condition == condition.unshifted else ndcg.get((condition.unshifted, model.name))
        popular = None if model.name == "popularity" else ndcg.get((condition, "popularity"))
        parent = ndcg.get((condition, model.parent or ""))
        rivals = [theirs for (other, _), theirs in ndcg.items() if other == condition]
        best = max(rivals, key=lambda theirs: theirs[0])
        return ShiftResult(
            ndcg=Estimate.of(draws),
            recall=Estimate.of(bootstrap.means([(one.users, one.recall) for one in outcomes])),
            coverage=float(np.mean([one.coverage for one in outcomes])),
            drop=None if unshifted is None else Estimate.ratio(unshifted - draws, unshifted),
            over_popularity=None if popular is None else Estimate.of(draws - popular),
            under_best=Estimate.of(best - draws),
            over_parent=_gain(draws, parent),
        )

    shifts = [
        ShiftFindings(
            condition.name,
            study.splits[condition][0].description,
            condition.unshifted.name,
            _sizes(study, condition),
            {
                model.name: result(condition, model)
                for model in plan.models
                if (condition, model.name) in ndcg
            },
            {name: why for (failed, name), why in study.failures.items() if failed == condition},
        )
        for condition in plan.conditions
    ]
    models = [ModelFindings(model.name, model.parent, _tuned(study, model)) for model in plan.models]
    items = study.events.dataset.items.height
    return StudyFindings(plan.k, list(plan.seeds), plan.epochs, items, models, shifts, _learned(study))


def _tuned(study: Study, model: Model) -> dict[str, float]:
    if model.hyperparameter is None or model.name not in study.tuned:
        return {}
    return {model.hyperparameter: study.tuned[model.name]}


def _gain(draws: Floats, other: Floats | None) -> Estimate | None:
    return None if other is None else Estimate.ratio(draws - other, other)


def _sizes(study: Study, condition: ShiftCondition) -> Sizes:
    events = study.events
    rows = []
    for split in study.splits[condition]:
        test = split.parts == TEST
        seen = split.parts <= VALIDATION
        counts = [(split.parts == part).sum() for part in (TRAINING, VALIDATION, TEST)]
        new = [1 - np.isin(side[test], side[seen]).mean() for side in (events.users, events.items)]
        rows.append([*counts, len(np.unique(events.users[test])), *new])
    training, validation, tested, users, new_users, new_items = np.mean(rows, axis=0).tolist()
    return Sizes(round(training), round(validation), round(tested), round(users), new_users, new_items)


def _learned(study: Study) -> LearnedGraph | None:
    """The first graph-learning model's, under the last condition and the first seed."""
    for model in study.plan.models:
        for condition in reversed(study.plan.conditions):
            outcomes = study.outcomes.get((condition, model.name))
            if outcomes and outcomes[0].graph is not None:
                return LearnedGraph(model.name, condition.name, outcomes[0].graph)
    return None
