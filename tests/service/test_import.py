from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref_service.storage import bulk, feedback, items, placements, users
from causpref_service.storage.erasure import erase_user
from causpref_service.storage.snapshot import take_snapshot
from causpref_service.storage.state import read_counters
from tests.service.calls import store, stored

ITEMS = "item_id,title,price,tags\na,Alpha,10,x|y\nb,Beta,20.5,y\nc,Gamma,,z\n"
USERS = "user_id,age\nu,31\nv,45.5\n"
EVENTS = "user_id,item_id\nu,a\nu,a\nv,b\nw,d\n"
ODD_IDS = ["007", "NA", "a/b", "9007199254740993", '=1+1,"q"', "two\nlines", "\\.", "a\n\\.\nb", "é", "\\N"]


@pytest.fixture
def load(causpref, settings, monkeypatch, tmp_path):
    """Imports a new folder of CSV files."""
    for name, value in settings.as_variables().items():
        monkeypatch.setenv(name, value)

    def run(*options, toml=None, **tables):
        folder = tmp_path / f"data{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        for name, text in tables.items():
            (folder / f"{name}.csv").write_text(text)
        if toml:
            (folder / "causpref.toml").write_text(toml)
        return causpref("import", folder, "--json", *options)

    return run


@pytest.fixture
def first(load):
    return load(users=USERS, items=ITEMS, interactions=EVENTS).json()


def item(home, item_id):
    with home.database.reading() as connection:
        return items.read_item(connection, item_id)


def test_repeats_and_unknown_ids_are_kept(first, home):
    assert (first["users_added"], first["items_added"], first["events_added"]) == (3, 4, 4)
    assert stored(home).events.rows() == [("u", "a"), ("u", "a"), ("v", "b"), ("w", "d")]


def test_the_same_files_twice_change_nothing(first, load, home):
    with home.database.reading() as connection:
        revision = read_counters(connection)["data"]
    again = load(users=USERS, items=ITEMS, interactions=EVENTS).json()
    assert {name: count for name, count in again.items() if count and name != "reading"} == {
        "events_known": 4
    }
    with home.database.reading() as connection:
        assert items.changes_since(connection, revision) == {}


@pytest.mark.parametrize("lookup_limit", [0, 1000])
def test_a_longer_log_adds_only_its_new_occurrences(first, load, monkeypatch, lookup_limit):
    monkeypatch.setattr(bulk, "LOOKUP_LIMIT", lookup_limit)
    result = load(interactions=EVENTS + "u,a\nv,c\n").json()
    assert (result["events_added"], result["events_known"]) == (2, 4)


@pytest.mark.parametrize("unread", [["timestamp"], ["rating"], ["timestamp", "rating", "event"]])
def test_a_column_that_went_unread_completes_the_events_and_does_not_double_them(load, home, unread):
    log = "user_id,item_id,unixReviewTime,overall,FeedbackType\n"
    log += "".join(f"u,i{n % 15},{1_700_000_000 + n},{n % 5 + 1},buy\n" for n in range(30))
    load(interactions=log, toml="[interactions]\n" + "".join(f"{name} = false\n" for name in unread)).json()
    for added in (1, 0):
        assert load(interactions=log + "u,i0,1700000030,1,buy\n").json()["events_added"] == added
    assert stored(home).events.select("item_id", "timestamp", "rating", "event").rows() == [
        (f"i{n % 15}", 1_700_000_000 + n, n % 5 + 1, "buy") for n in range(31)
    ]


def test_a_timed_repeat_of_an_untimed_event_is_a_new_event(first, load):
    assert load(interactions="user_id,item_id,timestamp\nv,b,1700000000\n").json()["events_added"] == 1


def test_an_event_id_counts_once_across_files_and_feedback(first, load, home):
    with home.database.writing() as connection:
        feedback.record(connection, [feedback.NewEvent("v", "a", event_id="e1")])
    result = load(interactions="user_id,item_id,event_id\nnew,b,e1\nu,a,e2\nu,a,\n").json()
    assert (result["events_added"], result["events_known"]) == (1, 2)


def test_features_merge_an_empty_cell_clears_and_a_new_column_is_welcome(first, load, home):
    load(items="item_id,price,colour\na,,red\nb,21,blue\n", interactions="user_id,item_id\nu,c\n").json()
    assert item(home, "a")["features"] == {"title": "Alpha", "tags": ["x", "y"], "colour": "red"}
    assert item(home, "b")["features"]["price"] == 21
    assert item(home, "c")["features"] == {"title": "Gamma", "tags": ["z"]}


