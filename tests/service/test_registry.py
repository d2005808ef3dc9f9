import shutil
from dataclasses import replace

import polars as pl
import pytest

from benchmarks.fault_drill.servers import wait_for
from causpref.errors import CheckpointError, DataError
from causpref_service import registry
from causpref_service.serving.live import Replica
from causpref_service.serving.loading import load_live
from causpref_service.storage import items, versions
from causpref_service.transfer import add_checkpoint, export_checkpoint
from tests.service.calls import everything, post, problem, store, top


def served(client):
    return post(client, "/recommend")["model_version"]


def damage(home, version):
    (weights,) = home.models.glob(f"{version}-*/weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1])


def test_promotion_and_rollback_reach_every_replica(client, stocked, replica, checkpoint):
    other = replica()
    assert "Promote" in problem(client.post("/models/rollback"), 409)["detail"]
    assert not add_checkpoint(stocked, checkpoint).promoted
    for path, version, held in (("/models/2/promote", "2", False), ("/models/rollback", "1", True)):
        post(client, path)
        assert served(client) == version
        wait_for(lambda wanted=version: served(other) == wanted, "the other replica", 10)
        listing = client.get("/models").json()
        assert (listing["live"], listing["promotion_held"]) == (version, held)
    for unknown in ("3", "x", "9" * 30, "01"):
        problem(client.post(f"/models/{unknown}/promote"), 404)


def test_a_damaged_checkpoint_is_not_promoted(client, stocked, checkpoint):
    add_checkpoint(stocked, checkpoint)
    damage(stocked, 2)
    assert "weights.safetensors" in problem(client.post("/models/2/promote"), 409)["detail"]
    assert served(client) == client.get("/models").json()["live"] == "1"


def test_a_live_version_that_will_not_load_leaves_the_earlier_one_answering(stocked, checkpoint):
    running = Replica(stocked)
    running.follow_registry()
    add_checkpoint(stocked, checkpoint)
    registry.promote(stocked, "2")
    damage(stocked, 2)
    for process in (running, Replica(stocked)):
        process.follow_registry()
        assert (process.current().version, list(process.broken)) == ("1", [2])
    registry.rollback(stocked)
    running.follow_registry()
    assert not running.broken


def test_pruning_keeps_the_newest_the_live_one_and_the_one_before_it(stocked, checkpoint):
    home = replace(stocked, settings=stocked.settings.model_copy(update={"keep_versions": 1}))
    for version in range(2, 6):
        add_checkpoint(home, checkpoint)
        if version < 4:
            registry.promote(home, str(version))
    assert [model["version"] for model in registry.list_versions(home)["models"]] == ["5", "3", "2"]
    assert sorted(path.name[0] for path in home.models.iterdir()) == ["2", "3", "5"]
    assert registry.rollback(home).name == "2"


def test_an_empty_home_takes_an_added_checkpoints_catalogue(home, replica, checkpoint, market):
    assert add_checkpoint(home, checkpoint).promoted
    client = replica()
    assert len(everything(client)) == market.items.height
    assert (
        client.get("/items/r1").json()["features"]["price"] == market.items.filter(item_id="r1")["price"][0]
    )


def test_the_databases_catalogue_overrides_an_added_checkpoints(home, replica, checkpoint, market):
    renamed = pl.col("item_id").replace({"r1": "only-here"})
    dear = pl.when(item_id="r2").then(9999.0).otherwise("price").alias("price")
    store(home, replace(market, items=market.items.with_columns(renamed, dear), events=market.events.clear()))
    assert add_checkpoint(home, checkpoint).unknown_items == 1
    client = replica()
    assert sorted(top(client, candidates=["r1", "only-here", "r3"])) == ["only-here", "r3"]
    assert top(client, filter={"price": {"gte": 9000}}) == ["r2"]


def test_a_column_stored_as_another_type_than_the_models_is_missing_to_it(home, replica, checkpoint, market):
    unpriced = tuple(column for column in market.item_columns if column.name != "price")
    store(home, replace(market, items=market.items.drop("price"), item_columns=unpriced))
    add_checkpoint(home, checkpoint)
    client = replica()
    post(client, "/items", items=[{"item_id": "a", "features": {"price": "cheap"}}, {"item_id": "b"}])
    for process in (client, replica()):
        priced, plain = post(process, "/recommend", candidates=["a", "b"])["items"]
        assert priced["score"] == plain["score"]
        assert top(process, candidates=["a", "r1"], filter={"price": {"gte": 0}}) == ["r1"]


def test_a_stored_value_that_the_model_cannot_read_does_not_fail_its_user(home, replica, checkpoint, market):
    ageless = tuple(column for column in market.user_columns if column.name != "age")
    store(home, replace(market, users=market.users.drop("age"), user_columns=ageless))
    add_checkpoint(home, checkpoint)
    client = replica()
    post(client, "/users", users=[{"user_id": "new", "features": {"age": "young", "has_car": "yes"}}])
    assert top(client, user_id="new") == top(client, features={"has_car": "yes"})


def test_a_checkpoint_of_other_data_or_a_damaged_one_is_not_added(home, checkpoint, tmp_path):
    with home.database.writing() as connection:
        items.write_items(connection, [items.ItemWrite("r1", {"runtime": 90})])
    with pytest.raises(DataError, match="another data set"):
        add_checkpoint(home, checkpoint)
    shutil.copytree(checkpoint, tmp_path / "torn")
    (tmp_path / "torn" / "graph.json").unlink()
    with pytest.raises(CheckpointError, match=r"graph\.json"):
        add_checkpoint(home, tmp_path / "torn")
    assert registry.list_versions(home)["models"] == list(home.models.iterdir()) == []


def test_loading_takes_only_the_changed_items_from_the_database(stocked):
    with stocked.database.writing() as connection:
        items.write_items(connection, [items.ItemWrite("r1", {"price": 1}), items.ItemWrite("r2", {})])
        live = versions.live_version(connection)
        assert list(items.corrections(connection, live.id, live.revision)) == ["r1"]
    (cheap,) = load_live(stocked).recommender.recommend(filter={"price": {"lte": 1}})["items"]
    assert cheap["item_id"] == "r1"


def test_an_exported_version_is_the_checkpoint_and_overwrites_nothing(stocked, checkpoint, tmp_path):
    export_checkpoint(stocked, "1", tmp_path / "out")
    assert (tmp_path / "out" / "manifest.json").read_bytes() == (checkpoint / "manifest.json").read_bytes()
    with pytest.raises(DataError, match="not an empty folder"):
        export_checkpoint(stocked, "1", tmp_path / "out")
