from contextlib import closing

import pytest

from causpref_service.storage import feedback, profile_cache, users
from causpref_service.storage.profile_cache import ProfileCache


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
    assert cache.peek("ann") is None
    assert [event.item_id for event in cache.load("ann").history] == ["r1", "r2"]
    with home.database.writing() as connection:
        users.erase_user(connection, "ann")
    assert (cache.peek("ann"), cache.load("ann")) == (None, None)


@pytest.mark.parametrize("limit", [("MOST_EVENTS", 15), ("CACHE_SECONDS", 0)], ids=str)
def test_the_oldest_profiles_are_dropped(home, cache, monkeypatch, limit):
    monkeypatch.setattr(profile_cache, *limit)
    record(home, "ann", "r1")
    record(home, "bob", "r1")
    first = cache.load("ann")
    cache.load("bob")
    assert cache.load("ann") is not first
