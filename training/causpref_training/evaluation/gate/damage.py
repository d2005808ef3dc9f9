"""Signs of damaged data. A comparison on that data would favour the model that learned the damage."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from math import hypot

import numpy as np
import polars as pl

from causpref import Recommender
from causpref_training.backtest.intervals import standard_error
from causpref_training.backtest.metrics import ideal_gain, ndcg_at_ranks
from causpref_training.evaluation.gate.comparison import MIN_USERS, PairedComparison, Validation
from causpref_training.evaluation.gate.visits import EvalLog, EvalVisit, ranking

_LISTS = 200
_PLACES = 10
_TAKEN_OVER = 0.05  # of the lists' discounted places: as much as the first place in a quarter of them
_CLEAR = 3.0  # standard errors
_ITEMS_A_USER = 20
_LIFT_LOST = 0.4  # as a share


@dataclass(frozen=True)
class Damage:
    reason: str
    strays: tuple[str, ...] = ()  # ids that should stay out of the catalogue


def taken_over(model: Recommender, live: Recommender, log: EvalLog) -> Damage | None:
    """Ids of which nothing is known fill far more of the lists than they do the live version's."""
    items = log.dataset.items
    if items.width == 1:
        return None
    blank = set(items.filter(pl.all_horizontal(pl.exclude("item_id").is_null()))["item_id"])
    if live.items()["item_id"].is_in(list(blank)).sum() > live.items().height / 2:
        return None  # this home's items come from its events
    people = log.dataset.users.drop("user_id") if log.dataset.user_columns else None
    asking = people.sample(min(_LISTS, people.height), seed=0).to_dicts() if people is not None else [{}]
    ours, theirs = ([list(ranking(one, features, k=_PLACES)) for features in asking] for one in (model, live))
    if _share_of(blank, ours) <= 2 * _share_of(blank, theirs) + _TAKEN_OVER:
        return None
    counts = Counter(item for items in ours for item in items if item in blank).most_common()
    first, lists = counts[0]
    named = ", ".join(repr(item[:60]) for item, _ in counts[:3])
    return Damage(
        f"Its lists are taken over by ids that the catalogue does not describe: {named}. "
        f"{first[:60]!r} is in the top {_PLACES} for {lists / len(ours):.0%} of users. "
        """If an id is a client's mistake, mend the client, and hide it: POST /items with "hidden": true. """
        "If it is a real item, post its features. Then train again.",
        tuple(item for item, _ in counts),
    )


def features_astray(
    model: Recommender,
    validation: Validation | None,
    live: Recommender,
    log: EvalLog,
    popular: Sequence[str],
) -> Damage | None:
    """The new model has lost edges or lift, and the live one no longer fits the events that it learned from.

    A change in the world can cause the first. Only a change to the stored features can cause the second.
    """
    had = _user_edges(live)
    stored = live.metrics.get("validation")
    lost = sorted(had - _user_edges(model))
    if lost and 2 * len(lost) >= len(had) and _tells_nothing(live, log.as_newcomers(old_only=True)):
        names = ", ".join(f"{source} → {target}" for source, target in lost[:3])
        loss = f"It has lost {len(lost)} of version {live.version}'s {len(had)} edges from users ({names})"
    elif validation and stored and _lost_lift(validation, stored, live, log, popular):
        now, was = (PairedComparison.stored(figures).lift for figures in (validation, stored))
        loss = f"Its lift over popularity is {now:+.4f}, where version {live.version}'s was {was:+.4f}"
    else:
        return None
    return Damage(
        f"{loss}, and the stored features no longer predict the events that version {live.version} learned "
        "from. A users or items file may have been imported with its ids on the wrong rows. "
        "Import the right file, then train again."
    )


def _share_of(items: Set[str], lists: Sequence[Sequence[str]]) -> float:
    ranks = np.array([rank for ids in lists for rank, item in enumerate(ids) if item in items])
    return float(ndcg_at_ranks(ranks, _PLACES).sum()) / ideal_gain(_PLACES) / len(lists)


def _user_edges(recommender: Recommender) -> set[tuple[str, str]]:
    """Those that passed a test, from what is stored of a user."""
    sources = {
        f"user.{name}"
        for name in (
            recommender.pipeline.schema.place_node,
            *(column.name for column in recommender.user_columns),
        )
    }
    return {
        (edge.source, edge.target)
        for edge in recommender.pipeline.graph.edges
        if edge.source in sources and (edge.support is not None or edge.relation != "effect")
    }


def _tells_nothing(live: Recommender, visits: Sequence[EvalVisit]) -> bool:
    """Whether two users' own items fail to score higher than if they swapped.

    Whatever belongs to the user alone or to the item alone cancels, which makes this keener than NDCG.
    """

    def advantage(own: EvalVisit, other: EvalVisit) -> float:
        sides = [visit.wanted[:_ITEMS_A_USER] for visit in (own, other)]
        scores = ranking(live, own.features, candidates=sides[0] + sides[1], k=2 * _ITEMS_A_USER)
        known = [[scores[item] for item in side if item in scores] for side in sides]
        return float(np.mean(known[0]) - np.mean(known[1])) if all(known) else 0.0

    users = list({visit.user_id: visit for visit in visits}.values())
    if len(users) < 2 * MIN_USERS:
        return False
    gains = np.array(
        [advantage(a, b) + advantage(b, a) for a, b in zip(users[::2], users[1::2], strict=False)]
    )
    return bool(gains.mean() <= _CLEAR * standard_error(gains))


def _lost_lift(
    validation: Validation, stored: Validation, live: Recommender, log: EvalLog, popular: Sequence[str]
) -> bool:
    """Where only some rows are astray the edges survive. A timed log's lift moves with the season."""
    was = PairedComparison.stored(stored)

    def fell(now: PairedComparison) -> bool:
        return was.lift - now.lift > max(hypot(was.margin, now.margin), _LIFT_LOST * was.lift)

    if log.data.is_timed or not was.clearly_better or not fell(PairedComparison.stored(validation)):
        return False
    visits = log.as_newcomers(old_only=True)
    return len(visits) >= MIN_USERS and fell(
        PairedComparison.of("popularity", log.ndcg(live, visits), log.popularity_ndcg(popular, visits))
    )
