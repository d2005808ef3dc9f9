import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from causpref import Recommender
from tests.service.calls import DINER, everything, post, problem, top


@pytest.fixture
def database_url():
    return None


def test_the_service_answers_as_the_library_does(client, recommender):
    query = {
        "features": DINER,
        "history": ["r1"],
        "filter": {"price": {"lte": 60}},
        "exclude": ["r2"],
        "popularity": 0.5,
    }
    served = post(client, "/recommend", k=7, **query)
    assert served["model_version"] == "1"
    assert served["items"] == recommender.recommend(k=7, **query)["items"]
    first = served["items"][0]["item_id"]
    assert post(client, "/explain", item_id=first, what_if={"age": 60}, **query) == {
        **recommender.explain(first, what_if={"age": 60}, **query),
        "model_version": "1",
    }
    assert post(client, "/similar", item_id=first, k=3)["items"] == recommender.similar(first, k=3)["items"]
    assert client.get("/graph").json()["edges"] == recommender.graph()["edges"]
    assert client.get("/schema").json()["user_features"] == recommender.schema()["user_features"]


def test_a_quick_request_is_answered_alike_while_a_slow_one_is_in_its_thread(client, monkeypatch):
    alone = post(client, "/recommend", features=DINER)["items"]
    begun, released = threading.Event(), threading.Event()
    similar_to = Recommender.similar_to

    def held(*arguments):
        begun.set()
        assert released.wait(30)
        return similar_to(*arguments)

    monkeypatch.setattr(Recommender, "similar_to", held)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(post, client, "/similar", item_id="r1")
        assert begun.wait(30)
        beside = post(client, "/recommend", features=DINER)["items"]
        released.set()
    assert beside == alone and slow.result()["items"]


def test_a_stored_user_brings_features_and_history_and_the_request_overrides(client, market, recommender):
    features = market.users.row(0, named=True)
    user_id = features.pop("user_id")
    history = market.events.filter(user_id=user_id)["item_id"].to_list()
    served = post(
        client, "/recommend", user_id=user_id, features={"age": 70, "has_car": None}, history=["r3"]
    )
    expected = recommender.recommend(features | {"age": 70, "has_car": None}, history=[*history, "r3"])
    assert served["items"] == expected["items"]


def test_an_unknown_user_is_a_cold_one_with_a_warning(client):
    reply = post(client, "/recommend", user_id=12345678901234567890123, features=DINER)
    assert [warning["code"] for warning in reply["warnings"]] == ["unknown_user"]
    assert [item["item_id"] for item in reply["items"]] == top(client, features=DINER)


def test_the_settings_can_let_seen_items_through(stocked, replica):
    client = replica(exclude_seen=False)
    assert "r1" in everything(client, history=["r1"])
    assert "r1" not in everything(client, history=["r1"], exclude_seen=True)


def test_pages_cover_the_catalogue_once_and_a_foreign_cursor_is_a_conflict(stocked, replica, market):
    client, seen, cursor = replica(max_value_bytes=50), [], None
    while cursor is not None or not seen:
        page = post(client, "/recommend", features=DINER, k=40, cursor=cursor)
        seen, cursor = seen + [item["item_id"] for item in page["items"]], page["next_cursor"]
    assert sorted(seen) == sorted(market.items["item_id"])
    cursor = post(client, "/recommend", features=DINER)["next_cursor"]
    assert problem(client.post("/recommend", json={"cursor": cursor}), 409)["field"] == "cursor"


def test_each_mistake_names_its_field_and_a_remedy(client):
    mistakes = [
        ("/recommend", {"features": {"agee": 3}}, 422, "features.agee", "'age'"),
        ("/recommend", {"features": {"age": "old"}}, 422, "features.age", "number"),
        ("/recommend", {"feature": {}}, 422, "feature", "'features'"),
        ("/recommend", {"k": 0}, 422, "k", "1"),
        ("/recommend", {"k": True}, 422, "k", "integer"),
        ("/recommend", {"history": [1.5]}, 422, "history.0", "text or an integer"),
        ("/recommend", {"user_id": "a\0"}, 422, "user_id", "NUL"),
        ("/recommend", [], 422, "body", "JSON object"),
        ("/explain", {"item": "r1"}, 422, "item", "'item_id'"),
        ("/explain", {}, 422, "item_id", "required"),
        ("/explain", {"item_id": "nothing"}, 404, "item_id", "nothing"),
        ("/items", {"items": [{"item_id": "a", "feature": {}}]}, 422, "items.0.feature", "'features'"),
        (
            "/feedback",
            {"events": [{"user_id": 1, "item_id": 1, "timestamp": "x"}]},
            422,
            "events.0.timestamp",
            "1970",
        ),
        ("/jobs", {"data": "/some/folder"}, 422, "data", "not a field"),
        ("/jobs", {"environment": "phon"}, 422, "environment", "'phone'"),
    ]
    for path, body, status, field, hint in mistakes:
        document = problem(client.post(path, json=body), status)
        assert document["field"] == field and hint in document["detail"], document


