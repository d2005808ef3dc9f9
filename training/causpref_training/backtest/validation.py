"""Validation: the whole served score on a backtest's questions, beside what could be served with no model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.pipeline import Pipeline
from causpref_training.backtest.baselines import Baselines, click_rates, top_rows
from causpref_training.backtest.comparison import LEAST_USERS, PairedComparison
from causpref_training.backtest.intervals import margin
from causpref_training.backtest.metrics import auc, ndcg
from causpref_training.backtest.questions import Question, Sort
from causpref_training.backtest.replay import Posed, Replay
from causpref_training.backtest.splits import Split

K = 10
RECENT_POPULARITY = "recent popularity"
MOST_REBOUGHT = "most rebought"


class Baseline(NamedTuple):
    name: str
    time_scale: int  # of recent popularity: an index into the half-lives, or one more for no decay


@dataclass(frozen=True)
class Findings:
    """The NDCG of each question of one sort or, among shown items, its AUC."""

    users: Rows
    served: Floats  # [questions]
    popularity: Floats  # [time scales, questions]. Among shown items it is their click rate
    most_rebought: Floats | None  # None where those who ask have no history
    on_repeats: Floats  # as `served`, of only the targets that the user had chosen before; NaN without any

    @property
    def time_scale(self) -> int:
        return int(self.popularity.mean(1).argmax())

    @property
    def best_baseline(self) -> tuple[Baseline, Floats]:
        """The one that does best on these very questions, and its figures."""
        recent = self.popularity[self.time_scale]
        if self.most_rebought is not None and self.most_rebought.mean() > recent.mean():
            return Baseline(MOST_REBOUGHT, self.time_scale), self.most_rebought
        return Baseline(RECENT_POPULARITY, self.time_scale), recent

    @property
    def loses(self) -> bool:
        """Whether the model is clearly worse than the best baseline, allowing for how many were tried."""
        baseline, theirs = self.best_baseline
        tried = len(self.popularity) + 1
        comparison = PairedComparison.of(baseline.name, self.served, theirs, self.users, tests=tried)
        return len(np.unique(self.users)) >= LEAST_USERS and comparison.clearly_worse

    def summary(self, sort: Sort) -> dict[str, Any]:
        """As a model's metrics hold it. The margin is that of the difference from the best baseline."""
        summary = {
            "visits": len(self.served),
            "margin": margin(self.served - self.best_baseline[1], self.users),
        }
        popularity = float(self.popularity[self.time_scale].mean())
        if sort is Sort.SHOWN:
            return summary | {"auc": float(self.served.mean()), "click_rate_auc": popularity}
        return summary | {
            "ndcg": float(self.served.mean()),
            "recent_popularity_ndcg": popularity,
            "most_rebought_ndcg": None if self.most_rebought is None else float(self.most_rebought.mean()),
            "time_scale": self.time_scale,
        }


def validate(
    split: Split,
    pipeline: Pipeline,
    questions: Sequence[Question],
    half_lives: Sequence[float] = (),
    k: int = K,
) -> dict[Sort, Findings]:
    """`pipeline` has learned from the split's known events, and has the log's other items posted."""
    replay = Replay(split.log, split.moment)
    row_of = replay.rows_in(pipeline)
    counted = split.known if split.moment is None else split.log
    baselines = Baselines(counted.counted, row_of, pipeline.catalogue.size, half_lives)
    rates = click_rates(split.known, pipeline)
    users = defaultdict(list)
    figures: dict[Sort, list[list[float]]] = defaultdict(list)
    for posed in replay.pose(pipeline, questions):
        sort = posed.question.sort
        users[sort].append(posed.question.user)
        if sort is Sort.SHOWN:
            scores = posed.pipeline.score(posed.users).values(posed.shown[None])[0]
            figures[sort].append([_auc(posed, scores), np.nan, _auc(posed, rates[posed.shown]), np.nan])
        else:
            lists = top_rows(baselines.scores(posed), np.flatnonzero(posed.eligible), k).tolist()
            targets = set(posed.targets.tolist())
            ours = posed.ranking(k).tolist()
            repeats = targets.intersection(posed.users.histories[0].rows.tolist())
            on_repeats = ndcg(ours, repeats, k) if repeats else np.nan
            figures[sort].append(
                [ndcg(ours, targets, k), on_repeats, *(ndcg(its, targets, k) for its in lists)]
            )
    findings = {}
    for sort in filter(figures.__contains__, Sort):
        served, on_repeats, *popularity, most_rebought = np.array(figures[sort]).T
        can_rebuy = sort not in (Sort.NEWCOMERS, Sort.SHOWN) and replay.seen_items_compete
        findings[sort] = Findings(
            np.array(users[sort]),
            served,
            np.array(popularity),
            most_rebought if can_rebuy else None,
            on_repeats,
        )
    return findings


def _auc(posed: Posed, scores: Floats) -> float:
    taken = np.isin(posed.shown, posed.targets)
    return auc(scores[taken], scores[~taken & (posed.shown >= 0)])
