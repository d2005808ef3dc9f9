from pathlib import Path

import pytest
from hypothesis import settings

from causpref_training.data.simulation import dining_market
from tests.fixtures import trained, write_csvs

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def market():
    return dining_market(users=800, items=150, seed=0)


@pytest.fixture(scope="session")
def market_folder(market, tmp_path_factory):
    return write_csvs(market, tmp_path_factory.mktemp("market"))


@pytest.fixture(scope="session")
def checkpoint(market, tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "model"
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
