"""Inverted lists against the exhaustive scorer."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from causpref import Recommender
from causpref.batch import Batch
from causpref.query import Query
from causpref.retrieval.catalogue import ItemChange
from causpref_training.data.interactions import Interactions
from causpref_training.data.simulation import dining_market
from causpref_training.engine.run import Run
from causpref_training.indexing.plan import with_index
from tests.fixtures import trained

pytestmark = pytest.mark.xdist_group("retrieval")


@pytest.fixture(scope="module")
def large_market():
    """A fifth of its items are copies of one, and nobody chose them."""
    market = dining_market(users=1500, items=4000, visits=5)
    copies = market.items[[7] * 1000].with_columns(item_id=pl.format("copy{}", pl.int_range(pl.len())))
    return replace(market, items=pl.concat([market.items, copies]))


@pytest.fixture(scope="module")
def with_a_low_bar():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("causpref_training.indexing.plan.MOST_FLAT", 3000)
        yield


@pytest.fixture(scope="module")
def plain(large_market, with_a_low_bar):
    return trained(large_market).checkpoint


@pytest.fixture(scope="module", params=["gmf", "mlp"])
def large(request, plain, large_market, tmp_path_factory):
    if request.param == "mlp":
        rng, width = np.random.default_rng(0), plain.item_arrays["features"].shape[1]
        mlp = {
            "0.weight": rng.normal(0, 0.15, (2 * width, 8)),
            "0.bias": np.zeros(8),
            "1.weight": rng.normal(0, 0.5, (8, 1)),
            "1.bias": np.zeros(1),
        }
        plain = replace(
            plain, weights={**plain.weights, **{f"neumf.mlp.{name}": value for name, value in mlp.items()}}
        )
        plain = with_index(plain, Interactions.of(large_market), Run(torch.device("cpu"), 0))
    plain.save(path := tmp_path_factory.mktemp("large") / "model")
    return Recommender.load(path)


@pytest.fixture(scope="module")
def with_many_posted(large):
    rows = (
        dining_market(users=10, items=4000, seed=1)
        .items.with_columns(rating=pl.col("rating") + 0.5)
        .to_dicts()
    )
    return large.with_items([ItemChange(f"new{n}", row) for n, row in enumerate(rows)]).with_posted_indexed()


def recall(recommender, users, query):
    found = []
    for features in users.drop("user_id").iter_rows(named=True):
        asked = query(features) if callable(query) else query
        best, served = (
            recommender.recommend(features, exhaustive=mode, **asked)["items"] for mode in (True, False)
        )
        assert len({item["item_id"] for item in served}) == len(best) == 10
        found += [item["score"] >= best[-1]["score"] for item in served]
    return np.mean(found)


def test_the_type_follows_the_size_and_the_measured_recall_is_recorded(large, recommender):
    plan = large.pipeline.plan
    assert (plan.type, recommender.pipeline.plan.type) == ("ivf", "flat")
    assert plan.tuning["features"].probes[0] < plan.cells / 2
    assert min(tuning.recall for tuning in plan.tuning.values()) >= 0.97


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"popularity": 0},
        {"popularity": 0.5},
        {"popularity": 3},
        {"history": ["r1", "r22", "r333"]},
        {"filter": {"parking": {"eq": "no"}}},
        {"filter": {"cuisine": {"eq": "hotpot"}, "price": {"gte": 30, "lte": 33}}},
        {"filter": [{"cuisine": {"eq": "hotpot"}}, {"price": {"lte": 20}}]},
        {"boost": [{"filter": {"price": {"gte": 30, "lte": 30}}, "by": 9}]},
        {"boost": [{"filter": {"parking": {"eq": "no"}}, "by": 0.5}]},
        {"max_per": {"cuisine": 2}},
    ],
    ids=str,
)
def test_recall_holds(large, large_market, query):
    assert recall(large, large_market.users.head(30), query) >= 0.97


@pytest.mark.parametrize("length", [100, 3000])
def test_recall_holds_when_the_best_items_are_excluded(large, large_market, length):
    def without_the_best(features):
        return {
            "exclude": [
                item["item_id"] for item in large.recommend(features, k=length, exhaustive=True)["items"]
            ]
        }

    assert recall(large, large_market.users.head(6), without_the_best) >= 0.97


def test_posted_items_are_found_at_once(large, large_market):
    best = {"cuisine": "sushi", "price": 60.0, "rating": 5.0, "parking": "yes", "ambience": "family"}
    changed = large.with_items([ItemChange(f"new{n}", best | {"price": 30.0 + n}) for n in range(80)])
    assert recall(changed, large_market.users.head(30), {}) >= 0.97
    sushi_lover = {"age": 37, "has_car": "yes", "has_children": "yes"}
    assert any(item["item_id"].startswith("new") for item in changed.recommend(sushi_lover, k=50)["items"])


@pytest.mark.parametrize("query", [{}, {"popularity": 0}, {"history": ["r1", "new5"]}], ids=str)
def test_recall_holds_among_many_posted_items(with_many_posted, large_market, query):
    pipeline = with_many_posted.pipeline
    assert len(pipeline.neumf.search("features").segments) == 2 - pipeline.neumf.network.has_mlp
    assert recall(with_many_posted, large_market.users.head(30), query) >= 0.97


def test_a_search_that_must_scan_a_large_catalogue_is_not_answered_quickly(large, monkeypatch):
    monkeypatch.setattr("causpref.recommender.QUICK_WORK", 4500 * large.pipeline.neumf.network.cost)
    assert large.quick_answer(Query({"age": 30})) == large.recommend({"age": 30})
    assert large.quick_answer(Query(popularity=0)) is None  # every item ties


def test_with_every_item_hidden_a_list_is_empty(large, large_market):
    hidden = large.with_items([ItemChange(item, None) for item in large_market.items["item_id"]])
    assert hidden.recommend({"age": 30})["items"] == []
    assert Batch(hidden, Query()).recommend(large_market.users.head(3)).is_empty()


def test_duplicate_vectors_come_in_the_order_of_their_ids(large):
    rank = large.explain("copy0")["rank"]
    ahead = [item["item_id"] for item in large.recommend(k=rank, exhaustive=True)["items"][:-1]]
    assert [item["item_id"] for item in large.recommend(k=4, exclude=ahead)["items"]] == [
        "copy0",
        "copy1",
        "copy10",
        "copy100",
    ]


def test_a_batch_through_inverted_lists_gives_the_single_answers(large, large_market):
    users = large_market.users.head(20)
    single = [large.recommend(row)["items"] for row in users.drop("user_id").iter_rows(named=True)]
    assert Batch(large, Query()).recommend(users)["item_id"].to_list() == [
        item["item_id"] for items in single for item in items
    ]
