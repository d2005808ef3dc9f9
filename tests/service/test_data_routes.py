from dataclasses import replace
from urllib.parse import quote

from benchmarks.fault_drill.servers import wait_for
from causpref.checkpoint import Checkpoint
from causpref.data.dataset import PositiveRule
from causpref_service.transfer import add_checkpoint
from tests.service.calls import DINER, everything, post, problem, store, stored, top


def test_a_posted_item_is_recommended_at_once_and_a_new_column_filters_at_once(client):
    item = {"item_id": 7, "features": {"name": "Seven", "price": 50, "badges": ["new"]}}
    assert post(client, "/items", items=[item]) == {"written": 1, "new_columns": ["badges"]}
    (found,) = post(client, "/recommend", features=DINER, filter={"badges": {"in": ["new"]}})["items"]
    assert (found["item_id"], found["label"]) == ("7", "Seven")


def test_features_merge_and_null_clears(client):
    before = client.get("/items/r1").json()["features"]
    post(
        client,
        "/items",
        items=[{"item_id": "r1", "features": {"price": 9999}}, {"item_id": "r1", "features": {"name": None}}],
    )
    del before["name"]
    assert client.get("/items/r1").json()["features"] == before | {"price": 9999}
    assert top(client, filter={"price": {"gte": 9000}}) == ["r1"]


def test_a_write_is_all_or_nothing(client):
    rows = [{"item_id": "good", "features": {"extra": 1}}, {"item_id": "bad", "features": {"price": "dear"}}]
    assert problem(client.post("/items", json={"items": rows}), 422)["field"] == "items.1.features.price"
    problem(client.get("/items/good"), 404)
    assert post(client, "/items", items=rows[:1])["new_columns"] == ["extra"]


def test_a_withdrawn_item_vanishes_from_every_route_replica_and_version(client, stocked, replica, checkpoint):
    other = replica()
    add_checkpoint(stocked, checkpoint)
    post(client, "/items", items=[{"item_id": "r1", "hidden": True}])
    assert client.delete("/items/r2").status_code == 204
    wait_for(lambda: "r2" not in everything(other), "the other replica", 10)
    for step in (None, "/models/2/promote", "/models/rollback"):
        if step:
            post(client, step)
        assert not {"r1", "r2"} & set(everything(client))
        assert top(client, candidates=["r1", "r2", "r3"]) == ["r3"]
        assert not {"r1", "r2"} & {
            item["item_id"] for item in post(client, "/similar", item_id="r3", k=1000)["items"]
        }
        problem(client.post("/explain", json={"item_id": "r2"}), 404)
    assert not {"r1", "r2"} & set(everything(replica()))
    problem(client.delete("/items/r2"), 404)


def test_an_edit_leaves_an_item_hidden_and_only_posting_brings_one_back(client):
    score = post(client, "/explain", item_id="r1")["score"]
    post(client, "/items", items=[{"item_id": "r1", "hidden": True}])
    post(client, "/items", items=[{"item_id": "r1", "features": {"name": "Renamed"}}])
    assert client.get("/items/r1").json()["hidden"] and "r1" not in everything(client)
    client.delete("/items/r2")
    post(client, "/items", items=[{"item_id": "r1", "hidden": False}, {"item_id": "r2"}])
    assert abs(post(client, "/explain", item_id="r1")["score"] - score) < 1e-4
    assert client.get("/items/r2").json() == {"item_id": "r2", "features": {}, "hidden": False}


def test_a_hidden_item_still_has_alternatives_and_an_explanation_but_no_rank(client):
    post(client, "/items", items=[{"item_id": "posted", "features": {"price": 50}}])
    for name in ("r1", "posted"):
        alike = post(client, "/similar", item_id=name)["items"]
        score = post(client, "/explain", item_id=name, features=DINER)["score"]
        post(client, "/items", items=[{"item_id": name, "hidden": True}])
        found = post(client, "/similar", item_id=name)["items"]
        assert [item["item_id"] for item in found] == [item["item_id"] for item in alike]
        explanation = post(client, "/explain", item_id=name, features=DINER)
        assert abs(explanation["score"] - score) < 1e-4 and explanation["rank"] is None
        assert name not in everything(client)


def test_an_object_under_a_new_column_is_refused_for_what_it_is(replica):
    item = {"item_id": "a", "features": {"size": {"width": 3}}}
    detail = problem(replica().post("/items", json={"items": [item]}), 422)["detail"]
    assert "object" in detail and "stored as" not in detail


