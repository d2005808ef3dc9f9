from collections import Counter

import polars as pl
import pytest

from causpref import QueryError
from causpref.batch import Batch
from causpref.query import Query
from causpref.retrieval.catalogue import ItemChange
from causpref_training.data.simulation import EXAMPLE_FEATURES as USER

HOTPOT, CHEAP = {"cuisine": {"eq": "hotpot"}}, {"price": {"lte": 30}}
BOOSTS = [
    {"filter": CHEAP, "by": 3},
    {"filter": HOTPOT, "by": -0.5},
    {"filter": {"price": {"gte": 90}}, "by": 1},
]


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def everything(recommender, **query):
    return recommender.recommend(USER, k=1000, exhaustive=True, **query)


def test_a_list_of_filters_keeps_the_items_that_pass_any(recommender):
    either, one, other = (
        set(ids(everything(recommender, filter=f))) for f in ([HOTPOT, CHEAP], HOTPOT, CHEAP)
    )
    assert one - other
    assert other - one
    assert either == one | other
    assert set(ids(recommender.similar("r1", k=1000, filter=[HOTPOT, CHEAP]))) == either - {"r1"}


def test_a_boost_adds_its_amount_and_retrieval_finds_what_it_raised(any_model):
    plain = everything(any_model, fields=["price", "cuisine"])["items"]
    expected = {
        item["item_id"]: item["score"]
        + 3 * (own["price"] <= 30)
        + (own["price"] >= 90)
        - 0.5 * (own["cuisine"] == "hotpot")
        for item in plain
        if (own := item["fields"])
    }
    boosted = everything(any_model, boost=BOOSTS)
    assert {item["item_id"]: item["score"] for item in boosted["items"]} == pytest.approx(expected, abs=2e-6)
    assert ids(any_model.recommend(USER, boost=BOOSTS)) == ids(boosted)[:10]


def test_a_boost_is_a_parent_of_its_own_kind(recommender):
    boost = [{"filter": [HOTPOT, CHEAP], "by": 5}]
    item = recommender.recommend(USER, boost=boost)["items"][0]
    parent = {"kind": "boost", "feature": "cuisine, price", "value": None, "contribution": 5, "via": []}
    why = recommender.explain(item["item_id"], USER, boost=boost)
    assert item["parents"][0] == why["parents"][0] == parent
    assert (why["rank"], why["score"]) == (1, item["score"])
    assert "The boost on cuisine, price raises it most (+5.00)" in why["summary"]


@pytest.mark.parametrize("caps", [{"cuisine": 1}, {"cuisine": 2, "ambience": 3}, {"parking": 2}], ids=str)
@pytest.mark.parametrize("k", [2, 5, 10])
def test_max_per_takes_the_best_that_fit_and_then_fills_the_page(recommender, caps, k):
    changed = recommender.with_items(
        [ItemChange("new", {"cuisine": "HOTPOT", "parking": "yes", "rating": 5.0})]
    )
    query = {"boost": [{"filter": HOTPOT, "by": 9}], "fields": list(caps)}
    ranking, counts, fit = everything(changed, **query), Counter(), []
    for item in ranking["items"]:
        held = [(name, value.lower()) for name, value in item["fields"].items() if value]
        if all(counts[value] < caps[value[0]] for value in held):
            fit.append(item["item_id"])
            counts.update(held)
    expected = [*fit, *(item for item in ids(ranking) if item not in fit)][:k]
    page = changed.recommend(USER, k=k, max_per=caps, **query)
    assert ids(page) == sorted(expected, key=ids(ranking).index)


def test_steered_pages_are_full_and_serve_every_item_once(recommender):
    query, pages = {"k": 40, "max_per": {"cuisine": 3}, "explore": 0.2, "boost": BOOSTS}, []
    while not pages or pages[-1]["next_cursor"]:
        pages.append(recommender.recommend(USER, cursor=pages[-1]["next_cursor"] if pages else None, **query))
    assert [len(ids(page)) for page in pages] == [40, 40, 40, 30]
    assert len({item for page in pages for item in ids(page)}) == 150
    with pytest.raises(QueryError, match="another query"):
        recommender.recommend(USER, cursor=pages[0]["next_cursor"], **query | {"boost": BOOSTS[:1]})


def test_exploration_gives_its_share_of_places_to_little_known_eligible_items(recommender, market):
    users = Counter(market.events.unique(["user_id", "item_id"])["item_id"])
    quartile, drawn = sorted(users[item] for item in market.items["item_id"])[37], set()
    query = {"filter": {"price": {"gte": 30}}, "exclude": [f"r{n}" for n in range(40)]}
    ranking = {item["item_id"]: item for item in everything(recommender, **query)["items"]}
    for moment in range(20):
        items = recommender.recommend(USER, explore=0.2, timestamp=moment, **query)["items"]
        assert [n for n, item in enumerate(items) if item.pop("explored", False)] == [4, 9]
        assert items == [ranking[item["item_id"]] for item in items]
        assert [item["item_id"] for item in items[:4] + items[5:9]] == list(ranking)[:8]
        drawn |= {items[4]["item_id"], items[9]["item_id"]}
    assert len(drawn) > 4
    assert max(users[item] for item in drawn) <= quartile


