"""Train up to a moment, then send the rest of the log through the model as a service would get it.

`dataclasses.asdict` of `ReplayReport` is what `--json` prints.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import BaseModel

from causpref.arrays import Floats
from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref.responses import GraphReply
from causpref_training.backtest import splits
from causpref_training.backtest.baselines import HALF_LIVES
from causpref_training.backtest.intervals import Bootstrap, Estimate
from causpref_training.backtest.questions import Question, Sort, of_every_sort, seen_items_compete
from causpref_training.backtest.replay import Replay
from causpref_training.backtest.splits import Split
from causpref_training.backtest.validation import Findings, validate
from causpref_training.data.interactions import Interactions
from causpref_training.engine.run import Progress
from causpref_training.evaluation.journal import Journal, fingerprint, key_of
from causpref_training.evaluation.seeds import fit_each_seed
from causpref_training.evaluation.task import MOST_ASKED
from causpref_training.options import TrainingOptions
from causpref_training.trained import TrainedModel

TRAINED_SHARE = 0.8
LEAST_QUESTIONS = 10  # a sort with fewer is left out
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class GroupFindings:
    name: str  # a `Sort`
    visits: int  # questions
    users: int
    ndcg: dict[str, Estimate]  # the default model's, then each baseline's
    half_life: int  # of recent popularity, in events
    best_baseline: str
    over_best_baseline: Estimate  # the difference in NDCG


@dataclass(frozen=True)
class ShownFindings:
    visits: int
    users: int
    auc: dict[str, Estimate]  # the default model's, then that of each item's click rate in training
    over_click_rate: Estimate


@dataclass(frozen=True)
class ReplayReport:
    k: int
    seeds: list[int]
    trained_until: str
    training_events: int
    replayed_events: int
    untimed_events: int  # left out
    posted_items: int
    excludes_seen: bool
    groups: list[GroupFindings]
    shown: ShownFindings | None  # None if the log has too few impressions
    graph: GraphReply | None  # under the first seed


class _Answers(BaseModel):
    """The figure of each question of one sort."""

    users: list[int]
    by_model: dict[str, list[float]]
    half_life: int


class _SeedResult(BaseModel):
    answers: dict[Sort, _Answers]
    graph: GraphReply


def evaluate_replay(
    dataset: Dataset,
    trainings: Sequence[TrainingOptions],
    k: int,
    *,
    progress: Progress = lambda stage, share: None,
    resume: Path | None = None,
) -> ReplayReport:
    """`trainings` differ in their seeds. With `resume`, no finished one is done twice."""
    timed = with_timed_events(dataset)
    split = split_for_replay(timed)
    assert split.moment is not None
    questions = replay_questions(split)
    training = earlier_part(timed, split.moment)

    def measure(model: TrainedModel) -> _SeedResult:
        pipeline = Replay(split.log, split.moment).open(model.checkpoint.without_index())
        findings = validate(split, pipeline, questions, HALF_LIVES, k)
        answers = {sort: _answers(sort, found) for sort, found in findings.items()}
        return _SeedResult(answers=answers, graph=model.graph)

    key = key_of("replay", fingerprint(timed), k)
    results = fit_each_seed(training, trainings, measure, Journal(resume, _SeedResult), key, progress)
    by_sort = {
        sort: [result.answers[sort] for result in results]
        for sort, answers in results[0].answers.items()
        if len(answers.users) >= LEAST_QUESTIONS
    }
    if not by_sort:
        raise _too_few_visits()
    return ReplayReport(
        k=k,
        seeds=[options.seed for options in trainings],
        trained_until=(_EPOCH + timedelta(seconds=split.moment)).isoformat("T", "seconds"),
        training_events=training.events.height,
        replayed_events=timed.events.height - training.events.height,
        untimed_events=dataset.events.height - timed.events.height,
        posted_items=timed.events["item_id"].n_unique() - training.items.height,
        excludes_seen=not seen_items_compete(split.log),
        groups=[_group(sort, by_seed) for sort, by_seed in by_sort.items() if sort is not Sort.SHOWN],
        shown=_shown(by_sort[Sort.SHOWN]) if Sort.SHOWN in by_sort else None,
        graph=results[0].graph,
    )


def with_timed_events(dataset: Dataset) -> Dataset:
    """Only the events that have a time, in its order."""
    if "timestamp" not in dataset.events.columns or dataset.events["timestamp"].is_null().all():
        raise DataError(
            "--shift replay needs a timestamp column in the interactions. Add one, or use "
            "--shift leave-one-out or time-gap, which need only each user's order."
        )
    events = dataset.events.drop_nulls("timestamp").sort("timestamp", maintain_order=True)
    return replace(dataset, events=events, rule=dataset.rule.resolved(events))


def split_for_replay(timed: Dataset) -> Split:
    log = Interactions.of(timed, trust_order=False)
    if not log.is_timed:
        raise DataError(
            f"--shift replay needs positive events at several times ({timed.rule}). "
            "Check how `causpref inspect` reads the interactions."
        )
    return splits.by_time(log, TRAINED_SHARE)


def replay_questions(split: Split) -> list[Question]:
    """The same under every seed. Only real first visits stand for newcomers."""
    log = split.log
    questions = [
        question
        for question in of_every_sort(log, split.asked, MOST_ASKED, np.random.default_rng(0))
        if question.sort is not Sort.NEWCOMERS or question.event == log.starts[question.user]
    ]
    if max(sum(question.sort is sort for question in questions) for sort in Sort) < LEAST_QUESTIONS:
        raise _too_few_visits()
    return questions


def earlier_part(timed: Dataset, moment: float) -> Dataset:
    """Nothing that first appears later, not even a user's or an item's features."""
    events = timed.events.filter(pl.col("timestamp") < moment)
    users = timed.users.join(events, on="user_id", how="semi", maintain_order="left")
    items = timed.items.join(events, on="item_id", how="semi", maintain_order="left")
    return replace(timed, users=users, items=items, events=events)


def _too_few_visits() -> DataError:
    return DataError(
        f"The last {1 - TRAINED_SHARE:.0%} of the log has too few visits to replay: {LEAST_QUESTIONS} "
        "by newcomers or by returning users are needed. Use a longer log."
    )


def _answers(sort: Sort, found: Findings) -> _Answers:
    """Recent popularity gets the half-life that does best."""
    best_half_life = int(found.popularity[: len(HALF_LIVES)].mean(1).argmax())
    by_model = {"default": found.served}
    if sort is Sort.SHOWN:
        by_model["click-rate"] = found.popularity[0]
    else:
        by_model["popularity"] = found.popularity[-1]
        by_model["recent-popularity"] = found.popularity[best_half_life]
    if found.most_rebought is not None:
        by_model["most-rebought"] = found.most_rebought
    return _Answers(
        users=found.users.tolist(),
        by_model={name: figures.tolist() for name, figures in by_model.items()},
        half_life=HALF_LIVES[best_half_life],
    )


def _draws(by_seed: Sequence[_Answers]) -> dict[str, Floats]:
    """Each model's mean, in bootstrap draws over users and seeds that all the models share."""
    bootstrap = Bootstrap(by_seed[0].users, len(by_seed))
    return {
        name: bootstrap.means([(answers.users, answers.by_model[name]) for answers in by_seed])
        for name in by_seed[0].by_model
    }


def _group(sort: Sort, by_seed: Sequence[_Answers]) -> GroupFindings:
    first = by_seed[0]
    draws = _draws(by_seed)
    best = max((name for name in draws if name != "default"), key=lambda name: draws[name][0])
    return GroupFindings(
        name=sort.value,
        visits=len(first.users),
        users=len(set(first.users)),
        ndcg={name: Estimate.of(means) for name, means in draws.items()},
        half_life=first.half_life,
        best_baseline=best,
        over_best_baseline=Estimate.of(draws["default"] - draws[best]),
    )


def _shown(by_seed: Sequence[_Answers]) -> ShownFindings:
    users = by_seed[0].users
    draws = _draws(by_seed)
    return ShownFindings(
        visits=len(users),
        users=len(set(users)),
        auc={name: Estimate.of(means) for name, means in draws.items()},
        over_click_rate=Estimate.of(draws["default"] - draws["click-rate"]),
    )
