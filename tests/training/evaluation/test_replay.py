from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from causpref.checkpoint import Checkpoint
from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref.pipeline import Pipeline
from causpref_training.backtest.baselines import Baselines, top_rows
from causpref_training.backtest.questions import Sort
from causpref_training.backtest.replay import Replay
from causpref_training.data.simulation import dining_market
from causpref_training.evaluation import replay as protocol
from causpref_training.evaluation.replay import (
    earlier_part,
    replay_questions,
    split_for_replay,
    with_timed_events,
)

DAY = 86_400.0
EARLY = [
    (f"u{n}", item, n * 10.0 + m, "buy") for n in range(8) for m, item in enumerate(("a", "b" if n else "c"))
]
LATE = [
    ("u0", "b", DAY, "buy"),
    ("v", "new", 2 * DAY, "buy"),
    ("v", "b", 2 * DAY + 4000, "buy"),
    ("u1", "new", 3 * DAY, "buy"),
]


def timed(rows):
    events = pl.DataFrame(rows, ["user_id", "item_id", "timestamp", "event"], orient="row")
    users = events.select("user_id").unique()
    return with_timed_events(Dataset(users, events.select("item_id").unique(), events))


@pytest.fixture
def posed(checkpoint, monkeypatch):
    """The questions of a log with these further rows, put to a model that was trained on other items."""
    monkeypatch.setattr(protocol, "LEAST_QUESTIONS", 1)
    monkeypatch.setattr(protocol, "TRAINED_SHARE", 0.81)  # leaves `LATE`, with one more early liking too

    def pose(*rows):
        split = split_for_replay(timed([*LATE, *EARLY, *rows]))
        replay = Replay(split.log, split.moment)
        return replay, list(replay.pose(replay.open(Checkpoint.load(checkpoint)), replay_questions(split)))

    return pose


def ids(posed, rows):
    return posed.pipeline.catalogue.ids(rows)


def test_training_knows_nothing_from_the_moment_on():
    dataset = timed([*LATE, *EARLY, ("u2", "c", None, "buy")])
    moment = split_for_replay(dataset).moment
    training = earlier_part(dataset, moment)
    assert (moment, training.events.height) == (DAY, 16)
    assert set(training.items["item_id"]) == {"a", "b", "c"} and "v" not in training.users["user_id"]


def test_an_item_is_offered_only_after_its_first_event_and_a_seen_one_not_at_all(posed):
    _, questions = posed(("u2", "d", 5.0, "buy"))
    found = [
        (one.question.sort, set(ids(one, np.flatnonzero(one.eligible))), ids(one, one.targets))
        for one in questions
    ]
    assert found == [
        (Sort.RETURNING, {"b", "d"}, ["b"]),
        (Sort.NEWCOMERS, {"a", "b", "c", "d"}, ["b"]),
        (Sort.RETURNING, {"c", "d", "new"}, ["new"]),
    ]


def test_a_history_has_the_earlier_dislikes_and_they_stay_out_even_where_seen_items_compete(posed):
    repeat = ("u3", "a", 35.0, "buy")
    _, questions = posed(repeat, ("u1", "c", 10.5, "dislike"), ("u1", "d", 4 * DAY, "dislike"))
    last = questions[-1]
    (history,) = last.users.histories
    assert ids(last, history.rows) == ["a", "c", "b"]
    assert np.sign(history.weights).tolist() == [1, -1, 1]
    assert set(ids(last, np.flatnonzero(last.eligible))) == {"a", "b", "new"}


def test_impressions_are_sent_as_feedback_before_their_clicks(posed, monkeypatch):
    sent = []
    replay_of = Pipeline.replay

    def recording(pipeline, events, moments):
        sent.extend((event.item_id, event.timestamp, event.weight > 0) for event in events)
        return replay_of(pipeline, events, moments)

    monkeypatch.setattr(Pipeline, "replay", recording)
    posed(("u0", "b", DAY, "impression"), ("w", "c", DAY + 1, "impression"), ("w", "a", 3.0, "impression"))
    assert sent[:3] == [("b", DAY, False), ("b", DAY, True), ("c", DAY + 1, False)]


def test_baselines_count_only_earlier_events(posed):
    replay, questions = posed(("u2", "d", 5.0, "buy"))
    pipeline = questions[0].pipeline
    baselines = Baselines(replay.log, replay.rows_in(pipeline), pipeline.catalogue.size)
    rows = pipeline.catalogue.rows(["a", "b", "new"])
    counts = [baselines.scores(one)[0, rows].tolist() for one in questions]
    assert counts == [[8, 7, 0], [8, 8, 0], [8, 9, 1]]


def test_the_best_rows_are_those_of_a_stable_sort():
    scores = np.random.default_rng(0).integers(6, size=(50, 30)).astype(float)
    rows = np.arange(3, 30)
    for k in (1, 5, 40):
        expected = rows[np.argsort(-scores[:, rows], kind="stable")[:, :k]]
        assert top_rows(scores, rows, k).tolist() == expected.tolist()


def test_a_log_that_cannot_be_replayed_is_refused_with_the_reason():
    market = dining_market(users=20, items=20)
    with pytest.raises(DataError, match="needs a timestamp column"):
        with_timed_events(market)
    with pytest.raises(DataError, match="at several times"):
        split_for_replay(replace(market, events=market.events.with_columns(timestamp=pl.lit(DAY))))
    with pytest.raises(DataError, match="too few visits"):
        replay_questions(split_for_replay(timed(EARLY + LATE)))