def test_half_a_place_is_explored_half_the_time(recommender):
    lists = [recommender.recommend(USER, k=5, explore=0.1, timestamp=n)["items"] for n in range(100)]
    assert 35 <= sum("explored" in item for items in lists for item in items) <= 65


@pytest.mark.parametrize("query", [{"explore": 1}, {"explore": 0.5, "max_per": {"cuisine": 1}}], ids=str)
@pytest.mark.parametrize("candidates", [[], ["r1"], ["r1", "r2", "r3", "r4"], None], ids=str)
def test_exploration_never_shortens_a_list(recommender, query, candidates):
    found = ids(recommender.recommend(USER, k=100, candidates=candidates, **query))
    assert len(set(found)) == len(found) == (100 if candidates is None else len(candidates))


def test_fields_are_the_items_current_values(recommender):
    changed = recommender.with_items([ItemChange("r1", {"price": 7.0})])
    asked = {"fields": ["price", "cuisine"]}
    expected = {"price": 7.0, "cuisine": None}
    assert changed.recommend(candidates=["r1"], **asked)["items"][0]["fields"] == expected
    assert changed.similar("r2", filter={"price": {"eq": 7}}, **asked)["items"][0]["fields"] == expected
    assert changed.explain("r1", **asked)["fields"] == expected
    assert "fields" not in changed.recommend()["items"][0]


@pytest.mark.parametrize(
    "query",
    [
        {"boost": BOOSTS, "filter": [HOTPOT, CHEAP]},
        {"max_per": {"cuisine": 2}, "explore": 0.2, "timestamp": 5},
    ],
    ids=["many at once", "singly"],
)
def test_a_steered_batch_gives_what_requests_give(recommender, market, query):
    users, known, expected = market.users.head(6), {"u1": ["r4", "r5"]}, []
    for features in users.iter_rows(named=True):
        history = known.get(features.pop("user_id"), ())
        expected += recommender.recommend(features, history=history, fields=["price"], **query)["items"]
    lines = Batch(recommender, Query(fields=["price"], **query)).recommend(users, known)
    assert lines["item_id"].to_list() == [item["item_id"] for item in expected]
    assert lines["fields.price"].to_list() == [item["fields"]["price"] for item in expected]
    if "explore" in query:
        assert lines["explored"].to_list() == ["explored" in item for item in expected]
    else:
        assert set(lines.filter(pl.col("contribution_1") == 3).select("parent_1", "via_1").rows()) == {
            ("boost", "price")
        }


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ({"filter": []}, "filter"),
        ({"filter": [CHEAP] * 21}, "filter"),
        ({"filter": [CHEAP, {"prize": {"eq": 1}}]}, "filter.1.prize"),
        ({"filter": [[CHEAP]]}, "filter"),
        ({"boost": BOOSTS[0]}, "boost"),
        ({"boost": BOOSTS * 7}, "boost"),
        ({"boost": [{"by": 1}]}, "boost.0.filter"),
        ({"boost": [{"filter": {"price": {}}, "by": 1}]}, "boost.0.filter"),
        ({"boost": [{"filter": CHEAP, "by": float("nan")}]}, "boost.0.by"),
        ({"boost": [{"filter": CHEAP, "by": 10**400}]}, "boost.0.by"),
        ({"boost": [{"filter": CHEAP, "bye": 1}]}, "boost.0.bye"),
        ({"boost": [{"filter": {"price": {"is": 1}}, "by": 1}]}, "boost.0.filter.price.is"),
        ({"max_per": {"cuisine": 0}}, "max_per.cuisine"),
        ({"max_per": {"cusine": 2}}, "max_per.cusine"),
        ({"max_per": ["cuisine"]}, "max_per"),
        ({"explore": 1.5}, "explore"),
        ({"explore": True}, "explore"),
        ({"fields": "price"}, "fields"),
        ({"fields": ["price", "prize"]}, "fields.1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_option_is_refused_by_name(recommender, query, field):
    for ask in (
        lambda: recommender.recommend(**query),
        lambda: recommender.explain("r1", **query),
        lambda: Batch(recommender, recommender.query(query)).recommend(pl.DataFrame({"user_id": ["u1"]})),
    ):
        with pytest.raises(QueryError) as refusal:
            ask()
        assert refusal.value.field == field