def test_broken_json_is_a_problem_on_every_route(client):
    bodies = [b"{", b"\xff", b"[" * 5000, b'{"item_id": "\\ud800"}', b'{"item_id": "r1", "popularity": NaN}']
    for path in ("/recommend", "/explain"):
        for body in bodies:
            problem(client.post(path, content=body, headers={"Content-Type": "application/json"}), 422)


def test_unknown_routes_and_methods_are_problems_too(client):
    problem(client.get("/nothing"), 404)
    assert client.get("/recommend").headers["allow"] == "POST"
    assert client.put("/jobs").headers["allow"] == "GET, POST"


def test_without_a_model_the_server_is_alive_but_not_ready(replica):
    client = replica()
    assert client.get("/health/live").status_code == client.head("/health/live").status_code == 200
    assert "causpref train" in problem(client.get("/health/ready"), 503)["detail"]
    problem(client.post("/recommend", json={}), 503)


def test_one_checkpoint_is_served_read_only_with_no_database(replica, checkpoint, recommender, settings):
    client = replica(model=checkpoint)
    reply = post(client, "/recommend", features=DINER)
    assert reply.pop("recommendation_id") and reply == recommender.recommend(DINER)
    assert "--model" in problem(client.post("/items", json={"items": []}), 409)["detail"]
    assert not settings.home.exists()


def test_a_history_of_events_a_basket_and_only_seen_answer_as_in_python(client, recommender):
    history = ["r1", 7, {"item_id": "r2", "timestamp": "2025-01-31T18:30:00Z", "event": "view", "weight": 2}]
    for fields in ({}, {"basket": ["r3"]}, {"only_seen": True}):
        query = {"features": DINER, "history": history, "timestamp": 1_750_000_000_000, "k": 1000} | fields
        served = post(client, "/recommend", **query)["items"]
        assert served == recommender.recommend(**query)["items"]
        del query["k"]
        explained = post(client, "/explain", item_id=served[0]["item_id"], **query)
        assert (explained["rank"], explained["score"]) == (1, pytest.approx(served[0]["score"]))
    assert {item["item_id"] for item in served} == {"r1", "r2"}


@pytest.mark.parametrize(
    ("body", "field", "hint"),
    [
        ({"timestamp": "yesterday"}, "timestamp", "2025-01-31"),
        ({"history": ["r1", 1.5]}, "history.1", "text or an integer"),
        ({"history": [{"item": "r1"}]}, "history.0.item", "'item_id'"),
        ({"history": [{"item_id": "r1", "timestamp": True}]}, "history.0.timestamp", "seconds"),
        ({"history": [{"item_id": "r1", "weight": 1e300}]}, "history.0.weight", "less than"),
        ({"basket": "r1"}, "basket", "valid"),
        ({"basket": ["r1"] * 501}, "basket", "500"),
        ({"only_seen": "yes"}, "only_seen", "boolean"),
        ({"near": {"kms": 5}}, "near.kms", "'km'"),
        ({"near": {"km": -1}}, "near.km", "from 0"),
        ({"near": {"km": 5, "latitude": 1}}, "near", "both"),
    ],
)
@pytest.mark.parametrize("database_url", [None])
def test_a_wrong_time_history_basket_or_place_is_refused_by_its_field(replica, checkpoint, body, field, hint):
    client = replica(model=checkpoint)
    for path, more in (("/recommend", {}), ("/explain", {"item_id": "r1"})):
        refusal = problem(client.post(path, json=body | more), 422)
        assert refusal["field"] == field and hint in refusal["detail"]


def test_a_steered_list_is_the_librarys(client, recommender):
    either = [{"price": {"lte": 60}}, {"cuisine": {"eq": "hotpot"}}]
    query = {"features": DINER, "filter": either, "boost": [{"filter": either[1], "by": 2}], "timestamp": 5}
    query |= {"max_per": {"cuisine": 3}, "explore": 0.2, "fields": ["price"]}
    assert post(client, "/recommend", **query)["items"] == recommender.recommend(**query)["items"]
    assert post(client, "/explain", item_id="r1", **query) == recommender.explain("r1", **query) | {
        "model_version": "1"
    }
    asked = {"item_id": "r1", "filter": either, "fields": ["price"]}
    assert post(client, "/similar", **asked)["items"] == recommender.similar(**asked)["items"]
    for field, wrong in {
        "filter": {"filter": []},
        "boost.0.bye": {"boost": [{"filter": either, "bye": 1}]},
        "boost.0.filter.prize": {"boost": [{"filter": {"prize": {"eq": 1}}, "by": 1}]},
        "max_per.cuisine": {"max_per": {"cuisine": 0}},
        "explore": {"explore": 2},
        "fields.0": {"fields": ["prize"]},
    }.items():
        refusal = client.post("/recommend", json=wrong)
        assert (refusal.status_code, refusal.json()["field"]) == (422, field)
