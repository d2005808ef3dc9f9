"""Every process has the trend that the library gives for the stored events."""

import threading
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from benchmarks.fault_drill.servers import wait_for
from causpref import Recommender
from causpref.checkpoint import Checkpoint
from causpref.data.schema import Schema, TermSpec
from causpref.scoring.terms import trend as trend_term
from causpref_service.serving import background, live, trend
from causpref_service.serving.live import Replica
from causpref_service.storage import erasure, feedback
from causpref_service.transfer import add_checkpoint
from tests.service.calls import post, scores, stored

SINCE = 1_600_000_000.0
QUERY = {"k": 1000, "timestamp": SINCE}


@pytest.fixture(scope="module")
def checkpoint(checkpoint, tmp_path_factory):
    """With a trend and no other term, whatever training made of the market."""
    model, path = Checkpoint.load(checkpoint), tmp_path_factory.mktemp("trend") / "model"
    settings = {
        "since": SINCE,
        "half_lives": [10, 40, 160, 640],
        "most_a_day": 20,
        "most_weight": 1,
        "oldest": 1e4,
    }
    schema = Schema(**dict(model.schema) | {"terms": (TermSpec(kind="trend", settings=settings),)})
    weights = {name: array for name, array in model.weights.items() if not name.startswith("terms.")}
    weights["terms.trend.counts"] = np.ones((5, model.items.height))
    weights["terms.trend.ages"] = np.zeros(model.items.height)
    replace(model, schema=schema, weights=weights).save(path)
    return path


@pytest.fixture
def expected(checkpoint, stocked):
    def now(**query):
        model = Recommender.load(checkpoint)
        events = stored(stocked).events
        timed = events.drop_nulls("timestamp") if "timestamp" in events.columns else []
        return pytest.approx(scores(model.with_events(timed).recommend(**QUERY | query)), abs=1e-5)

    return now


def served(client):
    return scores(post(client, "/recommend", **QUERY))


def rush(item_id, count=30, **fields):
    return [{"user_id": f"fan{n}", "item_id": item_id, **fields} for n in range(count)]


def test_feedback_moves_everyones_next_request_with_no_poll(stocked, replica, expected, monkeypatch):
    monkeypatch.setattr(background, "POLL_SECONDS", 3600)
    client = replica()
    before = served(client)
    post(client, "/feedback", events=rush("r7"))
    assert served(client) == expected() and served(client)["r7"] > before["r7"] + 1
    client.delete("/users/fan0")
    assert served(client) == expected()


def test_replicas_agree_through_a_restart_a_swap_a_rollback_an_import_and_an_erasure(
    stocked, replica, checkpoint, expected, at_home
):
    near, far = replica(), replica()
    add_checkpoint(stocked, checkpoint)
    pl.DataFrame(rush("r3", timestamp=SINCE + 5)).write_csv("log.csv")
    for number, step in enumerate(
        [
            lambda: post(near, "/feedback", events=rush("r7", timestamp=4_070_908_800)),
            lambda: post(far, "/models/2/promote"),
            lambda: post(near, "/models/rollback"),
            lambda: at_home("import", "--interactions", "log.csv", "--json").json(),
            lambda: far.delete("/users/fan1").raise_for_status(),
        ]
    ):
        post(far, "/feedback", events=rush(f"r{10 + number}"))
        step()
        right = expected()
        wait_for(lambda right=right: served(near) == right and served(far) == right, "both replicas", 10)
    assert served(replica()) == right


def test_an_item_posted_after_its_events_trends_as_it_would_after_a_restart(client, replica):
    post(client, "/feedback", events=rush("late"))
    post(client, "/items", items=[{"item_id": "late"}, {"item_id": "unwanted"}])
    assert served(client)["late"] > served(client)["unwanted"] + 1
    assert served(replica()) == pytest.approx(served(client), abs=1e-5)


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_an_event_that_commits_after_a_later_one_is_counted(stocked, client, expected):
    with stocked.database.writing() as connection:
        feedback.record(connection, [feedback.NewEvent(f"slow{n}", "r3") for n in range(30)])
        post(client, "/feedback", events=rush("r7"))
    post(client, "/feedback", events=rush("r8"))
    assert served(client) == expected()


def test_a_start_reads_only_what_the_trend_can_hold_however_much_counts_for_nothing(
    stocked, replica, expected, monkeypatch
):
    monkeypatch.setattr(trend_term, "MOST_EVENTS", 50)
    monkeypatch.setattr(trend, "ROWS_AT_ONCE", 40)
    client, read, with_events = replica(), [], Recommender.with_live_events
    post(client, "/feedback", events=rush("r1", 500, timestamp=SINCE - 1))
    post(
        client,
        "/feedback",
        events=[e | {"timestamp": SINCE + 1 + 20_000 * n} for n, e in enumerate(rush("r2", 500))],
    )
    post(client, "/feedback", events=rush("r3") + rush("r4", 100, weight=0))
    right = expected()
    assert served(client) == right
    starter = threading.get_ident()

    def watched(recommender, rows):
        if threading.get_ident() == starter:  # the first replica may still be counting
            read.append(len(rows.times))
        return with_events(recommender, rows)

    monkeypatch.setattr(Recommender, "with_live_events", watched)
    assert served(replica()) == right and sum(read) == 160


