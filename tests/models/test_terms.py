"""Trend, distance, matches, repeats and baskets, as served."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from causpref import QueryError, Recommender
from causpref.batch import Batch
from causpref.data.history import History, StoredEvents
from causpref.data.places import EARTH_KM, points
from causpref.data.profile import ProfileReader
from causpref.data.schema import Fallback
from causpref.query import RECENT_EVENTS, Event, Query
from causpref.retrieval.catalogue import ItemChange
from causpref.scoring.score import Score
from causpref.scoring.terms.base import Feedback, ScreeningScores, Users
from causpref_training.data.simulation import TRUE_EDGES, city_market
from tests.fixtures import served, trained
from tests.released.opening import assert_matches

pytestmark = pytest.mark.xdist_group("terms")
DAY = 86_400


@pytest.fixture(scope="module")
def city():
    return city_market(users=1500, items=300)


@pytest.fixture(scope="module")
def model(city):
    return trained(city)


@pytest.fixture(scope="module")
def recommender(model, tmp_path_factory):
    model.save(folder := tmp_path_factory.mktemp("terms") / "model")
    return Recommender.load(folder)


@pytest.fixture(scope="module")
def now(city):
    return city.events["timestamp"].max() + 3600


def asking(city, user):
    """A user's features and timed history."""
    history = city.events.filter(user_id=f"u{user}").select("item_id", "timestamp").to_dicts()
    return {"features": city.users.drop("user_id").row(user, named=True), "history": history}


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def scores(recommender, **query):
    return {item["item_id"]: item["score"] for item in recommender.recommend(k=1000, **query)["items"]}


def sales(item, count, start, users=None):
    return [
        {"user_id": users or f"buyer{n}", "item_id": item, "timestamp": start + 60 * n} for n in range(count)
    ]


def test_training_keeps_the_terms_that_the_market_has_and_draws_their_edges(model):
    kept = {"trend", "distance", "match of language and menu_language", "repeat", "basket"}
    assert kept <= set(model.metrics["choices"]["terms"])
    edges = {
        (e["source"], e["target"], e["relation"])
        for e in model.graph["edges"]
        if e["source"].startswith("user.")
    }
    effects = {(f"user.{cause}", f"item.{effect}", "effect") for cause, effect in TRUE_EDGES}
    others = {
        ("user.location", "item.location", "distance"),
        ("user.language", "item.menu_language", "match"),
    }
    assert effects | others <= edges
    assert edges - effects - others <= {(cause, "item.taste", "effect") for cause, *_ in effects}
    assert {node["id"] for node in model.graph["nodes"]} >= {end for edge in edges for end in edge[:2]}
    assert any("exclude_seen" in note for note in model.notes)


def test_validation_by_time_beats_its_baselines(model):
    newcomers, returning = (
        model.metrics["validation"]["by_time"][name] for name in ("newcomers", "returning")
    )
    assert newcomers["ndcg"] > newcomers["recent_popularity_ndcg"] + newcomers["margin"]
    assert returning["ndcg"] > returning["most_rebought_ndcg"] > returning["recent_popularity_ndcg"]


@pytest.mark.parametrize("popularity", [1, 0.4, 0])
def test_explanations_add_up_and_are_those_of_the_list(recommender, city, now, popularity):
    moved = city.items.drop("item_id").row(5, named=True)
    recommender = recommender.with_items([ItemChange("r5", moved), ItemChange("new", moved)])
    recommender, kinds = recommender.with_events(sales("new", 30, now)), set()
    for user in range(12):
        query = asking(city, user) | {"basket": [f"r{user}"], "timestamp": now, "exclude_seen": False}
        for rank, item in enumerate(recommender.recommend(k=4, popularity=popularity, **query)["items"], 1):
            why = recommender.explain(item["item_id"], popularity=popularity, **query)
            assert (why["score"], why["rank"]) == (item["score"], rank)
            total = why["baseline"] + sum(parent["contribution"] for parent in why["parents"])
            assert total == pytest.approx(why["score"], abs=2e-5)
            assert sum(why["baseline_parts"].values()) == pytest.approx(why["baseline"], abs=2e-5)
            largest = [(parent["feature"], parent["contribution"]) for parent in item["parents"]]
            assert largest == [(p["feature"], p["contribution"]) for p in why["parents"]][: len(largest)]
            kinds |= {name for name, _ in largest}
    assert kinds >= {"location", "language", "history", "basket"}


