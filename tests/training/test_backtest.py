"""The questions of a backtest, what a model knows when they are put, and the one paired test."""

import numpy as np
import polars as pl
import pytest

from causpref.data.dataset import Dataset
from causpref_training.backtest import splits
from causpref_training.backtest.comparison import PairedComparison, clearly_positive
from causpref_training.backtest.questions import Sort, between_clicks, of_every_sort
from causpref_training.data.interactions import Interactions

DAY, START = 86_400, 19_000 * 86_400


def log_of(rows, columns=("user_id", "item_id", "timestamp")):
    events = pl.DataFrame(rows, list(columns), orient="row")
    return Interactions.of(
        Dataset(events.select("user_id").unique(), events.select("item_id").unique(), events)
    )


@pytest.fixture(scope="module")
def log():
    """Sixty users, each with three visits of four clicks."""
    rng = np.random.default_rng(0)
    return log_of(
        [
            (f"u{user}", f"i{item}", float(START + day * DAY + user + 60 * click))
            for user in range(60)
            for day in np.sort(rng.choice(50, 3, replace=False))
            for click, item in enumerate(rng.integers(30, size=4))
        ]
    )


def test_a_question_knows_only_the_past_and_asks_only_what_the_model_has_not_learned(log):
    split = splits.by_time(log)
    questions = of_every_sort(log, split.asked, 100, np.random.default_rng(0))
    assert {question.sort for question in questions} == set(Sort) - {Sort.SHOWN}
    assert split.known.timestamps.max() < split.moment <= questions[0].time
    assert [question.time for question in questions] == sorted(question.time for question in questions)
    for question in questions:
        assert (log.timestamps[question.history] < question.time).all()
        later = (log.user_of_event == question.user) & (log.timestamps >= question.time)
        assert set(question.targets) <= set(log.item_indices[later]) - {*question.basket, *question.on_screen}


def test_a_click_is_asked_about_only_if_it_leads_to_another_item_within_the_visit():
    log = log_of(
        [("u", "a", 0.0), ("u", "a", 10.0), ("u", "b", 20.0), ("u", "c", 2000.0), ("v", "c", 2010.0)]
    )
    (question,) = between_clicks(log, np.ones(5, bool), 10, np.random.default_rng(0))
    assert (question.on_screen.tolist(), question.targets.tolist(), question.history) == (
        [0],
        [1],
        slice(0, 2),
    )


def test_without_timestamps_every_users_last_event_is_asked_before_anyones_earlier_ones():
    rows = [(user, f"i{n}") for user, count in (("u", 30), ("v", 3)) for n in range(count)]
    log = log_of(rows, ("user_id", "item_id"))
    questions = between_clicks(log, np.ones(33, bool), 2, np.random.default_rng(0))
    assert sorted(question.event for question in questions) == [29, 32]


def test_one_users_many_questions_are_no_more_evidence_than_one():
    assert not clearly_positive(np.array([5.0, -4.9]), np.array([0, 0]))
    by_user = np.random.default_rng(0).normal(0.2, 1, 10)
    assert clearly_positive(by_user.repeat(100))
    assert not clearly_positive(by_user.repeat(100), np.arange(10).repeat(100))


def test_chance_passes_for_clear_about_once_in_forty_times_and_less_when_it_has_had_more_tries():
    noise = np.random.default_rng(0).normal(size=(2000, 200))
    assert np.mean([clearly_positive(gains) for gains in noise]) == pytest.approx(0.025, abs=0.01)
    assert np.mean([clearly_positive(gains, tests=10) for gains in noise]) < 0.007


def test_a_tiny_loss_is_not_clear_however_many_users_show_it():
    theirs = np.random.default_rng(0).random(10_000)
    assert not PairedComparison.of("rival", 0.99 * theirs, theirs).clearly_worse
    assert PairedComparison.of("rival", 0.9 * theirs, theirs).clearly_worse
