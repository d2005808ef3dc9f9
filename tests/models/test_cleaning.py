from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causpref.data.cleaning import category_key, clean, infer_column
from causpref.data.columns import Column, place_columns

NUMBER = Column(name="age", type="number")
CATEGORY = Column(name="country", type="category")
LIST = Column(name="genres", type="list")
LABEL = Column(name="title", type="category", role="label")


def key(raw):
    return category_key(clean(CATEGORY, raw))


@pytest.mark.parametrize(
    "spellings",
    [
        [" Male", "male", "MALE\t", "Ｍａｌｅ", "ma\u200ble"],
        ["yes", "true", "True", True, np.True_, "YES"],
        ["no", "false", False],
        [31, "31", 31.0, "31.0", np.int64(31), np.float64(31)],
        ["Zürich", "Zu\u0308rich", "ZÜRICH"],
        ["on foot", "on  foot", "on\u00a0foot"],
    ],
)
def test_spellings_of_one_category_share_a_key(spellings):
    assert len({key(raw) for raw in spellings}) == 1


@pytest.mark.parametrize(("one", "other"), [("007", "7"), ("2.10", "2.1"), ("f", "false"), ("cafe", "café")])
def test_different_categories_keep_different_keys(one, other):
    assert key(one) != key(other)


@pytest.mark.parametrize(
    ("column", "raw", "stored"),
    [
        (CATEGORY, " Male ", "Male"),
        (CATEGORY, "NA", "NA"),
        (CATEGORY, "none", "none"),
        (CATEGORY, "?", None),
        (CATEGORY, float("nan"), None),
        (CATEGORY, "a\0", "a"),
        (CATEGORY, 9007199254740993, "9007199254740993"),
        (LABEL, "?", "?"),
        (LABEL, "Face|Off", "Face|Off"),
        (LIST, "Drama| comedy |DRAMA||?", ["Drama", "comedy"]),
        (LIST, ["a|b", None, 7.0], ["a|b", "7"]),
        (LIST, np.array(["a", "b"]), ["a", "b"]),
        (LIST, 7, ["7"]),
        (LIST, [], None),
    ],
)
def test_text_is_stored_in_a_readable_spelling(column, raw, stored):
    assert clean(column, raw) == stored


@pytest.mark.parametrize(
    ("raw", "number"),
    [
        (31, 31.0),
        (" 31 ", 31.0),
        (Decimal("2.5"), 2.5),
        ("1.234", 1.234),
        ("12,5", 12.5),
        ("1.234,5", 1234.5),
        ("1,234,567", 1234567.0),
        ("1\u00a0234,5", 1234.5),
        ("$1,200.50", 1200.5),
        ("−3", -3.0),
        ("(3.5)", -3.5),
        ("1e12", 1e12),
        ("2024-07-02", 2024.5),
        (date(1995, 1, 1), 1995.0),
        (datetime(2024, 7, 2, 2, tzinfo=timezone(timedelta(hours=2))), 2024.5),
    ],
)
def test_numbers_are_read_as_people_write_them(raw, number):
    assert clean(NUMBER, raw) == number


@pytest.mark.parametrize("raw", [None, "", "?", "NA", "null", "#DIV/0!", "inf", float("nan"), 10**400])
def test_a_number_that_is_absent_or_infinite_is_missing(raw):
    assert clean(NUMBER, raw) is None


def test_a_number_outside_its_range_is_missing():
    age = Column(name="age", type="number", minimum=5, maximum=110)
    assert [clean(age, raw) for raw in (4, 5, 110, "244")] == [None, 5.0, 110.0, None]


@pytest.mark.parametrize(
    ("column", "raw", "remedy"),
    [
        (NUMBER, "old", "send one such as 31"),
        (NUMBER, "1_000", "send one such as 31"),
        (NUMBER, "12 lb", "send one such as 31"),
        (NUMBER, "1,234", "could be 1234 or 1.234"),
        (NUMBER, "2024-13-01", "2024-01-31"),
        (NUMBER, True, "send 1"),
        (NUMBER, [1], "single values"),
        (CATEGORY, {"a": 1}, "single values"),
        (LIST, [["a"]], "single values"),
        (CATEGORY, "\ud83d", "valid Unicode"),
    ],
)
def test_a_value_that_cannot_be_read_is_refused_with_the_remedy(column, raw, remedy):
    with pytest.raises(ValueError, match=remedy):
        clean(column, raw)


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from([CATEGORY, LIST, LABEL]), st.text())
def test_cleaning_a_stored_value_changes_nothing(column, text):
    stored = clean(column, text)
    assert clean(column, stored) == stored


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("price", [3, None, 4.5], ("number", "feature")),
        ("zip", [10001], ("category", "feature")),
        ("vegan", [True], ("category", "feature")),
        ("tags", ["a", ["b"]], ("list", "feature")),
        ("tags", ["a|b"], ("list", "feature")),
        ("title", [1984], ("category", "label")),
    ],
)
def test_a_new_json_column_gets_a_type_and_a_role(name, values, expected):
    column = infer_column(name, values)
    assert (column.type, column.role) == expected


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("embedding", [[0.1, -0.2, 0.3], None, [0.0, 0.5, 1.0]], "vector"),
        ("sizes", [[7.5, 8, 8.5]], "list"),
        ("shelves", [[1, 2], [3, 4]], "list"),
        ("uneven", [[0.1, 0.2], [0.3]], "list"),
        ("about", ["A mug that keeps tea warm for hours"], "text"),
        ("about", ["保温性に優れたステンレス製のマグカップです"], "text"),
        ("tags", ["very dark|slow burn|based on a book|war"], "list"),
        ("store_lat", ["52.37"], "number"),
    ],
)
def test_a_posted_column_is_a_vector_or_text_only_if_it_reads_as_one(name, values, kind):
    assert infer_column(name, values).type == kind


def test_a_vector_is_finite_numbers_of_its_column_s_length():
    column = Column(name="embedding", type="vector", length=2)
    assert [clean(column, raw) for raw in ([1, -0.5], "[1, -0.5]", "1|-5e-1")] == [[1.0, -0.5]] * 3
    assert clean(column, []) is clean(column, "") is None
    for raw, cause in (([1.0], "length is 1; send 2"), (["a", 1], "only numbers"), ("nan 1", "finite")):
        with pytest.raises(ValueError, match=cause):
            clean(column, raw)


def test_a_place_is_two_number_features_that_belong_together():
    def numbers(*names):
        return [Column(name=name, type="number") for name in names]

    assert place_columns(numbers("home_lat", "storeLat", "store_LNG")) == ("storeLat", "store_LNG")
    assert place_columns(numbers("lat", "flat", "salon")) is None
    named = [
        Column(name="x", type="number", axis="longitude"),
        Column(name="y", type="number", axis="latitude"),
    ]
    assert place_columns([*numbers("lat", "lon"), *named]) == ("y", "x")