def test_replace_hides_absent_items_until_a_file_lists_them_again(first, load, home):
    assert load("--replace", "items", items="item_id,price\na,10\nb,20.5\n").json()["items_hidden"] == 2
    assert [item(home, name)["hidden"] for name in "abcd"] == [False, False, True, True]
    load(items=ITEMS, interactions=EVENTS).json()
    assert [item(home, name)["hidden"] for name in "cd"] == [False, True]
    assert item(home, "c")["features"]["title"] == "Gamma"


def test_replace_without_an_items_file_is_refused(first, load, home):
    assert load("--replace", "items", interactions="user_id,item_id\nu,c\n").code == 2
    assert stored(home).events.height == 4


def test_an_import_undoes_no_hiding_deletion_or_erasure(first, load, home):
    with home.database.writing() as connection:
        items.write_items(connection, [items.ItemWrite("a", {}, hidden=True)])
        items.delete_item(connection, "b")
        erase_user(connection, "u")
    result = load(users=USERS, items=ITEMS, interactions=EVENTS).json()
    assert (result["users_erased"], result["items_deleted"], result["events_added"]) == (1, 1, 0)
    assert item(home, "a")["hidden"]
    assert stored(home).items["item_id"].to_list() == ["a", "c", "d"]
    assert stored(home).users["user_id"].to_list() == ["v", "w"]


@pytest.mark.parametrize(
    "change",
    [
        {"items": "item_id,price\na,cheap\nb,dear\nc,dear\n"},
        {"items": "item_id,price\na,1\n", "toml": '[items.columns.price]\ntype = "category"\n'},
    ],
)
def test_a_column_that_changes_type_is_refused(first, load, home, change):
    refused = load(**change)
    assert refused.code == 2 and "price" in refused.err.partition("Error:")[2]
    assert item(home, "a")["features"]["price"] == 10


@pytest.mark.parametrize(
    "tables",
    [
        {"items": "item_id,depth\na,1.5\nb,2.5\n", "interactions": "user_id,item_id\nv,a\nu,b\n"},
        {"interactions": "user_id,item_id\np,1\nq,2\n"},
    ],
)
def test_another_data_set_is_refused_whole(first, load, home, tables):
    refused = load(**tables)
    assert refused.code == 2 and "another data set" in refused.err and "--home" in refused.err
    assert stored(home).events.height == 4


def test_the_same_ids_under_other_titles_are_another_data_set(load):
    def catalogue(word):
        return "item_id,title\n" + "".join(f"{n},{word} {n}\n" for n in range(30))

    load(items=catalogue("Film"), interactions="user_id,item_id\n1,1\n").json()
    assert "renamed" in load(items=catalogue("Book"), interactions="user_id,item_id\n1,2\n").err
    assert load(items=catalogue("Movie")).json()["items_changed"] == 30


def test_odd_ids_and_column_names_come_back_exactly(home):
    names, count = ["*", "a.*", "features", "new"], len(ODD_IDS)
    values = [pl.Series(name, [n / 3 for n in range(count)]) for name in names]
    things = pl.DataFrame([pl.Series("item_id", ODD_IDS), *values]).sort("item_id")
    events = pl.DataFrame(
        {"user_id": ODD_IDS, "item_id": ODD_IDS, "timestamp": [n + 0.1 for n in range(count)]}
    )
    columns = tuple(Column(name=name, type="number") for name in names)
    dataset = Dataset(events.select("user_id"), things, events, (), columns)
    store(home, dataset)
    again = store(home, dataset)
    assert (again.items_changed, again.events_added) == (0, 0)
    assert stored(home).items.rows() == things.rows()
    assert_frame_equal(stored(home).events, events)


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_an_export_rebuilds_the_home_elsewhere(first, load, causpref, home, monkeypatch, format):
    with home.database.writing() as connection:
        feedback.record(
            connection,
            [
                feedback.NewEvent(
                    "v",
                    "a",
                    rating=4.0,
                    event="buy",
                    event_id="=e1",
                    slot=2,
                    value=-1.234,
                    recommendation_id="=r",
                )
            ],
        )
        placements.put_placement(connection, "home", {"defaults": {"k": 3}, "rules": []})
        items.write_items(connection, [items.ItemWrite("a", {}, hidden=True)])
        erase_user(connection, "u")
    assert causpref("export", "out", "--format", format, "--json").json()["events"] == 3
    assert causpref("import", "out", "--json").json()["events_added"] == 0
    assert causpref("export", "out").code == 2
    monkeypatch.delenv("CAUSPREF_DATABASE_URL", raising=False)
    monkeypatch.setenv("CAUSPREF_HOME", "second")
    causpref("import", "out", "--json").json()
    assert load(users=USERS).json()["users_erased"] == 1
    causpref("export", "again", "--format", format, "--json").json()
    assert '"home"' in Path("again/placements.json").read_text()
    assert {path.name: path.read_bytes() for path in Path("again").iterdir()} == {
        path.name: path.read_bytes() for path in Path("out").iterdir()
    }


