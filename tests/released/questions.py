"""What a released checkpoint is asked, both when it is made and when it is checked."""

import sys
from dataclasses import dataclass
from unittest.mock import patch

import polars as pl
import pytest

from causpref import Recommender
from causpref_service import cli
from tests.released.opening import client_of
from tests.service.calls import DINER, post


@dataclass(frozen=True)
class Market:
    prefix: str  # of its item ids
    user: dict
    partial_user: dict
    what_if: dict
    filter: dict
    new_item: dict

    def ids(self, *numbers):
        return [f"{self.prefix}{number}" for number in numbers]


DINING = Market(
    prefix="r",
    user=DINER,
    partial_user={"age": 66, "has_children": "yes", "phone": "never seen"},
    what_if={"dining_spend": 60},
    filter={"price": {"lte": 60}, "ambience": {"in": ["family", "quiet"]}},
    new_item={"name": "Lakeside", "price": 84, "cuisine": "sushi", "parking": "yes"},
)
SEASONS = Market(
    prefix="i",
    user={"season": "s0", "income": 1.2, "advert": -0.8},
    partial_user={"season": "never seen", "advert": 1.5},
    what_if={"season": "s1", "income": -1},
    filter={"price": {"lte": 0.3}},
    new_item={"price": 1.9, "sweet": -1.4},
)
MARKETS = {"environment": SEASONS, "sequences": DINING, "paper": DINING, "ivf": SEASONS}


def library_answers(kind, model):
    market, recommender = MARKETS[kind], Recommender.load(model)
    user, history, (item,) = market.user, market.ids(11, 14, 20), market.ids(7)
    queries = {
        "nothing known": {},
        "features": {"features": user},
        "some features": {"features": market.partial_user},
        "history": {"history": history},
        "long history": {"features": user, "history": [*market.ids(*range(10, 24), 12), "unknown"]},
        "seen kept": {"features": user, "history": history, "exclude_seen": False},
        "filter": {"features": user, "history": history, "filter": market.filter},
        "candidates": {"features": user, "candidates": market.ids(1, 2, 7, 9), "exclude": market.ids(2)},
        "popularity 0": {"features": user, "popularity": 0},
        "popularity 0.5": {"features": user, "history": history, "popularity": 0.5},
        "exhaustive": {"features": user, "history": history, "exhaustive": True},
    }
    answers = {f"recommend {name}": recommender.recommend(**query, k=3) for name, query in queries.items()}
    for name in ("some features", "long history", "filter", "popularity 0", "popularity 0.5"):
        answers[f"explain {name}"] = recommender.explain(item, **queries[name], what_if=market.what_if)
    return answers | {
        "second page": recommender.recommend(user, k=3, cursor=answers["recommend features"]["next_cursor"]),
        "similar": recommender.similar(item, k=4),
        "similar filter": recommender.similar(item, k=4, filter=market.filter),
        "graph": recommender.graph(),
    }


def service_answers(kind, model, scratch):
    """With the checkpoint added to a new home, which then gets an item, a user and their events."""
    market, home, users = MARKETS[kind], scratch / "home", scratch / "users.csv"
    rows = [{"user_id": "a", **market.user}, {"user_id": "b", **market.partial_user}, {"user_id": "stored"}]
    pl.DataFrame(rows).write_csv(users)
    events = [
        {"user_id": "stored", "item_id": item, "timestamp": 1_700_000_000 + 60 * number}
        for number, item in enumerate([*market.ids(11, 14), "new", *market.ids(20)])
    ]

    def batch(*options):
        causpref("recommend", users, "-o", scratch / "batch.parquet", "-k", 3, *options)
        return pl.read_parquet(scratch / "batch.parquet").to_dicts()

    causpref("models", "add", model, "--home", home)
    with client_of(home) as client:
        post(client, "/items", items=[{"item_id": "new", "features": market.new_item}])
        post(client, "/users", users=[{"user_id": "stored", "features": market.user}])
        post(client, "/feedback", events=events)
        with_new = ["new", *market.ids(1, 7)]
        answers = {
            "posted item": post(client, "/recommend", features=market.user, candidates=with_new),
            "posted item explained": post(client, "/explain", item_id="new", user_id="stored"),
            "posted item's similar": post(client, "/similar", item_id="new", k=4),
            "stored user": post(client, "/recommend", user_id="stored", k=3),
        }
    return answers | {
        "batch": batch("--model", model),
        "batch of a home": batch("--home", home, "--popularity", 0.5),
    }


def causpref(*arguments):
    with patch.object(sys, "argv", ["causpref", *map(str, arguments)]), pytest.raises(SystemExit) as ended:
        cli.main()
    assert not ended.value.code
