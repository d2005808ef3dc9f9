"""A live term's log holds the same events however they arrive."""

from functools import partial

import numpy as np
import pytest

from causpref.scoring.terms import event_log
from causpref.scoring.terms.event_log import EventLog, concatenate
from causpref.scoring.terms.trend_counts import CountedBlock, Counts, LiveCounts
from causpref.scoring.terms.trend_events import DAY, TrendEvents

HALF_LIVES = [10, 80]
ITEMS = 25
JUDGE = partial(TrendEvents.judged, most_a_day=12)
NO_COUNTS = Counts(np.zeros((3, ITEMS)), np.full(ITEMS, np.nan))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(event_log, "BLOCK_EVENTS", 30)
    monkeypatch.setattr(event_log, "LATEST_EVENTS", 5)


def events_of(users, items, times, weights):
    items = np.array(items)
    times = np.array(times, float)
    return TrendEvents(times, np.array(users), items, np.array(weights), items, items, np.zeros(len(items)))


@pytest.fixture
def events():
    """Over ten days, with shared moments, repeats, and users who pass their limit for a day."""
    users, items, times = np.random.default_rng(0).integers([12, ITEMS, 700], size=(1500, 3)).T
    return events_of(users, items, 1200 * times, 1 / (1 + (times + users) % 3))


def log_of(events, most=10**6):
    empty = EventLog.empty(
        events.at(slice(0)), JUDGE, lambda some: CountedBlock.of(*some.counting(), HALF_LIVES), most, DAY
    )
    return empty.with_events(events)


def held(log):
    events = concatenate([block.events for block in log.blocks])
    assert (np.diff(events.times) >= 0).all()
    return sorted(zip(*events, strict=True))


@pytest.mark.parametrize("most", [10**6, 400])
@pytest.mark.parametrize("lateness", [0, 5_000, 10**7])
def test_neither_order_nor_repeats_matter(events, most, lateness):
    rng = np.random.default_rng(1)
    arrivals = np.argsort(events.times + rng.uniform(0, lateness, 1500))
    log = log_of(events.at(slice(0)), most)
    for part in np.array_split(np.r_[arrivals, arrivals[::7]], 120):
        log = log.with_events(events.at(part))
    whole = log_of(events, most)
    assert held(log) == held(whole) and log.is_full == whole.is_full == (most == 400)
    assert len(log.blocks) > 5 and (most > 400 or 400 <= len(log) < 600)


def test_blocks_add_up_to_the_counts_of_all_their_events(events):
    log = log_of(events)
    earlier = NO_COUNTS.after_blocks([block.summary for block in log.earlier], HALF_LIVES)
    counts = LiveCounts(earlier, HALF_LIVES, log.latest.summary).every(ITEMS)
    expected = NO_COUNTS.after(*JUDGE(events).counting(), HALF_LIVES)
    assert counts.decayed == pytest.approx(expected.decayed) and counts.ages == pytest.approx(expected.ages)


def test_an_erased_user_leaves_the_log_as_if_they_had_never_come(events):
    log = log_of(events)
    assert held(log.without_users(np.array([3, 7]))) == held(
        log_of(events.at(~np.isin(events.users, [3, 7])))
    )
    assert log.without_users(np.array([99])) is log
    assert not log_of(events, 400).without_users(np.arange(8)).is_full


@pytest.mark.parametrize("day", [2, 11], ids=["late", "punctual"])
def test_an_event_or_an_erasure_rebuilds_one_block(events, day):
    log = log_of(events)
    longer = log.with_events(events_of([99], [4], [day * DAY], [1.0]))
    assert len(set(longer.blocks) - set(log.blocks)) == 1
    assert (longer.earlier is log.earlier) == (day == 11)
    assert len(set(longer.without_users(np.array([99])).blocks) - set(longer.blocks)) == 1