def test_the_baseline_is_the_score_of_a_user_of_whom_nothing_is_known(recommender, city, now):
    why = recommender.explain("r7", **asking(city, 3), basket=["r8"], timestamp=now)
    assert why["baseline"] == pytest.approx(recommender.explain("r7", timestamp=now)["score"], abs=2e-6)


@pytest.mark.parametrize(
    "options", [{}, {"only_seen": True}, {"near": {"km": 1.5}}, {"popularity": 0}], ids=str
)
def test_a_batch_gives_what_requests_give(recommender, city, now, options):
    users = city.users.head(25).with_columns(pl.when(pl.col("age") > 25).then("language").alias("language"))
    events = {f"u{n}": [Event(**event) for event in asking(city, n)["history"]] for n in range(0, 25, 2)}
    options |= {"timestamp": now, "exclude_seen": False}
    expected = [
        (
            user,
            item["item_id"],
            pytest.approx(item["score"], abs=2e-6),
            item["parents"][0]["feature"] if item["parents"] else None,
        )
        for user, features in zip(users["user_id"], users.drop("user_id").to_dicts(), strict=True)
        for item in recommender.recommend(features, history=events.get(user, ()), **options)["items"]
    ]
    table = Batch(recommender, Query(**options)).recommend(users, events)
    assert table.select("user_id", "item_id", "score", "parent_1").rows() == expected


def test_a_scan_finds_the_exact_best_although_it_looks_distances_up(recommender, city, now):
    for user in range(20):
        query = asking(city, user) | {"timestamp": now}
        assert ids(recommender.recommend(k=7, **query)) == list(scores(recommender, **query))[:7]


def test_an_item_that_sells_rises_to_the_top_with_no_retraining(recommender, now):
    last = list(scores(recommender))[-1]
    assert ids(recommender.with_events(sales(last, 1000, now)).recommend(k=1)) == [last]
    assert ids(recommender.recommend(k=1)) != [last]
    assert scores(recommender.with_events(sales(last, 1000, now)), popularity=0) == scores(
        recommender, popularity=0
    )


def test_one_user_counts_once_and_a_crawler_for_a_few_items(recommender, city, now):
    start, before = now // DAY * DAY + DAY, scores(recommender)
    once = scores(recommender.with_events(sales("r9", 1, start, "fan")))
    assert once["r9"] > before["r9"]
    assert scores(recommender.with_events(sales("r9", 1000, start, "fan"))) == once
    daily = [{"user_id": "fan", "item_id": "r9", "timestamp": start + DAY * n} for n in range(28)]
    assert recommender.with_events(daily).pipeline.live_counts().sum() <= 2
    crawl = [
        {"user_id": "bot", "item_id": item, "timestamp": start + n}
        for n, item in enumerate(city.items["item_id"])
    ]
    assert recommender.with_events(crawl).pipeline.live_counts().sum() == 10


def test_negative_old_and_unlisted_events_count_for_nothing(recommender, now):
    disliked = [event | {"event": "dislike"} for event in sales("r9", 50, now)]
    idle = [*disliked, *sales("r9", 50, now - 100 * DAY), *sales("undefined", 500, now)]
    assert scores(recommender.with_events(idle)) == scores(recommender)
    hidden = recommender.with_items([ItemChange("r9", None)])
    assert scores(hidden.with_events(sales("r9", 500, now))) == scores(hidden)


