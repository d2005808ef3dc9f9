from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
import torch

from causpref import Recommender
from causpref.batch import Batch
from causpref.data.clock import clock_at, clock_of
from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref.query import Query
from causpref_service.drift.histograms import HistogramLayout
from causpref_training.data.interactions import Interactions
from causpref_training.default import context
from causpref_training.default.structure import find_structure
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.run import Run
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions

MONDAY = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
HOUR, DAY = 3600, 86400


def categories(*names):
    return tuple(Column(name=name, type="category") for name in names)


def videos(by_hour=2.5, users=800):
    """Everyone wants short videos on the phone, and news in the morning. `banner` is random.

    `network` is the same in all of a user's visits, and every user has a strong taste of their own.
    """
    rng, count, visits = np.random.default_rng(0), 200, 4 * users
    short, news, colour = rng.random((3, count)) < 0.5
    who, phone = np.arange(visits) // 4, rng.random(visits) < 0.7
    hours = rng.integers(6, 23, visits)
    times = MONDAY + np.sort(rng.integers(56, size=(users, 4))).ravel() * DAY + hours * HOUR
    utility = 2.5 * np.outer(phone - 0.5, short) + by_hour * np.outer((hours < 12) - 0.5, news)
    utility += np.outer(rng.normal(size=users)[who], colour) + rng.gumbel(size=utility.shape)
    sizes = np.where(phone, 1, 4)
    chosen = np.argsort(-utility)[:, :4][np.arange(4) < sizes[:, None]]
    moments = {
        "user_id": who.astype(str),
        "timestamp": times,
        "device": np.where(phone, "phone", "tv"),
        "banner": rng.choice([*"abc"], visits),
        "network": rng.choice([*"xyz"], users)[who],
    }
    events = pl.DataFrame(moments)[np.repeat(np.arange(visits), sizes)].with_columns(
        item_id=chosen.astype(str)
    )
    items = {
        "item_id": np.arange(count).astype(str),
        "length": np.where(short, "short", "long"),
        "topic": np.where(news, "news", "film"),
        "colour": np.where(colour, "red", "blue"),
    }
    return Dataset(
        pl.DataFrame({"user_id": np.arange(users).astype(str), "plan": rng.choice(["free", "paid"], users)}),
        pl.DataFrame(items),
        events.sort("timestamp", maintain_order=True),
        categories("plan"),
        categories("length", "topic", "colour"),
        context_columns=categories("device", "banner", "network"),
    )


def in_context(dataset):
    return context.with_context(Interactions.of(dataset), dataset.context_columns, np.random.default_rng(0))


def causes(data):
    edges = find_structure(WeightedInteractions(data), Run(torch.device("cpu"), 0)).user_edges
    return {
        encoding.name for encoding, own in zip(data.schema.users, edges.present, strict=True) if own.any()
    }


@pytest.fixture(scope="module")
def model():
    return Recommender(fit(videos(), TrainingOptions()).checkpoint, "1")


def share(model, column, value, features, timestamp=MONDAY + 15 * HOUR):
    items = model.recommend(features, k=20, timestamp=timestamp, fields=[column])["items"]
    return np.mean([item["fields"][column] == value for item in items])


def test_the_context_edges_are_recovered_and_a_random_context_gets_none(model):
    edges = {(edge["source"], edge["target"]) for edge in model.graph()["edges"]}
    assert edges == {("user.device", "item.length"), ("user.hour", "item.topic")}


def test_one_user_gets_different_lists_in_different_contexts(model):
    phone, tv = (share(model, "length", "short", {"device": device}) for device in ("phone", "tv"))
    morning, evening = (share(model, "topic", "news", {}, MONDAY + hour * HOUR) for hour in (8, 20))
    assert phone > tv + 0.25 and morning > evening + 0.25


def test_the_hour_comes_from_the_timestamp_unless_it_is_sent(model):
    morning = model.recommend({}, timestamp=MONDAY + 8.5 * HOUR)["items"]
    assert model.recommend({"hour": 8}, timestamp=MONDAY + 20 * HOUR)["items"] == morning
    assert (morning[0]["parents"][0]["feature"], morning[0]["parents"][0]["value"]) == ("hour", 8)
    batch = Batch(model, Query(timestamp=MONDAY + 8 * HOUR))
    for users in ({"user_id": ["a"]}, {"user_id": ["a", "b"], "hour": [None, 20.0]}):
        lines = batch.recommend(pl.DataFrame(users))["item_id"].to_list()
        assert lines[:10] == [item["item_id"] for item in morning]
    assert lines[10:] == [item["item_id"] for item in model.recommend({"hour": 20})["items"]]


def test_only_context_that_was_sent_is_called_unused(model):
    assert model.explain("0", {"device": "tv"})["unused"] == []
    assert model.explain("0", {"banner": "a", "weekday": "Monday"})["unused"] == ["banner", "weekday"]


def test_context_is_in_the_schema_and_watched_by_its_share_of_visits(model):
    listed = {info["name"]: info.get("context") for info in model.schema()["user_features"]}
    sent = dict.fromkeys(["device", "banner", "network"], "request")
    assert listed == {"plan": None, "hour": "timestamp"} | sent
    watched = {encoding.name: encoding for encoding in HistogramLayout(model).encodings}
    assert list(watched) == ["plan", *sent]
    assert (watched["device"].values[0], watched["device"].shares[0]) == (
        "phone",
        pytest.approx(0.7, abs=0.03),
    )


def test_a_burst_makes_no_weekday_edge_and_a_weekly_habit_does():
    dataset = replace(videos(by_hour=0), context_columns=())
    events, day = (
        dataset.events.select("user_id", "item_id", "timestamp"),
        (pl.col("timestamp") - MONDAY) // DAY,
    )
    crowd = dataset.users.select("user_id", item_id=pl.lit("7"), timestamp=MONDAY + 8.5 * DAY)
    burst = in_context(replace(dataset, events=pl.concat([events, crowd]).sort("timestamp")))
    assert [encoding.name for encoding in burst.schema.users] == ["plan"]
    assert burst.profile_in_context is None
    news = dataset.items.filter(topic="news")["item_id"].to_list()
    habit = events.filter((day % 7 < 5) == pl.col("item_id").is_in(news))
    assert causes(in_context(replace(dataset, events=habit))) == {"weekday"}


def test_a_column_called_hour_is_not_replaced_by_the_clock():
    dataset = videos(users=100)
    dataset = replace(dataset, users=dataset.users.rename({"plan": "hour"}), user_columns=categories("hour"))
    assert in_context(dataset).schema.clock == ("weekday",)


def test_past_the_limit_some_users_context_is_left_out(monkeypatch):
    monkeypatch.setattr(context, "MOST_OCCASIONS", 0)
    monkeypatch.setattr(context, "MOST_OCCASIONS_A_USER", 2)
    data = in_context(videos())
    assert len(WeightedInteractions(data).occasions.users) <= 3 * data.user_count
    assert causes(data) == {"device", "hour"}


def test_training_and_serving_read_the_clock_alike():
    times = [MONDAY, MONDAY - 1, -1.5, 1.7e9 + 0.5]
    moments = [datetime.fromtimestamp(time, UTC) for time in times]
    expected = [{"hour": moment.hour, "weekday": f"{moment:%A}"} for moment in moments]
    assert [clock_at(time, ["hour", "weekday"]) for time in times] == expected
    assert clock_of(pl.Series([*times, np.nan])).to_dicts() == [*expected, {"hour": None, "weekday": None}]
