"""Merging users, reading their events, and finding items."""

from urllib.parse import quote

import pytest

from causpref_service.storage import histories
from tests.service.calls import post, problem, scores

SQLITE = pytest.mark.parametrize("database_url", [None])


def merge(client, visitor, account):
    return client.post("/users/merge", json={"from": visitor, "into": account})


def happen(client, user, numbers):
    post(client, "/feedback", events=[{"user_id": user, "item_id": f"r{n}", "timestamp": n} for n in numbers])


def test_a_merged_account_is_as_if_it_had_been_one_user(stocked, replica, redis, monkeypatch):
    monkeypatch.setattr(histories, "MOST_UNSUMMARISED", 3)
    client = replica(redis_url=redis.url)

    def answer(user):
        return scores(post(client, "/recommend", user_id=user, k=1000, timestamp=100))

    people = {"guest": {"age": 20, "has_car": "no"}, "ann": {"age": 50}, "twin": {"age": 50, "has_car": "no"}}
    post(client, "/users", users=[{"user_id": user, "features": values} for user, values in people.items()])
    for user, numbers in (("guest", range(1, 12, 2)), ("ann", range(2, 12, 2)), ("twin", range(1, 12))):
        happen(client, user, numbers)
    assert answer("guest") != answer("ann") != answer("twin")
    assert merge(client, "guest", "ann").json() == {"user_id": "ann", "events": 6, "features": ["has_car"]}
    assert merge(client, "guest", "ann").json() == {"user_id": "ann", "events": 0, "features": []}
    assert answer("ann") == pytest.approx(answer("twin")) and answer("guest") == answer("stranger")
    problem(client.get("/users/guest"), 404)


@SQLITE
def test_a_merge_into_oneself_or_an_erased_user_changes_nothing(client):
    happen(client, "guest", [1])
    client.delete("/users/gone")
    assert problem(merge(client, "guest", "guest"), 422)["field"] == "into"
    assert "erased" in problem(merge(client, "guest", "gone"), 409)["detail"]
    assert "'from'" in problem(client.post("/users/merge", json={"form": "a", "into": "b"}), 422)["detail"]
    assert merge(client, "guest", "newcomer").json()["events"] == 1


@SQLITE
def test_the_api_key_merges_and_searches_but_opens_no_other_method(stocked, replica):
    client = replica(api_key="api", admin_key="admin")
    client.headers["X-API-Key"] = "api"
    assert merge(client, "a", "b").is_success and client.get("/items?q=r").is_success
    for route in ("GET /users/merge", "DELETE /users/merge", "POST /items", "GET /users/u1/events"):
        problem(client.request(*route.split()), 403)


def test_events_come_in_pages_that_new_ones_do_not_shift(client):
    user, found, page = "a/events", [], {"next_cursor": None}
    happen(client, user, range(1, 6))
    path = f"/users/{quote(user, safe='')}"
    assert client.get(path).json()["events"] == 5
    for _ in range(3):
        cursor = {"cursor": page["next_cursor"]} if found else {}
        page = client.get(f"{path}/events", params={"limit": 2, **cursor}).json()
        found += [(event["item_id"], event["timestamp"]) for event in page["events"]]
        happen(client, user, [9])
    assert found == [(f"r{n}", n) for n in (5, 4, 3, 2, 1)] and page["next_cursor"] is None
    assert problem(client.get(f"{path}/events?cursor=x"), 422)["field"] == "cursor"
    problem(client.get("/users/nobody/events"), 404)


@SQLITE
def test_search_finds_listed_items_by_words_and_takes_them_as_text(client):
    def found(q, **more):
        return [item["item_id"] for item in client.get("/items", params={"q": q, **more}).json()["items"]]

    names = {"a": "Le Café (50%)", "b": "Café Olé", "c": "CAFÉ", "r2": "Café closed"}
    rows = [{"item_id": i, "features": {"name": name}, "hidden": i == "r2"} for i, name in names.items()]
    post(client, "/items", items=rows)
    assert found("café") == ["c", "b", "a"] and found("café", limit=1) == ["c"]
    assert found("(50%) le") == ["a"] and found(".*") == found("\0") == []
    assert found("r1")[0] == "r1" and "r2" not in found("r2") and len(found("")) == 10


def test_an_event_keeps_its_slot_value_and_list(replica):
    client = replica()
    details = {"slot": 3, "value": -12.5, "recommendation_id": "from-elsewhere"}
    event = {"user_id": "ann", "item_id": "r1"}
    post(client, "/feedback", events=[event | {"recommendation_id": "a\0"}, event | details])
    latest, first = client.get("/users/ann/events").json()["events"]
    assert {name: latest[name] for name in details} == details
    assert [first[name] for name in details] == [None] * 3
    for name, bad in (("slot", 0), ("slot", 2**31), ("value", 1e300), ("value", "12")):
        refusal = problem(client.post("/feedback", json={"events": [event | {name: bad}]}), 422)
        assert refusal["field"] == f"events.0.{name}"


def test_erasing_an_account_erases_the_visitors_merged_into_it(replica):
    client = replica()
    event = {"user_id": "guest", "item_id": "r1", "event_id": "once"}
    post(client, "/feedback", events=[event])
    merge(client, "guest", "ann")
    happen(client, "guest", [2])
    assert client.delete("/users/ann").status_code == 204
    assert post(client, "/feedback", events=[event])["erased"] == 1
    problem(client.get("/users/guest"), 404)


def test_one_call_cannot_take_all_context_names_and_a_name_can_be_freed(replica):
    def send(**context):
        return client.post(
            "/feedback", json={"events": [{"user_id": "u", "item_id": "a", "context": context}]}
        )

    client = replica()
    assert "20 new" in problem(send(**{f"n{n}": n for n in range(21)}), 422)["detail"]
    assert send(device=3, page="device").is_success and send(device=4).is_success
    assert "DELETE /context" in problem(send(device="phone"), 422)["detail"]
    assert client.delete("/context/device").status_code == 204
    assert send(device="phone").is_success
    assert {"name": "device", "type": "category"} in client.get("/context").json()["context"]
    contexts = [event["context"] for event in client.get("/users/u/events").json()["events"]]
    assert contexts == [{"device": "phone"}, {}, {"page": "device"}]
    problem(client.delete("/context/n0"), 404)


@SQLITE
def test_feedback_lists_the_names_that_the_model_has_no_rule_for(client):
    events = [
        {"user_id": "u", "item_id": "r1", "event": name} for name in ("clik", "impression", None, "clik")
    ]
    assert post(client, "/feedback", events=events)["unknown_events"] == ["clik"]
