import socket
import subprocess
import sys
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from benchmarks.fault_drill.servers import free_port
from causpref import Recommender
from causpref.errors import DataError
from causpref_service.api.app import create_app
from causpref_service.api.service import open_service
from causpref_service.home import open_home
from causpref_service.serving.loading import load_live
from causpref_service.settings import load_settings
from tests.service.calls import DINER, STRONG, run_job, stored, top


def test_training_into_a_home_or_a_folder_gives_one_model(causpref, tiny_folder):
    alone = causpref("train", tiny_folder, "--out", "model", "--seed", 3)
    assert alone.code == 0 and "graph" in alone.out
    assert [path.name for path in Path().iterdir()] == ["model"]
    result = causpref("train", tiny_folder, "--seed", 3, "--json").json()
    assert (result["model_version"], result["promoted"]) == ("1", True)
    with open_home() as home:
        live = load_live(home).recommender
    assert live.recommend(DINER)["items"] == Recommender.load("model").recommend(DINER)["items"]


def test_users_outside_the_sample_are_served_by_id(causpref, tiny_folder, monkeypatch):
    monkeypatch.setenv("CAUSPREF_MAX_USERS", "25")
    assert causpref("train", tiny_folder, "--json").json()["metrics"]["data"]["users"] == 25
    with open_home() as home, open_service(home.settings) as service:
        client, dataset = TestClient(create_app(service), "http://127.0.0.1"), stored(home)
        for features in dataset.users.to_dicts():
            user_id = features.pop("user_id")
            history = dataset.events.filter(user_id=user_id)["item_id"].to_list()
            assert top(client, user_id=user_id) == top(client, features=features, history=history)


def test_the_registry_is_run_from_the_command_line(causpref, checkpoint):
    assert [causpref("models", "add", checkpoint, "--json").json()["promoted"] for _ in range(2)] == [
        True,
        False,
    ]
    assert causpref("models", "promote", 2, "--json").json()["model_version"] == "2"
    assert causpref("models", "rollback", "--json").json()["model_version"] == "1"
    assert causpref("models", "list", "--json").json()["live"] == "1"
    assert "held" in causpref("models", "list").out
    assert causpref("models", "export", 2, "copy").code == 0 and Recommender.load("copy")
    assert causpref("train", "--queue", "--json").json() == {"id": "1", "status": "queued"}


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize(
    ("protocol", "baseline"),
    [({}, "popularity"), ({"by_time": {}}, "recent popularity"), ({"among_shown": True}, "click rates")],
)
def test_the_list_of_versions_names_each_baseline(stocked, at_home, training, protocol, baseline):
    training(STRONG | protocol)
    run_job(stocked)
    assert f"0.3000 ({baseline})" in at_home("models", "list").out


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["train", "[red]nowhere"], "[red]nowhere"),
        (["train"], "causpref train DATA"),
        (["train", "--out", "model"], "DATA"),
        (["train", "data", "--seed", "-1"], "seed"),
        (["train", "data", "--max-users", "-1"], "max_users"),
        (["models", "list", "--home", "mistyped"], "--home"),
        (["models", "add", "."], "not a checkpoint"),
        (["serve", "--model", "nowhere", "--port", free_port()], "not a checkpoint"),
        (["serve", "--workers", "0"], "workers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_a_message_and_exit_code_2(causpref, arguments, remedy):
    finished = causpref(*arguments)
    assert (finished.code, finished.out) == (2, "") and remedy in finished.err


def test_a_taken_port_is_named(causpref):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in causpref("serve", "--port", taken.getsockname()[1]).err


def test_an_unreachable_database_is_named_without_its_password(causpref, monkeypatch):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # bound but not listening, so connecting is refused
        monkeypatch.setenv(
            "CAUSPREF_DATABASE_URL", f"postgresql://me:hush@127.0.0.1:{ours.getsockname()[1]}/db"
        )
        finished = causpref("migrate")
    assert finished.code == 2 and "CAUSPREF_DATABASE_URL" in finished.err and "hush" not in finished.err


@pytest.mark.parametrize(
    ("variable", "url", "remedy"),
    [
        ("CAUSPREF_DATABASE_URL", "postgresql://me:so@hush@/db?host={folder}", "%40"),
        ("CAUSPREF_DATABASE_URL", "postgresql://me:hush@/db?host={folder}&schema=public", "'schema'"),
        ("CAUSPREF_REDIS_URL", "unix://:hush@{folder}/redis.sock?timeout_ms=5", "unknown option"),
    ],
)
def test_a_wrong_url_is_refused_without_its_password(causpref, monkeypatch, tmp_path, variable, url, remedy):
    monkeypatch.setenv(variable, url.format(folder=tmp_path))
    finished = causpref("migrate")
    assert finished.code == 2 and remedy in finished.err and "hush" not in finished.err


def test_a_database_user_who_may_not_create_tables_is_told_so(causpref, monkeypatch, postgresql):
    postgresql.run("REVOKE CREATE ON SCHEMA public FROM PUBLIC")  # the default since PostgreSQL 15
    postgresql.run("CREATE ROLE visitor LOGIN")
    monkeypatch.setenv("CAUSPREF_DATABASE_URL", postgresql.url().replace("causpref@", "visitor@"))
    finished = causpref("migrate")
    assert finished.code == 2 and "permission denied" in finished.err and "owner" in finished.err


def test_the_demo_does_not_mix_with_real_data(causpref, tiny_folder):
    causpref("import", tiny_folder, "--home", "mine", "--json").json()
    assert "other data" in causpref("demo", "--no-serve", "--home", "mine").err


def test_flags_beat_variables_which_beat_the_file(monkeypatch):
    Path("causpref.toml").write_text(
        "port = 1\nmax_k = 1\nmax_ids = 1\nmin_rating = 4\n[users]\nfile = 'u.csv'\n"
    )
    monkeypatch.setenv("CAUSPREF_PORT", "2")
    monkeypatch.setenv("CAUSPREF_MAX_K", "2")
    settings = load_settings(port=3, host=None)
    assert (settings.port, settings.max_k, settings.max_ids, settings.max_rows) == (3, 2, 1, 10_000)


def test_a_data_folder_sets_training_options_and_nothing_else(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "causpref.toml").write_text("seed = 7\ndatabase_url = 'sqlite:///elsewhere.db'\n")
    settings = load_settings(tmp_path / "data")
    assert (settings.seed, settings.database_url) == (7, None)


@pytest.mark.parametrize(
    ("text", "remedy"), [("prot = 1", "'port'"), ("retrain_schedule = 'daily'", "0 3"), ("port =", "TOML")]
)
def test_a_wrong_setting_names_the_remedy(text, remedy):
    Path("causpref.toml").write_text(text)
    with pytest.raises(DataError, match=remedy):
        load_settings()


def test_help_loads_no_heavy_library_and_serving_loads_no_training():
    script = """
import sys
import causpref_service.cli.app
assert not {"torch", "polars", "faiss", "sqlalchemy", "fastapi"} & set(sys.modules)
import causpref_service.server
assert not {"torch", "causpref_training"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_training_options_come_from_a_settings_file_that_ends_in_capitals(tmp_path):
    (tmp_path / "SHOP.TOML").write_text("seed = 7\n")
    assert load_settings(tmp_path / "SHOP.TOML").seed == 7
