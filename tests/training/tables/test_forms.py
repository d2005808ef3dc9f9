"""One table, written in many forms, reads the same."""

import csv
import gzip
import io
import json
import unicodedata
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from causpref.data.cleaning import category_key
from causpref_training.tables import Sources, read_dataset, text

seeded = settings(
    derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)

ITEMS = st.lists(
    st.tuples(
        st.sampled_from(["007", "7", "NA", "a/b", "9007199254740993", "é;,|", 'x"y', "null"]),
        st.sampled_from(["Amélie", 'The "Big" One', "Two\nlines", "a,b;c|d", "1984"]),
        st.none() | st.integers(-500_000, 900_000_000).map(lambda cents: cents / 100),
        st.sampled_from(["Zürich", "São Paulo", "NA", None]),
        st.booleans(),
        st.lists(st.sampled_from(["thai", "bar", "café"]), unique=True).map(lambda tags: tags or None),
    ),
    max_size=8,
    unique_by=lambda row: row[0],
).map(lambda rows: [("first", "First", 1234.5, "Lyon", True, ["a", "b"]), *rows, LAST])
LAST = ("last", "Last", 0.25, "Oslo", False, ["a"])
NAMES = ["item_id", "title", "price", "city", "open", "tags"]

FORMS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "ending": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
        "marks": st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u00a0", ",")]),
        "id": st.sampled_from(["item_id", "itemID", "Item-ID", "Item Id ", "product_id"]),
        "missing": st.sampled_from(["", "?", "NA", "null"]),
        "truth": st.sampled_from([("no", "yes"), ("false", "true"), ("FALSE", "Yes")]),
        "respell": st.sampled_from([str, str.upper, " {} ".format]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "block": st.sampled_from([text.BLOCK, 90]),
    }
    | dict.fromkeys(["title", "empty_rows", "trailing", "gzip", "decomposed"], st.booleans())
)


def written(rows, form):
    def number(value):
        marks = dict(zip(map(ord, ",."), form["marks"], strict=True))
        return form["missing"] if value is None else f"{value:,.2f}".translate(marks)

    def word(value):
        decomposed = form["decomposed"] and form["encoding"] != "cp1252"
        return unicodedata.normalize("NFD" if decomposed else "NFC", form["respell"](value or ""))

    lines = [["Catalogue, March 2024"], []] if form["title"] else []
    lines.append([form["id"], *NAMES[1:]])
    for item, title, price, city, is_open, tags in rows:
        lines.append(
            [item, title, number(price), word(city), form["truth"][is_open], word("|".join(tags or []))]
        )
        lines += [[], [""] * 6] if form["empty_rows"] else []
    out = io.StringIO()
    writer = csv.writer(out, delimiter=form["separator"], lineterminator="\n", quoting=form["quoting"])
    writer.writerows(line + [""] * 2 * (form["trailing"] and bool(line)) for line in lines)
    content = out.getvalue().replace("\n", form["ending"]).encode(form["encoding"])
    return gzip.compress(content) if form["gzip"] else content


def as_the_model_sees(rows):
    def keyed(value):
        return (
            [keyed(part) for part in value] if isinstance(value, list) else value and category_key(str(value))
        )

    return [(*row[:3], keyed(row[3]), category_key(str(row[4])), keyed(row[5])) for row in rows]


def assert_reads_as(source, rows):
    reading = read_dataset(Sources(items=source), partial=True)
    assert as_the_model_sees(reading.dataset.items.rows()) == as_the_model_sees(rows)
    assert [(column.name, column.type, column.role) for column in reading.dataset.item_columns] == [
        ("title", "category", "label"),
        ("price", "number", "feature"),
        ("city", "category", "feature"),
        ("open", "category", "feature"),
        ("tags", "list", "feature"),
    ]
    (table,) = reading.report.tables
    assert table.rows_kept == len(rows) == table.rows_read - table.rows_set_aside


@settings(seeded, max_examples=80)
@given(ITEMS, FORMS)
def test_every_delimited_form_reads_alike(tmp_path, monkeypatch, rows, form):
    monkeypatch.setattr(text, "BLOCK", form["block"])
    (tmp_path / "items.csv").write_bytes(written(rows, form))
    assert_reads_as(tmp_path / "items.csv", rows)


@settings(seeded, max_examples=8)
@given(ITEMS)
def test_every_format_and_frame_reads_alike(tmp_path, rows):
    frame = pl.DataFrame(rows, schema=NAMES, orient="row")
    frame.write_parquet(tmp_path / "items.parquet")
    frame.write_ndjson(tmp_path / "items.jsonl")
    frame.with_columns(pl.col("tags").list.join("|")).write_excel(tmp_path / "items.xlsx", position="B3")
    (tmp_path / "items.json").write_text(json.dumps(frame.to_dicts(), indent=1))
    (tmp_path / "items.jsonl.gz").write_bytes(gzip.compress(frame.write_ndjson().encode()))
    for source in (*tmp_path.iterdir(), frame, frame.lazy(), frame.to_pandas()):
        assert_reads_as(source, rows)


TIMES = {
    "seconds": lambda moment: f"{moment.timestamp():.0f}",
    "milliseconds": lambda moment: f"{moment.timestamp():.0f}000",
    "nanoseconds": lambda moment: f"{moment.timestamp():.0f}000000000",
    "iso": datetime.isoformat,
    "zone": lambda moment: (
        f"{datetime.fromtimestamp(moment.timestamp() + 19800, UTC):%Y-%m-%d %H:%M:%S}+05:30"
    ),
    "day-first": "{:%d/%m/%Y %H:%M:%S}".format,
    "month-first": "{:%m/%d/%Y %I:%M:%S %p}".format,
    "24-hour-and-pm": "{:%d/%m/%Y %H:%M:%S %p}".format,
    "dots": "{:%d.%m.%Y, %H:%M:%S}".format,
    "words": "{:%a, %d %b %Y %H:%M:%S} GMT".format,
    "digits": "{:%Y%m%d%H%M%S}".format,
}


@pytest.mark.parametrize("spelling", TIMES)
@settings(seeded, max_examples=6)
@given(st.lists(st.integers(10**9, 2 * 10**9), max_size=8))
def test_every_spelling_of_a_time_reads_alike(read, spelling, seconds):
    seconds = [1706693400, *seconds]  # 31 January settles the order of day and month
    rows = "".join(f"u\ti\t{TIMES[spelling](datetime.fromtimestamp(second, UTC))}\n" for second in seconds)
    times = read(interactions=f"user_id\titem_id\ttimestamp\n{rows}").dataset.events["timestamp"]
    assert times.to_list() == pytest.approx(sorted(seconds), abs=1e-6, rel=0)
