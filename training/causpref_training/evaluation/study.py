"""Fit every model under every condition and seed, after giving each the same small tuning."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from causpref.data.dataset import Dataset
from causpref.errors import DataError, TrainingError
from causpref.responses import GraphReply
from causpref_training.backtest.metrics import ndcg, recall
from causpref_training.engine.run import Progress, Run, choose_device
from causpref_training.evaluation.baselines.pairwise import SHARED
from causpref_training.evaluation.conditions import ShiftCondition
from causpref_training.evaluation.events import Events
from causpref_training.evaluation.journal import Journal, fingerprint, key_of
from causpref_training.evaluation.models import Model
from causpref_training.evaluation.rankers import FittedRanker, Hyperparameters
from causpref_training.evaluation.splits import ShiftSplit, make_split
from causpref_training.evaluation.task import Task
from causpref_training.options import Device


class FitResult(BaseModel):
    """One fit of one model, on one split."""

    validation: float  # NDCG; all that tuning may look at
    users: list[int]
    ndcg: list[float]  # for each of `users`
    recall: list[float]
    coverage: float
    graph: GraphReply | None


@dataclass(frozen=True)
class StudyPlan:
    conditions: Sequence[ShiftCondition]
    models: Sequence[Model]
    seeds: Sequence[int] = (0, 1, 2)
    k: int = 20
    epochs: int = SHARED.epochs
    environment: str | None = None  # for the default model
    device: Device = "cpu"


@dataclass(frozen=True)
class Study:
    plan: StudyPlan
    events: Events
    splits: dict[ShiftCondition, list[ShiftSplit]]  # one for each seed
    outcomes: dict[tuple[ShiftCondition, str], list[FitResult]] = field(default_factory=dict)  # likewise
    tuned: dict[str, float] = field(default_factory=dict)
    failures: dict[tuple[ShiftCondition, str], str] = field(default_factory=dict)  # why there are none


def run_study(
    dataset: Dataset, plan: StudyPlan, *, progress: Progress | None = None, resume: Path | None = None
) -> Study:
    """Tuning uses the validation users of the first condition and seed. With `resume`, no fit is done twice.

    A model that cannot be fitted under some condition is recorded as such, and the others go on.
    """
    events = Events.of(dataset)
    splits = {
        condition: [make_split(events, condition, seed) for seed in plan.seeds]
        for condition in plan.conditions
    }
    study = Study(plan, events, splits)
    fitter = _Fitter(study, Journal(resume, FitResult), progress)
    for condition in plan.conditions:
        for seed, split in zip(plan.seeds, splits[condition], strict=True):
            task = Task.of(events, split, seed)
            if plan.environment is not None:
                task.training.data(True, plan.environment)  # a wrong column is the user's to mend
            for model in plan.models:
                if (condition, model.name) not in study.failures:
                    fitter.add(task, condition, seed, model)
    return study


class _Fitter:
    def __init__(self, study: Study, journal: Journal[FitResult], progress: Progress | None) -> None:
        self._study = study
        self._journal = journal
        self._progress = progress
        plan = study.plan
        self._data = fingerprint(study.events.dataset)
        self._device = choose_device(plan.device)
        self._done = 0
        splits = len(plan.conditions) * len(plan.seeds)
        self._fits = sum(splits + len(model.values) - 1 for model in plan.models)

    def add(self, task: Task, condition: ShiftCondition, seed: int, model: Model) -> None:
        """A model's first task also tunes it."""
        study = self._study
        cell = (condition, model.name)
        values = [study.tuned[model.name]] if model.name in study.tuned else model.values
        try:
            tried = {value: self._fit(task, condition, seed, model, value) for value in values}
        except (DataError, TrainingError) as error:
            study.failures[cell] = str(error)
            study.outcomes.pop(cell, None)
            return
        study.tuned[model.name] = max(tried, key=lambda value: tried[value].validation)
        study.outcomes.setdefault(cell, []).append(tried[study.tuned[model.name]])

    def _fit(self, task: Task, condition: ShiftCondition, seed: int, model: Model, value: float) -> FitResult:
        plan = self._study.plan
        stage = f"{condition.name}, seed {seed}: {model.name}"
        setting = Hyperparameters(value, plan.epochs, plan.environment)
        key = key_of(self._data, condition, seed, model.name, setting, SHARED, plan.k)
        outcome = self._journal.read(key)
        if outcome is None:
            self._report(stage, 0)
            run = Run(self._device, seed, lambda _, share: self._report(stage, share))
            outcome = measure(model.fit(task.training, setting, run), task, plan.k)
            self._journal.write(key, outcome)
        self._done += 1
        return outcome

    def _report(self, stage: str, share: float) -> None:
        if self._progress is not None:
            self._progress(stage, (self._done + share) / self._fits)


def measure(ranker: FittedRanker, task: Task, k: int) -> FitResult:
    validation = zip(ranker.rank(task.validation.queries, k), task.validation.answers, strict=True)
    rankings = ranker.rank(task.test.queries, k)
    test = list(zip(rankings, task.test.answers, strict=True))
    return FitResult(
        validation=float(np.mean([ndcg(ranking, answer, k) for ranking, answer in validation])),
        users=task.test.user_rows.tolist(),
        ndcg=[ndcg(ranking, answer, k) for ranking, answer in test],
        recall=[recall(ranking, answer, k) for ranking, answer in test],
        coverage=len(set().union(*rankings)) / task.test.queries.catalogue.height,
        graph=ranker.graph(),
    )
