"""Tables and settings that we write, and users files read in chunks."""

import csv
import json

import polars as pl
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from causpref.data.cleaning import clean
from causpref.data.columns import DTYPES, Column
from causpref.data.dataset import EVENT_DTYPES, Dataset, PositiveRule
from causpref.errors import DataError
from causpref_training.tables import (
    Sources,
    read_dataset,
    read_profiles,
    text,
    write_dataset,
    write_settings,
    write_table,
)

COLUMNS = (
    Column(name="=title", type="category", role="label"),
    Column(name=' a b."', type="category", role="filter"),
    Column(name="*", type="list"),
    Column(name="price", type="number", minimum=-1e300),
    Column(name="about", type="text"),
    Column(name="embedding", type="vector", length=2),
    Column(name="y", type="number", axis="latitude"),
    Column(name="x", type="number", axis="longitude"),
)
CONTEXT = (
    Column(name="=device", type="category"),
    Column(name="date", type="number"),
)
AWKWARD = [
    "007",
    "NA",
    "Total",
    "item_id",
    "-5",
    "'-5",
    "=1",
    "'=1",
    " ",
    "[]",
    '["a"]',
    "{a}",
    "a|b",
    "Yes",
    "yes",
]
TEXT = st.sampled_from(AWKWARD) | st.text("'\"=-@+|,;[]{}\\ \t\r\n\ufeffaA1é", min_size=1, max_size=5)
ROWS = st.lists(
    st.tuples(TEXT, TEXT, TEXT, st.lists(TEXT, max_size=3), st.floats()),
    unique_by=lambda row: row[0],
    max_size=8,
)


