"""The layouts of trackers, shops and content systems, in which an id or a value is easily mistaken."""

import json

import polars as pl
import pytest

from causpref.data.cleaning import clean, infer_column, shown_value
from causpref.data.columns import Column
from causpref_training.tables import Sources, read_dataset, write_settings


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(header, rows):
    return header + "\n" + "".join(f"{row}\n" for row in rows)


def warnings(reading, code):
    return [str(found) for one in reading.report.tables for found in one.warnings if found.code == code]


def track(message_id, event, properties, **ids):
    message = {"type": "track", "messageId": message_id, "event": event, "properties": properties}
    return message | (ids or {"userId": "ann"}) | {"timestamp": f"2025-03-01T00:00:0{message_id}Z"}


def test_a_constant_column_or_one_that_differs_in_every_row_is_never_guessed_as_the_item(read, refusal):
    rows = [f"u{n % 3},shop,e{n},p{n % 4}" for n in range(12)]
    for name in ("ti_sku", "dish_id"):
        reading = read(interactions=table(f"user_id,app_id,hit_id,{name}", rows))
        assert reading.report.tables[0].fields["item_id"] == name
    assert "has no item_id column" in refusal(interactions=table("user_id,app_id,hit_id,what", rows))


@pytest.mark.parametrize("guest", ["NA", "0"])
def test_guests_are_a_warning_until_their_sessions_stand_in(read, guest):
    rows = [*(f"s{n // 2},{guest},p{n}" for n in range(6)), "s8,1,p0", "s9,,p1"]
    events = table("session_id,user_id,item_id", rows)
    (warning,) = warnings(read(interactions=events), "guests_as_one_user")
    assert 'set anonymous_id = "session_id"' in warning
    apart = read('[interactions]\nanonymous_id = "session_id"', interactions=events)
    assert apart.dataset.events["user_id"].to_list() == ["s0", "s0", "s1", "s1", "s2", "s2", "1", "s9"]
    without = read(f'[interactions]\nguest_ids = ["{guest}"]', interactions=events)
    assert without.dataset.events["user_id"].to_list() == ["1"]


def test_an_ordinary_user_numbered_zero_is_no_guest(read):
    events = table("session_id,user_id,item_id", [f"s{n},{n % 2},p{n}" for n in range(20)])
    reading = read('[interactions]\nanonymous_id = "session_id"', interactions=events)
    assert reading.dataset.users["user_id"].to_list() == ["0", "1"]


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_a_list_of_items_is_an_event_for_each(tmp_path, format):
    lists = [["a", "b"], [], ["c"]]
    cells = list(map(json.dumps, lists)) if format == "csv" else lists
    rows = pl.DataFrame({"user_id": "u", "item_id": cells, "event_id": ["1", "2", "3"], "value": [10, 1, 4]})
    path = tmp_path / f"events.{format}"
    {"csv": rows.write_csv, "jsonl": rows.write_ndjson, "parquet": rows.write_parquet}[format](path)
    reading = read_dataset(Sources(path))
    assert reading.dataset.events.rows() == [("u", "a", "1:0", 5), ("u", "b", "1:1", 5), ("u", "c", "3", 4)]
    assert reading.report.tables[0].tally == "4 rows read, 3 kept, 1 set aside"


def test_an_id_in_braces_is_no_list(read):
    assert read(interactions="user_id,item_id\nu,{6F9619FF}\n").dataset.events.rows() == [("u", "{6F9619FF}")]


def test_events_about_something_else_are_a_warning_and_at_weight_zero_join_no_catalogue(read):
    tables = {
        "items": "item_id\na\nb\n",
        "interactions": "user_id,item_id,event\nu,a,open\nu,cheapest,sort\n",
    }
    (warning,) = warnings(read(**tables), "events_without_items")
    assert warning.endswith("causpref.toml: 'sort'.")
    reading = read("[events]\nsort = 0", **tables)
    assert warnings(reading, "events_without_items") == []
    assert reading.without_hidden().items["item_id"].to_list() == ["a", "b"]