def test_a_start_waits_for_only_the_newest_events_and_the_background_reads_the_rest(
    client, stocked, checkpoint, expected, monkeypatch
):
    monkeypatch.setattr(live, "MOST_WAITED_FOR", 30)
    post(client, "/feedback", events=rush("r1", timestamp=SINCE + 1) + rush("r2", timestamp=SINCE + 2))
    starting = Replica(stocked)
    starting.follow_registry()
    newest = Recommender.load(checkpoint).with_events(rush("r2", timestamp=SINCE + 2))
    assert scores(starting.current().recommend(**QUERY)) == pytest.approx(scores(newest.recommend(**QUERY)))
    with_trend, counting = live.with_trend, threading.get_ident()

    def overtaken(*arguments):
        counted = with_trend(*arguments)
        if threading.get_ident() == counting:
            post(client, "/feedback", events=rush("r3", 60))
        return counted

    monkeypatch.setattr(live, "with_trend", overtaken)
    assert starting.is_recounting
    starting.recount_trend()
    assert scores(starting.current().recommend(**QUERY)) == expected() and not starting.is_recounting
    right = expected()
    wait_for(lambda: served(client) == right, "the recount of a batch too large to wait for", 20)


@pytest.mark.parametrize("missed", [False, True])
def test_an_erasure_needs_no_recount_unless_too_many_were_missed(
    client, stocked, expected, monkeypatch, missed
):
    monkeypatch.setattr(erasure, "MOST_RECENT", 1 if missed else 2)
    post(client, "/feedback", events=rush("r7", 4))
    follower = Replica(stocked)
    follower.follow_registry()
    for user in ("fan0", "fan1"):
        client.delete(f"/users/{user}")
    post(client, "/users", users=[{"user_id": "fan0"}])
    post(client, "/feedback", events=rush("r8", 1))
    follower.follow_events()
    followed = follower.current()
    follower.recount_trend()
    assert (follower.current() is not followed) == missed
    assert scores(follower.current().recommend(**QUERY)) == expected()


def test_a_batch_has_the_trend_and_the_stored_events_that_a_request_has(client, at_home, tmp_path):
    post(client, "/feedback", events=[*rush("r7"), {"user_id": "fan0", "item_id": "r9", "weight": -1}])
    (tmp_path / "some.csv").write_text("user_id\nfan0\nstranger\n")
    for options, fields in (([], {}), (["--only-seen"], {"only_seen": True})):
        done = at_home("recommend", "some.csv", "-o", "lists.csv", "-k", 1000, "--timestamp", SINCE, *options)
        assert done.code == 0, done.err
        for user in ("fan0", "stranger"):
            lines = pl.read_csv("lists.csv").filter(user_id=user).select("item_id", "score")
            reply = post(client, "/recommend", user_id=user, **QUERY, **fields)
            assert dict(lines.rows()) == pytest.approx(scores(reply), abs=1e-5)
    assert pl.read_csv("lists.csv")["item_id"].to_list() == ["r7"]


def test_both_arms_of_an_experiment_follow_the_trend(stocked, client, checkpoint, expected):
    add_checkpoint(stocked, checkpoint)
    post(client, "/experiments", version="2", share=0.5)
    post(client, "/feedback", events=rush("r7"))
    for step in (lambda: None, lambda: client.delete("/users/fan0")):
        step()
        replies = [post(client, "/recommend", user_id=f"new{n}", **QUERY) for n in range(30)]
        assert {reply["model_version"]: scores(reply) for reply in replies} == dict.fromkeys("12", expected())


def test_a_merge_leaves_the_trend_as_a_restart_finds_it(client, replica):
    post(client, "/feedback", events=rush("r7", 3))
    before = served(client)
    for visitor in ("fan1", "fan2"):
        post(client, "/users/merge", **{"from": visitor, "into": "fan0"})
    assert served(client) == before == pytest.approx(served(replica()), abs=1e-5)
    client.delete("/users/fan1")
    assert served(client) == pytest.approx(served(replica()), abs=1e-5) != before


def test_many_posted_items_are_indexed_in_the_background_and_nothing_posted_meanwhile_is_lost(
    client, monkeypatch
):
    with_posted_indexed, indexed = Recommender.with_posted_indexed, []

    def interrupted(recommender):
        indexed.append(with_posted_indexed(recommender))
        post(client, "/items", items=[{"item_id": "late"}, {"item_id": "new5", "hidden": True}])
        post(client, "/feedback", events=rush("late", 60) + rush("new7", 40) + rush("new5", 80))
        meanwhile.append(served(client))
        return indexed[0]

    meanwhile, index_posted, done = [], Replica.index_posted, threading.Event()
    monkeypatch.setattr(Recommender, "with_posted_indexed", interrupted)
    monkeypatch.setattr(
        Replica, "index_posted", lambda replica: (index_posted(replica), indexed and done.set())
    )
    post(client, "/items", items=[{"item_id": f"new{n}", "features": {"price": n / 10}} for n in range(1200)])
    assert done.wait(60)
    assert served(client) == pytest.approx(meanwhile[0], abs=1e-5)
    assert {"late", "new7"} <= served(client).keys() and "new5" not in served(client)
    assert len(indexed) == 1 and len(indexed[0].pipeline.catalogue.indexed) == 1200
