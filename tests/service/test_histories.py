"""Long histories, and events dated in the future."""

import random
import time

import polars as pl
import pytest
from sqlalchemy import select, text

from causpref.data.history import MOST_IMPRESSIONS
from causpref.query import RECENT_EVENTS, Event
from causpref_service.storage import feedback, histories
from causpref_service.storage.database import Database
from causpref_service.storage.migrate import migrate
from causpref_service.storage.profiles import load_profiles
from causpref_service.storage.tables import history_summaries
from tests.service.calls import everything, post, scores, stored

YEAR_2099 = 4_070_908_800


def history_of(home, user_id):
    return load_profiles(home.database, [user_id])[user_id].history


def summaries(database):
    with database.reading() as connection:
        return connection.scalars(select(history_summaries.c.user_id)).all()


def test_a_request_reads_no_more_of_a_history_for_its_being_longer(client, stocked):
    post(client, "/feedback", events=[{"user_id": "busy", "item_id": "r99", "timestamp": 1}])
    for _ in range(3):
        post(client, "/feedback", events=[{"user_id": "busy", "item_id": f"r{n % 20}"} for n in range(2000)])
        with stocked.database.reading() as connection:
            assert connection.execute(histories.LATER_EVENTS, {"ids": ["busy"]}).all() == []
        assert len(history_of(stocked, "busy")) == histories.DETAILED + 21
    assert sum(event.repeats for event in history_of(stocked, "busy")) == 6001
    assert not {"r99", "r0"} & set(everything(client, user_id="busy"))
    client.delete("/users/busy")
    assert summaries(stocked.database) == []


def test_impressions_neither_lengthen_a_history_nor_push_out_its_clicks(client, stocked, recommender):
    sent = [{"item_id": "r1", "event": "click", "timestamp": 1}, {"item_id": "r2", "event": "impression"}]
    sent += [{"item_id": f"gone{n}", "event": "impression"} for n in range(3000)]
    sent += [{"item_id": "r3", "event": "impression"}]
    post(client, "/feedback", events=[event | {"user_id": "busy"} for event in sent])
    assert len(history_of(stocked, "busy")) == MOST_IMPRESSIONS + 1
    expected = scores(recommender.recommend(history=sent, k=1000))
    assert scores(post(client, "/recommend", user_id="busy", k=1000)) == pytest.approx(expected, abs=1e-4)
    assert {"r1", "r2", "r3"} & expected.keys() == {"r2"}
    assert {"r1", "r2", "r3"} & set(everything(client, user_id="busy", fatigue=True)) == {"r2", "r3"}


def test_a_summary_scores_as_the_whole_history_does_in_whatever_order_it_came(
    client, stocked, recommender, monkeypatch
):
    monkeypatch.setattr(histories, "MOST_UNSUMMARISED", 200)
    draw, sent = random.Random(0), []
    for size in (1500, 150, 150, 100):
        batch = [
            {
                "item_id": f"r{draw.randrange(30)}",
                "timestamp": float(draw.randrange(1000, 1400) + len(sent) // 4),
                "event": draw.choice(["view"] * 5 + ["purchase", "dislike"]),
                "weight": draw.choice([None, 3]) if size > 150 else 0,  # the later ones teach nothing
            }
            for _ in range(size)
        ]
        post(client, "/feedback", events=[event | {"user_id": "busy"} for event in batch])
        sent = sorted(sent + batch, key=lambda event: event["timestamp"])
    history, query = history_of(stocked, "busy"), {"exclude_seen": False, "timestamp": 2000, "k": 1000}
    assert len(history) < len(sent) and history[-RECENT_EVENTS:] == [
        Event(**e) for e in sent[-RECENT_EVENTS:]
    ]
    expected = scores(recommender.recommend(history=sent, **query))
    assert scores(post(client, "/recommend", user_id="busy", **query)) == pytest.approx(expected, abs=1e-4)


def test_an_import_summarises_long_histories_and_later_ones_add_to_them(home, at_home):
    for rows in (1500, 1510):
        pl.DataFrame({"user_id": "busy", "item_id": [f"i{n % 7}" for n in range(rows)]}).write_csv("log.csv")
        assert at_home("import", "--interactions", "log.csv").code == 0
        assert summaries(home.database) == ["busy"]
        assert sum(event.repeats for event in history_of(home, "busy")) == rows


def test_an_event_dated_in_the_future_does_not_outrank_the_next_one(home, replica):
    client = replica()
    early = {"user_id": "u", "item_id": "early", "timestamp": YEAR_2099}
    assert post(client, "/feedback", events=[early])["future_timestamps"] == 1
    assert post(client, "/feedback", events=[{"user_id": "u", "item_id": "next"}])["future_timestamps"] == 0
    assert [event.item_id for event in history_of(home, "u")] == ["early", "next"]
    assert stored(home).events["timestamp"].max() <= time.time()


def test_a_file_with_future_events_is_reported_and_imports_once(causpref, tmp_path):
    (tmp_path / "log.csv").write_text(
        f"user_id,item_id,timestamp\nu,a,1700000000\nu,b,{YEAR_2099}\nu,b,{YEAR_2099}\n"
    )
    first = causpref("import", "--interactions", "log.csv").out
    assert "3 added" in first and "future" in first
    assert causpref("export", "copy").code == 0
    assert pl.read_csv("copy/interactions.csv")["timestamp"].max() <= time.time()
    for again in (["--interactions", "log.csv"], ["copy"]):
        assert causpref("import", *again, "--json").json()["events_added"] == 0


def test_the_upgrade_redates_future_events_and_summarises_long_histories(database_url, tmp_path):
    from alembic import command
    from alembic.config import Config

    database = Database(database_url or tmp_path / "old.db")
    with database.writing() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "causpref_service.storage:migrations")
        command.upgrade(config, "0002")
        connection.execute(text("INSERT INTO users VALUES ('u', '{}', 1)"))
        rows = [{"item": "early", "at": YEAR_2099}] + [{"item": "a", "at": n} for n in range(1200)]
        connection.execute(
            text("INSERT INTO events (user_id, item_id, timestamp) VALUES ('u', :item, :at)"), rows
        )
    migrate(database)
    assert summaries(database) == ["u"]
    with database.writing() as connection:
        feedback.record(connection, [feedback.NewEvent("u", "next")])
    history = load_profiles(database, ["u"])["u"].history
    assert [event.item_id for event in history[-3:]] == ["a", "early", "next"]
    assert sum(event.repeats for event in history) == 1202
    database.close()
