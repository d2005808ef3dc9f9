import gc
import os
from importlib import import_module
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from causpref.compiled import load_kernels
from causpref_training.data.simulation import dining_market
from tests.fixtures import trained, write_csvs

pytest_plugins = ["tests.quick"]

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# Fixtures that train a model or start a browser for several files.
GROUPS = {
    "any_model": "models",
    "paper": "models",
    "with_sequences": "models",
    "browser": "console",
    "seaweedfs": "s3",
}


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Kernels check their indices here. They are compiled once, before any worker or server needs them."""
    os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(session.config.rootpath / ".numba")}
    import_module("causpref.recommender")
    load_kernels()


def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one xdist worker, so that it is made once."""
    for item in items:
        definitions = item._fixtureinfo.name2fixturedefs
        groups = [group for name, group in GROUPS.items() if name in definitions]
        groups += [item.module.__name__ for found in definitions.values() if found[-1].scope == "module"]
        if groups and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(groups[0]))


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all of torch


@pytest.fixture(scope="session")
def market():
    return dining_market(users=800, items=150, seed=0)


@pytest.fixture(scope="session")
def market_folder(market, tmp_path_factory):
    return write_csvs(market, tmp_path_factory.mktemp("market"))


@pytest.fixture(scope="session")
def checkpoint(market, tmp_path_factory):
    """Trained once in a run: xdist's workers have their temporary folders in one parent."""
    folder = tmp_path_factory.getbasetemp()
    path = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "checkpoint" / "model"
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.parent / "lock"):
        if not path.exists():
            trained(market).save(path)
    return path


@pytest.fixture(scope="session")
def recommender(checkpoint):
    from causpref import Recommender

    return Recommender.load(checkpoint)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return folder
