"""Whatever is stored survives `export` and `import`."""

import pytest

from causpref_service.home import open_home
from causpref_service.settings import Settings
from causpref_service.storage.snapshot import take_snapshot
from tests.service.calls import post, problem, stored

DESCRIPTION = "A quiet place by the lake, with a long menu. " * 400 + "Book ahead."
RULE = '[events]\npurchase = 1\nview = 0.2\n\n[interactions]\ncontext = ["device"]\n'
LOG = "user_id,item_id,event,weight,basket_id,device\nu,a,purchase,2,o1,phone\nu,b,view,,,\n"


def fill(client):
    features = {
        "tags": [f"a rather long tag {n}" for n in range(9000)],
        "about": DESCRIPTION,
        "embedding": [0.25, -1e-9, 3.0],
    }
    post(client, "/items", items=[{"item_id": "a", "features": features}, {"item_id": "b"}])
    post(client, "/users", users=[{"user_id": "u", "features": {"embedding": [0.1, 0.2]}}])
    context = {"device": "=phone", "id": "x", "degrees": 21.5, "name": "home"}
    event = {"user_id": "u", "item_id": "a", "weight": -2.5, "basket_id": "007", "context": context}
    post(client, "/feedback", events=[event, {"user_id": "u", "item_id": "b"}])


@pytest.mark.parametrize("format", ["csv", "parquet", "jsonl"])
def test_long_lists_text_vectors_weights_baskets_and_context_come_back(
    home, replica, at_home, tmp_path, monkeypatch, format
):
    fill(replica())
    before = stored(home)
    assert before.events.select("weight", "basket_id", "device", "degrees").row(0) == (
        -2.5,
        "007",
        "=phone",
        21.5,
    )
    assert [column.type for column in before.item_columns] == ["list", "text", "vector"]
    assert at_home("export", "copy", "--format", format).code == 0
    assert at_home("import", "copy", "--json").json()["events_added"] == 0
    monkeypatch.delenv("CAUSPREF_DATABASE_URL")
    assert at_home("import", "copy", "--home", "other", "--json").json()["events_added"] == 2
    with open_home(Settings(home=tmp_path / "other")) as other:
        after = stored(other)
    for name in ("users", "items", "events"):
        assert getattr(after, name).to_dicts() == getattr(before, name).to_dicts()
    for name in ("user_columns", "item_columns", "context_columns"):
        assert getattr(after, name) == getattr(before, name)


def test_a_files_rule_weights_and_context_reach_training(home, at_home, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "interactions.csv").write_text(LOG)
    (data / "causpref.toml").write_text(RULE)
    assert at_home("import", data, "--json").json()["events_added"] == 2
    with home.database.reading() as connection:
        dataset = take_snapshot(connection).dataset
    assert dataset.events.select("weight", "basket_id", "device").rows() == [(2, "o1", "phone"), (None,) * 3]
    assert dataset.rule.event_weights == {"purchase": 1, "view": 0.2}
    assert [column.name for column in dataset.context_columns] == ["device"]


def test_events_stored_without_their_details_gain_them_and_are_not_doubled(home, at_home, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "interactions.csv").write_text("user_id,item_id,event\nu,a,purchase\nu,b,view\n")
    assert at_home("import", data).code == 0
    (data / "interactions.csv").write_text(LOG)
    (data / "causpref.toml").write_text(RULE)
    assert at_home("import", data, "--json").json()["events_added"] == 0
    (data / "interactions.csv").write_text(LOG.replace("o1", "o2"))
    assert at_home("import", data, "--json").json()["events_added"] == 1
    assert stored(home).events.select("item_id", "weight", "basket_id", "device").rows() == [
        ("a", 2, "o1", "phone"),
        ("b", None, None, None),
        ("a", 2, "o2", "phone"),
    ]


@pytest.mark.parametrize("database_url", [None])
def test_what_could_not_be_stored_as_meant_is_refused_by_its_field(home, replica):
    client = replica()
    fill(client)
    before = stored(home)
    item, event = {"item_id": "a"}, {"user_id": "u", "item_id": "a"}
    for path, row, field in [
        ("items", item | {"features": {"embedding": [1.0, 2.0]}}, "items.0.features.embedding"),
        ("items", item | {"features": {"about": "word " * 30_000}}, "items.0.features.about"),
        ("items", item | {"features": {"code": "x" * 1001}}, "items.0.features.code"),
        ("items", item | {"features": {"tags": [f"{n:0200}" for n in range(9000)]}}, "items"),
        ("users", {"user_id": "u", "features": {"device": "tv"}}, "users.0.features.device"),
        ("events", event | {"context": {"embedding": "x"}}, "events.0.context.embedding"),
        ("events", event | {"context": {"rating": 1}}, "events.0.context.rating"),
        ("events", event | {"context": {"degrees": "warm"}}, "events.0.context.degrees"),
        ("events", event | {"context": {"device": "x" * 1001}}, "events.0.context.device"),
        ("events", event | {"weight": "2"}, "events.0.weight"),
        ("events", event | {"basket_id": ""}, "events.0.basket_id"),
    ]:
        reply = client.post("/feedback" if path == "events" else f"/{path}", json={path: [row]})
        assert problem(reply, 422)["field"] == field
    after = stored(home)
    assert after.items.equals(before.items) and after.events.equals(before.events)
