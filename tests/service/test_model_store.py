"""`models_url` on a real S3-compatible server. Each machine is a home of its own on one PostgreSQL."""

import asyncio
import secrets
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import fsspec.asyn
import pytest
from pydantic import SecretStr

from benchmarks.fault_drill.servers import Server, wait_for
from causpref.checkpoint import verify
from causpref.errors import CheckpointError
from causpref_service import checkpoints, model_store, registry
from causpref_service.errors import ConflictError, ModelStoreError
from causpref_service.home import open_home
from causpref_service.jobs import attempt
from causpref_service.model_store import ModelStore
from causpref_service.serving import live
from causpref_service.serving.live import Replica
from causpref_service.serving.loading import load_live
from causpref_service.settings import Settings
from causpref_service.storage import jobs
from causpref_service.storage.database import Database
from causpref_service.transfer import add_checkpoint
from tests.service.calls import DINER, STRONG, do, post, problem, run_job, store
from tests.service.seaweedfs import BUCKET, READER


def on_event_loop():
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Names of the store calls made. None may run on an event loop or in a write transaction."""
    made = []
    misplaced = []
    writers = set()
    call = fsspec.asyn.sync
    writing = Database.writing

    def watched_call(loop, method, *arguments, **options):
        made.append(method.__name__)
        if on_event_loop() or threading.get_ident() in writers:
            misplaced.append(method.__name__)
        return call(loop, method, *arguments, **options)

    @contextmanager
    def watched_writing(self, **options):
        with writing(self, **options) as connection:
            writers.add(threading.get_ident())
            try:
                yield connection
            finally:
                writers.remove(threading.get_ident())

    monkeypatch.setattr(fsspec.asyn, "sync", watched_call)
    monkeypatch.setattr(Database, "writing", watched_writing)
    monkeypatch.setattr(model_store, "PAUSE_SECONDS", 0)
    yield made
    assert not misplaced


@pytest.fixture
def outage(s3, monkeypatch):
    """The server takes connections and answers none."""

    @contextmanager
    def hung():
        with monkeypatch.context() as patch, s3.hung():
            patch.setattr(model_store, "TIMEOUT_SECONDS", 0.1)
            yield

    return hung


@pytest.fixture
def database_url(postgresql_url):
    return postgresql_url


@pytest.fixture
def root(s3):
    return f"{BUCKET}/{secrets.token_hex(4)}"


@pytest.fixture
def settings(tmp_path, database_url, root):
    return Settings(home=tmp_path / "trainer", database_url=database_url, models_url=f"s3://{root}")


@pytest.fixture
def machine(settings, tmp_path):
    with ExitStack() as stack:

        def start(name, **changes):
            changed = Settings(**dict(settings) | {"home": tmp_path / name} | changes)
            return stack.enter_context(open_home(changed))

        yield start


@pytest.fixture
def at_home(at_home, root, monkeypatch):
    monkeypatch.setenv("CAUSPREF_MODELS_URL", f"s3://{root}")
    return at_home


@pytest.fixture
def stored_keys(s3, root):
    return lambda: {path.split("/")[2] for path in s3.files.find(root)}


def key_of(version):
    return version.folder.partition("-")[2]


def cached(home):
    return sorted(folder.name.partition("-")[0] for folder in home.cache.glob("*/"))


def served(client):
    return post(client, "/recommend", features=DINER)["model_version"]


def test_two_replicas_that_share_no_folder_follow_a_third_machine(
    at_home, settings, tiny_folder, checkpoint, tmp_path
):
    with ExitStack() as stack:
        servers = []
        for name in ("a", "b"):
            (tmp_path / name).mkdir()
            servers.append(Server(tmp_path / name, settings.as_variables() | {"CAUSPREF_HOME": "home"}))
            stack.callback(servers[-1].kill)
            servers[-1].start(wait=False)
        assert at_home("train", tiny_folder, "--json").json()["promoted"]
        assert at_home("models", "add", checkpoint, "--json").json()["model_version"] == "2"
        shutil.rmtree(settings.home)
        for server in servers:
            server.await_start()
            wait_for(lambda server=server: server.http.get("/health/ready").is_success, "the first version")
        a, b = (server.http for server in servers)
        for through, path, version in ((a, "/models/2/promote", "2"), (b, "/models/rollback", "1")):
            post(through, path)
            wait_for(lambda version=version: served(a) == served(b) == version, "both replicas")
            assert (
                post(a, "/recommend", user_id="u1")["items"] == post(b, "/recommend", user_id="u1")["items"]
            )
    assert len([*tmp_path.glob("[ab]/home/cache/[12]-*/manifest.json")]) == 4


def test_every_reader_of_checkpoints_works_on_a_machine_that_has_none(
    stocked, checkpoint, at_home, replica, tmp_path, market_folder, recommender
):
    add_checkpoint(stocked, checkpoint)
    for number, command in enumerate(
        (
            ("models", "export", "2", "exported"),
            ("graph", "2"),
            ("recommend", market_folder / "users.csv", "-o", "lists.csv", "-k", "1"),
            ("experiments", "start", "2", "--share", "0.5"),
        )
    ):
        finished = at_home(*command, "--home", f"new-{number}")
        assert finished.code == 0, finished.err
        versions_read = 2 if command[0] == "experiments" else 1  # its report needs the live version's rule
        assert len([*Path(f"new-{number}").glob("cache/*/manifest.json")]) == versions_read
    assert verify("exported") == verify(checkpoint)
    client = replica(home=tmp_path / "api")
    assert {post(client, "/recommend", user_id=f"u{n}")["model_version"] for n in range(1, 100)} == {"1", "2"}
    add_checkpoint(stocked, checkpoint)
    assert client.get("/models/3/graph").json()["edges"] == recommender.graph()["edges"]


def test_an_unreachable_store_leaves_the_old_version_live_until_it_is_back(
    stocked, checkpoint, machine, replica, outage, monkeypatch, caplog
):
    monkeypatch.setattr(live, "RETRY_SECONDS", 0.1)
    elsewhere = machine("elsewhere")
    client = replica(home=elsewhere.settings.home)
    add_checkpoint(stocked, checkpoint)
    with outage():
        assert "did not answer" in problem(client.post("/models/2/promote"), 503)["detail"]
        with pytest.raises(ModelStoreError):
            add_checkpoint(stocked, checkpoint)
    assert [(v["version"], v["live"]) for v in client.get("/models").json()["models"]] == [
        ("2", False),
        ("1", True),
    ]
    with ExitStack() as down:
        with checkpoints.cache_lock(elsewhere):  # so that its download cannot begin before the outage
            registry.promote(stocked, "2")
            down.enter_context(outage())
        wait_for(lambda: client.get("/models").json()["failing"] == ["2"], "the download to fail")
        assert served(client) == "1" and "causpref_model_load_failing 1.0" in client.get("/metrics").text
        assert any("did not answer" in getattr(record, "reason", "") for record in caplog.records)
        restarted = Replica(elsewhere)
        restarted.follow_registry()
        assert restarted.current().version == "1"
    wait_for(lambda: served(client) == "2", "the swap")


def test_a_start_and_a_rollback_need_only_the_cache(stocked, checkpoint, machine, replica, calls):
    elsewhere = machine("elsewhere")
    load_live(elsewhere)
    add_checkpoint(stocked, checkpoint)
    registry.promote(elsewhere, "2")
    calls.clear()
    client = replica(home=elsewhere.settings.home)
    assert served(client) == "2"
    post(client, "/models/rollback")
    assert served(client) == "1" and not calls


def test_calls_fail_at_once_after_one_has_timed_out(home, outage, calls, monkeypatch):
    monkeypatch.setattr(model_store, "PAUSE_SECONDS", 600)
    with outage():
        for _ in range(3):
            with pytest.raises(ModelStoreError, match="did not answer"):
                home.model_store.check_writable()
    assert len(calls) == 1


def test_an_upload_that_breaks_off_registers_nothing_and_is_deleted_later(
    stocked, checkpoint, s3, root, stored_keys, monkeypatch
):
    def break_off():
        sent = []
        call = fsspec.asyn.sync

        def losing_the_connection(*arguments, **options):
            sent.append(call(*arguments, **options))
            if len(sent) == len([*checkpoint.iterdir()]) - 1:
                raise ConnectionResetError

        before = stored_keys()
        with monkeypatch.context() as patch, pytest.raises(ModelStoreError):
            patch.setattr(fsspec.asyn, "sync", losing_the_connection)
            add_checkpoint(stocked, checkpoint)
        return (stored_keys() - before).pop()

    recent = break_off()
    monkeypatch.setattr(checkpoints, "UPLOAD_GRACE_SECONDS", 0)
    old = break_off()
    assert not s3.files.exists(f"{root}/{old}/manifest.json")
    assert (
        cached(stocked) == [model["version"] for model in registry.list_versions(stocked)["models"]] == ["1"]
    )
    added = add_checkpoint(stocked, checkpoint).version
    assert stored_keys() & {recent, old, key_of(added)} == {recent, key_of(added)}


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("manifest.json", None, "not in the model store"),
        ("items.parquet", None, "items.parquet cannot be read"),
        ("weights.safetensors", b"half", "weights.safetensors is damaged"),
    ],
)
def test_an_incomplete_copy_in_the_store_is_never_served_and_can_be_repaired(
    stocked, checkpoint, machine, s3, root, at_home, name, contents, cause
):
    running = Replica(elsewhere := machine("elsewhere"))
    running.follow_registry()
    path = f"{root}/{key_of(add_checkpoint(stocked, checkpoint).version)}/{name}"
    registry.promote(stocked, "2")
    s3.files.rm_file(path) if contents is None else s3.files.pipe_file(path, contents)
    running.follow_registry()
    assert (running.current().version, list(running.broken), cached(elsewhere)) == ("1", [2], ["1"])
    with pytest.raises(ConflictError, match=f"{cause}.*models upload"):
        registry.promote(elsewhere, "2")
    assert at_home("models", "upload", "--json").json() == {
        "uploaded": ["2"],
        "present": ["1"],
        "missing": [],
    }
    running.follow_registry(insist=True)
    assert running.current().version == "2"


def test_processes_that_share_a_cache_download_once_and_again_if_it_is_damaged(
    stocked, machine, checkpoint, calls
):
    homes = [machine("shared") for _ in range(3)]
    (homes[0].cache / ".download").mkdir(parents=True)
    (homes[0].cache / ".download" / "left-by-a-kill").touch()
    for _ in range(2):
        calls.clear()
        with ThreadPoolExecutor() as pool:
            assert [loaded.version.name for loaded in pool.map(load_live, homes)] == ["1"] * 3
        (copy,) = homes[0].cache.glob("*/")
        assert verify(copy) == verify(checkpoint)
        assert calls.count("_get_file") == len([*copy.iterdir()]) == len([*checkpoint.iterdir()])
        (copy / "graph.json").write_text("{}")


def test_pruning_reaches_the_store_and_every_cache_and_spares_what_is_not_ours(
    stocked, checkpoint, machine, s3, root, stored_keys, outage
):
    s3.files.pipe_file(f"{root}/another-deployments/manifest.json", b"{}")
    trainer, elsewhere = machine("trainer", keep_versions=1), machine("elsewhere")
    load_live(elsewhere)
    added = [add_checkpoint(stocked, checkpoint).version for _ in range(3)]
    for name in ("3", "4"):
        registry.promote(stocked, name)
    with outage():
        registry.prune(trainer)
    assert cached(trainer) == ["3", "4"] and len(stored_keys()) == 5
    registry.prune(trainer)
    assert stored_keys() == {"another-deployments", *map(key_of, added[1:])}
    load_live(elsewhere)
    assert cached(elsewhere) == ["4"]


def test_a_home_with_versions_on_disk_keeps_serving_and_moves_them_up(
    machine, market, checkpoint, at_home, stored_keys
):
    before = machine("trainer", models_url=None)
    store(before, market)
    for _ in range(3):
        add_checkpoint(before, checkpoint)
    after, elsewhere = machine("trainer"), machine("elsewhere")
    assert load_live(after).version.name == "1" and not stored_keys()
    with pytest.raises(CheckpointError, match="causpref models upload"):
        load_live(elsewhere)
    registry.promote(after, "2")
    assert load_live(elsewhere).version.name == "2"
    lacking = at_home("models", "upload", "--home", elsewhere.settings.home)
    assert lacking.code == 2 and "version 3, 1" in lacking.err
    assert at_home("models", "upload", "--json").json()["uploaded"] == ["3", "1"]
    shutil.rmtree(after.settings.home)
    assert registry.rollback(elsewhere).name == "1"
    with pytest.raises(CheckpointError, match="set models_url"):
        load_live(before)


def test_a_job_waits_out_an_outage_and_is_judged_against_the_live_version(
    stocked, machine, training, outage, monkeypatch, calls
):
    worker, stages = machine("worker"), []
    with ExitStack() as down:

        def pause(seconds):
            stages.append(do(worker, jobs.find_job, "1").stage)
            down.close()

        monkeypatch.setattr(attempt, "REPORT_SECONDS", 0)
        monkeypatch.setattr(attempt, "sleep", pause)
        training(STRONG, during=lambda: stages or down.enter_context(outage()))
        job = run_job(worker)
    assert (job.status, job.attempts, stages) == ("succeeded", 1, ["waiting for the model store"])
    assert cached(worker) == ["1", "2"] and load_live(machine("elsewhere")).version.name == "2"


def test_a_cancelled_job_leaves_nothing_in_the_store(stocked, training, stored_keys, calls):
    training(STRONG, during=lambda: do(stocked, jobs.cancel, "1"))
    before = stored_keys()
    calls.clear()
    assert run_job(stocked).status == "cancelled"
    assert "_put_file" in calls and stored_keys() == before and cached(stocked) == ["1"]


def test_credentials_in_the_url_are_used_and_never_shown(
    stocked, machine, s3, root, checkpoint, training, at_home, monkeypatch, caplog
):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    for number, secret in enumerate((s3.secret, quote(s3.secret, safe=""))):
        assert load_live(machine(f"new-{number}", models_url=f"s3://{s3.key}:{secret}@{root}"))
    url = f"s3://{s3.key}:hunter/2@{root}"
    refused, asked = machine("refused", models_url=url), training(STRONG)
    monkeypatch.setattr(attempt, "STORE_PATIENCE_SECONDS", 0)
    monkeypatch.setenv("CAUSPREF_MODELS_URL", url)
    Replica(refused).follow_registry()
    job = run_job(refused)
    assert job.status == "failed" and not asked
    for said in (job.error, at_home("models", "add", checkpoint).err, repr([*map(vars, caplog.records)])):
        assert "refused access" in said and "hunter" not in said
    assert "hunter" not in repr(refused)


def test_credentials_that_appear_late_or_are_rotated_need_no_restart(s3, root, tmp_path, monkeypatch):
    credentials = tmp_path / "credentials"
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(credentials))
    running = ModelStore(SecretStr(f"s3://{root}"))
    with pytest.raises(ModelStoreError, match="no credentials were found"):
        running.check_writable()

    def rotate_to(key):
        credentials.write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key={s3.secret}\n")

    rotate_to("unknown")
    with pytest.raises(ModelStoreError, match="refused access"):
        running.download("key", tmp_path)
    rotate_to(READER)
    assert not running.download("key", tmp_path)
    rotate_to(s3.key)
    running.check_writable()  # which the key of the connection that it has kept may not do


def test_a_refused_deletion_is_reported_and_left_for_the_next_pruning(
    stocked, checkpoint, machine, s3, root, stored_keys, caplog
):
    unused, newest = (add_checkpoint(stocked, checkpoint).version for _ in range(2))
    registry.prune(machine("reader", keep_versions=1, models_url=f"s3://{READER}:{s3.secret}@{root}"))
    assert "refused access" in str(caplog.records[-1].reason)
    assert key_of(unused) in stored_keys()
    registry.prune(stocked)
    assert stored_keys() & {key_of(unused), key_of(newest)} == {key_of(newest)}


def test_a_missing_bucket_is_not_taken_for_a_missing_version(s3, root, tmp_path):
    assert not ModelStore(SecretStr(f"s3://{root}")).download("key", tmp_path)
    mistyped = ModelStore(SecretStr("s3://modles/path"))
    with pytest.raises(ModelStoreError, match="no such bucket"):
        mistyped.download("key", tmp_path)
    with pytest.raises(ModelStoreError, match="no such bucket"):
        mistyped.delete("key")


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("s3://key:hunter2@bucket/path?secret=hunter2", "AWS_ENDPOINT_URL"),
        ("s3://key:hunter2/bucket", "s3://bucket/path"),
        ("key:hunter2@bucket/path", "not a URL"),
        ("s4://key:hunter2@bucket", "fsspec does not know"),
        ("s3://key:hunter2@bucket", "pip install 'causpref[s3]'"),
    ],
)
def test_a_url_that_cannot_work_is_refused_with_the_remedy(causpref, monkeypatch, url, remedy, calls):
    if "pip" in remedy:
        monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
        monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.setenv("CAUSPREF_MODELS_URL", url)
    refused = causpref("migrate")
    assert refused.code == 2 and remedy in refused.err and "hunter2" not in refused.err and not calls


def test_a_mounted_folder_can_be_the_store(checkpoint, tmp_path):
    folder = ModelStore(SecretStr(str(tmp_path / "mounted")))
    folder.check_writable()
    assert not folder.download("key", tmp_path)
    folder.upload(checkpoint, "key")
    assert folder.download("key", tmp_path) and verify(tmp_path) == verify(checkpoint)
    for _ in range(2):
        folder.delete("key")
    assert not [*(tmp_path / "mounted").iterdir()]
