"""`refresh_from`, and commands whose data is in PostgreSQL or an S3-compatible store."""

import io
import socket
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx
import polars as pl
import pytest
import uvicorn
from segment.analytics import Client

from benchmarks.fault_drill.servers import wait_for
from causpref import Recommender
from causpref_service.api.app import create_app
from causpref_service.api.service import open_service
from causpref_service.home import open_home
from causpref_service.jobs import attempt
from causpref_service.jobs.refresh import refresh
from causpref_service.jobs.schedule import CronSchedule
from causpref_service.settings import Settings, load_settings
from causpref_service.storage import items, jobs, versions
from causpref_training.tables import queries
from tests.service.calls import LONG, do, post, run_job, stored, top
from tests.service.seaweedfs import BUCKET

DAY = 86_400


@pytest.fixture
def database_url():
    return None


@contextmanager
def serving(settings):
    with socket.create_server(("127.0.0.1", 0)) as listener, open_service(settings) as service:
        server = uvicorn.Server(uvicorn.Config(create_app(service), log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def refreshed(home, price, hidden="no"):
    Path("shop").mkdir(exist_ok=True)
    Path("shop/items.csv").write_text(f"item_id,price,stock,hidden\na,{price},{price},{hidden}\nb,1,1,no\n")
    Path("shop/events.csv").write_text("user_id,item_id\nu,a\n")
    return refresh(home, "shop", job=1)


def item(home):
    found = do(home, items.read_item, "a")
    return found["features"]["price"], found["features"]["stock"], found["hidden"]


@pytest.mark.parametrize("database_url", ["sqlite", "postgresql"])
def test_a_posted_value_outlasts_the_next_refresh_and_then_stays_until_the_source_changes(
    request, tmp_path, database_url
):
    url = request.getfixturevalue("postgresql_url") if database_url == "postgresql" else None
    with open_home(Settings(home=tmp_path / "home", database_url=url)) as home:
        refreshed(home, price=10)
        do(home, items.write_items, [items.ItemWrite("a", {"price": 9}, hidden=True)])
        assert "2 kept, 0 replaced ('price' of 'a' kept; 'hidden' of 'a' kept)" in refreshed(home, price=12)
        assert item(home) == (9, 12, True)
        assert "Items: 0 added, 0 changed" in refreshed(home, price=12)
        assert "1 kept, 1 replaced" in refreshed(home, price=13)
        assert item(home) == (13, 13, True)
        assert "Posted" not in refreshed(home, price=14, hidden="yes")
        refreshed(home, price=14)
        assert item(home) == (14, 14, False)


def test_an_import_by_hand_replaces_a_posted_value_and_says_so(home, at_home):
    refreshed(home, price=10)
    do(home, items.write_items, [items.ItemWrite("a", {"price": 9})])
    assert "0 kept, 1 replaced ('price' of 'a' replaced)" in " ".join(at_home("import", "shop").out.split())
    assert item(home) == (10, 10, False)


def test_a_query_that_fails_halfway_changes_nothing_and_shows_no_password(
    stocked, postgresql, monkeypatch, caplog
):
    monkeypatch.setattr(queries, "BATCH_ROWS", 10)
    monkeypatch.setenv("SHOP_PASSWORD", "p@ss/word")
    url = postgresql.url().replace("causpref@", "causpref:${SHOP_PASSWORD}@")
    query = "select n as user_id, 1 / (50 - n) as item_id from generate_series(1, 99) n"
    Path("shop.toml").write_text(f'[interactions]\nurl = "{url}"\nquery = "{query}"\n')
    before = stored(stocked).events
    with open_home(Settings(**dict(stocked.settings) | {"refresh_from": "shop.toml"})) as home:
        job = run_job(home)
    assert job.status == "failed"
    assert "Cannot run the interactions query: division by zero" in job.error
    assert "word" not in job.error + caplog.text
    assert stored(stocked).events.equals(before)
    assert do(stocked, versions.live_version).name == "1"


def test_a_query_cannot_write(at_home, postgresql_url, postgresql):
    postgresql.run("create sequence public.untouched")
    query = "select nextval('public.untouched') as user_id, 1 as item_id"
    Path("shop.toml").write_text(f'[interactions]\nurl = "{postgresql_url}"\nquery = "{query}"\n')
    assert "read-only transaction" in " ".join(at_home("inspect", "shop.toml").err.split())


def test_commands_read_and_write_a_bucket_and_show_no_secret(stocked, at_home, s3, tmp_path):
    folder = f"{BUCKET}/{tmp_path.name}"
    url = f"s3://{s3.key}:{quote(s3.secret, safe='')}@{folder}"
    exported = at_home("export", f"{url}/backup", "--json").json()
    assert exported["folder"] == f"s3://{folder}/backup"
    assert at_home("export", f"{url}/backup").code == 2
    imported = at_home("import", f"{url}/backup", "--json").json()
    assert (imported["events_added"], imported["events_known"]) == (0, exported["events"])
    s3.files.pipe({f"{folder}/who/part-{n}.csv": f"user_id\nnew{n}\n".encode() for n in (0, 1)})
    listed = at_home("recommend", f"{url}/who", "-o", f"{url}/lists.parquet", "-k", 1)
    lists = pl.read_parquet(io.BytesIO(s3.files.cat(f"{folder}/lists.parquet")))
    assert lists["user_id"].to_list() == ["new0", "new1"]
    assert s3.secret[:16] not in listed.out + listed.err
    refused = at_home("import", f"s3://{s3.key}:wrong-secret@{folder}/backup")
    assert "refused access" in " ".join(refused.err.split())
    assert "wrong-secret" not in refused.err


def test_a_schedule_takes_a_warehouse_a_bucket_and_a_tracker_to_a_version_that_knows_a_new_product(
    postgresql, s3, tiny_folder, tmp_path, monkeypatch
):
    users, products, events = (
        pl.read_csv(tiny_folder / f"{name}.csv") for name in ("users", "items", "interactions")
    )
    postgresql.run("create database warehouse")
    for statement, table in (
        ("create table customers (id, age) as values", users.select("user_id", "age")),
        ("create table products (sku, price) as values", products.select("item_id", "price")),
    ):
        postgresql.run(f"{statement} {', '.join(map(str, table.drop_nulls().rows()))}", "warehouse")
    folder = f"{BUCKET}/{tmp_path.name}"
    for number, part in enumerate(events.select("user_id", "item_id").iter_slices(100)):
        s3.files.pipe(f"{folder}/events/part-{number}.csv", part.write_csv().encode())
    sources = """
        [users]
        url = "${WAREHOUSE_URL}"
        query = "select id as user_id, age from customers"
        [items]
        url = "${WAREHOUSE_URL}"
        query = "select sku, price from products"
    """
    s3.files.pipe(f"{folder}/causpref.toml", sources.encode())
    monkeypatch.setenv("WAREHOUSE_URL", postgresql.url("warehouse"))
    Path("causpref.toml").write_text(f'refresh_from = "s3://{folder}"\nretrain_schedule = "0 3 * * *"\n')
    settings = load_settings()
    schedule = CronSchedule(settings.retrain_schedule, started=1)

    def night(home, number):
        schedule.enqueue_due(home.database, number * DAY + 4 * 3600)
        attempt.run(home, do(home, jobs.claim, LONG))
        job = do(home, jobs.find_job, str(number))
        assert job.status == "succeeded", job.error
        return job.outcome

    with open_home(settings) as home:
        assert night(home, 1)["promoted"]
        with serving(settings) as address, httpx.Client(base_url=address, trust_env=False) as client:
            tracker = Client("any", host=address, sync_mode=True)
            order = {"order_id": "o1", "products": [{"product_id": "new-lamp", "price": 40, "quantity": 2}]}
            tracker.track(users["user_id"][0], "Order Completed", order)
            postgresql.run("insert into products values ('new-lamp', 40.5)", "warehouse")
            outcome = night(home, 2)
            assert "Version 2 is live" in outcome["message"]
            assert f"Events: 0 added, {events.height:,} stored already" in outcome["message"]
            wait_for(lambda: post(client, "/recommend")["model_version"] == "2", "the new version")
            assert top(client, candidates=["new-lamp"], filter={"price": {"eq": 40.5}}) == ["new-lamp"]
        assert stored(home).events.drop_nulls("value").select("item_id", "value").rows() == [("new-lamp", 80)]
        assert (
            "new-lamp"
            in Recommender.load(home.models / do(home, versions.live_version).folder).items()["item_id"]
        )
