"""Odd, damaged and oversized files."""

import gzip

import polars as pl
import pytest
import xlsxwriter

from causpref.errors import DataError
from causpref_training.tables import Sources, limits, read_dataset, text


@pytest.mark.parametrize(
    ("content", "titles"),
    [
        ('item_id,title\n1,5" disk\n2,x\n3,7" single\n', ['5" disk', "x", '7" single']),
        ('item_id\ttitle\n1\t"Weird" Al\n2\tx\n', ['"Weird" Al', "x"]),
        ('item_id, title\n1, "a, b"\n2, "c" \n', ["a, b", "c"]),
        ("sep=;\nitem_id;title\n1;a,b\n", ["a,b"]),
        ("Product\nCustomer,1042\n\nitem_id,title,x\n1,a,2\n", ["a"]),
        ("item_id,title\n1,a\nitem_id,title\n2,b\nTotal,2\n", ["a", "b"]),
        ("item_id,title,item_id\n1,a,1\n", ["a"]),
        pytest.param(f"item_id,title{',' * 16382}\n1,a{',' * 16382}\n", ["a"], id="every-column-of-a-sheet"),
        ('item_id::title\n1::"a": b\n', ['"a": b']),
    ],
)
def test_an_untidy_file_that_can_mean_one_thing_is_read(read, content, titles):
    assert read(items=content).dataset.items["title"].to_list() == titles


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "items.csv is empty"),
        ('item_id,a\n1,"x\ny"\n2,b,c\n', "items.csv, line 4: the row has 3 cells and the header has 2"),
        ('item_id,a\n1,x\n2,"open\n3,y\n', "items.csv, line 3: a quote opens here"),
        ("item_id,a,a\n1,x,y\n", "two different columns named 'a'"),
        (
            "key,a\n1,x\n",
            "it has 'key', 'a'. Rename one, or set id = \"NAME\" under [items]",
        ),
        ("Item\nkey;a\n1;x\n", "has no item_id column; it has 'key', 'a'"),
        ("1,x\n2,y\n", 'If the file has no header, set header = ["item_id"'),
        ("item_id,^a$\n1,x\n", "takes the column name '^a$' for a pattern"),
        ("sku,isbn\n1,2\n", "'sku' or 'isbn' could be the item_id"),
        ("item_id,a\n1,x\n2,Москва\n".encode("cp1251"), "items.csv, line 3: the text is not valid UTF-8"),
        ("item_id,a\n1,é\n".encode() + b"2,\xe9\n", "items.csv, line 3: the text is not valid UTF-8"),
        (gzip.compress(b"item_id,a\n1,x\n", mtime=0)[:-6], "damaged or incomplete gzip"),
        (b"PAR1 and no more", "not a readable Parquet file"),
        (b"PK\x03\x04 and no more", "not a readable xlsx workbook"),
        (b"\xd0\xcf\x11\xe0", "Save it as xlsx or CSV"),
        ('{"item_id": 1}\n\n{"item_id": }\n', "items.csv, line 3: not valid JSON"),
        ('{"item_id": 1}\n7\n', "items.csv, line 2: this is not a JSON object"),
        ("item_id\na\0b\n", "line 2, column 'item_id': 'a\\x00b' holds a NUL"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_place(refusal, content, message):
    assert message in refusal(items=content)


def test_settings_describe_a_file_that_cannot_be_worked_out(read):
    toml = '[items]\nencoding = "cp1251"\nseparator = "~"\nquotes = false\nheader = ["item_id", "title"]'
    assert read(toml, items='1~"Москва\n2~x\n'.encode("cp1251")).dataset.items.rows() == [
        ("1", '"Москва'),
        ("2", "x"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "titles", [["café", "Zürich", "São Paulo", "€5"], ["„Spaß“", "Müller"], ["Été", "Ação"], ["€5", "€7"]]
)
def test_each_supported_encoding_gives_the_same_text(read, encoding, titles):
    content = "item_id,title\n" + "".join(f"{row},{title}\n" for row, title in enumerate(titles))
    reading = read(items=content.encode(encoding))
    assert reading.dataset.items["title"].to_list() == titles
    assert [note.code for note in reading.report.tables[0].notes] == ["windows_1252"] * (encoding == "cp1252")


@pytest.mark.parametrize(("word", "encoding"), [("Омск", "cp1251"), ("Αθήνα", "cp1253"), ("上海市", "gbk")])
def test_one_word_in_another_script_is_not_taken_for_windows_1252(refusal, word, encoding):
    content = "item_id,city\n" + "1,Paris\n" * 1000 + f"2,{word}\n"
    assert "line 1002: the text is not valid UTF-8" in refusal(items=content.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_are_read_as_windows_editors_save_them(read, encoding):
    toml = '[items.columns."é€"]\nfrom = "a"'.encode(encoding)
    assert read(toml, items="item_id,a\n1,x\n").dataset.items.columns == ["item_id", "é€"]


def test_a_whole_float_in_json_is_the_same_id_as_the_integer(read):
    assert read(files={"items.jsonl": '{"item_id": 7.0}\n'}).dataset.items.rows() == [("7",)]


def test_a_short_row_is_kept_with_a_warning(read):
    reading = read(items="item_id,a,b\n1,x,y\n2,z\n3,x,w\n")
    assert reading.dataset.items.row(1) == ("2", "z", None)
    assert [(each.code, each.examples) for each in reading.report.tables[0].warnings] == [
        ("short_row", ["line 3"])
    ]


def test_rows_between_two_stray_quotes_are_pointed_out(read):
    (table,) = read(items='item_id\ttitle\n1\t"Heroes\n2\tx\n3\tMix 12"\n').report.tables
    assert [(each.code, each.count) for each in table.warnings] == [("swallowed_rows", 1)]


@pytest.mark.parametrize("block", [text.BLOCK, 16])
def test_line_numbers_count_quoted_line_breaks(refusal, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK", block)
    rows = 'u,i,5,"one\ntwo\nthree"\n' * 4 + "u,i,good,\n"
    assert "line 14, column 'rating': 'good'" in refusal(
        interactions=f"user_id,item_id,rating,review\n{rows}"
    )


def test_json_keeps_big_integers_escapes_and_late_keys(read):
    lines = '{"item_id": 9007199254740993, "tags": ["a\\\\b", "c|d"]}\n'
    lines += '{"item_id": "007", "price": NaN, "x": {"y": 1}}\n'
    dataset = read(files={"items.jsonl": lines}).dataset
    assert dataset.items.select("item_id", "tags").rows() == [
        ("9007199254740993", ["a\\b", "c|d"]),
        ("007", None),
    ]
    assert [(column.name, column.role) for column in dataset.item_columns][1:] == [
        ("price", "ignore"),
        ("x.y", "ignore"),
    ]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def test_one_workbook_can_hold_all_the_tables_at_full_precision(tmp_path):
    items = [["item_id", "size"], [7, 1.23456789012345], ["007", 1e-12]]
    path = workbook(tmp_path / "shop.xlsx", Interactions=[["user_id", "item_id"], ["u", 7]], Items=items)
    dataset = read_dataset(Sources(path)).dataset
    assert dataset.items.rows() == [("7", 1.23456789012345), ("007", 1e-12)]
    assert dataset.events.rows() == [("u", "7")]


def test_two_likely_sheets_need_a_choice(tmp_path, read, refusal):
    workbook(tmp_path / "items.xlsx", Notes=[["Read me"]], Old=[["item_id"], ["a"]], New=[["item_id"], ["b"]])
    assert 'sheets Old, New. To choose one, set sheet = "Old" under [items]' in refusal()
    assert read('[items]\nsheet = "New"').dataset.items.rows() == [("b",)]


def test_a_folder_of_parquet_parts_is_one_table(tmp_path, read):
    (tmp_path / "items.parquet").mkdir()
    for part in (0, 1):
        pl.DataFrame({"item_id": [part]}).write_parquet(tmp_path / "items.parquet" / f"part-{part}.parquet")
    assert read().dataset.items["item_id"].to_list() == ["0", "1"]


def test_the_movielens_layouts_need_no_header(read):
    files = {
        "users.dat": "1::F::18::10::01234\n2::M::56::16::70072\n",
        "movies.dat": "5::Été: Part I (1995)::Comedy|Drama\n6::Two (1990)::Drama\n".encode("cp1252"),
        "ratings.dat": "1::6::5::978300760\n1::5::3::978300000\n",
    }
    dataset = read(files=files).dataset
    assert dataset.users.row(0) == ("1", "F", 18.0, "10", "01234")
    assert dataset.items.row(0) == ("5", "Été: Part I (1995)", ["Comedy", "Drama"])
    assert dataset.events["item_id"].to_list() == ["5", "6"]


def test_movielens_genre_flags_become_a_list(read):
    line = "1|One|01-Jan-1995||http://x|0|1" + "|0" * 16 + "|1\n"
    items = read(files={"u.item": line}).dataset.items
    assert items.select("release_date", "genres").row(0) == (1995.0, ["Action", "Western"])


def test_recbole_headers_give_the_types(read):
    content = (
        "item_id:token\ttitle:token_seq\tyear:token\tshelf:token\tclass:token_seq\t\n1\tA B\t1995\t3\tx y\t\n"
    )
    assert read(files={"shop.item": content}).dataset.items.row(0) == ("1", "A B", 1995.0, "3", ["x", "y"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: "item_id" + "".join(f",c{n}" for n in range(2000)), "2,001 columns; the limit is 2,000"),
        (lambda: f"item_id,a\n1,{'x' * 100_001}\n", "line 2, column 'a': 'xxx"),
        (lambda: f"item_id\n{'x' * 1001}\n", "more than 1,000 bytes"),
        (lambda: "item_id" + "".join(f",c{n}" for n in range(1999)) + "\n1" * 10**6, "leave out nearly all"),
        (lambda: "".join(f'{{"c{n % 2000}":1}}\n' for n in range(20_000)), "leave out nearly all"),
        (lambda: "x" * (limits.MAX_LINE + 1), "a line of more than 4,194,304 characters"),
        (lambda: gzip.compress(b"1,x\n" * 2**18) * 100, "expands to more than 200 times"),
    ],
)
def test_a_file_beyond_a_limit_is_refused(refusal, content, message):
    refused = refusal(items=content())
    assert message in refused
    assert len(refused) < 300


def test_one_far_cell_in_a_workbook_is_refused_before_the_sheet_is_built(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "items.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "item_id")
        sheet.write("ZZ1000000", 1)
    with pytest.raises(DataError, match="spans 1,000,000 rows of 702 columns"):
        read_dataset(Sources(tmp_path), partial=True)
