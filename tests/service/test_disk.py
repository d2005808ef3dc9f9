"""What is left on the disk, and what happens when it is full."""

import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from benchmarks.fault_drill.servers import wait_for
from causpref.checkpoint import Checkpoint
from causpref.errors import CheckpointError
from causpref.files import new_folder
from causpref_service.home import open_home
from causpref_service.results.conversions import expire
from causpref_service.scratch import resumable
from causpref_service.settings import Settings
from causpref_service.storage.state import advance
from tests.service.calls import post, problem

KILLED_WHILE_WRITING = """
import os, pathlib, sys
from causpref.files import new_folder
with new_folder(pathlib.Path(sys.argv[1])) as draft:
    draft.mkdir()
    os._exit(1)
"""


@pytest.fixture
def database_url():
    return None


@contextmanager
def files_limited_to(size):
    """As on a full disk, a write that would pass this size fails."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def mentions(home, secret):
    """Read by another process: closing a database's file here would drop this one's locks on it."""
    return subprocess.run(["grep", "-rq", secret, home.settings.home], check=False).returncode == 0


def test_an_erased_user_cannot_be_read_from_the_files(home, replica):
    client = replica()
    post(client, "/users", users=[{"user_id": "secret-id", "features": {"town": "secret-town"}}])
    post(client, "/feedback", events=[{"user_id": "secret-id", "item_id": "a"}])
    assert mentions(home, "secret-")
    client.delete("/users/secret-id")
    assert not mentions(home, "secret-")


def test_nor_once_a_reader_that_began_before_the_erasure_has_ended(home, replica):
    client = replica()
    post(client, "/users", users=[{"user_id": "secret-id"}])
    with home.database.reading() as connection:
        connection.exec_driver_sql("SELECT * FROM users").all()
        assert client.delete("/users/secret-id").status_code == 204
    wait_for(lambda: not mentions(home, "secret-"), "the log to be emptied", 10)


def test_a_full_disk_is_named_in_the_reply_the_log_and_the_metrics(replica, caplog):
    client, events = replica(), [{"user_id": "u", "item_id": f"{n:0900}"} for n in range(2000)]
    with files_limited_to(1_000_000):
        assert "disk is full" in problem(client.post("/feedback", json={"events": events}), 503)["detail"]
        assert "causpref_database_up 0.0" in client.get("/metrics").text
    assert "cannot write to its disk" in caplog.text
    assert post(client, "/feedback", events=events)["accepted"] == 2000
    assert "causpref_database_up 1.0" in client.get("/metrics").text


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_transaction_that_changes_nothing_does_not_show_that_the_disk_has_room(kind, request, settings):
    url = request.getfixturevalue("postgresql_url") if kind == "postgresql" else None
    with open_home(Settings(home=settings.home, database_url=url)) as home:
        home.database.writable = False
        expire(home.database, home.settings, time.time())
        assert not home.database.writable
        with home.database.writing() as connection:
            advance(connection, "data")
        assert home.database.writable


@pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])
def test_a_full_disk_ends_a_command_with_a_message(stocked, causpref, market_folder, checkpoint, format):
    for command in (
        ["export", "copy", "--format", format, "--home", stocked.settings.home],
        ["recommend", market_folder / "users.csv", "-o", f"lists.{format}", "--model", checkpoint],
    ):
        with files_limited_to(5_000):
            done = causpref(*command)
        assert done.code == 2 and "space" in done.err


def test_a_full_disk_is_named_whichever_file_of_a_checkpoint_meets_it(checkpoint, tmp_path):
    model = Checkpoint.load(checkpoint)
    model.items.insert_column(
        1, model.items["item_id"].alias("notes").map_elements(lambda _: os.urandom(9000).hex())
    )
    for size in (100, max(file.stat().st_size for file in checkpoint.iterdir())):
        with files_limited_to(size), pytest.raises(CheckpointError, match="space"):
            model.save(tmp_path / "model")


@pytest.mark.parametrize("exists", [True, False])
def test_a_killed_export_neither_blocks_the_next_nor_stays_behind(stocked, causpref, tmp_path, exists):
    if exists:
        (tmp_path / "copy").mkdir()
    subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, "copy"], check=False)
    assert list(tmp_path.rglob(".partial-*"))
    assert causpref("export", "copy", "--home", stocked.settings.home).code == 0
    assert not list(tmp_path.rglob(".partial-*"))


def test_a_draft_that_is_being_written_is_left_alone(tmp_path):
    with new_folder(tmp_path / "one") as first:
        first.mkdir()
        with new_folder(tmp_path / "other") as second:
            second.mkdir()
    assert (tmp_path / "one").is_dir() and (tmp_path / "other").is_dir()


def test_training_clears_old_scratch_but_none_that_is_recent_or_in_use(home, causpref, tiny_folder):
    for name in ("train-old", "evaluate-old", "train-busy", "train-recent"):
        (home.scratch / name).mkdir(parents=True)
        if name != "train-recent":
            os.utime(home.scratch / name, (0, 0))
    with resumable(home.scratch / "train-busy"):
        assert causpref("train", tiny_folder, "--home", home.settings.home).code == 0
        assert {path.name for path in home.scratch.glob("*/")} == {"train-busy", "train-recent"}
