import polars as pl
import pytest

from benchmarks.markets import seasonal_market
from causpref.batch import Batch
from causpref.pipeline import Pipeline
from causpref.query import Event, Query
from causpref.retrieval.catalogue import ItemChange
from tests.fixtures import served, trained_without_terms


def check(recommender, users, known, **query):
    expected = []
    for features in users.iter_rows(named=True):
        user = features.pop("user_id")
        reply = recommender.recommend(features, history=known.get(user, ()), **query)
        for rank, item in enumerate(reply["items"], 1):
            parents = [
                (p["feature"], p["via"][0]["feature"] if p["via"] else None, p["contribution"])
                for p in item["parents"]
            ]
            cells = [cell for parent in [*parents, *[(None,) * 3] * 3][:3] for cell in parent]
            expected.append(
                pytest.approx((user, rank, item["item_id"], item["label"], item["score"], *cells), abs=2e-6)
            )
    assert Batch(recommender, Query(**query)).recommend(users, known).rows() == expected


@pytest.mark.parametrize("query", [{}, {"popularity": 0}, {"k": 3, "popularity": 0.5}, {"k": 500}], ids=str)
def test_a_batch_gives_what_single_requests_give(any_model, market, query):
    users = market.users.head(12).with_columns(age=pl.when(pl.col("age") > 35).then("age")).drop("phone")
    users = pl.concat([users, users.head(1), pl.DataFrame({"user_id": ["nobody"]})], how="diagonal")
    seen = [f"r{n}" for n in range(90)]
    known = {
        "u1": ["r4", "gone", "r5"],
        "u2": seen,
        "u3": [Event("r1", weight=0), Event("r2", weight=-1)],
    }
    best = any_model.recommend(k=1)["items"][0]["item_id"]
    changed = any_model.with_items(
        [ItemChange(best, None), ItemChange("new", {"rating": 5.0, "price": 70.0, "name": "New"})]
    )
    for recommender in (any_model, changed):
        check(recommender, users, known, **query)


def test_each_user_of_a_batch_gets_their_own_environment():
    market = seasonal_market(0, (0.9, 0.0), users=600, items=60)
    users = market.users.head(20).with_columns(season=pl.Series(["s0", "S1", None, "unseen"] * 5))
    check(served(trained_without_terms(market, environment="season")), users, {})


def test_an_empty_table_gives_the_columns_and_no_rows(recommender):
    table = Batch(recommender, Query()).recommend(pl.DataFrame(schema={"user_id": pl.String}))
    assert (table.height, table.columns[:6]) == (
        0,
        ["user_id", "rank", "item_id", "label", "score", "parent_1"],
    )


@pytest.mark.parametrize("query", [{}, {"popularity": 0.5}, {"k": 200}], ids=str)
@pytest.mark.parametrize("history", [(), ["r4", "r5"]], ids=["visitors", "returning"])
def test_many_users_are_scored_together_and_get_what_single_requests_give(
    any_model, market, monkeypatch, query, history
):
    users, sizes, score = market.users.head(20 if "k" in query else 200), [], Pipeline.score
    known = dict.fromkeys(users["user_id"], history) if history else {}
    check(any_model, users, known, **query)
    monkeypatch.setattr(Pipeline, "score", lambda self, asked: sizes.append(len(asked)) or score(self, asked))
    Batch(any_model, Query(**query)).recommend(users, known)
    assert max(sizes) == users.height
    assert len(sizes) <= 5  # one to choose the search, and one for each of its depths