def test_a_trend_depends_on_the_set_of_events_and_not_on_their_order(recommender, now, monkeypatch):
    monkeypatch.setattr("causpref.scoring.terms.event_log.LATEST_EVENTS", 20)
    rng, posted = np.random.default_rng(0), [ItemChange("new", {"price": 50.0})]
    items = ["new", "unknown", *(f"r{n}" for n in range(25))]
    events = [
        {
            "user_id": f"u{user}",
            "item_id": items[item],
            "timestamp": now + 600 * int(time),
            "weight": 1 / (1 + time % 2),
        }
        for user, item, time in rng.integers([8, len(items), 400], size=(1500, 3))
    ]
    whole, piecemeal = recommender.with_items(posted).with_events(pl.DataFrame(events)), recommender
    for part in np.array_split(rng.permutation(np.r_[:1500, :500]), 40):
        piecemeal = piecemeal.with_events([events[n] for n in part])
    assert scores(piecemeal.with_items(posted)) == pytest.approx(scores(whole), abs=2e-6)
    assert scores(whole.without_events()) == scores(recommender.with_items(posted)) != scores(whole)


def test_a_changed_item_keeps_its_trend_repeats_and_neighbours(recommender, city, now):
    recommender = recommender.with_events(sales("r9", 20, now))
    same = [ItemChange(row.pop("item_id"), row) for row in city.items.head(150).to_dicts()]
    query = asking(city, 4) | {"basket": ["r3", "r200"], "timestamp": now, "exclude_seen": False}
    assert scores(recommender.with_items(same), **query) == pytest.approx(
        scores(recommender, **query), abs=1e-4
    )


def test_a_young_item_is_not_held_back_by_the_time_before_it_was_posted(recommender, now):
    young = recommender.with_items([ItemChange("new", {"price": 50.0})]).with_events(sales("new", 20, now))
    (trend,) = (term for term in young.pipeline.terms if term.KIND == "trend")
    rows = np.array([young.row_of("new")])
    scaling = np.exp(trend.signals(rows)[:-1, 0]) / trend.counts_at(rows)[:, 0]
    shortest, *_, longest, ever = scaling
    assert 1 < shortest < 1.1 and longest > 2 and ever == pytest.approx(1)


def with_fallbacks(model, **fallbacks):
    schema = model.checkpoint.schema.model_copy(update={"fallbacks": fallbacks})
    return replace(model.checkpoint, schema=schema)


def test_recent_popularity_as_a_fallback_serves_only_its_group(model, recommender, city, now, tmp_path):
    with_fallbacks(model, newcomers=Fallback(term="trend", signal="count_2")).save(tmp_path / "model")
    events = sales("r9", 400, now)
    fallen = Recommender.load(tmp_path / "model").with_events(events)
    features = asking(city, 3)["features"]
    (trend,) = (term for term in fallen.pipeline.terms if term.KIND == "trend")
    recent = trend.signals(np.arange(city.items.height))[list(trend.SLOPES).index("count_2")]
    assert scores(fallen, features=features) == pytest.approx(
        dict(zip(fallen.items()["item_id"], recent, strict=True)), abs=1e-5
    )
    why = fallen.explain("r9", features)
    assert (why["rank"], why["parents"], why["baseline"]) == (1, [], why["score"])
    table = Batch(fallen, Query()).recommend(city.users.head(2))
    assert table["item_id"].to_list() == 2 * ids(fallen.recommend())

    for query in (asking(city, 3), {"features": features, "basket": ["r8"]}):
        expected = scores(recommender.with_events(events), timestamp=now, **query)
        assert scores(fallen, timestamp=now, **query) == expected


def test_a_fallback_for_the_starts_of_visits_gives_way_after_a_click(model, recommender, city, now):
    fallback = Fallback(term="trend", signal="count_2", mid_visit=False)
    fallen = Recommender(with_fallbacks(model, returning=fallback), "test")
    events = {"u0": [Event("r8", now - DAY)], "u1": [Event("r8", now - 60)]}
    returning, clicking = ({"history": history, "timestamp": now} for history in events.values())
    assert fallen.explain("r9", **returning)["parents"] == []
    assert scores(fallen, **clicking) == scores(recommender, **clicking)
    table = Batch(fallen, Query(timestamp=now)).recommend(pl.DataFrame({"user_id": list(events)}), events)
    assert table["item_id"].to_list() == ids(fallen.recommend(**returning)) + ids(
        fallen.recommend(**clicking)
    )


