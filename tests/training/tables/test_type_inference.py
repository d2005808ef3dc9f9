"""What a column is taken to hold, and to be for."""

import pytest

from causpref.data.cleaning import clean
from causpref.data.columns import Column

MANY = range(40)


@pytest.mark.parametrize(
    ("name", "cells", "kind", "role"),
    [
        ("latitude", [f"22.{n:06}" for n in MANY], "number", "feature"),
        ("age", [1, 18, 25, 56] * 10, "number", "feature"),
        ("year", ["1995.0", "", "1996.0"], "number", "feature"),
        ("postcode", [10001, 94043] * 20, "category", "feature"),
        ("brandId", [3, 4] * 20, "category", "feature"),
        ("occupation", [0, 16, 7], "category", "feature"),
        ("shelf", ["01", "12", "07"], "category", "feature"),
        ("title", [1984, 2001], "category", "label"),
        ("product_name", ["a", "b|c"], "category", "label"),
        ("brand_name", ["a", "b"] * 20, "category", "feature"),
        ("author", [f"writer {n % 30}" for n in MANY], "category", "feature"),
        ("email", [f"{n}@example.org" for n in MANY], "category", "ignore"),
        ("account_no", [n * 7 for n in MANY], "number", "ignore"),
        ("", MANY, "number", "ignore"),
        ("review", ["word " * 30, "text " * 30] * 20, "text", "feature"),
        (
            "about",
            [f"A mug, number {n}, that keeps tea warm | by hand" for n in MANY[:1]]
            + [f"A jug that holds {n} cups of tea" for n in MANY],
            "text",
            "feature",
        ),
        ("Description", [f"RED MUG {n}" for n in MANY], "text", "feature"),
        (
            "answer",
            ["I agree with this more than I did", "I do not agree with this at all"] * 20,
            "category",
            "feature",
        ),
        ("address", [f"{n} Long Mill Lane East" for n in MANY], "category", "ignore"),
        ("embedding", ["[0.1, -0.2]", "", "[0.3, 1]"], "vector", "feature"),
        ("shelves", ["[1, 2]", "[2, 3]"], "list", "feature"),
        ("department_no", [4410, 1205] * 20, "category", "feature"),
        ("image", ["https://a.example/none.jpg", "b/c.PNG"] * 20, "category", "ignore"),
        ("country", ["Mexico", "mexico ", "?"], "category", "ignore"),
        ("fax", ["", "?"], "category", "ignore"),
        ("version", ["1.2.3", "1.10.0"], "category", "feature"),
        ("size", ["S", "M", "38"], "category", "feature"),
    ],
)
def test_type_and_role_are_inferred(column, name, cells, kind, role):
    assert column(name, cells)[:2] == (kind, role)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.234", "12,5"], [1234.0, 12.5]),
        (["1,234", "12.5"], [1234.0, 12.5]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["$5", "7.50", "($2)"], [5.0, 7.5, -2.0]),
        (["70 kg", "80,5 kg"], [70.0, 80.5]),
        (["1", "?", "NA", "null", "", "2"], [1.0, None, None, None, None, 2.0]),
        (["2 July 2024", "1995", "Jan 1, 2000"], [2024.5, 1995.0, 2000.0]),
    ],
)
def test_the_column_settles_how_its_numbers_are_written(column, cells, numbers):
    assert column("x", cells) == ("number", "feature", numbers, [])


@pytest.mark.parametrize("cells", [["5 kg", "7 lb"], ["$5", "€7"], ["0.5", "50%"]])
def test_mixed_units_are_not_taken_for_one_scale(column, cells):
    assert column("x", cells)[0] == "category"


def test_an_ambiguous_number_is_settled_by_the_file_or_the_settings_or_refused(read, refusal):
    items = "item_id;price\na;950\nb;1.234\n"
    assert refusal(items=items) == (
        "items.csv, line 3, column 'price': '1.234' could be 1.234 or 1234. "
        'To give the decimal mark, set decimal = "." or "," under [items] in causpref.toml.'
    )
    settled = read(items="item_id;price;weight\na;950;0,5\nb;1.234;2\n")
    assert settled.dataset.items["price"].to_list() == [950.0, 1234.0]
    assert [warning.code for warning in settled.report.tables[0].warnings] == ["decimal_mark"]
    assert read('[items]\ndecimal = "."', items=items).dataset.items["price"].to_list() == [950.0, 1.234]


def test_an_ambiguous_date_is_settled_by_the_settings_or_refused(read, refusal):
    events = "user_id,item_id,date\nu,a,01/01/2024\nu,b,01/02/2024\n"
    assert "line 3, column 'date': '01/02/2024' could have the day or the month first" in refusal(
        interactions=events
    )
    assert "has the month first" in refusal(interactions=events + "u,c,13/01/2024\nu,d,01/13/2024\n")
    settled = read('[interactions]\ndate_order = "month-first"', interactions=events)
    assert settled.dataset.events["timestamp"].diff()[1] == 86_400