@pytest.mark.parametrize("version", [1, 2])
def test_an_export_in_an_earlier_format_still_imports(load, home, version):
    toml = f"""
        [items]
        file = "items.csv"
        exported = {version}
        columns.value = {{type = "number", role = "filter"}}
        [interactions]
        file = "interactions.csv"
        exported = {version}
    """
    load(
        toml=toml, items='item_id,value\n"\'=a",1.234\n', interactions='user_id,item_id\n"u","\'=a"\n'
    ).json()
    assert (stored(home).items.rows(), stored(home).events.rows()) == ([("=a", 1.234)], [("u", "=a")])


def test_an_id_whose_events_all_weigh_nothing_joins_no_catalogue(load, home):
    def trained_items():
        with home.database.reading() as connection:
            dataset = take_snapshot(connection).dataset
        assert set(dataset.events["item_id"]) <= set(dataset.items["item_id"])
        return dataset.items["item_id"].to_list()

    events = "user_id,item_id,event\nu,a,open\nu,b,impression\nu,banner,impression\nu,cheapest,sort\n"
    load(items=ITEMS + "bare,,,\n", interactions=events + "u,bare,impression\n").json()
    assert trained_items() == ["a", "b", "bare", "c", "cheapest"]
    load(toml="[events]\nsort = 0\nimpression = 0", interactions=events).json()
    assert trained_items() == ["a", "b", "bare", "c"]
    assert stored(home).events.height == 5


def test_an_old_export_does_not_erase_a_user_who_has_returned(first, causpref, home):
    with home.database.writing() as connection:
        erase_user(connection, "u")
    causpref("export", "old", "--json").json()
    with home.database.writing() as connection:
        users.write_users(connection, [users.UserWrite("u", {"age": 32})])
        feedback.record(connection, [feedback.NewEvent("u", "b")])
    causpref("import", "old", "--json").json()
    with home.database.reading() as connection:
        assert users.read_user(connection, "u") == {"user_id": "u", "features": {"age": 32}, "events": 1}
        assert users.erased_among(connection, ["u"]) == set()


def test_a_deleted_item_without_events_stays_deleted_through_an_export(
    first, load, causpref, home, monkeypatch
):
    with home.database.writing() as connection:
        items.delete_item(connection, "c")
    causpref("export", "out", "--json").json()
    monkeypatch.delenv("CAUSPREF_DATABASE_URL", raising=False)
    monkeypatch.setenv("CAUSPREF_HOME", "second")
    causpref("import", "out", "--json").json()
    assert load(items=ITEMS).json()["items_deleted"] == 1


def test_imports_at_the_same_time_store_each_event_once(home, market):
    with ThreadPoolExecutor(2) as pool:
        added = list(pool.map(lambda _: store(home, market).events_added, range(2)))
    assert sorted(added) == [0, market.events.height]


def test_the_items_file_hides_an_item_and_shows_it_again(first, load, home):
    load(items="item_id,is_hidden\na,true\nb,true\n")
    load(items="item_id,is_hidden\na,false\nb,\n")
    assert [item(home, item_id)["hidden"] for item_id in "abc"] == [False, True, False]


def test_a_description_once_set_aside_can_become_text(load, home):
    table, section = (
        "item_id,about\na,A mug that keeps tea warm for hours\nb,A jug\n",
        "[items.columns.about]\n",
    )
    load(items=table, interactions=EVENTS, toml=section + 'type = "category"\nrole = "ignore"')
    load(items=table, toml=section + 'type = "text"\nrole = "feature"')
    assert stored(home).item_columns == (Column(name="about", type="text"),)