def test_a_basket_that_the_model_does_not_read_leaves_the_fallback_in_place(model, now):
    fallen = with_fallbacks(model, newcomers=Fallback(term="trend", signal="count_2", mid_visit=False))
    only_trend = tuple(spec for spec in fallen.schema.terms if spec.kind == "trend")
    fallen = Recommender(
        replace(fallen, schema=fallen.schema.model_copy(update={"terms": only_trend})), "test"
    )
    assert scores(fallen, basket=["r8"], timestamp=now) == scores(fallen, exclude=["r8"], timestamp=now)


def test_a_fallback_is_searched_as_it_is_scanned_and_keeps_boosts(model, changes, events):
    fallen = Recommender(with_fallbacks(model, newcomers=Fallback(term="trend", signal="count_1")), "test")
    fallen = fallen.with_events(events).with_items(changes[0]).with_posted_indexed()
    assert fallen.recommend(k=5)["items"] == fallen.recommend(k=5, exhaustive=True)["items"]
    (first,) = fallen.recommend(k=1, boost=[{"filter": {"price": {"gte": 89}}, "by": 15}])["items"]
    assert [parent["kind"] for parent in first["parents"]] == ["boost"]


def test_most_rebought_as_a_fallback_leaves_the_other_items_in_order(model, recommender, now):
    fallen = Recommender(with_fallbacks(model, returning=Fallback(term="repeat", signal="count")), "test")
    query = {"history": ["r7"] * 11 + ["r2"] * 10 + ["r5"], "timestamp": now}
    assert ids(fallen.recommend(k=3, exclude_seen=False, **query)) == ["r7", "r2", "r5"]
    assert scores(fallen, **query) == scores(recommender, **query)
    why = fallen.explain("r2", **query)
    assert why["baseline"] + why["parents"][0]["contribution"] == pytest.approx(why["score"], abs=1e-5)


def test_a_replay_gives_at_each_moment_what_feedback_would_have_and_changes_no_term(recommender, now):
    events = [*sales("r9", 30, now, "fan"), *sales("r4", 40, now + DAY), *sales("r9", 40, now + 2 * DAY)]
    log = [Feedback(**event, weight=1.0) for event in events]
    moments = [now, now + DAY + 600, now + 3 * DAY]
    users = Users(Query(), {}, None, [History.liking([])])
    rows = np.arange(300)[None]
    before = scores(recommender)
    for moment, pipeline in zip(moments, list(recommender.pipeline.replay(log, moments)), strict=True):
        fed = recommender.with_events([event for event in events if event["timestamp"] < moment]).pipeline
        assert pipeline.score(users).values(rows) == pytest.approx(fed.score(users).values(rows), abs=1e-6)
    assert scores(recommender) == before


def test_near_keeps_exactly_the_items_within_reach(recommender, city):
    features = asking(city, 0)["features"]
    home, places = (
        points(t["latitude"].to_numpy(), t["longitude"].to_numpy()) for t in (city.users.head(1), city.items)
    )
    km = dict(zip(city.items["item_id"], EARTH_KM * np.arccos((places @ home[0]).clip(max=1)), strict=True))
    given = {name: features[name] for name in ("latitude", "longitude")}
    within = {item for item in km if km[item] <= 2}
    assert 0 < len(within) < len(km)
    assert set(scores(recommender, features=features, near={"km": 2})) == within
    assert set(scores(recommender, near={"km": 2} | given)) == within
    nearest = min(km, key=km.get)
    (parent,) = recommender.explain(nearest, given)["parents"]
    assert (parent["feature"], parent["value"], parent["contribution"] > 0) == (
        "location",
        list(given.values()),
        True,
    )
    assert parent["via"] == [{"feature": "distance_km", "value": pytest.approx(km[nearest], abs=1e-3)}]


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ({"near": {"km": 2}}, "near"),
        ({"near": {"km": -1}}, "near.km"),
        ({"near": {"km": 1, "latitude": 95, "longitude": 0}}, "near.latitude"),
        ({"near": {"km": 1, "latitude": 5}}, "near"),
        ({"history": [{"item_id": "r1", "when": 3}]}, "history.when"),
        ({"history": [{"item_id": "r1", "timestamp": "soon"}]}, "history.timestamp"),
        ({"timestamp": float("nan")}, "timestamp"),
        ({"basket": "r1"}, "basket"),
        ({"basket": range(501)}, "basket"),
    ],
    ids=str,
)
def test_a_wrong_query_names_its_field(recommender, query, field):
    with pytest.raises(QueryError) as raised:
        recommender.recommend(**query)
    assert raised.value.field == field


