"""The literature's protocol for next-item models: each user's last event is the test.

The event before it is the papers' validation event, so it is in the history and is never trained on.
`dataclasses.asdict` of `LeaveOneOutReport` is what `--json` prints.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import BaseModel

from causpref import Recommender
from causpref.arrays import Floats
from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref.responses import GraphReply
from causpref_training.backtest.intervals import Estimate
from causpref_training.backtest.metrics import ndcg
from causpref_training.engine.run import Progress
from causpref_training.evaluation.journal import Journal, fingerprint, key_of
from causpref_training.evaluation.seeds import fit_each_seed
from causpref_training.options import TrainingOptions
from causpref_training.trained import TrainedModel


@dataclass(frozen=True)
class LeaveOneOutSplit:
    training: Dataset  # with every user and item
    histories: list[list[str]]  # each user's positive events but the last, oldest first
    targets: list[str]  # that last one's item

    @classmethod
    def of(cls, dataset: Dataset) -> "LeaveOneOutSplit":
        """Training has each user's events, of whatever kind, from before their last two positive ones."""
        rule = dataset.rule.resolved(dataset.events)
        is_positive = rule.mask(dataset.events)
        marked = dataset.events.select("user_id", "item_id", is_positive=is_positive)
        positives_to_come = pl.col("is_positive").cum_sum(reverse=True).over("user_id")
        is_earlier = positives_to_come - pl.col("is_positive").cast(pl.UInt32) >= 2
        has_no_positive = ~pl.col("is_positive").any().over("user_id")
        is_trained_on = marked.select(is_earlier | has_no_positive).to_series()
        if not (is_trained_on & is_positive).any():
            raise DataError(
                f"--shift leave-one-out needs users with three or more positive events ({rule}), and this "
                "data has none. Use longer histories, or another shift."
            )
        by_user = marked.filter("is_positive").group_by("user_id", maintain_order=True).agg("item_id")
        sequences = by_user["item_id"].to_list()
        return cls(
            training=replace(dataset, events=dataset.events.filter(is_trained_on), rule=rule),
            histories=[items[:-1] for items in sequences],
            targets=[items[-1] for items in sequences],
        )

    def ndcg(self, lists: Iterable[Sequence[str]], k: int) -> list[float]:
        """Of one list for each user. A last event that repeats an earlier item is a miss."""
        return [ndcg(items, {target}, k) for items, target in zip(lists, self.targets, strict=True)]

    def popularity_lists(self, k: int) -> Iterable[list[str]]:
        """The items with the most positive training events. Of equal ones, the lower id comes first."""
        events = self.training.events
        counts = events.filter(self.training.rule.mask(events)).group_by("item_id").len()
        counted = self.training.items.select("item_id").join(counts, on="item_id", how="left").fill_null(0)
        order = counted.sort("len", "item_id", descending=[True, False])["item_id"].to_list()
        for seen in map(set, self.histories):
            yield list(islice((item for item in order if item not in seen), k))


@dataclass(frozen=True)
class Accuracy:
    ndcg: Estimate
    hit_rate: Estimate

    @classmethod
    def of(cls, gains: Floats) -> "Accuracy":
        """From each list's NDCG [seeds, users]."""
        return cls(Estimate.mean(gains.mean(0)), Estimate.mean((gains > 0).mean(0)))


@dataclass(frozen=True)
class LeaveOneOutReport:
    k: int
    seeds: list[int]
    users: int
    items: int
    training_events: int
    results: dict[str, Accuracy]  # the default model's, then popularity's
    over_popularity: Estimate  # the difference in NDCG
    graph: GraphReply  # under the first seed


class _SeedResult(BaseModel):
    ndcg: list[float]  # for each user
    graph: GraphReply


def evaluate_leave_one_out(
    dataset: Dataset,
    trainings: Sequence[TrainingOptions],
    k: int,
    *,
    progress: Progress = lambda stage, share: None,
    resume: Path | None = None,
) -> LeaveOneOutReport:
    """Every user is asked about, by a request that has their history's ids and nothing else."""
    split = LeaveOneOutSplit.of(dataset)

    def measure(model: TrainedModel) -> _SeedResult:
        recommender = Recommender(model.checkpoint.without_index(), "leave-one-out")
        replies = (recommender.recommend(history=items, k=k, exhaustive=True) for items in split.histories)
        lists = ([item["item_id"] for item in reply["items"]] for reply in replies)
        return _SeedResult(ndcg=split.ndcg(lists, k), graph=model.graph)

    key = key_of("leave-one-out", fingerprint(dataset), k)
    results = fit_each_seed(split.training, trainings, measure, Journal(resume, _SeedResult), key, progress)
    served = np.array([result.ndcg for result in results])
    popular = np.array([split.ndcg(split.popularity_lists(k), k)])
    return LeaveOneOutReport(
        k=k,
        seeds=[options.seed for options in trainings],
        users=len(split.targets),
        items=dataset.items.height,
        training_events=split.training.events.height,
        results={"default": Accuracy.of(served), "popularity": Accuracy.of(popular)},
        over_popularity=Estimate.mean((served - popular).mean(0)),
        graph=results[0].graph,
    )
