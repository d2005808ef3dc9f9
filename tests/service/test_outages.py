import shutil
import signal

import pytest
from pydantic import SecretStr

from benchmarks.fault_drill.servers import PgBouncer, wait_for
from causpref_service import redis_client
from causpref_service.api.problems import Problem
from causpref_service.api.rate_limit import RateLimit
from causpref_service.home import open_home
from causpref_service.redis_client import RedisClient
from causpref_service.serving import background
from causpref_service.settings import Settings
from causpref_service.transfer import add_checkpoint
from tests.service.calls import DINER, everything, post, problem, store, stored, top
from tests.service.conftest import require


@pytest.fixture
def database_url(postgresql_url):
    return postgresql_url


def test_answers_stay_right_whatever_happens_to_redis(stocked, replica, redis, recommender, monkeypatch):
    monkeypatch.setattr(redis_client, "REST_SECONDS", 0.05)
    monkeypatch.setattr(redis_client, "TIMEOUT_SECONDS", 0.2)
    writer, reader, history = replica(redis_url=redis.url), replica(redis_url=redis.url), []
    for fault in (
        lambda: None,
        lambda: redis.send(signal.SIGSTOP),
        lambda: redis.send(signal.SIGCONT),
        lambda: redis.client().config_set("maxmemory", 1),
        redis.kill,
        redis.start,
    ):
        fault()
        history.append(top(reader, user_id="new")[0])
        post(writer, "/feedback", events=[{"user_id": "new", "item_id": history[-1]}])
        for _ in range(2):
            assert (
                post(reader, "/recommend", user_id="new")["items"]
                == recommender.recommend(history=history)["items"]
            )
        assert reader.get("/health/ready").status_code == 200


def test_every_key_expires_and_an_erased_user_leaves_none(stocked, replica, redis):
    client, server = replica(redis_url=redis.url, rate_limit=10_000), redis.client()

    def has_keys():
        post(client, "/feedback", events=[{"user_id": "u1", "item_id": "r1"}])  # so that u1 is read again
        return top(client, user_id="u1") and server.keys("*user*") and server.keys("*rate*")

    wait_for(has_keys, "keys", 20)
    assert all(server.ttl(key) > 0 for key in server.scan_iter())
    client.delete("/users/u1")
    assert server.keys("*user*") == []


def test_a_request_that_races_an_erasure_leaves_nothing_in_redis(stocked, replica, redis, monkeypatch):
    asker, eraser, put = replica(redis_url=redis.url), replica(redis_url=redis.url), RedisClient.put

    def put_after_an_erasure(*arguments):
        assert eraser.delete("/users/u1").status_code == 204
        put(*arguments)

    monkeypatch.setattr(RedisClient, "put", put_after_an_erasure)
    top(asker, user_id="u1")
    problem(eraser.get("/users/u1"), 404)
    assert redis.client().keys("*user*") == []


def test_redis_brings_a_change_sooner_than_the_next_poll(stocked, replica, redis, monkeypatch):
    monkeypatch.setattr(background, "POLL_SECONDS", 3600)
    writer, reader = replica(redis_url=redis.url), replica(redis_url=redis.url)
    wait_for(lambda: redis.client().pubsub_numsub(redis_client.CHANNEL)[0][1] == 2, "both to listen", 20)
    post(writer, "/items", items=[{"item_id": "fresh"}])
    wait_for(lambda: "fresh" in everything(reader), "the signal", 20)


def test_replicas_share_each_keys_rate_limit(redis):
    moment = [30.0]
    one, other = (RateLimit(3, RedisClient(SecretStr(redis.url)), lambda: moment[0]) for _ in range(2))
    for limit in (one, one, other):
        limit.admit("api")
    for limit in (one, other, one):
        limit.pool()
    for limit in (one, other):
        with pytest.raises(Problem) as refused:
            limit.admit("api")
        assert (refused.value.status_code, refused.value.headers) == (429, {"Retry-After": "30"})
    one.admit("admin")
    moment[0] = 61.0
    one.admit("api")


def test_with_the_database_down_features_still_work_and_writes_get_a_503(client, postgresql):
    before, event = top(client, features=DINER), {"user_id": "u1", "item_id": "r1"}
    postgresql.crash()
    try:
        assert top(client, features=DINER) == before
        assert client.get("/health/ready").status_code == 200
        assert "127.0.0.1" not in problem(client.post("/feedback", json={"events": [event]}), 503)["detail"]
        problem(client.post("/recommend", json={"user_id": "u1"}), 503)
        assert "causpref_database_up 0.0" in client.get("/metrics").text
    finally:
        postgresql.start()
    assert post(client, "/feedback", events=[event])["accepted"] == 1


def test_everything_works_behind_pgbouncer_in_transaction_mode(
    postgresql, settings, replica, market, checkpoint
):
    program = require(
        shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer"), "PgBouncer (Debian: pgbouncer)"
    )
    postgresql.run("CREATE DATABASE pooled")
    pooler = PgBouncer(program, postgresql, "pooled")
    pooler.start()
    try:
        with open_home(Settings(home=settings.home, database_url=pooler.url)) as home:
            store(home, market)
            add_checkpoint(home, checkpoint)
            clients = [replica(database_url=pooler.url) for _ in range(2)]
            for number, client in enumerate(clients * 10):
                post(client, "/feedback", events=[{"user_id": "new", "item_id": f"r{number}"}])
                assert top(client, user_id="new", candidates=[f"r{number}", "r99"]) == ["r99"]
            assert stored(home).events.filter(user_id="new").height == 20
    finally:
        pooler.kill()