def test_a_reason_calls_only_the_nearest_place_of_a_history_near(recommender, city, now):
    places = points(city.items["latitude"].to_numpy(), city.items["longitude"].to_numpy())
    place_of = dict(zip(city.items["item_id"], places, strict=True))
    named = 0
    for user in range(30):
        history = asking(city, user)["history"][-4:]
        reply = recommender.recommend(history=history, timestamp=now, k=100, popularity=0, reasons=True)
        for item in reply["items"]:
            if item["reason"]["text"].startswith("Near "):
                nearness = {e["item_id"]: place_of[e["item_id"]] @ place_of[item["item_id"]] for e in history}
                assert item["reason"]["item_id"] == max(nearness, key=nearness.get)
                named += 1
    assert named > 10


def test_a_match_holds_for_a_value_that_training_never_saw(recommender):
    menus = [ItemChange(name, {"menu_language": name}) for name in ("Basque", "Welsh")]
    first, second = recommender.with_items(menus).recommend(
        {"language": "welsh"}, candidates=["Basque", "Welsh"]
    )["items"]
    assert (first["item_id"], first["parents"][0]["via"]) == (
        "Welsh",
        [{"feature": "menu_language", "value": "Welsh"}],
    )
    assert first["score"] - second["score"] == pytest.approx(1.2, abs=0.4)


def test_repeats_count_over_the_whole_history_and_older_events_may_be_collapsed(recommender, now):
    recent = [Event(f"r{100 + n % 150}", now - DAY + n) for n in range(RECENT_EVENTS)]
    old = [Event("r1", now - 50 * DAY + 3600 * n) for n in range(40)]
    query = {"timestamp": now, "exclude_seen": False}
    often = scores(recommender, history=old + recent, **query)
    assert often == scores(recommender, history=[old[-1]._replace(repeats=40), *recent], **query)
    assert (
        often["r1"]
        > scores(recommender, history=[Event("r2", e.timestamp) for e in old] + recent, **query)["r1"] + 1
    )
    (parent,) = recommender.explain("r1", history=old + recent, **query)["parents"]
    assert {"feature": "times_chosen", "value": 40} in parent["via"]
    assert parent["events"][0]["item_id"] == "r1"


def test_an_earlier_time_rewinds_nothing_and_a_much_later_one_still_knows_a_favourite(recommender, now):
    query = {"history": [Event("r1", now - DAY * n) for n in (9, 5, 0)], "exclude_seen": False}
    assert scores(recommender, timestamp=now - 99 * DAY, **query) == scores(
        recommender, timestamp=now, **query
    )
    assert ids(recommender.recommend(k=1, timestamp=now + 900 * DAY, **query)) == ["r1"]
    without_times = recommender.explain("r1", history=["r1"] * 3, exclude_seen=False)["parents"][0]
    assert (
        without_times["contribution"] > 0 and {"feature": "times_chosen", "value": 3} in without_times["via"]
    )


