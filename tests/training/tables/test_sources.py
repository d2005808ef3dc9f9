"""URLs, folders of parts and SQL queries. The service's tests try a real PostgreSQL and an S3 store."""

import gzip
import sqlite3
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import polars as pl
import pytest

from causpref.errors import DataError
from causpref_training.tables import (
    Sources,
    queries,
    read_dataset,
    read_profiles,
    write_settings,
    write_table,
)

HEADER = "user_id,item_id\n"


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def pairs(source):
    return read_dataset(Sources(source)).dataset.events.select("user_id", "item_id").rows()


@pytest.fixture
def web(tmp_path):
    """The address at which `tmp_path / "site"` is served."""
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def warehouse(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:
        connection.execute("create table lines (customer, sku, amount, note)")
        rows = [(7, "007", 1.234, "50% off: today"), (8, "b", None, ""), (9, "c", -2, "")]
        connection.executemany("insert into lines values (?, ?, ?, ?)", rows)
    return "sqlite:///shop.db"


def test_parts_in_any_format_are_one_table_in_the_order_of_their_numbers(tmp_path):
    parts = {
        "part-10.jsonl": '{"user_id": 10, "item_id": "a"}',
        "part-2.csv.gz": gzip.compress(b"Item ID;User ID\na;2\n"),
        "part-1": HEADER + "1,a\n",
        "part-3.csv": "",
        "_SUCCESS": "done",
        ".part-1.crc": "x",
        "manifest.json": '{"files": 4}',
        "_temporary/part-4.csv": HEADER + "4,a\n",
    }
    put(tmp_path / "data" / "events", parts)
    pl.DataFrame({"user_id": [5], "item_id": ["a"]}).write_parquet(tmp_path / "data/events/part-5.parquet")
    assert [user for user, _ in pairs(tmp_path / "data")] == ["1", "2", "5", "10"]


def test_a_data_folder_of_numbered_files_is_the_interactions(tmp_path):
    put(tmp_path / "log", {"day=1/part-0.csv": HEADER + "u,a\n", "day=2/part-0.csv": HEADER + "v,b\n"})
    assert pairs(tmp_path / "log") == [("u", "a"), ("v", "b")]
    put(tmp_path / "mixed", {"visits2024.csv": HEADER + "u,a\n", "clients2024.csv": "user_id\nu\n"})
    with pytest.raises(DataError, match="has no interactions file"):
        pairs(tmp_path / "mixed")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("user_id,item_id,rating\nv,b,4\nv,c,good\n", r"part-1\.csv, line 3, column 'rating'"),
        ("v,b,4\nv,c,5\n", r"part-1\.csv shares no column with the first part"),
    ],
)
def test_a_fault_in_a_part_names_the_part(tmp_path, second, message):
    put(tmp_path / "log", {"part-0.csv": "user_id,item_id,rating\nu,a,5\n", "part-1.csv": second})
    with pytest.raises(DataError, match=message):
        pairs(tmp_path / "log")


def test_a_url_is_read_as_a_folder_is_and_reported_without_its_password(tmp_path, web):
    files = {
        "causpref.toml": '[items]\nfile = "menu.csv"\n',
        "menu.csv": "item_id,price\na,3\n",
        "events/event=like/0.csv": HEADER + "u,a\n",
    }
    put(tmp_path / "site" / "shop", files)
    reading = read_dataset(Sources(f"http://reader:hunter2@{web}/shop/"))
    assert reading.dataset.events.rows() == [("u", "a", "like")]
    assert reading.dataset.items.rows() == [("a", 3.0)]
    assert [table.source for table in reading.report.tables] == [
        f"http://{web}/shop/menu.csv",
        f"http://{web}/shop/events",
    ]


@pytest.mark.parametrize("name", ["absent.csv", "bad.csv", "bad.xlsx"])
def test_an_error_names_the_url_without_its_secrets(tmp_path, web, name):
    put(tmp_path / "site", {"bad.csv": HEADER + "u,a,extra\n", "bad.xlsx": b"PK\x03\x04"})
    with pytest.raises(DataError) as caught:
        pairs(f"http://reader:hunter2@{web}/{name}?signature=hunter2")
    assert str(caught.value).startswith(f"http://{web}/{name}")
    assert "hunter2" not in str(caught.value)


def test_a_table_is_uploaded_only_when_it_is_whole(tmp_path):
    url = f"memory://{tmp_path.name}/lists.csv"

    def failing():
        yield pl.DataFrame({"user_id": ["v"]})
        raise DataError("stop")

    write_table([pl.DataFrame({"user_id": ["u"]})], url)
    with pytest.raises(DataError, match="stop"):
        write_table(failing(), url)
    assert [chunk.rows() for chunk in read_profiles(url, [])] == [[("u",)]]
    fsspec.filesystem("memory").rm(url)


def test_a_query_is_read_in_batches_with_its_url_from_the_environment(read, warehouse, monkeypatch, tmp_path):
    monkeypatch.setattr(queries, "BATCH_ROWS", 2)
    monkeypatch.setenv("WAREHOUSE", warehouse)
    query = "select customer as user_id, sku, amount as value from lines where note not like '%:none'"
    reading = read(f'[interactions]\nurl = "${{WAREHOUSE}}"\nquery = "{query}"\n')
    assert reading.dataset.events.rows() == [("7", "007", 1.234), ("8", "b", None), ("9", "c", -2.0)]
    write_settings(reading.report, tmp_path)
    assert read().dataset.events.equals(reading.dataset.events)


def test_a_batch_reads_its_users_from_a_settings_file(tmp_path, warehouse):
    put(tmp_path, {"who.toml": f'[users]\nurl = "{warehouse}"\nquery = "select customer from lines"\n'})
    assert pl.concat(read_profiles("who.toml", []))["user_id"].to_list() == ["7", "8", "9"]


def test_the_working_directorys_query_does_not_replace_another_folders_file(tmp_path, warehouse):
    toml = f'[interactions]\nurl = "{warehouse}"\nquery = "select customer, sku from lines"\n'
    put(tmp_path, {"causpref.toml": toml, "fixes/events.csv": HEADER + "u,a\n"})
    assert pairs("fixes") == [("u", "a")]
    assert len(pairs(".")) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('url = "sqlite:///shop.db"\nquery = "select missing from lines"', "no such column: missing"),
        ('url = "sqlite:///other.db"\nquery = "select 1"', "other.db, which does not exist"),
        ('url = "sqlite:///shop.db"', "needs a query"),
        ('url = "${NOT_SET_ANYWHERE}"\nquery = "select 1"', "variable NOT_SET_ANYWHERE"),
        ('url = "postgresql://me:hun@ter2@127.0.0.1/db"\nquery = "select 1"', "Write that as %40"),
        ('url = "me:hunter2 at home"\nquery = "select 1"', "no database URL"),
        ('file = "postgresql://me:hunter2@127.0.0.1/db"', "as a table's `url` and `query`"),
    ],
)
def test_a_wrong_source_is_refused_without_its_password(refusal, warehouse, settings, message):
    text = refusal(f"[interactions]\n{settings}\n")
    assert message in text
    assert "ter2" not in text