@pytest.mark.parametrize("format", ["csv", "parquet", "jsonl"])
@settings(
    derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
@given(ROWS)
@example([])
@example([(text, text, text, [text], 1.234) for text in AWKWARD])
def test_an_export_reads_back_byte_for_byte(tmp_path, format, rows):
    cleaned = [
        (row[0], *map(clean, COLUMNS, (*row[1:], row[1], [-1 / 3, 1e-300], 52.37, -4.9))) for row in rows
    ]
    schema = {"item_id": pl.String} | {column.name: DTYPES[column.type] for column in COLUMNS}
    items = pl.DataFrame(cleaned, schema=schema, orient="row")
    users = items["item_id"].to_frame("user_id")
    events = [
        (
            row[0],
            row[0],
            40_000.5,
            None,
            -1.234,
            row[1],
            row[0],
            -2.0,
            row[1],
            3,
            -9.99,
            row[0],
            item[2],
            1.234,
        )
        for row, item in zip(rows, cleaned, strict=True)
    ]
    fields = EVENT_DTYPES | {column.name: DTYPES[column.type] for column in CONTEXT}
    rule = PositiveRule(min_rating=4, positive_events=("buy",), event_weights={"add to cart": 0.5})
    dataset = Dataset(
        users, items, pl.DataFrame(events, schema=fields, orient="row"), (), COLUMNS, rule, CONTEXT
    )
    write_dataset(dataset, tmp_path, format)
    back = read_dataset(Sources(tmp_path), partial=True).dataset
    assert (back.users.rows(), back.items.rows(), back.events.rows()) == (users.rows(), cleaned, events)
    assert (back.item_columns, back.context_columns, back.rule) == (COLUMNS, CONTEXT, rule)


def test_no_cell_of_a_csv_runs_as_a_formula(tmp_path):
    texts = ["=1+1", "+1", "@SUM(A1)", "-1+1", " =1", "\tx", "-5", "'Tis"]
    write_table([pl.DataFrame({"=a": texts, "b": [[text] for text in texts], "c": -1.5})], tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    safe = ["'=1+1", "'+1", "'@SUM(A1)", "'-1+1", "' =1", "'\tx", "-5", "'Tis"]
    assert (header, rows) == (["'=a", "b", "c"], [[text, text, "-1.5"] for text in safe])


@pytest.mark.parametrize(
    ("suffix", "read"), [("csv", pl.read_csv), ("parquet", pl.read_parquet), ("jsonl", pl.read_ndjson)]
)
def test_frames_are_written_as_one_table(tmp_path, suffix, read):
    frames = (pl.DataFrame({"rank": [n], "parents": [[{"feature": "age"}]]}) for n in (1, 2))
    write_table(frames, tmp_path / f"t.{suffix}")
    table = read(tmp_path / f"t.{suffix}")
    parents = table["parents"].to_list()[1]
    assert table["rank"].to_list() == [1, 2]
    assert (json.loads(parents) if suffix == "csv" else parents) == [{"feature": "age"}]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def frames():
        yield pl.DataFrame({"a": [1]})
        raise DataError("stop")

    (tmp_path / "t.csv").write_text("old")
    with pytest.raises(DataError, match="stop"):
        write_table(frames(), tmp_path / "t.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("t.csv", "old")]


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"\.csv, \.parquet or \.jsonl"):
        write_table([], tmp_path / "t.xls")


def test_written_settings_keep_what_was_there_and_read_the_same(tmp_path, read):
    toml = '# mine\nport = 9000\n[users.columns.age]\nmaximum = 110  # no older\n[items]\nid = "key"\n'
    users = "userID,Age,home town\nu,244,a\nv,30,b\n"
    first = read(toml, users=users, items="key,tags\na,x|y\n", interactions="userID,key,stars\nu,a,5\n")
    written = write_settings(first.report, tmp_path).read_text()
    again = read()
    assert all(line in written for line in toml.splitlines())
    assert (again.declared_users, again.declared_items) == ({"age", "home town"}, {"tags"})
    assert again.dataset.user_columns == first.dataset.user_columns
    assert again.dataset.users.rows() == first.dataset.users.rows() == [("u", None, "a"), ("v", 30.0, "b")]
    assert again.dataset.events.equals(first.dataset.events)


def test_profiles_stream_in_chunks_that_remember_the_decimal_mark(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(text, "BLOCK", 16)
    (tmp_path / "new.csv").write_text("User ID;Spend;agee\n007;12,5;1\n" + "u;1.234;2\n" * 6 + ";1;1\n")
    columns = [Column(name="spend", type="number"), Column(name="age", type="number")]
    chunks = list(read_profiles(tmp_path / "new.csv", columns))
    assert max(map(len, chunks)) <= 2
    assert pl.concat(chunks).rows() == [("007", 12.5)] + [("u", 1234.0)] * 6
    assert "without an id (line 9)" in caplog.text
    assert "Did you mean 'age'?" in caplog.text


def test_a_closing_total_is_no_user_of_a_batch(tmp_path, caplog):
    (tmp_path / "new.csv").write_text("user_id,spend\na,1\nb,2\nTotal,3\n")
    chunks = read_profiles(tmp_path / "new.csv", [Column(name="spend", type="number")])
    assert pl.concat(chunks).rows() == [("a", 1.0), ("b", 2.0)]
    assert "a total or a footer (line 4: 'Total')" in caplog.text


@pytest.mark.parametrize("number", ["44941", "20230115", "1673740800"])
def test_a_count_of_days_or_seconds_is_no_year_in_a_date_column(tmp_path, caplog, number):
    (tmp_path / "new.csv").write_text(f"user_id,joined\na,{number}\nb,2024.5\n")
    chunks = read_profiles(tmp_path / "new.csv", [Column(name="joined", type="number", format="date")])
    assert pl.concat(chunks).rows() == [("a", None), ("b", 2024.5)]
    assert f"no date or year, read as missing (line 2: '{number}')" in caplog.text


def test_a_line_of_spaces_is_no_user_of_an_export(read):
    reading = read("[users]\nexported = 3\n", users='"user_id","age"\n"a",1\n  \n" ",2\n')
    assert reading.dataset.users.rows() == [("a", 1.0), (" ", 2.0)]


def test_an_export_saved_with_carriage_returns_is_refused_for_them(refusal):
    message = refusal("[users]\nexported = 3\n", users='"user_id","age"\r"a",1\r')
    assert "users.csv has a carriage return inside its first line" in message


def test_a_settings_file_may_end_in_capitals(tmp_path):
    (tmp_path / "who.csv").write_text("user_id\na\n")
    (tmp_path / "SHOP.TOML").write_text('[users]\nfile = "who.csv"\n')
    assert read_dataset(Sources(tmp_path / "SHOP.TOML"), partial=True).dataset.users.rows() == [("a",)]
    assert pl.concat(read_profiles(tmp_path / "SHOP.TOML", [])).rows() == [("a",)]


@pytest.mark.parametrize(("written", "problem"), [("7.0", "end in .0"), ("1.2E+12", "look rounded")])
def test_ids_that_a_spreadsheet_changed_get_a_warning_without_events(
    tmp_path, read, caplog, written, problem
):
    reading = read(users=f"user_id,age\n{written},30\n")
    assert reading.dataset.users.rows() == [(written, 30.0)]
    assert [problem in warning.message for warning in reading.report.tables[0].warnings] == [True]
    assert pl.concat(read_profiles(tmp_path / "users.csv", [])).rows() == [(written,)]
    assert problem in caplog.text
