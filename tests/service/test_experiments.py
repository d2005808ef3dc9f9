"""Two versions side by side."""

import time
from dataclasses import replace

import pytest

from benchmarks.fault_drill.servers import wait_for
from causpref_service import registry
from causpref_service.results import experiments
from causpref_service.results.conversions import expire
from causpref_service.results.ids import DAY
from causpref_service.serving.live import Replica
from causpref_service.transfer import add_checkpoint
from tests.service.calls import post, problem, top

VISITORS = [f"visitor{n}" for n in range(30)]
SQLITE = pytest.mark.parametrize("database_url", [None])


@pytest.fixture
def running(client, stocked, checkpoint):
    add_checkpoint(stocked, checkpoint)
    reply = client.post("/experiments", json={"version": "2", "share": 0.5})
    assert (reply.status_code, reply.headers["location"]) == (201, "/experiments/1")
    return client


def versions(client, path="/recommend", **query):
    return [post(client, path, user_id=user, **query)["model_version"] for user in VISITORS]


def arms(client):
    return {a["version"]: (a["users"], a["converted"]) for a in client.get("/experiments/1").json()["arms"]}


def convert(client, user, as_user=None):
    reply = post(client, "/recommend", user_id=user)
    event = {"user_id": as_user or user, "item_id": "r1", "recommendation_id": reply["recommendation_id"]}
    post(client, "/feedback", events=[event])


def test_a_user_stays_in_one_arm_everywhere_and_counts_once(running, replica):
    given, other = versions(running), replica()
    assert set(given) == {"1", "2"}
    assert versions(other) == versions(other, "/explain", item_id="r1") == given
    assert post(running, "/recommend")["model_version"] == "1"
    running.post("/recommend", json={"user_id": "tester"}, headers={"X-Request-ID": "trial-1"})
    for user in VISITORS[:10] + VISITORS[:3]:
        convert(other, user)
    assert arms(running) == {v: (given.count(v), given[:10].count(v)) for v in "12"}
    assert post(running, "/experiments/1/stop")["status"] == "stopped"
    assert set(versions(running)) == {"1"}
    wait_for(lambda: set(versions(other)) == {"1"}, "the other replica", 10)
    assert post(running, "/experiments/1/stop")["stopped_by"] == "request"


@SQLITE
def test_both_arms_follow_the_catalogue(running):
    post(running, "/items", items=[{"item_id": "new"}, {"item_id": "r1", "hidden": True}])
    assert all(top(running, user_id=user, candidates=["new", "r1"]) == ["new"] for user in VISITORS)


def test_erasure_reaches_an_experiment_through_a_merge_and_a_late_count(running, replica):
    def total():
        return tuple(map(sum, zip(*arms(running).values(), strict=True)))

    convert(running, "visitor", as_user="account")
    post(running, "/recommend", user_id="tablet")
    post(running, "/users/merge", **{"from": "tablet", "into": "account"})
    assert total() == (2, 1)
    post(running, "/recommend", user_id="account")
    running.delete("/users/account")
    assert total() == (0, 0)


def test_a_stopped_experiment_keeps_its_counts_without_its_users_until_it_is_old(running, stocked):
    convert(running, "ann")
    before = arms(running)
    expire(stocked.database, stocked.settings, time.time() + 500 * DAY)
    post(running, "/experiments/1/stop")
    expire(stocked.database, stocked.settings, time.time() + 9 * DAY)
    running.delete("/users/ann")
    assert arms(running) == before and (1, 1) in before.values()
    expire(stocked.database, stocked.settings, time.time() + 401 * DAY)
    assert running.get("/experiments").json() == {"experiments": []}


@SQLITE
def test_a_promotion_or_a_rollback_ends_it_and_pruning_spares_it(running, stocked, checkpoint):
    home = replace(stocked, settings=stocked.settings.model_copy(update={"keep_versions": 1}))
    add_checkpoint(home, checkpoint)
    assert [model["version"] for model in registry.list_versions(home)["models"]] == ["3", "2", "1"]
    post(running, "/models/2/promote")
    assert set(versions(running)) == {"2"}
    post(running, "/experiments", version=3, share=0.5)
    post(running, "/models/rollback")
    assert set(versions(running)) == {"1"}
    ended = [each["stopped_by"] for each in running.get("/experiments").json()["experiments"]]
    assert ended == ["rollback", "promotion"]


@SQLITE
def test_what_cannot_start_says_why(running):
    def refusal(status, **body):
        return problem(running.post("/experiments", json=body), status)["detail"]

    assert "one runs at a time" in refusal(409, version="2")
    post(running, "/experiments/1/stop")
    assert "is live" in refusal(409, version="1")
    assert "no version" in refusal(404, version="9")
    assert all(refusal(422, version="2", share=share).startswith("share") for share in (0, 1, 10))
    problem(running.get("/experiments/9"), 404)


@SQLITE
def test_a_replica_that_cannot_load_the_treatment_serves_the_control_and_counts_nobody(stocked, checkpoint):
    add_checkpoint(stocked, checkpoint)
    experiments.start(stocked, experiments.Treatment(version="2"), 0.5)
    next(stocked.models.glob("2-*/weights.safetensors")).write_bytes(b"")
    process = Replica(stocked)
    process.follow_registry()
    assert {process.for_user(user) for user in VISITORS} == {(process.current(), None)}
    assert list(process.broken) == [2]


@SQLITE
def test_the_commands_start_list_and_stop(stocked, checkpoint, at_home):
    add_checkpoint(stocked, checkpoint)
    assert "0.1 is a tenth" in at_home("experiments", "start", 2, "--share", 10).err
    assert at_home("experiments", "start", 2, "--share", 0.2, "--json").json()["share"] == 0.2
    assert "version 2: 0 of 0" in at_home("experiments", "list").out
    assert at_home("experiments", "stop", "--json").json()["status"] == "stopped"
    assert "No experiment is running" in at_home("experiments", "stop").err