def test_only_seen_ranks_what_the_user_chose_and_did_not_then_reject(recommender):
    history = [
        "r1",
        "r2",
        "r3",
        {"item_id": "r3", "event": "refund"},
        {"item_id": "r4", "event": "impression"},
    ]
    assert sorted(ids(recommender.recommend(history=history, only_seen=True))) == ["r1", "r2"]
    assert ids(recommender.recommend(only_seen=True)) == []
    out_of_order = [Event("r3", 2e6, "dislike"), Event("r3", 1e6), Event("r1", 1e6)]
    assert ids(recommender.recommend(history=out_of_order, only_seen=True)) == ["r1"]


@pytest.fixture(scope="module")
def changes(city):
    """In batches: new items, edits of them and of trained ones, withdrawals, and returns."""
    rng, rows = np.random.default_rng(0), city.items.drop("item_id").to_dicts()

    def some(names):
        return [
            ItemChange(
                name,
                rows[rng.integers(300)]
                | {"latitude": 38.72 + rng.normal(0, 0.03), "price": rng.uniform(20, 90)},
            )
            for name in names
        ]

    gone = [ItemChange(name, None) for name in ("r1", "r2", "r3", "n1", "n2", "s1")]
    return [
        [*some([*(f"n{n}" for n in range(3000)), "r1", "r4"]), ItemChange("nowhere", {"price": 50.0})],
        some(["n3", "r5", "r4", "r10a", "s1", "s2"]),
        gone,
        some(["n1", "r2", "a", "n30a"]),
    ]


@pytest.fixture(scope="module")
def events(now):
    names = ("n1", "n2", "n3", "n77", "r1", "r2", "r4", "r9", "a")
    return [event for n, name in enumerate(names) for event in sales(name, 10 + 5 * n, now + n)]


@pytest.fixture(scope="module")
def indexed(recommender, changes, events):
    """With items in all three segments, and changes to those of each."""
    recommender = recommender.with_events(events).with_items(changes[0]).with_posted_indexed()
    for batch in changes[1:]:
        recommender = recommender.with_items(batch)
    return recommender


def varied(city, user, now):
    query = asking(city, user) | {
        "timestamp": now,
        "exclude_seen": user % 3 == 0,
        "basket": ["r8", "r4"] * (user % 2),
    }
    return query | {"history": [*query["history"], "n3", "r1", "n2", "r4"] if user % 4 else []}


def test_indexing_posted_items_changes_no_answer(recommender, indexed, changes, events, city, now):
    unindexed = recommender.with_items([change for batch in changes for change in batch]).with_events(events)
    assert unindexed.needs_indexing and not indexed.needs_indexing
    assert len(indexed.pipeline.catalogue.segments) == 3
    for other in (indexed, indexed.with_posted_indexed()):
        for user in range(4):
            query = varied(city, user, now)
            assert_matches(other.recommend(**query)["items"], unindexed.recommend(**query)["items"], user)
        everything = ids(unindexed.recommend(k=5000, **query))
        assert ids(other.recommend(k=5000, **query)) == everything
        assert ids(other.recommend(k=5000, popularity=0)) == sorted(ids(unindexed.recommend(k=5000)))
        assert other.similar("n3") == unindexed.similar("n3")


def test_indexed_items_are_not_scanned(indexed, city, now, monkeypatch):
    scanned, values = [], Score.values

    def watched(score, rows):
        scanned.append(rows.stop - rows.start if isinstance(rows, slice) else 0)
        return values(score, rows)

    monkeypatch.setattr(Score, "values", watched)
    for user in range(20):
        indexed.recommend(asking(city, user)["features"], timestamp=now)
    assert sum(scanned) < 20 * 1000


