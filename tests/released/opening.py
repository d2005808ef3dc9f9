"""How a released home is looked at, both when it is made and when it is checked."""

import hashlib
import json
from contextlib import contextmanager

import pytest

from causpref_service.api.app import create_app
from causpref_service.api.service import open_service
from causpref_service.home import open_home
from causpref_service.settings import Settings
from tests.service.calls import stored
from tests.service.conftest import TestClient

UNPROMISED = {"summary", "message", "next_cursor"}  # wording, and opaque text


def settings_of(folder):
    """The defaults, whatever `CAUSPREF_*` variables are set."""
    return Settings.model_construct(home=folder)


@contextmanager
def client_of(folder):
    with (
        open_service(settings_of(folder)) as service,
        TestClient(create_app(service), base_url="http://127.0.0.1") as client,
    ):
        yield client


def rows_of(folder):
    """For each table, how many rows it has and a digest of their values."""
    with open_home(settings_of(folder)) as home:
        dataset = stored(home)
    return {name: _summary(getattr(dataset, name)) for name in ("users", "items", "events")}


def _summary(table):
    rows = [{name: cell for name, cell in row.items() if cell is not None} for row in table.to_dicts()]
    digest = hashlib.sha256(json.dumps(rows, sort_keys=True).encode()).hexdigest()
    return {"rows": len(rows), "sha256": digest}


def assert_matches(found, recorded, place):
    """A later release may add fields."""
    if isinstance(recorded, dict):
        for name in recorded.keys() - UNPROMISED:
            assert name in found, f"{place}.{name}"
            assert_matches(found[name], recorded[name], f"{place}.{name}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), place
        for index, pair in enumerate(zip(found, recorded, strict=True)):
            assert_matches(*pair, f"{place}.{index}")
    else:
        assert found == (pytest.approx(recorded, abs=1e-4) if type(recorded) is float else recorded), place
