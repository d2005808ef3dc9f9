"""Homes written by releases. If one of these fails, mend the code or add a migration, never the folder."""

import json
import shutil
from pathlib import Path

import pytest

from tests.released.opening import assert_matches, client_of, rows_of
from tests.service.calls import post, top


# The terms in "format-3" lack a few signals, which a checkpoint may do.
@pytest.fixture(params=["format-1", "format-2", "format-3", "format-3-all-signals"])
def released(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "released")


def test_its_rows_are_all_there(released):
    assert rows_of(released / "home") == json.loads((released / "rows.json").read_text())


def test_it_answers_as_it_did(released):
    with client_of(released / "home") as client:
        for asked in json.loads((released / "answers.json").read_text()):
            reply = client.request(asked["method"], asked["path"], json=asked["body"])
            assert reply.status_code == 200, reply.text
            assert_matches(reply.json(), asked["reply"], f"{asked['path']} {asked['body']}")


def test_it_takes_writes_and_remembers_what_was_removed(released):
    events = [
        {"user_id": "u1", "item_id": "r3"},
        {"user_id": "007", "item_id": "r3", "event_id": "order-1"},
        {"user_id": "007", "item_id": "r5"},
    ]
    with client_of(released / "home") as client:
        receipt = post(client, "/feedback", events=events)
        assert (receipt["erased"], receipt["duplicates"], receipt["accepted"]) == (1, 1, 1)
        assert top(client, user_id="007", candidates=["r1", "r2", "r5", "r6"]) == ["r6"]
        post(client, "/items", items=[{"item_id": "r1", "hidden": False}])
        assert top(client, candidates=["r1", "r2"]) == ["r1"]
        assert post(client, "/jobs")["id"] == "2"
