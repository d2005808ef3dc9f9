"""An event's optional fields and its context, and what the report says of them."""

import polars as pl
import pytest
from rich.console import Console

from causpref.data.columns import Column
from causpref_training.tables import Sources, read_dataset, write_settings


def log(header, *rows):
    return f"user_id,item_id,{header}\n" + "".join(f"u,i{n},{row}\n" for n, row in enumerate(rows))


def weights(reading):
    rule, events = reading.dataset.rule, reading.dataset.events
    return rule.resolved(events).weights(events).to_list()


def summary(reading):
    console = Console(width=300)
    with console.capture() as capture:
        console.print(reading.report.summary())
    return capture.get()


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("FeedbackType", ["like", "dislike"], [1, -1]),
        ("overall", [1, -1], [1, -1]),
        ("label", [1, 0], [1, 0]),
        ("Quantity", [1, -1], [1, -1]),
        ("qty,clicked", ["0.5,true", ",false"], [0.5, 0]),
    ],
)
def test_what_is_no_liking_is_found_without_settings(read, header, rows, expected):
    assert weights(read(interactions=log(header, *rows))) == expected


def test_the_summary_lists_event_names_with_their_weights_and_the_range_of_ratings(read):
    events = log("event,rating", "View,2", "view,5", "refund,")
    shown = summary(read("[events]\nview = 0.2\nbuy = 1", interactions=events))
    for line in ("View: 2 events, weight 0.2", "refund: 1 event, weight -1", "Ratings run from 2 to 5"):
        assert line in shown
    assert "No event is 'buy', which [events] lists" in shown


def test_a_guessed_column_that_cannot_be_read_is_left_with_a_warning_and_a_named_one_is_refused(
    read, refusal
):
    events = log("weight,label,mood", "heavy,spam,1", "1,1,2")
    reading = read(interactions=events)
    assert reading.dataset.events.columns == ["user_id", "item_id"]
    for line in ("weight: It is not used as the weight", "'spam' is not 0 or 1", "'mood'"):
        assert line in summary(reading)
    assert "'heavy' is not a number" in refusal('[interactions]\nweight = "weight"', interactions=events)


@pytest.mark.parametrize(
    ("header", "rows", "baskets"),
    [
        ("InvoiceNo", ["007", "007", ""], ["007", "007", None]),
        ("transaction_id", [1, 1], ["1", "1"]),
        ("transaction_id", [1, 2], None),
    ],
)
def test_an_order_s_number_is_the_basket(read, header, rows, baskets):
    assert (
        read(interactions=log(header, *rows)).dataset.events.to_dict(as_series=False).get("basket_id")
        == baskets
    )


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("transaction_timestamp,date_of_birth,dwell_time", "2024-04-01 10:00,1990-01-01,30"),
        ("unixReviewTime,reviewTime", '1711965600,"04 1, 2024"'),
        ("event_date,event_timestamp", "20240401,1711965600000000"),
        ("bought", "2024-04-01T10:00:00Z"),
        ("paid_at", "45383.4166667"),
        ("timestamp", "2024-04-01 10:00:00 +0000 UTC"),
        ("timestamp", "2024-04-01 12:00:00 +0200 CEST m=+0.51"),
    ],
)
def test_the_time_is_found_under_other_names_and_spellings(read, header, row):
    assert read(interactions=log(header, row)).dataset.events["timestamp"].to_list() == [1_711_965_600]


def test_a_choice_between_two_times_is_left_to_the_user(read):
    reading = read(interactions=log("paid_at,shipped_at", "2024-04-01,2024-04-03"))
    assert "timestamp" not in reading.dataset.events.columns
    assert "No time is read, as 'paid_at' or 'shipped_at' could be it" in summary(reading)


def test_the_only_other_id_is_the_item(read, refusal):
    reading = read(interactions="userID,artistID,session_id\n1,2,3\n")
    assert reading.dataset.events.rows() == [("1", "2")]
    assert "artistID: It is the item" in summary(reading)
    assert "has no item_id column" in refusal(interactions="userID,artistID,tagID\n1,2,3\n")


def test_a_large_loss_of_rows_is_a_warning_that_names_the_id_they_have(read):
    reading = read(interactions="user_id,user_pseudo_id,item_id\nu,1,a\nu,1,(not set)\n,2,a\n")
    assert reading.dataset.events.rows() == [("u", "a")]
    assert 'set anonymous_id = "user_pseudo_id"' in str(reading.report.tables[0].warnings[0])


def test_context_is_typed_like_a_feature_and_follows_its_event(read, tmp_path):
    events = log("timestamp,Device,temp", "2e9,phone,21.5", "1e9,Phone,")
    first = read('[interactions]\ncontext = ["device", "temp"]', interactions=events)
    types = [(column.name, column.type, column.role) for column in first.dataset.context_columns]
    assert types == [("device", "category", "feature"), ("temp", "number", "feature")]
    assert first.dataset.events.select("device", "temp").rows() == [("phone", None), ("phone", 21.5)]
    write_settings(first.report, tmp_path)
    assert read(interactions=events).dataset.events.equals(first.dataset.events)


def test_the_context_of_earlier_imports_is_read_again(read):
    remembered = (Column(name="store", type="category"), Column(name="absent", type="number"))
    dataset = read(interactions=log("Store", 7), context_columns=remembered).dataset
    assert (dataset.context_columns, dataset.events.rows()) == (remembered[:1], [("u", "i0", "7")])


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('[interactions]\ncontext = ["devise"]', "Did you mean 'device'?"),
        ('[interactions]\ncontext = ["device"]', "has the name of a user column"),
        ('[interactions]\ncontext = ["rating"]', "has the name of an event's own field"),
        ('[interactions]\ncontext = "device"', "write a list"),
        ("[events]\nview = 1e9", "events.view: Input should be less than or equal to 100"),
        ('events = ["view"]', "write a section, such as [events]"),
    ],
)
def test_a_wrong_context_or_weight_names_the_remedy(refusal, toml, message):
    assert message in refusal(toml, users="user_id,device\nu,a\n", interactions=log("device,rating", "a,1"))


def test_a_partitioned_parquet_folder_keeps_the_partitions_columns(tmp_path):
    folder = tmp_path / "outside=1" / "log"
    for part in ("event=add%20to%20cart/item_id=007", "event=__HIVE_DEFAULT_PARTITION__/item_id=8"):
        (folder / part).mkdir(parents=True)
        pl.DataFrame({"user_id": ["u"]}).write_parquet(folder / part / "0.parquet")
    events = read_dataset(Sources(interactions=folder)).dataset.events
    assert events.rows() == [("u", "8", None), ("u", "007", "add to cart")]
