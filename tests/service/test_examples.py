"""The requests in docs/recipes.md and at /docs work as they stand."""

import json
import math
import re
from collections import Counter
from pathlib import Path

import pytest

from causpref_service.transfer import add_checkpoint
from causpref_training.data.simulation import city_market
from tests.fixtures import trained
from tests.service.calls import post, store

RECIPES = Path(__file__).parents[2] / "docs" / "recipes.md"


@pytest.fixture
def database_url():
    return None


def test_each_recipe_does_what_it_says_on_the_demos_market(home, replica, tmp_path):
    market = city_market(users=300, items=300)
    trained(market).save(tmp_path / "model")
    store(home, market)
    for _ in range(2):
        add_checkpoint(home, tmp_path / "model")
    client, replies, last_list = replica(), {}, ""
    for path, text in re.findall(r"^post (\S+) '(.+?)'$", RECIPES.read_text(), re.MULTILINE | re.DOTALL):
        body = json.loads(text.replace("…", last_list))
        reply = post(client, f"/{path}", **body)
        last_list = reply.get("recommendation_id", last_list)
        assert {warning["code"] for warning in reply.get("warnings", ())} <= {"unknown_user"}, body
        assert reply.get("items", True), body
        replies.setdefault(body.get("placement", path), []).append(reply.get("items", reply))

    def ids(items):
        return {item["item_id"] for item in items}

    def cuisines(items):
        return Counter(item["fields"]["cuisine"] for item in items)

    seen = {"r17", *market.events.filter(user_id="u42")["item_id"]}
    visitor, customer = replies["home"]
    assert sum("explored" in item for item in visitor) == 1
    assert replies["discover"][0][0]["reason"]["text"]
    assert ids(replies["search"][0]) == {"r17", "r23", "r5", "not-posted-yet"}
    assert sum("explored" in item for item in replies["feed"][0]) == 1
    assert len(ids(replies["alternatives"][0]) - {"r17"}) == 5
    assert replies["campaign"][0][0]["item_id"] == "r7"
    assert replies["feedback"][0]["converted"] == replies["users/merge"][0]["events"] == 1
    assert ids(replies["again"][0]) <= seen and not ids(customer) & seen
    assert "r17" not in ids(replies["product"][0]) and not ids(replies["checkout"][0]) & {"r17", "r23"}
    assert cuisines(replies["category"][0]) == {"sushi": 10}
    for place in (item["fields"] for item in replies["nearby"][0]):
        assert math.hypot(111.2 * (place["latitude"] - 38.73), 86.7 * (place["longitude"] + 9.14)) < 2.01
    assert min(4, cuisines(customer)["seafood"]) <= cuisines(replies["campaign"][0])["seafood"] <= 4
    assert replies["experiments"][0]["status"] == "running"


def test_the_references_examples_work_and_show_the_model_only_to_a_key(stocked, replica, checkpoint):
    add_checkpoint(stocked, checkpoint)
    client = replica(api_key="api", admin_key="admin")
    assert "has_car" not in client.get("/openapi.json").text
    client.headers["X-API-Key"] = "admin"
    bodies = {
        (method, path): content["example"]
        for path, operations in client.get("/openapi.json").json()["paths"].items()
        for method, operation in operations.items()
        for content in operation.get("requestBody", {}).get("content", {}).values()
        if "example" in content
    }
    assert "has_car" in bodies["post", "/recommend"]["features"] and len(bodies) >= 10
    for (method, path), body in bodies.items():
        reply = client.request(method, path.format(name="example"), json=body)
        assert reply.is_success and not reply.json().get("warnings"), reply.text
    events = client.get("/users/example-user/events").json()["events"]
    assert [(event["item_id"], event["event"]) for event in events] == [("example-item", "impression")]
