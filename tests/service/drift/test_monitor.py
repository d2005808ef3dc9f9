"""Counting, the window, and what processes tell each other. Time and ticks are the tests' own."""

import itertools
from contextlib import ExitStack, closing

import pytest
from pydantic import SecretStr
from sqlalchemy import select

from causpref_service.drift.count_store import DatabaseCountStore, open_count_store
from causpref_service.drift.monitor import CHECK_SECONDS, MOST_REQUESTS, Monitor
from causpref_service.errors import UnavailableError
from causpref_service.redis_client import RedisClient
from causpref_service.serving.live import LiveModel
from causpref_service.settings import MULTIPROCESS_FOLDER, Settings
from causpref_service.storage import jobs
from causpref_service.storage.tables import drift_counts

HOUR = 3600


class Clock:
    seconds = 1_800_000_000.0

    def __call__(self):
        return self.seconds


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def monitor(home, recommender, clock):
    def make(count_store=None, **settings):
        count_store = count_store or DatabaseCountStore(home.database)
        return Monitor(Settings(**settings), LiveModel(recommender), count_store, home.database, clock)

    return make


def ask(monitor, count, **features):
    for _ in range(count):
        monitor.observe(features, None)
    monitor.tick()


def of(monitor, name):
    return next(each for each in monitor.report()["features"] if each["feature"] == name)


def queued(home):
    with home.database.reading() as connection:
        return jobs.recent_jobs(connection, 10)


def test_requests_are_added_up_over_processes_and_outlive_them(monitor):
    first, second = monitor(), monitor()
    for _ in range(3):
        ask(first, 20, age=70)
        ask(second, 20, age=70)
    assert [each.report()["requests"] for each in (first, second, monitor())] == [120] * 3
    assert of(monitor(), "age")["drifted"]


def test_old_requests_leave_the_window_and_the_database(monitor, clock, home):
    watcher = monitor()
    ask(watcher, 200, age=70)
    clock.seconds += 23 * HOUR
    ask(watcher, 5, age=30)
    assert watcher.report()["requests"] == monitor().report()["requests"] == 205
    clock.seconds += HOUR
    assert watcher.report()["requests"] == monitor().report()["requests"] == 5
    ask(watcher, 1, age=30)
    with home.database.reading() as connection:
        assert sorted(counts[0] for counts in connection.scalars(select(drift_counts.c.counts))) == [1, 5]


def test_drift_in_a_parent_queues_one_job_for_all_replicas(monitor, home, clock):
    replicas = [monitor(retrain_on_drift=True) for _ in range(2)]
    for replica in replicas:
        ask(replica, 150, age=70)
    (job,) = queued(home)
    with home.database.writing() as connection:
        jobs.cancel(connection, str(job.id))
    clock.seconds += CHECK_SECONDS
    ask(replicas[1], 150, age=70)
    assert len(queued(home)) == 1
    assert replicas[1].report()["job_id"] == str(job.id)


class TestOnOneDatabase:
    @pytest.fixture
    def database_url(self):
        return None

    def test_no_job_is_queued_without_the_setting_or_for_an_unused_feature(self, monitor, home):
        watcher = monitor(retrain_on_drift=True)
        ask(watcher, 150, phone="ios")
        assert of(watcher, "phone")["drifted"]
        ask(monitor(), 150, age=70)
        assert queued(home) == []

    def test_drift_waits_for_an_unfinished_job(self, monitor, home):
        with home.database.writing() as connection:
            jobs.enqueue(connection, {})
        ask(monitor(retrain_on_drift=True), 150, age=70)
        assert len(queued(home)) == 1

    def test_one_busy_user_is_not_a_crowd(self, monitor):
        watcher = monitor()
        for user in itertools.islice(itertools.cycle("abc"), 300):
            watcher.observe({"age": 70}, user)
        assert watcher.report()["requests"] == 3

    def test_a_flood_is_sampled_and_keeps_its_shares(self, monitor):
        watcher = monitor()
        for number in range(100 * MOST_REQUESTS):
            watcher.observe({"has_car": "yes" if number % 4 else "no"}, None)
        shares = {each["label"]: each["recent"] for each in of(watcher, "has_car")["bins"]}
        assert (watcher.report()["requests"], shares["no"]) == (MOST_REQUESTS, 0.25)

    def test_values_are_cleaned_as_the_model_cleans_them(self, monitor):
        watcher = monitor()
        for value in (" YES", True, "yes", "maybe", None, "n/a", {"not": "a category"}, "no"):
            watcher.observe({"has_car": value, "unread": 1}, None)
        found = of(watcher, "has_car")
        assert {each["label"]: each["recent"] for each in found["bins"]} == {
            "yes": 0.6,
            "no": 0.2,
            "(unseen)": 0.2,
        }
        assert (found["given"], found["missing"]["recent"], found["unseen"]["recent"]) == (5, 0.375, 0.2)

    def test_a_write_whose_answer_was_lost_counts_once(self, monitor, home):
        class Unlucky(DatabaseCountStore):
            failures = 1

            def write(self, *row):
                super().write(*row)
                self.failures -= 1
                if self.failures == 0:
                    raise UnavailableError("The connection broke.")

        watcher = monitor(Unlucky(home.database))
        with pytest.raises(UnavailableError):
            ask(watcher, 7, age=30)
        ask(watcher, 3, age=30)
        assert monitor().report()["requests"] == 10

    def test_workers_with_no_database_and_no_redis_share_a_file(self, monitor, monkeypatch, tmp_path):
        monkeypatch.setenv(MULTIPROCESS_FOLDER, str(tmp_path))
        with ExitStack() as stack:
            first, second = (
                monitor(stack.enter_context(open_count_store(None, RedisClient(None)))) for _ in range(2)
            )
            ask(first, 30, age=30)
            assert second.report()["requests"] == 30

    def test_replicas_with_no_database_share_through_redis_and_survive_it(self, monitor, redis):
        with (
            closing(RedisClient(SecretStr(redis.url))) as shared,
            open_count_store(None, shared) as count_store,
        ):
            first, second = monitor(count_store), monitor(count_store)
            ask(first, 30, age=30)
            ask(second, 12, age=30)
            assert first.report()["requests"] == second.report()["requests"] == 42
            redis.kill()
            ask(second, 1, age=30)
            assert second.report()["requests"] == 13
