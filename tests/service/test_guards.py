import asyncio
import json
import logging
import re
import threading
import time

import pytest

from causpref.errors import DataError
from causpref_service.api import executors
from causpref_service.api.access import Access
from causpref_service.api.app import create_app
from causpref_service.api.executors import BoundedExecutor, LoadShedder
from causpref_service.api.problems import Problem
from causpref_service.api.service import open_service
from causpref_service.errors import UnavailableError
from causpref_service.logs import JsonFormatter
from causpref_service.settings import Settings
from tests.service.calls import DINER, post, problem
from tests.service.conftest import TestClient

API_ROUTES = {"/recommend", "/explain", "/similar", "/feedback", "/graph", "/schema", "/metrics"}
OPEN_ROUTES = {"/health/live", "/health/ready"}
API_ROUTES |= {f"/v1/{kind}" for kind in ("batch", "track", "identify", "alias", "page", "screen", "group")}


@pytest.fixture
def database_url():
    return None


def test_every_route_takes_the_key_that_the_contract_gives_it(stocked, replica):
    client = replica(api_key="small", admin_key="great")
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method in operations:
            offers = [{}, {"X-API-Key": "wrong"}, {"X-API-Key": "small"}, {"Authorization": "Bearer great"}]
            statuses = [client.request(method, path, headers=offer).status_code for offer in offers]
            refusals = [status if status in (401, 403) else None for status in statuses]
            for_api = path in API_ROUTES or (method, path) in (("get", "/items"), ("post", "/users/merge"))
            closed = [401, 401, None if for_api else 403, None]
            assert refusals == ([None] * 4 if path in OPEN_ROUTES else closed), (method, path)


def test_with_only_the_api_key_set_admin_routes_stay_shut(stocked, replica):
    client = replica(api_key="small")
    problem(client.get("/models"), 401)
    problem(client.get("/models", headers={"X-API-Key": ""}), 401)
    problem(client.get("/models", headers={"X-API-Key": "small"}), 403)


def test_without_keys_only_loopback_is_listened_on(tmp_path):
    with pytest.raises(DataError, match="CAUSPREF_API_KEY"):
        Access(Settings(host="0.0.0.0"))
    (tmp_path / "key").write_text("\n")
    with pytest.raises(DataError, match="blank"):
        Access(Settings(api_key_file=tmp_path / "key"))


