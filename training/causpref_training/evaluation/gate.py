"""Whether a new model may replace the live one.

The new model is judged as it stood before its final refit, by users whom it has never seen, on
events that arrived after the live model's snapshot. So neither model has met the answers.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from causpref import Recommender
from causpref.data.cleaning import readable_features
from causpref.data.dataset import Dataset
from causpref.retrieval.catalogue import ItemChange
from causpref_training.evaluation.intervals import margin
from causpref_training.evaluation.metrics import ndcg

if TYPE_CHECKING:
    from causpref_training.fitting import Trial

K = 20
MIN_USERS = 30  # with fewer, a difference is mostly noise
MAX_USERS = 2_000
TOLERANCE = 0.02  # with enough users any loss is significant; one this small, as a share, is not "clear"


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str


@dataclass(frozen=True)
class Incumbent:
    recommender: Recommender
    unseen: pl.Series  # for each event of the data set, whether it arrived after this model's snapshot


@dataclass(frozen=True)
class EvalUser:
    features: dict[str, Any]
    history: list[str]
    wanted: set[str]


@dataclass(frozen=True)
class PairedComparison:
    other: str
    ours: float
    theirs: float
    margin: float  # of the difference, at 95%

    @classmethod
    def of(cls, other: str, ours: Sequence[float], theirs: Sequence[float]) -> "PairedComparison":
        return cls(other, float(np.mean(ours)), float(np.mean(theirs)), margin(np.subtract(ours, theirs)))

    @property
    def clearly_worse(self) -> bool:
        return self.theirs - self.ours > max(self.margin, TOLERANCE * self.theirs)

    def __str__(self) -> str:
        verdict = "better" if self.ours - self.theirs > self.margin else "not clearly worse"
        verdict = "clearly worse" if self.clearly_worse else verdict
        return f"{verdict} than {self.other} ({self.ours:.4f} against {self.theirs:.4f} ± {self.margin:.4f})"


def judge_first(validation: Mapping[str, float] | None) -> Verdict:
    """A first model always passes."""
    if validation is None:
        return Verdict(True, "The first model. Warning: there are too few users to validate it.")
    popularity = _with_popularity(validation)
    if popularity.clearly_worse:
        return Verdict(True, f"The first model. Warning: it is weak, {popularity}.")
    return Verdict(True, f"The first model; it is {popularity}.")


def judge(
    candidate: "Trial | None",
    validation: Mapping[str, float] | None,
    dataset: Dataset,
    live: Incumbent | None,
    withdrawn: Set[str] = frozenset(),
) -> Verdict:
    """`live` is None if the live model would not load. `withdrawn` items can be recommended by nobody."""
    if live is None:
        return _by_popularity_alone(validation, "The live version would not load")
    users = [] if candidate is None else _eval_users(dataset, candidate.user_ids, live.unseen, withdrawn)
    if candidate is None or len(users) < MIN_USERS:
        few = f"Too few held-out users ({len(users)} of {MIN_USERS}) have events newer than the live version"
        return _by_popularity_alone(validation, few)
    trial = candidate.recommender.with_items([ItemChange(item_id, None) for item_id in withdrawn])
    ours = _scores(trial, users)
    comparisons = [
        PairedComparison.of(f"version {live.recommender.version}", ours, _scores(live.recommender, users)),
        PairedComparison.of(
            "popularity", ours, [_popular_score(candidate.popular, a, withdrawn) for a in users]
        ),
    ]
    reason = f"By NDCG@{K} on the new events of {len(users):,} held-out users, it is "
    return Verdict(
        not any(c.clearly_worse for c in comparisons), f"{reason}{' and '.join(map(str, comparisons))}."
    )


def _by_popularity_alone(validation: Mapping[str, float] | None, why: str) -> Verdict:
    if validation is None:
        return Verdict(True, f"{why}, and there are too few users to compare it with popularity.")
    popularity = _with_popularity(validation)
    return Verdict(
        not popularity.clearly_worse, f"{why}, so it was compared with popularity alone: it is {popularity}."
    )


def _with_popularity(validation: Mapping[str, float]) -> PairedComparison:
    return PairedComparison(
        "popularity", validation["ndcg"], validation["popularity_ndcg"], validation["margin"]
    )


def _eval_users(
    dataset: Dataset, held_out: Sequence[str], unseen: pl.Series, withdrawn: Set[str]
) -> list[EvalUser]:
    """Each asks with their features and older events, and wants the items of their new ones."""
    events = dataset.events.select("user_id", "item_id").with_columns(unseen=unseen)
    events = events.filter(dataset.rule.mask(dataset.events), pl.col("user_id").is_in(list(held_out)))
    item, new = pl.col("item_id"), pl.col("unseen")
    lists = events.group_by("user_id").agg(history=item.filter(~new), wanted=item.filter(new))
    lists = lists.filter(pl.col("wanted").list.len() > 0)
    lists = lists.sort("user_id").sample(min(MAX_USERS, lists.height), seed=0)
    people = dataset.users.filter(dataset.users["user_id"].is_in(lists["user_id"].implode()))
    features = {row.pop("user_id"): row for row in people.iter_rows(named=True)}
    users = (
        EvalUser(features[user], past, set(later) - set(past) - withdrawn)
        for user, past, later in lists.rows()
    )
    return [user for user in users if user.wanted]


def _scores(recommender: Recommender, users: Sequence[EvalUser]) -> list[float]:
    replies = (
        recommender.recommend(readable_features(recommender.user_columns, a.features), history=a.history, k=K)
        for a in users
    )
    return [
        ndcg([item["item_id"] for item in reply["items"]], user.wanted, K)
        for reply, user in zip(replies, users, strict=True)
    ]


def _popular_score(popular: Sequence[str], user: EvalUser, withdrawn: Set[str]) -> float:
    seen = set(user.history)
    eligible = (item_id for item_id in popular if item_id not in seen and item_id not in withdrawn)
    return ndcg(list(islice(eligible, K)), user.wanted, K)
