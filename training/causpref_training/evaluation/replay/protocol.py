"""The replay and its figures. `dataclasses.asdict` of `ReplayReport` is what `--json` prints."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from causpref import Recommender
from causpref.arrays import Floats, Rows
from causpref.data.dataset import Dataset
from causpref.responses import GraphReply
from causpref_training.backtest.intervals import Bootstrap, Estimate
from causpref_training.backtest.metrics import ndcg, recall
from causpref_training.engine.run import Progress
from causpref_training.evaluation.journal import FitResult, Journal, fingerprint, key_of
from causpref_training.evaluation.replay.lists import HALF_LIVES, baseline_lists, served_lists
from causpref_training.evaluation.replay.log import ReplayLog, ReplayVisit
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions

_TRAINING = 0.7  # of a seed's progress


@dataclass(frozen=True)
class GroupFindings:
    name: str
    visits: int
    users: int
    ndcg: dict[str, Estimate]  # the default model's, then each baseline's
    half_life: int  # of recent popularity, in events
    best_baseline: str
    over_best_baseline: Estimate  # the difference in NDCG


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
    graph: GraphReply | None  # under the first seed


def evaluate_replay(
    dataset: Dataset,
    trainings: Sequence[TrainingOptions],
    k: int,
    *,
    progress: Progress = lambda stage, share: None,
    resume: Path | None = None,
) -> ReplayReport:
    """`trainings` differ in their seeds. With `resume`, no finished one is done twice."""
    log = ReplayLog.of(dataset)
    journal = Journal(resume)
    repeats = log.allows_repeats()
    data = fingerprint(log.dataset)
    visits = log.visits(repeats)
    results = list[FitResult]()

    def report(stage: str, share: float) -> None:
        progress(f"seed {trainings[len(results)].seed}: {stage}", (len(results) + share) / len(trainings))

    for options in trainings:
        key = key_of("replay", data, options.model_dump(exclude={"device"}), k)
        if (result := journal.read(key)) is None:
            journal.write(key, result := _replay(log, visits, options, k, repeats, report))
        results.append(result)
    served = np.array([result.ndcg for result in results])
    users = np.array([v.user for v in visits])
    lists = zip(baseline_lists(log, visits, k, repeats), visits, strict=True)
    baselines = np.array([[ndcg(one, visit.wanted, k) for one in some] for some, visit in lists]).T
    is_new = np.array([visit.is_new for visit in visits])
    groups = [
        _group(name, users[own], served[:, own], baselines[:, own], rebuys)
        for name, own, rebuys in (("newcomers", is_new, False), ("returning", ~is_new, repeats))
        if own.any()
    ]
    return ReplayReport(
        k=k,
        seeds=[options.seed for options in trainings],
        trained_until=(datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=log.moment)).isoformat(
            "T", "seconds"
        ),
        training_events=log.cut,
        replayed_events=log.dataset.events.height - log.cut,
        untimed_events=dataset.events.height - log.dataset.events.height,
        posted_items=log.dataset.items.height - log.listed(log.cut),
        excludes_seen=not repeats,
        groups=groups,
        graph=results[0].graph,
    )


def _replay(
    log: ReplayLog,
    visits: list[ReplayVisit],
    options: TrainingOptions,
    k: int,
    repeats: bool,
    progress: Progress,
) -> FitResult:
    model = fit(log.training(), options, progress=lambda stage, share: progress(stage, _TRAINING * share))
    recommender = Recommender(model.checkpoint.without_index(), "replay")
    lists = list[list[str]]()
    for items in served_lists(recommender, log, visits, k, repeats):
        progress("replaying", _TRAINING + (1 - _TRAINING) * len(lists) / len(visits))
        lists.append(items)
    answered = [(items, visit.wanted) for items, visit in zip(lists, visits, strict=True)]
    return FitResult(
        validation=(model.metrics["validation"] or {}).get("ndcg", 0.0),
        users=[visit.user for visit in visits],
        ndcg=[ndcg(items, wanted, k) for items, wanted in answered],
        recall=[recall(items, wanted, k) for items, wanted in answered],
        coverage=len(set().union(*lists)) / log.dataset.items.height,
        graph=recommender.graph(),
    )


def _group(name: str, users: Rows, served: Floats, baselines: Floats, rebuys: bool) -> GroupFindings:
    """`served` is [seeds, visits], and `baselines` [lists, visits]. The best half-life is taken."""
    *recent, popular, rebought = baselines
    scale = int(np.mean(recent, axis=1).argmax())
    seeds = len(served)
    rivals = {"popularity": popular, "recent-popularity": recent[scale]}
    rivals |= {"most-rebought": rebought} if rebuys else {}
    bootstrap = Bootstrap(users.tolist(), seeds)
    who = users.tolist()
    draws = {"default": bootstrap.means([(who, gains) for gains in served])}
    draws |= {rival: bootstrap.means([(who, gains)] * seeds) for rival, gains in rivals.items()}
    best = max(rivals, key=lambda rival: draws[rival][0])
    estimates = {model: Estimate.of(its) for model, its in draws.items()}
    lead = Estimate.of(draws["default"] - draws[best])
    return GroupFindings(name, len(who), len(set(who)), estimates, HALF_LIVES[scale], best, lead)
