import gc
from contextlib import closing

import pytest

from causpref.data.history import StoredEvents
from causpref.query import Event
from causpref_service.storage import feedback, profile_cache, profiles
from causpref_service.storage.erasure import erase_user
from causpref_service.storage.profile_cache import ProfileCache
from causpref_service.storage.profiles import load_profiles
from tests.service.calls import post


@pytest.fixture
def cache(home):
    with closing(ProfileCache(home.database, home.redis)) as cache:
        yield cache


def record(home, user, item):
    with home.database.writing() as connection:
        feedback.record(connection, [feedback.NewEvent(user, item)])


def test_a_profile_is_kept_until_its_user_is_written_or_erased(home, cache):
    record(home, "ann", "r1")
    first = cache.load("ann")
    assert cache.load("ann") is first
    assert cache.peek("ann") is (first if home.database.embedded else None)
    record(home, "ann", "r2")
    assert cache.peek("ann") != first
    assert [event.item_id for event in cache.load("ann").history] == ["r1", "r2"]
    with home.database.writing() as connection:
        erase_user(connection, "ann")
    assert (cache.peek("ann"), cache.load("ann")) == (None, None)


def test_sqlite_gives_a_short_history_without_a_thread(home, cache, monkeypatch):
    monkeypatch.setattr(profile_cache, "MOST_AT_ONCE", 3)
    with home.database.writing() as connection:
        times = {"r1": 9.5, "r2": 2.0, "r3": None}
        feedback.record(
            connection, [feedback.NewEvent("ann", item, time, 4, "view") for item, time in times.items()]
        )
    expected = load_profiles(home.database, ["ann"])["ann"]
    assert [event.item_id for event in expected.history] == ["r2", "r1", "r3"]
    assert cache.peek("ann") == (expected if home.database.embedded else None)
    for _ in range(4):
        record(home, "ann", "r4")
    assert cache.peek("ann") is None and len(cache.load("ann").history) == 7


def test_new_events_are_appended_to_a_profile_and_a_late_one_takes_its_place(home, cache, monkeypatch):
    def send(*events):
        with home.database.writing() as connection:
            feedback.record(connection, [feedback.NewEvent("ann", item, time) for item, time in events])
        profile = cache.peek("ann") or cache.load("ann")
        assert profile.history == load_profiles(home.database, ["ann"])["ann"].history
        return profile

    send(("r1", 10.0))
    assert send(("r2", 20.0), ("r3", 20.0)).appended == 2
    assert [event.item_id for event in send(("r4", 15.0)).history] == ["r1", "r4", "r2", "r3"]
    monkeypatch.setattr(profiles, "MOST_UNSUMMARISED", 2)
    assert [send(("r5", None)).appended for _ in range(3)] == [1, 2, 0]


@pytest.mark.parametrize("limit", [("MOST_EVENTS", 15), ("CACHE_SECONDS", 0)], ids=str)
def test_the_oldest_profiles_are_dropped(home, monkeypatch, limit):
    monkeypatch.setattr(profile_cache, *limit)
    cache = ProfileCache(home.database, home.redis)
    record(home, "ann", "r1")
    record(home, "bob", "r1")
    first = cache.load("ann")
    cache.load("bob")
    assert cache.load("ann") is not first
    cache.close()


def test_stored_events_read_as_a_list_and_leave_nothing_for_the_collector_to_walk():
    events = [Event("r1", 2.0), Event("r2", None, "view", 4.0, 0.5, 3), Event("r1", 9.0)]
    stored = StoredEvents([*event, "a sort key"] for event in events)
    assert (list(stored), stored[-1], stored[1:], len(stored)) == (events, events[-1], events[1:], 3)
    assert not StoredEvents([]) and list(StoredEvents([])) == []
    gc.collect()
    assert not any(map(gc.is_tracked, stored.columns))


def test_features_count_toward_the_limit(home, replica, monkeypatch):
    monkeypatch.setattr(profile_cache, "MOST_EVENTS", 100)
    people = {"ann": {"age": 30}, "bob": {"embedding": [n / 7 for n in range(768)]}}
    post(replica(), "/users", users=[{"user_id": name, "features": own} for name, own in people.items()])
    with closing(ProfileCache(home.database, home.redis)) as cache:
        assert cache.load("ann") is cache.load("ann")
        assert cache.load("bob") is not cache.load("bob")
