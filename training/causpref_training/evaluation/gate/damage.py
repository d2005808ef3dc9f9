"""Signs of damaged data. A comparison on that data would favour the model that learned the damage."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from math import hypot
from typing import Any

import numpy as np
import polars as pl

from causpref import Recommender
from causpref.data.cleaning import readable_features
from causpref.data.dataset import Dataset
from causpref_training.backtest.comparison import LEAST_USERS, PairedComparison, clearly_positive
from causpref_training.backtest.metrics import ideal_gain, ndcg_at_ranks
from causpref_training.backtest.questions import Question, Sort
from causpref_training.evaluation.gate.backtests import Backtest
from causpref_training.evaluation.gate.stored import against_popularity

_LISTS = 200
_SLOTS = 10
_TAKEN_OVER = 0.05  # of the lists' discounted slots: as much as the first slot in a quarter of them
_ITEMS_A_USER = 20
_LIFT_LOST = 0.4  # as a share


@dataclass(frozen=True)
class Damage:
    reason: str
    refused_ids: tuple[str, ...] = ()  # they should stay out of the catalogue


def taken_over(model: Recommender, live: Recommender, dataset: Dataset) -> Damage | None:
    """Ids of which nothing is known fill far more of the lists than they do the live version's."""
    items = dataset.items
    if items.width == 1:
        return None
    blank = set(items.filter(pl.all_horizontal(pl.exclude("item_id").is_null()))["item_id"])
    if not blank:
        return None
    if live.items()["item_id"].is_in(list(blank)).sum() > live.items().height / 2:
        return None  # this home's items come from its events

    users = dataset.users.sample(min(_LISTS, dataset.users.height), seed=0)
    profiles = users.to_dicts() if dataset.user_columns else [{}]
    ours = [list(_scores(model, features, k=_SLOTS)) for features in profiles]
    theirs = [list(_scores(live, features, k=_SLOTS)) for features in profiles]
    if _share_of(blank, ours) <= 2 * _share_of(blank, theirs) + _TAKEN_OVER:
        return None

    counts = Counter(item for items in ours for item in items if item in blank).most_common()
    commonest, lists = counts[0]
    named = ", ".join(repr(item[:60]) for item, _ in counts[:3])
    return Damage(
        f"Its lists are taken over by ids that the catalogue does not describe: {named}. "
        f"{commonest[:60]!r} is in the top {_SLOTS} for {lists / len(ours):.0%} of users. "
        """If an id is a client's mistake, mend the client, and hide it: POST /items with "hidden": true. """
        "If it is a real item, post its features. Then train again.",
        tuple(item for item, _ in counts),
    )


def features_on_wrong_rows(model: Recommender, live: Recommender, old_events: Backtest) -> Damage | None:
    """The new model has lost edges or lift, and the live one no longer fits the events that it learned from.

    A change in the world can cause the first. Only a change to the stored features can cause the second.
    """
    loss = _lost_edges(model, live, old_events) or _lost_lift(model, live, old_events)
    if loss is None:
        return None
    return Damage(
        f"{loss}, and the stored features no longer predict the events that version {live.version} learned "
        "from. A users or items file may have been imported with its ids on the wrong rows. "
        "Import the right file, then train again."
    )


def _lost_edges(model: Recommender, live: Recommender, old_events: Backtest) -> str | None:
    had = _user_edges(live)
    lost = sorted(had - _user_edges(model))
    if not lost or 2 * len(lost) < len(had) or not _features_tell_nothing(live, old_events):
        return None
    names = ", ".join(f"{source} → {target}" for source, target in lost[:3])
    return f"It has lost {len(lost)} of version {live.version}'s {len(had)} edges from users ({names})"


def _lost_lift(model: Recommender, live: Recommender, old_events: Backtest) -> str | None:
    """Where only some rows are wrong, the edges survive. A timed log's lift moves with the season anyway."""
    ours = model.metrics["validation"]
    theirs = live.metrics.get("validation")
    if not ours or not theirs or "among_shown" in theirs or old_events.split.log.is_timed:
        return None
    was = against_popularity(theirs)
    now = against_popularity(ours)
    if not was.clearly_better or not _has_fallen(was, now):
        return None
    found = old_events.findings(live, theirs["k"]).get(Sort.NEWCOMERS)
    if found is None:
        return None
    on_old_events = PairedComparison.of("popularity", found.served, found.popularity[-1])
    if not _has_fallen(was, on_old_events):
        return None
    return (
        f"Its lift over popularity is {now.difference:+.4f}, "
        f"where version {live.version}'s was {was.difference:+.4f}"
    )


def _has_fallen(was: PairedComparison, now: PairedComparison) -> bool:
    """The two lifts were measured on different users, so their margins add as independent errors."""
    margin = hypot(was.margin, now.margin)
    return PairedComparison("before", now.difference, was.difference, margin, _LIFT_LOST).clearly_worse


def _share_of(items: Set[str], lists: Sequence[Sequence[str]]) -> float:
    ranks = np.array([rank for ids in lists for rank, item in enumerate(ids) if item in items])
    return float(ndcg_at_ranks(ranks, _SLOTS).sum()) / ideal_gain(_SLOTS) / len(lists)


def _user_edges(recommender: Recommender) -> set[tuple[str, str]]:
    """The edges from a user's stored features that passed a test."""
    names = [recommender.pipeline.schema.place_node, *(column.name for column in recommender.user_columns)]
    sources = {f"user.{name}" for name in names}
    return {
        (edge.source, edge.target)
        for edge in recommender.pipeline.graph.edges
        if edge.source in sources and (edge.support is not None or edge.relation != "effect")
    }


def _features_tell_nothing(live: Recommender, old_events: Backtest) -> bool:
    """Whether, in pairs of users, their own items fail to score higher than if the two swapped.

    Whatever belongs to the user alone or to the item alone cancels, which makes this keener than NDCG.
    Scores are log odds, so with sound features the mean gain would be at least half of its variance. It must
    fall clearly short of that, or features that never moved a score would pass for damaged ones.
    """
    log = old_events.split.log
    questions = old_events.questions
    if len(questions) < 2 * LEAST_USERS:
        return False

    def chosen(question: Question) -> list[str]:
        return log.items["item_id"].gather(question.targets[:_ITEMS_A_USER]).to_list()

    def advantage(asker: Question, other: Question) -> float:
        features = log.users.row(asker.user, named=True)
        scores = _scores(live, features, candidates=chosen(asker) + chosen(other), k=2 * _ITEMS_A_USER)
        of_theirs = [scores[item] for item in chosen(asker) if item in scores]
        of_others = [scores[item] for item in chosen(other) if item in scores]
        return float(np.mean(of_theirs) - np.mean(of_others)) if of_theirs and of_others else 0.0

    pairs = zip(questions[::2], questions[1::2], strict=False)
    gains = np.array([advantage(first, second) + advantage(second, first) for first, second in pairs])
    return not clearly_positive(gains) and clearly_positive(gains.var() / 2 - gains)


def _scores(recommender: Recommender, features: Mapping[str, Any], **query: Any) -> dict[str, float]:
    """By item, best first. A feature that the model cannot read is missing to it."""
    readable = readable_features(recommender.request_columns, features)
    reply = recommender.recommend(readable, exhaustive=True, **query)
    return {item["item_id"]: item["score"] for item in reply["items"]}
