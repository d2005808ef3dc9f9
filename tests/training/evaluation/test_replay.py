from dataclasses import replace

import polars as pl
import pytest

from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref_training.data.simulation import dining_market
from causpref_training.evaluation.replay import log as replay_log
from causpref_training.evaluation.replay.lists import baseline_lists, served_lists
from causpref_training.evaluation.replay.log import ReplayLog

DAY = 86_400.0
EARLY = [(f"u{n}", item, n * 10.0 + m) for n in range(8) for m, item in enumerate(("a", "b" if n else "c"))]
LATE = [("u0", "c", DAY), ("v", "new", 2 * DAY), ("v", "b", 2 * DAY + 5), ("u1", "new", 3 * DAY)]


def log_of(rows):
    events = pl.DataFrame(rows, ["user_id", "item_id", "timestamp"], orient="row")
    return ReplayLog.of(Dataset(events.select("user_id").unique(), events.select("item_id").unique(), events))


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(replay_log, "_LEAST_VISITS", 1)
    return log_of([*LATE, *EARLY, ("u2", "c", None)])


def test_training_knows_nothing_from_the_moment_on(log):
    training = log.training()
    assert (log.moment, training.events.height) == (DAY, 16)
    assert set(training.items["item_id"]) == {"a", "b", "c"} and "v" not in training.users["user_id"]


def test_a_visit_wants_only_what_could_have_been_offered(log):
    assert not log.allows_repeats()
    assert [(v.is_new, v.wanted) for v in log.visits(repeats=False)] == [(True, {"b"}), (False, {"new"})]
    visits = log.visits(repeats=True)
    assert [visit.wanted for visit in visits] == [{"c"}, {"b"}, {"new"}]
    assert [[e["item_id"] for e in past] for past in log.histories(visits)] == [["a", "c"], [], ["a", "b"]]


def test_baselines_count_only_earlier_events(log):
    first, _, last = baseline_lists(log, log.visits(repeats=True), 4, repeats=True)
    assert first[-2:] == [["a", "b", "c"], ["a", "c", "b"]]  # popularity, most-rebought
    assert last[-2] == ["a", "b", "c", "new"]
    assert list(baseline_lists(log, log.visits(repeats=False), 4, repeats=False))[-1][-2] == ["c", "new"]


def test_the_model_is_offered_an_item_only_after_its_first_event(log, recommender):
    lists = served_lists(recommender, log, log.visits(repeats=True), 1000, repeats=True)
    assert ["new" in items for items in lists] == [False, False, True]


def test_a_log_that_cannot_be_replayed_is_refused_with_the_reason():
    market = dining_market(users=20, items=20)
    with pytest.raises(DataError, match="needs a timestamp column"):
        ReplayLog.of(market)
    with pytest.raises(DataError, match="at several times"):
        ReplayLog.of(replace(market, events=market.events.with_columns(timestamp=pl.lit(DAY))))
    with pytest.raises(DataError, match="too few visits"):
        log_of(EARLY + LATE).visits(repeats=True)