@pytest.mark.parametrize("depth", [1, 4])
def test_no_item_that_a_term_leaves_out_is_above_its_upper_bound(indexed, city, now, depth):
    pipeline, checked = indexed.pipeline, set()
    for user in range(12):
        asked = varied(city, user, now)
        query = Query.of(asked["features"], asked["history"], None, (), asked["basket"], now)
        score = pipeline.score(pipeline.user(query, ProfileReader(pipeline.schema).read(query.features)))
        for segment in pipeline.catalogue.segments[:2]:
            rows = np.arange(segment.start, segment.stop)
            rows = rows[pipeline.catalogue.listed[rows]]
            own = score.neumf.values(rows)[0]
            for term in score.others:
                values = term.values(rows)[0]
                offers = [(term.candidates(depth, segment), values)]
                if isinstance(term, ScreeningScores):
                    joint = term.candidates_with(
                        score.neumf.queries, own.max(keepdims=True), depth, segment, 1
                    )
                    offers.append((joint, own + values))
                for (offered, upper_bound), scored in offers:
                    assert set(offered[0]) <= {-1, *range(segment.start, segment.stop)}
                    assert scored[~np.isin(rows, offered)].max(initial=-np.inf) <= upper_bound[0] + 1e-5
                checked.add(type(term).__name__)
    assert checked >= {"TrendScores", "DistanceScores", "MatchScores", "RepeatScores", "BasketScores"}


def test_a_stored_history_is_read_again_when_the_catalogue_changes(recommender, now):
    history = StoredEvents([Event("new", now), Event("r3", now)])
    changed = recommender.with_items([ItemChange("new", {"price": 50.0})])
    for model in (recommender, recommender, changed, recommender):
        assert model.answer(Query(history=history, timestamp=now)) == model.recommend(
            history=history, timestamp=now
        )


def test_a_long_stored_history_is_quick_only_once_it_has_been_read(recommender, now):
    query = Query(history=StoredEvents([Event("r3", now)] * 1500))
    assert recommender.quick_answer(query) is None
    assert recommender.answer(query)["items"] and recommender.quick_answer(query)["items"]


def test_a_large_catalogue_is_searched_with_every_term(now, monkeypatch):
    monkeypatch.setattr("causpref_training.indexing.plan.MOST_FLAT", 3000)
    city = city_market(users=1200, items=4000, visits=5)
    recommender = served(trained(city)).with_events(sales("r77", 300, now))
    assert recommender.pipeline.plan.type == "ivf"
    recommender, found = (
        recommender.with_items([ItemChange("r5", None), ItemChange("new", {"price": 60.0})]),
        [],
    )
    for user in range(40):
        query = varied(city, user, now)
        best, given = (recommender.recommend(exhaustive=mode, **query)["items"] for mode in (True, False))
        found += [item["score"] >= best[-1]["score"] for item in given]
    assert len(found) == 400
    assert np.mean(found) >= 0.98


def test_without_timestamps_distance_and_matches_are_learned_from_held_out_users(city):
    """Here the language is called `location`, as the place would be."""
    columns = tuple(
        c.model_copy(update={"name": c.name.replace("language", "location")}) for c in city.user_columns
    )
    events = city.events.drop("timestamp").unique(maintain_order=True)
    model = trained(
        replace(city, events=events, users=city.users.rename({"language": "location"}), user_columns=columns)
    )
    parents = served(model).explain("r1", {"latitude": 1.0, "longitude": 1.0})["parents"]
    assert [(parent["feature"], parent["value"]) for parent in parents] == [("coordinates", [1, 1])]
    assert {"distance", "match of location and menu_language"} <= set(model.metrics["choices"]["terms"])
    assert served(model).trend_since is None
    assert model.metrics["validation"]["ndcg"] > 1.5 * model.metrics["validation"]["popularity_ndcg"]


def test_a_purchase_after_a_view_counts_as_one_purchase(recommender, now):
    view, purchase = (
        {"user_id": "fan", "item_id": "r9", "timestamp": now + n, "weight": w} for n, w in enumerate([0.2, 1])
    )
    counts = [
        recommender.with_events(some).pipeline.live_counts().sum() for some in ([view], [view, purchase])
    ]
    assert counts == pytest.approx([0.2, 1])


def test_an_explanation_names_the_value_that_matched(recommender):
    posted = recommender.with_items([ItemChange("new", {"menu_language": "Basque"})])
    why = posted.explain("new", {"language": "basque"})
    assert why["parents"][0]["via"] == [
        {"feature": "menu_language", "value": "Basque", "matched": ["Basque"]}
    ]
    assert "it matches the item's menu_language (Basque)" in why["summary"]