def test_ids_come_back_byte_for_byte(client):
    ids = ["007", "NA", "a/b", "a", "a\n", " a", "%2F", "é?#", "9007199254740993"]
    post(client, "/items", items=[{"item_id": name} for name in ids])
    post(client, "/users", users=[{"user_id": name} for name in ids])
    for name in (name for name in ids if "%" not in name):  # the test client decodes a path twice
        assert client.get(f"/items/{quote(name, safe='')}").json()["item_id"] == name
        assert client.get(f"/users/{quote(name, safe='')}").json()["user_id"] == name
    assert sorted(top(client, candidates=[*ids[:-1], 9007199254740993])) == sorted(ids)
    problem(client.get("/items/a%00"), 422)


def test_feedback_changes_the_next_recommendation_and_a_repeat_counts_once(client, recommender):
    post(client, "/users", users=[{"user_id": "new", "features": DINER}])
    first = top(client, user_id="new")[0]
    event = {"user_id": "new", "item_id": first, "event_id": 1}
    receipt = post(client, "/feedback", events=[event, event, {"user_id": "other", "item_id": "unheard-of"}])
    assert receipt == {
        "accepted": 2,
        "duplicates": 1,
        "erased": 0,
        "unknown_items": 1,
        "future_timestamps": 0,
        "converted": 0,
        "unknown_recommendations": 0,
        "unknown_events": [],
    }
    assert post(client, "/feedback", events=[event])["accepted"] == 0
    assert (
        post(client, "/recommend", user_id="new")["items"]
        == recommender.recommend(DINER, history=[first])["items"]
    )
    assert client.get("/users/new").json() == {"user_id": "new", "features": DINER, "events": 1}


def test_times_are_taken_as_text_seconds_or_milliseconds(replica, home):
    times = ["2024-01-01T01:00:00+01:00", "2024-01-01T00:00:00", 1704067200, 1704067200000]
    post(
        replica(), "/feedback", events=[{"user_id": "u", "item_id": "a", "timestamp": time} for time in times]
    )
    assert stored(home).events["timestamp"].to_list() == [1704067200.0] * 4


def test_milliseconds_in_quotes_are_not_taken_for_a_date(replica):
    event = {"user_id": "u", "item_id": "a", "timestamp": "1701011200000"}
    refusal = problem(replica().post("/feedback", json={"events": [event]}), 422)
    assert refusal["field"] == "events.0.timestamp" and "as a number" in refusal["detail"]


def test_an_event_that_the_models_rule_rejects_is_seen_but_raises_nothing(
    home, replica, market, checkpoint, tmp_path
):
    model = Checkpoint.load(checkpoint)
    manifest = model.manifest.model_copy(update={"rule": PositiveRule(min_rating=4)})
    replace(model, manifest=manifest).save(tmp_path / "strict")
    store(home, market)
    add_checkpoint(home, tmp_path / "strict")
    client = replica()
    cold = post(client, "/recommend", k=11)["items"]
    post(client, "/feedback", events=[{"user_id": "new", "item_id": cold[0]["item_id"], "rating": 1}])
    assert post(client, "/recommend", user_id="new")["items"] == cold[1:]


def test_an_erased_user_stays_erased_until_posted_again(client, stocked, market):
    assert client.delete("/users/u1").status_code == 204
    event = {"user_id": "u1", "item_id": "r1"}
    assert post(client, "/feedback", events=[event])["erased"] == 1
    store(stocked, market)
    problem(client.get("/users/u1"), 404)
    assert stored(stocked).events.filter(user_id="u1").is_empty()
    assert post(client, "/recommend", user_id="u1")["warnings"][0]["code"] == "unknown_user"
    post(client, "/users", users=[{"user_id": "u1"}])
    post(client, "/feedback", events=[event])
    assert client.get("/users/u1").json() == {"user_id": "u1", "features": {}, "events": 1}


def test_a_stored_feature_that_the_model_does_not_know_is_accepted_and_unused(client):
    problem(client.post("/recommend", json={"features": {"tier": "gold"}}), 422)
    post(client, "/users", users=[{"user_id": "new", "features": {"tier": "gold"}}])
    assert top(client, features={"tier": "gold"}) == top(client, user_id="new") == top(client)


def test_a_context_name_from_feedback_is_accepted_in_the_next_request(stocked, replica, monkeypatch):
    monkeypatch.setattr("causpref_service.api.service.following", lambda replica, home: [])
    client, event = replica(), {"user_id": "u1", "item_id": "r1", "context": {"device": "phone"}}
    problem(client.post("/recommend", json={"features": event["context"]}), 422)
    post(client, "/feedback", events=[event])
    assert top(client, features=DINER | event["context"]) == top(client, features=DINER)
