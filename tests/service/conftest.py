"""Throwaway servers, and homes on each kind of database."""

import itertools
import os
import shutil
import sys
import time
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, replace

import orjson
import pytest

from benchmarks.fault_drill.servers import PostgreSQL, Redis, postgresql_programs
from causpref.checkpoint import Checkpoint
from causpref_service import cli
from causpref_service.api.app import create_app
from causpref_service.api.service import open_service
from causpref_service.home import open_home
from causpref_service.settings import Settings
from causpref_service.transfer import add_checkpoint
from causpref_training.data.simulation import dining_market
from causpref_training.tables import write_dataset
from tests.service.calls import store
from tests.service.seaweedfs import BUCKET, SeaweedFS

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Using `httpx`")  # it would rather have httpx2, and works with either
    from starlette.testclient import TestClient

SCHEMA_NUMBERS = itertools.count()


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("CAUSPREF_TEST_NO_SKIP") == "1" else pytest.skip)(
            f"{what} is not installed"
        )
    return found


@pytest.fixture(autouse=True)
def own_surroundings(monkeypatch, tmp_path):
    """No setting or home of the person running the tests can be reached."""
    for name in [name for name in os.environ if name.startswith("CAUSPREF_") and "_TEST_" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """The service gives up on slow work and carries on. A busy machine must not make it do so here."""
    monkeypatch.setattr("causpref_service.api.executors.BRIEF_SECONDS", 20)
    monkeypatch.setattr("causpref_service.api.routes.probes.SCRAPE_WAIT_SECONDS", 20)


@pytest.fixture
def one_day():
    """For a test that counts by day: it starts after midnight UTC, if that is near."""
    if (left := -time.time() % 86_400) < 60:
        time.sleep(left)


@pytest.fixture(scope="session")
def postgresql_bin():
    return require(postgresql_programs(), "PostgreSQL (Debian: postgresql)")


@pytest.fixture(scope="session")
def postgresql(postgresql_bin):
    server = PostgreSQL(postgresql_bin, durable=False)
    server.start()
    yield server
    server.remove()


@pytest.fixture(scope="session")
def chromium():
    """The headless shell, if it is installed, takes half the CPU time of the whole browser."""
    programs = map(shutil.which, ("chromium-headless-shell", "chromium", "chromium-browser"))
    return require(next(filter(None, programs), None), "Chromium (Debian: chromium-headless-shell)")


@pytest.fixture(scope="session")
def redis_installed():
    return require(shutil.which("redis-server"), "Redis (Debian: redis-server)")


@pytest.fixture
def redis(redis_installed, tmp_path, monkeypatch):
    monkeypatch.setattr("causpref_service.redis_client.TIMEOUT_SECONDS", 1)
    server = Redis(tmp_path)
    server.start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    program = require(shutil.which("weed"), "SeaweedFS (conda-forge: seaweedfs)")
    server = SeaweedFS(program, tmp_path_factory.mktemp("seaweedfs"))
    with ExitStack() as stack:
        stack.callback(server.remove)
        server.start()
        with pytest.MonkeyPatch.context() as patch:
            server.use(patch)
            server.files.mkdir(BUCKET)
        yield server


@pytest.fixture
def s3(seaweedfs, monkeypatch):
    """An S3-compatible server with the bucket `BUCKET`. The test's clients can reach no other."""
    seaweedfs.use(monkeypatch)
    return seaweedfs


@pytest.fixture
def postgresql_url(postgresql):
    """A schema of its own, which costs far less than a database."""
    name = f"test{next(SCHEMA_NUMBERS)}"
    postgresql.run(f"CREATE SCHEMA {name}")
    return f"{postgresql.url()}?options=-csearch_path%3D{name}"


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """A test that does not depend on the database overrides this with None."""
    return request.getfixturevalue("postgresql_url") if request.param == "postgresql" else None


@pytest.fixture
def settings(tmp_path, database_url):
    return Settings(home=tmp_path / "home", database_url=database_url)


@pytest.fixture
def home(settings):
    with open_home(settings) as opened:
        yield opened


@pytest.fixture
def stocked(home, market, checkpoint):
    """The market imported, and its checkpoint live as version 1."""
    store(home, market)
    add_checkpoint(home, checkpoint)
    return home


@pytest.fixture
def replica(settings):
    """Starts a service in this process, with any changes to the settings, and gives its client."""
    with ExitStack() as stack:

        def start(**changes):
            service = stack.enter_context(open_service(Settings(**{**dict(settings), **changes})))
            return stack.enter_context(TestClient(create_app(service), base_url="http://127.0.0.1"))

        yield start


@pytest.fixture
def client(stocked, replica):
    return replica()


@pytest.fixture
def training(monkeypatch, checkpoint):
    """The shared checkpoint stands in for a fit, with a chosen validation. Other files train for real."""
    from causpref_service.jobs import retraining
    from causpref_training.fitting import TrainedModel

    def arrange(validation, during=lambda: None):
        asked = []

        def fit(dataset, options, *, progress, resume):
            during()
            asked.append((dataset, options))
            model = Checkpoint.load(checkpoint)
            manifest = model.manifest.model_copy(
                update={"metrics": model.manifest.metrics | {"validation": validation}}
            )
            return TrainedModel(replace(model, manifest=manifest), [], None)

        monkeypatch.setattr(retraining, "fit", fit)
        return asked

    return arrange


@dataclass
class Finished:
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return orjson.loads(self.out)


@pytest.fixture
def causpref(monkeypatch, capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["causpref", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return Finished(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def at_home(causpref, settings, database_url, monkeypatch):
    """The command line, in the test's home."""
    monkeypatch.setenv("CAUSPREF_HOME", str(settings.home))
    monkeypatch.setenv("CAUSPREF_DATABASE_URL", database_url or "")
    return causpref


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """So few users that none is held out, and training is one short fit."""
    folder = tmp_path_factory.mktemp("tiny")
    write_dataset(dining_market(users=40, items=30), folder)
    return folder