def test_a_field_inside_an_object_is_read_however_many_keys_that_has(read):
    properties = {"distinct_id": "d", "dish": {"ref": "a"}, "time": 1.7e9} | {f"k{n}": n for n in range(60)}
    toml = "[interactions]\n" + "\n".join(
        f'{field} = "properties.{key}"'
        for field, key in {"user_id": "distinct_id", "item_id": "dish.ref", "timestamp": "time"}.items()
    )
    reading = read(toml, {"events.jsonl": lines({"properties": properties})})
    assert reading.dataset.events.rows() == [("d", "a", 1.7e9)]


@pytest.mark.parametrize("indent", [None, 1])
def test_the_one_array_of_a_json_object_is_the_table(read, refusal, indent):
    products = [{"id": "a", "variants": [{"size": 1}]}, {"id": "b"}]
    wrapped = json.dumps({"count": 2, "data": {"products": products}}, indent=indent)
    assert read(files={"products.json": wrapped}).dataset.items["item_id"].to_list() == ["a", "b"]
    assert read(files={"products.json": lines(products[0])}).dataset.items["item_id"].to_list() == ["a"]
    two = json.dumps({"new": products, "old": products}, indent=indent)
    assert "several arrays: 'new', 'old'" in refusal(files={"products.json": two})


def test_a_segment_export_gives_the_events_that_the_tracking_api_would(read, tmp_path):
    order = {
        "order_id": "o",
        "products": [{"product_id": "a", "price": "$2.50", "quantity": 2}, {"sku": "b"}],
    }
    messages = lines(
        track(
            1, "Product List Viewed", {"products": [{"product_id": "b"}, {"product_id": 7}]}, anonymousId="x"
        ),
        {"type": "identify", "messageId": "2", "userId": "ann", "anonymousId": "x"},
        track(3, "Order Completed", order) | {"context": {"device": {"type": "ios"}}},
        track(4, "Order Refunded", {"order_id": "o", "total": 2.5, "products": [{"product_id": "a"}]}),
        track(5, "Products Searched", {"query": "tea"}),
        track(6, "Product Viewed", {"product_id": "a", "price": 9}, anonymousId="y"),
    )
    reading = read('[interactions]\ncontext = ["context.device.type"]', {"events.jsonl": messages})
    events = reading.dataset.events
    assert events.select("user_id", "item_id", "event_id", "slot", "basket_id", "value").rows() == [
        ("ann", "b", "1:0", 1, None, None),
        ("ann", "7", "1:1", 2, None, None),
        ("ann", "a", "3:0", None, "o", 5.0),
        ("ann", "b", "3:1", None, "o", None),
        ("ann", "a", "4:0", None, "o", -2.5),
        ("y", "a", "6", None, None, None),
    ]
    assert events["context.device.type"].to_list() == [None, None, "ios", "ios", None, None]
    assert reading.dataset.rule.resolved(events).weights(events).to_list() == [0, 0, 1, 1, -1, 1]
    assert reading.report.tables[0].tally == "8 rows read, 6 kept, 2 set aside"
    write_settings(reading.report, tmp_path)
    assert read().dataset.events.equals(events)


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_ga4_export_gives_an_event_for_each_item(tmp_path, format):
    def row(name, user_id, items, order=None):
        items = [
            {"item_id": item, "item_list_index": index, "price": 4.0, "quantity": 3} for item, index in items
        ]
        ids = {"user_id": user_id, "user_pseudo_id": "12.34", "ecommerce": {"transaction_id": order}}
        return {"event_name": name, "event_timestamp": 1_740_787_200_000_000, "items": items} | ids

    rows = pl.DataFrame(
        [
            row("purchase", "ann", [("a", "(not set)")], "o"),
            row("view_item_list", None, [("a", "0"), ("b", "1")]),
            row("page_view", None, []),
        ]
    )
    path = tmp_path / f"events.{format}"
    (rows.write_ndjson if format == "jsonl" else rows.write_parquet)(path)
    assert read_dataset(Sources(path)).dataset.events.rows() == [
        ("ann", "a", 1_740_787_200, "purchase", "o", None, 12.0),
        ("12.34", "a", 1_740_787_200, "view_item_list", None, 1, None),
        ("12.34", "b", 1_740_787_200, "view_item_list", None, 2, None),
    ]


