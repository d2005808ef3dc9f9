"""Segment's tracking API."""

import gzip
import json
import socket
import threading
from datetime import UTC, datetime

import pytest
import uvicorn
from segment.analytics import Client

from causpref_service.api.app import create_app
from causpref_service.api.service import open_service
from causpref_service.errors import UnavailableError
from causpref_service.settings import Settings
from causpref_service.storage import merging
from tests.service.calls import post, problem, stored

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def database_url():
    return None


@pytest.fixture
def address(settings):
    """Of a server with keys, in a thread."""
    keyed = Settings(**{**dict(settings), "api_key": "write-key", "admin_key": "admin"})
    with socket.create_server(("127.0.0.1", 0)) as listener, open_service(keyed) as service:
        server = uvicorn.Server(uvicorn.Config(create_app(service), log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def viewed(item_id, **more):
    return {
        "type": "track",
        "userId": "ann",
        "event": "Product Viewed",
        "properties": {"sku": item_id},
    } | more


def test_segments_client_sends_a_visit_gzipped_and_its_retry_adds_nothing(home, address, monkeypatch):
    merge_users, attempts, errors = merging.merge_users, [], []

    def failing_once(*arguments):
        attempts.append(arguments)
        if len(attempts) == 1:
            raise UnavailableError("The batch's events are stored by now.")
        return merge_users(*arguments)

    monkeypatch.setattr(merging, "merge_users", failing_once)
    tracker = Client("write-key", host=address, gzip=True, on_error=lambda error, _: errors.append(error))
    shown = {"products": [{"product_id": "a"}, {"product_id": "b"}]}
    order = {"order_id": "o1", "products": [{"product_id": "b", "price": 2.5, "quantity": 2}]}
    noon = datetime(2025, 1, 31, 12, tzinfo=UTC)
    tracker.page(anonymous_id="guest", name="Home")
    tracker.track(anonymous_id="guest", event="Product List Viewed", properties=shown, timestamp=noon)
    tracker.identify("ann", anonymous_id="guest")
    tracker.track("ann", "Order Completed", order)
    tracker.track("ann", "Order Refunded", order)
    tracker.shutdown()

    events = stored(home).events
    assert not errors and len(attempts) == 2
    assert events.select("user_id", "item_id", "slot", "basket_id", "value").rows() == [
        ("ann", "a", 1, None, None),
        ("ann", "b", 2, None, None),
        ("ann", "b", None, "o1", 5),
        ("ann", "b", None, "o1", -5),
    ]
    assert events["timestamp"][0] == noon.timestamp()


def test_an_odd_message_costs_no_other(home, replica):
    odd = [
        7,
        viewed("a", timestamp="yesterday"),
        viewed("a\0"),
        viewed("\ud83d"),
        viewed("a" * 2000),
        viewed("a", properties={"products": [1] * 1001}),
        viewed("a", properties={"sku": "a", "recommendation_id": "\ud83d"}),
        {"type": "alias", "userId": "\ud83d", "previousId": "ann"},
    ]
    unusable = [{}, {"type": ["track"]}, viewed("a", properties=None), {"type": "group", "userId": "ann"}]
    good = [viewed("b", context={"title": "\ud83d", "load": float("nan")}), viewed(17)]
    client = replica()
    reply = client.post("/v1/batch", content=json.dumps({"batch": odd + good + unusable}), headers=JSON)
    assert reply.json() == {"success": True, "used": 2, "ignored": 4, "invalid": 8, "accepted": 2}
    assert stored(home).events["item_id"].to_list() == ["b", "17"]
    assert 'causpref_tracking_messages_total{outcome="invalid"} 8.0' in client.get("/metrics").text


def test_traits_fill_only_known_columns_and_bring_no_erased_user_back(replica):
    client = replica()
    post(client, "/users", users=[{"user_id": "bob", "features": {"age": 40, "height": 2, "town": "Ely"}}])
    client.delete("/users/gone")
    traits = {"age": 31, "height": "tall", "email": "ann@example.com"}
    post(client, "/v1/identify", anonymousId="guest", traits={"town": "Hull"})
    post(client, "/v1/track", anonymousId="guest", event="Product Viewed", properties={"sku": "a"})
    post(client, "/v1/identify", userId="gone", anonymousId="guest", traits=traits)
    post(client, "/v1/identify", userId="ann", traits=traits)
    post(client, "/v1/alias", userId="ann", previousId="guest")
    assert client.get("/users/ann").json() == {
        "user_id": "ann",
        "features": {"age": 31, "town": "Hull"},
        "events": 1,
    }
    problem(client.get("/users/gone"), 404)


def test_the_write_key_comes_by_basic_authentication_or_in_the_body(replica):
    client = replica(api_key="api", admin_key="admin")
    message = viewed("a")
    assert client.post("/v1/track", json=message, auth=("api", "")).json()["accepted"] == 1
    assert client.post("/v1/track", json=message | {"writeKey": "api"}).json()["accepted"] == 1
    problem(client.post("/v1/track", json=message, auth=("wrong", "")), 401)
    problem(client.post("/v1/track", json=message, headers={"Authorization": "Basic ?"}), 401)
    problem(client.post("/v1/track", json=message | {"writeKey": 7}), 401)
    problem(client.post("/v1/track", content=b"{", headers=JSON), 401)
    problem(client.get("/users/ann", auth=("admin", "")), 401)


def test_a_broken_or_oversized_body_is_refused(replica):
    client = replica()

    def send(body, encoding="gzip"):
        return client.post("/v1/batch", content=body, headers=JSON | {"Content-Encoding": encoding})

    empty = gzip.compress(b'{"batch": []}')
    assert send(empty).is_success
    for body in (
        empty[:-3],
        b"plain",
        gzip.compress(b"[]"),
        gzip.compress(b"{}"),
        gzip.compress(b"[" * 9000),
    ):
        problem(send(body), 422)
    problem(send(gzip.compress(b" " * 5_000_000)), 413)
    problem(send(b" " * 1_000_001, "identity"), 413)
    problem(send(empty, "br"), 415)