def test_a_byte_order_mark_is_no_part_of_a_key(tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    assert Settings(api_key_file=tmp_path / "key").key("api_key") == "secret"


def test_a_web_page_cannot_drive_a_keyless_server(client):
    for host in ("shop.example", "127.0.0.1.shop.example", "localhost.shop.example:8000"):
        assert problem(client.get("/users/u1", headers={"Host": host}), 403)["field"] == "Host"
    for origin in ("https://shop.example", "null", "http://127.0.0.1:3000"):
        problem(client.post("/jobs", headers={"Origin": origin}), 403)
    for content_type in ("text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"):
        problem(client.post("/jobs", content="{}", headers={"Content-Type": content_type}), 415)
    problem(client.post("/jobs", content="{}"), 415)
    assert client.get("/jobs").json() == {"jobs": []}
    own_page = {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
    assert client.post("/jobs", headers=own_page).status_code == 202


def test_each_limit_is_named_when_it_is_passed_and_not_before(stocked, replica):
    client = replica(max_k=5, max_ids=3, max_rows=2, max_value_bytes=20, max_body_bytes=500)
    limits = [
        ("max_k", "/recommend", lambda n: {"k": n}, 5),
        ("max_k", "/similar", lambda n: {"item_id": "r1", "k": n}, 5),
        ("max_ids", "/recommend", lambda n: {"k": 1, "exclude": ["r1"] * n}, 3),
        ("max_ids", "/explain", lambda n: {"item_id": "r1", "filter": {"cuisine": {"in": ["a"] * n}}}, 3),
        ("max_rows", "/feedback", lambda n: {"events": [{"user_id": 1, "item_id": 1}] * n}, 2),
        ("max_value_bytes", "/recommend", lambda n: {"k": 1, "features": {"phone": "é" * n}}, 10),
        ("max_value_bytes", "/items", lambda n: {"items": [{"item_id": "x" * n}]}, 20),
    ]
    for setting, path, body, most in limits:
        post(client, path, **body(most))
        assert setting in problem(client.post(path, json=body(most + 1)), 422)["detail"]
    for content in (b" " * 501, iter([b" " * 300] * 2)):
        assert "max_body_bytes" in problem(client.post("/recommend", content=content), 413)["detail"]


def test_a_request_id_is_echoed_if_it_is_plain_and_made_otherwise(client):
    assert client.get("/graph", headers={"X-Request-ID": "abc-1"}).headers["x-request-id"] == "abc-1"
    made = {
        client.post("/recommend", headers={"X-Request-ID": "a b"}).headers["x-request-id"] for _ in range(2)
    }
    assert len(made) == 2 and "a b" not in made


def test_logs_hold_no_values_ids_or_keys_even_when_the_server_has_a_fault(
    stocked, replica, caplog, monkeypatch
):
    client = replica(admin_key="hush-key", access_log=True)
    client.headers["X-API-Key"] = "hush-key"
    with caplog.at_level(logging.INFO, "causpref_service"):
        client.post("/recommend", json={"features": {"age": "hush-value"}})
        client.get("/users/hush-user")
        monkeypatch.setattr("causpref.Recommender.begin_answer", lambda _, query: int(str(query)))
        assert "hush" not in str(
            problem(client.post("/recommend", json={"features": {"phone": "hush"}}), 500)
        )
    lines = [json.loads(JsonFormatter().format(record)) for record in caplog.records]
    assert "hush" not in str(lines)
    assert [line.get("status") or line["exception"] for line in lines] == [422, 404, "ValueError", 500]


def test_metrics_count_by_route_pattern(client):
    post(client, "/recommend", features=DINER | {"phone": "rotary"})
    for path in ("/items/r1", "/items/r2", "/wandering"):
        client.get(path)
    text = client.get("/metrics").text
    assert 'causpref_requests_total{method="POST",route="/recommend",status="200"} 1.0' in text
    assert 'causpref_requests_total{method="GET",route="/items/{item_id}",status="200"} 2.0' in text
    assert 'causpref_warnings_total{code="unseen_category"} 1.0' in text
    assert 'causpref_model_info{version="1"} 1.0' in text and "wandering" not in text


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("POST", "/recommend", 200), ("GET", "/schema", 200), ("GET", "/lost", 404)],
)
def test_a_request_is_counted_before_its_reply_leaves(stocked, settings, method, path, status):
    scrapes = []

    async def watched(scope, receive, send):
        async def scrape_and_send(message):
            if message["type"] == "http.response.start":
                scrapes.append(service.metrics.render([]).decode())
            await send(message)

        await create_app(service)(scope, receive, scrape_and_send)

    with open_service(settings) as service, TestClient(watched, "http://127.0.0.1") as client:
        assert client.request(method, path).status_code == status
    assert re.search(rf'causpref_requests_total{{method="{method}",.*status="{status}"}} 1.0', scrapes[0])


def test_a_full_executor_refuses_at_once_and_stuck_work_is_given_up():
    async def crowd():
        executor, release = (
            BoundedExecutor("Work", threads=1, max_pending=2, deadline=0.05),
            threading.Event(),
        )
        outcomes = await asyncio.gather(
            *(executor.run(release.wait) for _ in range(3)), return_exceptions=True
        )
        release.set()
        return outcomes

    assert [type(outcome) for outcome in asyncio.run(crowd())] == [
        UnavailableError,
        UnavailableError,
        Problem,
    ]


def test_a_lagging_loop_sheds_a_long_queue_but_not_a_short_one(monkeypatch):
    monkeypatch.setattr(executors, "MAX_LAG_SECONDS", 0.01)

    async def lag():
        load_shedder = LoadShedder(max_pending=2)
        load_shedder.start()
        time.sleep(0.02)
        load_shedder.admit()
        load_shedder.admit()
        with pytest.raises(Problem, match="overloaded"):
            load_shedder.admit()
        await asyncio.sleep(2 * executors.TICK_SECONDS)
        load_shedder.admit()

    asyncio.run(lag())
