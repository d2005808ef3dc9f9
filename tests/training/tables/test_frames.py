"""Frames from the Python API are read by the same rules as files."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from causpref.errors import DataError
from causpref_training.tables import Sources, read_dataset

MOMENT = datetime(2024, 1, 31, 9, 30, tzinfo=UTC)


def test_native_polars_types_are_read():
    users = pl.DataFrame(
        {
            "user_id": [9007199254740993, 7],
            "has_car": [True, False],
            "joined": [date(2024, 7, 2), date(1995, 1, 1)],
            "spend": [Decimal("1.234"), Decimal("2.500")],
            "height": pl.Series([0.1, float("nan")], dtype=pl.Float32),
            "zip": [10001, 94043],
            "city": pl.Series(["a", "b"], dtype=pl.Categorical),
            "shops": [[1, 2], []],
            "*": [{"a": 1}, {"a": 2}],
        }
    )
    times = pl.Series([MOMENT]).dt.convert_time_zone("Asia/Tokyo")
    events = pl.DataFrame({"user_id": [7], "item_id": [1], "timestamp": times})
    dataset = read_dataset(Sources(users=users, interactions=events)).dataset
    assert dataset.users.rows() == [
        ("9007199254740993", "true", 2024.5, 1.234, 0.1, "10001", "a", ["1", "2"], 1.0),
        ("7", "false", 1995.0, 2.5, None, "94043", "b", None, 2.0),
    ]
    assert dataset.events.rows() == [("7", "1", MOMENT.timestamp())]


def test_pandas_indexes_objects_and_missing_values_are_read():
    items = pd.DataFrame(
        {
            "item_id": [7, "x"],
            "tags": [np.array(["a", "b"]), np.nan],
            "stock": pd.array([pd.NA, 3], dtype="Int64"),
            "colour": pd.Categorical([None, "red"]),
        }
    ).set_index("item_id")
    times = pd.to_datetime([MOMENT, MOMENT, None]).tz_convert("Asia/Tokyo")
    events = pd.DataFrame({"user_id": "u", "item_id": [7.0, np.nan, 8.0], "timestamp": times})
    dataset = read_dataset(Sources(items=items, interactions=events)).dataset
    assert dataset.items.rows()[:2] == [("7", ["a", "b"], None, None), ("x", None, 3.0, "red")]
    assert dataset.events.rows() == [("u", "8", None), ("u", "7", MOMENT.timestamp())]


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (pl.DataFrame({"user_id": [2.0**53], "item_id": [1]}), "too large to be an exact id"),
        (pl.DataFrame({"user_id": [[1, 2]], "item_id": ["a"]}), "row 0, column 'user_id': .* is a list"),
        ([("u", "a")], "Pass a path, or a Polars or pandas DataFrame"),
        ("nowhere.csv", "nowhere.csv does not exist"),
    ],
)
def test_what_is_not_a_table_of_events_is_refused(events, message):
    with pytest.raises(DataError, match=message):
        read_dataset(Sources(interactions=events))
