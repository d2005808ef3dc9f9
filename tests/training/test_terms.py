"""Which terms training proposes and keeps."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref_training.data.interactions import Interactions
from causpref_training.data.simulation import dining_market
from causpref_training.terms import fit
from tests.fixtures import served, trained

DAY = 86_400


def dataset(rows, users=None, items=None, user_columns=(), item_columns=()):
    events = pl.DataFrame(rows, ["user_id", "item_id", "timestamp"][: len(rows[0])], orient="row")
    users = events.select("user_id").unique() if users is None else users
    items = events.select("item_id").unique() if items is None else items
    return Dataset(users, items, events, user_columns, item_columns)


def top(recommender, k, **query):
    return [item["item_id"] for item in recommender.recommend(k=k, exclude_seen=False, **query)["items"]]


@pytest.fixture(scope="module")
def groceries():
    """Half of all baskets have milk. One in eight has one brand of spaghetti, and then mostly sauce."""
    rng, rows = np.random.default_rng(0), []
    for user in range(250):
        usual = rng.integers(80, size=6)
        for day in np.sort(rng.choice(200, 14, replace=False)):
            basket = [f"p{n}" for n in {*rng.choice(usual, 2), *rng.integers(80, size=2)}]
            basket += ["milk"] * (rng.random() < 0.5)
            if rng.random() < 0.125:
                basket += [f"spaghetti{rng.integers(2)}", *["sauce"] * (rng.random() < 0.8)]
            rows += [(f"u{user}", item, 1.7e9 + DAY * day) for item in basket]
    return dataset(rows)


def test_spaghetti_brings_sauce_also_for_a_customer_with_a_long_history(groceries):
    recommender = served(trained(groceries))
    history = groceries.events.filter(user_id="u1").select("item_id", "timestamp").to_dicts()
    for past in ([], history):
        query = {"history": past, "timestamp": history[-1]["timestamp"] + 9 * DAY}
        assert top(recommender, 1, **query) == ["milk"]
        assert top(recommender, 1, basket=["spaghetti0"], **query) == ["sauce"]
        assert "spaghetti0" not in top(recommender, 100, basket=["spaghetti0"], **query)
        rises = {
            item: recommender.explain(item, basket=["spaghetti0"], **query)["score"]
            - recommender.explain(item, **query)["score"]
            for item in ("sauce", "milk", "spaghetti1")
        }
        assert max(rises["milk"], rises["spaghetti1"]) < 0.2 * rises["sauce"]
    (parent,) = recommender.explain("sauce", basket=["spaghetti0", "p1"])["parents"]
    assert (parent["kind"], parent["events"][0]["item_id"]) == ("basket", "spaghetti0")


def test_a_regular_gets_the_place_where_they_go_at_this_time_of_day():
    rng, rows = np.random.default_rng(0), []
    for user in range(150):
        usual = rng.choice(60, 2, replace=False)
        for day in np.sort(rng.choice(100, 20, replace=False)):
            is_late = rng.integers(2)
            item = usual[is_late] if rng.random() < 0.8 else rng.integers(60)
            rows.append(
                (f"u{user}", f"p{item}", DAY * (20_000 + day + 0.3 + 0.5 * is_late + rng.normal(0, 0.02)))
            )
    recommender = served(trained(dataset(rows)))
    history = [
        {"item_id": ("p1", "p2")[day % 2], "timestamp": DAY * (20_090 + day + (0.3, 0.8)[day % 2])}
        for day in range(10)
    ]
    assert top(recommender, 2, history=history, timestamp=DAY * 20_102.3) == ["p1", "p2"]
    assert top(recommender, 2, history=history, timestamp=DAY * 20_102.8) == ["p2", "p1"]


@pytest.mark.parametrize("group", ["newcomers", "returning"])
def test_a_baseline_that_beats_the_model_is_served_instead(groceries, monkeypatch, group):
    select = fit.select
    kind = "trend" if group == "newcomers" else "repeat"

    def upside_down(curves):
        is_broken = np.array([[signal.spec.kind == kind] for signal in curves.signals])
        return replace(curves, heights=np.where(is_broken, -3, 1) * curves.heights)

    def broken(*arguments):
        selected = select(*arguments)
        kept = {spec.kind: spec for spec in selected.kept} | {"trend": selected.final.signals[0].spec}
        return selected._replace(
            kept=list(kept.values()),
            before_check=upside_down(selected.before_check),
            final=upside_down(selected.final),
        )

    monkeypatch.setattr(fit, "select", broken)
    monkeypatch.setattr(fit, "MOST_QUESTIONS", 400)
    model = trained(groceries)
    figures = model.metrics["validation"]["by_time"][group]
    assert any("baseline" in note for note in model.notes)
    assert model.checkpoint.schema.fallbacks[group].term == kind
    assert not model.checkpoint.schema.fallbacks[group].mid_visit
    assert figures["ndcg"] > 0.9 * max(figures["recent_popularity_ndcg"], figures["most_rebought_ndcg"] or 0)
    assert top(served(model), 1) == ["milk"]


def test_a_match_is_found_among_thousands_of_values_and_between_lists():
    rng, count = np.random.default_rng(0), 3000
    areas, tags = rng.integers(1500, size=count), rng.integers(400, size=(count, 2))
    item_areas, item_tags = np.arange(count) % 1500, rng.integers(400, size=count)
    rows = []
    for user in range(count):
        liked = np.flatnonzero(
            (item_areas == areas[user]) | np.isin(item_tags, tags[user]) & (rng.random(count) < 0.2)
        )
        rows += [(f"u{user}", f"i{item}") for item in {*rng.choice(liked, 3), rng.integers(count)}]
    users = pl.DataFrame(
        {
            "user_id": [f"u{n}" for n in range(count)],
            "area": [f"a{n}" for n in areas],
            "interests": [[f"t{n}" for n in {*pair}] for pair in tags],
        }
    )
    items = pl.DataFrame(
        {
            "item_id": [f"i{n}" for n in range(count)],
            "area_id": [f"a{n}" for n in item_areas],
            "tag": [f"t{n}" for n in item_tags],
        }
    )
    user_columns = (Column(name="area", type="category"), Column(name="interests", type="list"))
    model = trained(
        dataset(
            rows,
            users,
            items,
            user_columns,
            tuple(Column(name=name, type="category") for name in ("area_id", "tag")),
        )
    )
    assert sorted(model.metrics["choices"]["terms"]) == [
        "match of area and area_id",
        "match of interests and tag",
    ]
    assert sorted(top(served(model), 2, features={"area": "a7"})) == ["i1507", "i7"]
    assert {
        item_tags[int(item[1:])] for item in top(served(model), 5, features={"interests": ["t3", "t4"]})
    } <= {3, 4}


def test_places_and_shared_values_that_decide_nothing_get_no_term():
    market, rng = dining_market(users=600, items=100), np.random.default_rng(0)
    columns = (
        *(Column(name=name, type="number") for name in ("lat", "lon")),
        Column(name="colour", type="category"),
    )
    users, items = (
        table.with_columns(
            lat=rng.random(table.height),
            lon=rng.random(table.height),
            colour=rng.choice(["red", "green", "blue"], table.height),
        )
        for table in (market.users, market.items)
    )
    model = trained(
        Dataset(users, items, market.events, market.user_columns + columns, market.item_columns + columns)
    )
    assert model.metrics["choices"].get("terms", []) == []
    assert {edge["relation"] for edge in model.graph["edges"]} == {"effect"}


def test_a_basket_is_an_id_or_else_events_within_half_an_hour():
    rows = [
        ("a", "x", 0.0),
        ("a", "y", 1800.0),
        ("a", "z", 3601.0),
        ("b", "x", 3601.0),
        ("b", "y", 9e3),
        ("b", "z", None),
    ]
    plain = dataset(rows)
    named = replace(
        plain, events=plain.events.with_columns(basket_id=pl.Series(["1", None, "1", "1", "1", None]))
    )

    def groups(data):
        baskets = Interactions.of(data).baskets.tolist()
        return [None if basket < 0 else baskets.index(basket) for basket in baskets]

    assert (groups(plain), groups(named)) == ([0, 0, 2, 3, 4, None], [0, 1, 0, 3, 3, None])


@pytest.mark.parametrize("users", [1, 3, 30])
@pytest.mark.parametrize("times", ["spread", "few", "one", "partly missing", "future"])
def test_a_small_or_oddly_timed_log_trains(users, times):
    rng = np.random.default_rng(users)
    moments = {"spread": rng.random(60) * 50 * DAY, "few": np.arange(60) // 20 * 1.0, "one": np.zeros(60)}
    moments = np.sort(moments.get(times, moments["spread"])) + 1.7e9
    moments[-5:] += 9e9 * (times == "future")
    rows = [
        (
            f"u{rng.integers(users)}",
            f"i{rng.integers(8)}",
            None if times == "partly missing" and n % 4 == 1 else moment,
        )
        for n, moment in enumerate(moments.tolist())
    ]
    recommender = served(trained(dataset(rows))).with_events([{"user_id": "u0", "item_id": "i1"}])
    assert len(top(recommender, 3, history=["i1"], basket=["i2"])) == 3