def test_a_status_that_is_not_read_is_a_warning_and_as_the_event_a_failure_is_no_liking(read):
    events = "user_id,item_id,status\nu,a,completed\nu,b,wc-cancelled\nu,c,failed\n"
    (warning,) = warnings(read(interactions=events), "unread_status")
    assert warning.startswith("status: 2 rows")
    dataset = read('[interactions]\nevent = "status"', interactions=events).dataset
    assert dataset.rule.resolved(dataset.events).weights(dataset.events).to_list() == [1, -1, 0]


def test_slots_and_values_are_read_and_give_way_to_context_of_their_name(read, refusal):
    events = "user_id,item_id,slot,revenue\nu,a,{},$3.50\n"
    assert read(interactions=events.format(2)).dataset.events.rows() == [("u", "a", 2, 3.5)]
    assert read(interactions=events.format(0)).dataset.event_fields == ["user_id", "item_id", "value"]
    assert "whole number from 1" in refusal('[interactions]\nslot = "slot"', interactions=events.format(0))
    dataset = read('[interactions]\ncontext = ["slot"]', interactions=events.format("noon")).dataset
    assert (dataset.events["slot"].to_list(), "slot" in dataset.event_fields) == (["noon"], False)


PATHS = [
    f"Shop/{aisle}/{'Shelves/' * 5},Shop/Offers/{'Spring/' * 5},Shop" for aisle in ("Pots", "Pans", "Tea")
]


@pytest.mark.parametrize(("name", "cells"), [("tags", ["28,2", "16", "11,25"]), ("categories", PATHS)])
def test_values_joined_by_commas_are_a_warning_whose_remedy_gives_a_list(column, name, cells):
    assert "looks_like_list" in column(name, cells)[3]
    split = [cell.split(",") for cell in cells]
    assert column(name, cells, f'[items.columns.{name}]\nseparator = ","') == ("list", "feature", split, [])


def test_a_price_with_a_decimal_comma_is_no_list(column):
    assert column("price", ["28,2", "16", "11,25"]) == ("number", "feature", [28.2, 16, 11.25], [])


def test_a_free_item_costs_zero(column):
    assert column("price", ["Free", "free", "Free", "$1.99"]) == ("number", "feature", [0, 0, 0, 1.99], [])
    assert column("fee", ["Free", "Paid"])[0] == "category"


def test_rows_that_overwrite_each_other_name_the_column_that_tells_them_apart(read):
    rows = [f"p{n},{view},{n}{price}" for n in range(3) for view, price in (("", 0), ("se", 99))]
    (warning,) = warnings(read(items=table("sku,store_view,price", rows)), "many_conflicts")
    assert "a row for each 'store_view'" in warning


def test_a_date_is_typed_alike_in_a_file_and_a_request_and_comes_back_to_the_second(read):
    moments = ["2024-12-31T23:59:59Z", "2025-01-01T00:00:00Z", "2090-06-01T07:08:47.250Z"]
    dataset = read(items=table("item_id,ends", [f"p{n},{text}" for n, text in enumerate(moments)])).dataset
    posted = infer_column("ends", [*moments, None])
    assert dataset.item_columns == (posted,)
    assert dataset.items["ends"].to_list() == [clean(posted, text) for text in moments]
    assert [shown_value(posted, years) for years in dataset.items["ends"]] == moments


def test_a_date_column_of_an_earlier_release_stays_a_number_of_years(read):
    earlier = Column(name="ends", type="number")
    dataset = read(items="item_id,ends\na,2024-07-02\n", item_columns=[earlier]).dataset
    assert shown_value(*dataset.item_columns, dataset.items["ends"][0]) == 2024.5