def test_the_best_named_column_is_the_label(read):
    columns = read(items="item_id,author_name,Book-Title\n1,a,x\n2,b,y\n").dataset.item_columns
    assert [column.role for column in columns] == ["feature", "label"]


def test_a_few_slips_among_numbers_are_missing_and_reported(column):
    kind, _, values, warnings = column("price", [*MANY, "ask", "inf", "1e12"])
    assert (kind, values[-3:], warnings) == (
        "number",
        [None, None, 1e12],
        ["not_a_number", "infinite", "outlier"],
    )


def test_many_words_among_numbers_make_a_category_with_a_warning(column):
    assert column("rooms", [1, 2, 3, "5+"]) == (
        "category",
        "feature",
        ["1", "2", "3", "5+"],
        ["mostly_numbers"],
    )


def test_a_category_takes_its_usual_spelling_and_namibia_stays(column):
    assert column("country", ["de ", "DE", "NA", "DE", "?"])[2] == ["DE", "DE", "NA", "DE", None]


@pytest.mark.parametrize(
    "cells",
    [
        ["a|b", "c", ""],
        ['["a", "b"]', '["c"]', "[]"],
        ["['a', 'b']", "['c']", ""],
        ["['a' 'b']", "c", ""],
        ["{a,b}", "{c}", "{}"],
    ],
)
def test_lists_are_read_as_databases_and_pandas_write_them(column, cells):
    assert column("tags", cells) == ("list", "feature", [["a", "b"], ["c"], None], [])


def test_a_list_with_another_separator_is_pointed_out_and_can_be_declared(column):
    cells = ["a, b", "a, c", "b, c", "a", "c", "a, b, c"]
    assert column("tags", cells)[3] == ["looks_like_list"]
    assert column("tags", cells, '[items.columns.tags]\nseparator = ","')[2][0] == ["a", "b"]


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("number", ["31", " 12,5", "1.234,5", "NA", "−3", "1e3", "inf"]),
        ("number", ["2023-03-05", "1969-12-31T23:00:00-02:00", "2024-02-29 12:00:00.5"]),
        ("category", [" a", "Zu\u0308rich", "?", "null", "NA", "b\u00a0", "c\0"]),
        ("list", ["a| b|a", "?", "c||d"]),
    ],
)
def test_a_file_and_a_request_clean_a_value_alike(column, kind, cells):
    declared = Column(name="x", type=kind)
    assert column("x", cells, item_columns=[declared])[2] == [clean(declared, cell) for cell in cells]


def test_settings_rename_a_column_and_give_its_range_and_missing_values(column):
    toml = '[items.columns.age]\nfrom = "Age (years)"\nrole = "filter"\nmaximum = 110\nmissing = [-1]'
    assert column("Age (years)", [31, 244, "-1.0"], toml) == ("number", "filter", [31.0, None, None], [])


def test_remembered_columns_keep_their_name_type_role_and_range(read):
    remembered = (
        Column(name="size", type="category", role="filter"),
        Column(name="age", type="number", maximum=110),
    )
    reading = read(
        items="item_id,Size,age\na,38,244\n", item_columns=[*remembered, Column(name="x", type="list")]
    )
    assert (reading.dataset.item_columns, reading.dataset.items.row(0)) == (remembered, ("a", "38", None))
    assert not reading.declared_items


def test_data_that_no_longer_fits_is_refused_until_the_settings_change_the_type(read, refusal):
    options = {"items": "item_id,size\na,38\nb,XL\n", "item_columns": [Column(name="size", type="number")]}
    assert "line 3, column 'size': 'XL' is not a number" in refusal(**options)
    reading = read('[items.columns.size]\ntype = "category"', **options)
    assert (reading.dataset.item_columns[0].type, reading.declared_items) == ("category", {"size"})


def test_a_column_once_set_aside_says_when_it_has_become_useful(column):
    remembered = {"item_columns": [Column(name="price", type="category", role="ignore")]}
    assert column("price", [1, 2] * 20, **remembered)[3] == ["remembered"]
    assert column("price", [1, 2], '[items.columns.price]\nrole = "feature"', **remembered)[:2] == (
        "number",
        "feature",
    )


def test_the_environment_is_a_category_whatever_it_looks_like(read, refusal):
    dataset = read(users="user_id,wave\na,1\nb,1\n", environment="wave").dataset
    assert dataset.user_columns == (Column(name="wave", type="category"),)
    assert "Did you mean 'wave'?" in refusal(environment="wav")


def test_an_item_feature_called_taste_must_be_renamed(read, refusal):
    assert 'set from = "taste" under [items.columns.flavour]' in refusal(
        items="item_id,taste\na,sweet\nb,sour\n"
    )
    assert read('[items.columns.flavour]\nfrom = "taste"').dataset.items.columns == ["item_id", "flavour"]
