import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import settings as trials
from hypothesis import strategies as st
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from causpref.errors import DataError
from causpref_service.home import open_home
from causpref_service.storage import feedback, items
from causpref_service.storage.database import Database
from causpref_service.storage.erasure import erase_user
from causpref_service.storage.migrate import HEAD, migrate
from causpref_service.storage.ordering import in_order, sort_keys
from causpref_service.storage.profiles import load_profiles
from causpref_service.storage.snapshot import take_snapshot
from causpref_service.storage.state import read_counters
from causpref_service.storage.tables import metadata
from causpref_service.storage.watermark import last_event_id, read_progress
from tests.service.calls import stored

MOMENT = st.none() | st.integers(0, 4).map(float)


def watermark(database):
    with database.reading() as connection:
        return read_progress(connection).watermark


def test_the_migrations_build_the_declared_schema(home):
    with home.database.reading() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == HEAD
        assert compare_metadata(context, metadata) == []


def test_a_newer_database_is_refused_by_name(home, settings):
    with home.database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(DataError, match=r"9999.*Upgrade"), open_home(settings):
        pass


def test_another_programs_database_is_left_alone(database_url, tmp_path):
    database = Database(database_url or tmp_path / "theirs.db")
    with database.writing() as connection:
        connection.execute(text("CREATE TABLE users (name TEXT)"))
    with pytest.raises(DataError, match="of its own"):
        migrate(database)
    database.close()


def test_a_follower_misses_no_item_however_writes_interleave(home):
    def write(number):
        with home.database.writing() as connection:
            items.write_items(connection, [items.ItemWrite(f"i{number}", {"n": number})])

    seen, revision = set(), 0
    with ThreadPoolExecutor(4) as pool:
        writes, finished = [pool.submit(write, number) for number in range(40)], False
        while not finished:
            finished = all(future.done() for future in writes)
            with home.database.reading() as connection:
                seen |= items.changes_since(connection, revision).keys()
                revision = read_counters(connection)["data"]
    assert len(seen) == 40


def test_feedback_in_flight_does_not_outlive_an_erasure(home):
    def erase():
        with home.database.writing() as connection:
            erase_user(connection, "u")

    eraser = threading.Thread(target=erase)
    with home.database.writing() as connection:
        feedback.record(connection, [feedback.NewEvent("u", "a")])
        eraser.start()
        eraser.join(0.2)
    eraser.join()
    assert stored(home).events.is_empty() and stored(home).users.is_empty()


def test_a_history_is_in_the_order_it_happened_not_the_order_it_came(home):
    batch = [
        feedback.NewEvent("u", "now"),
        feedback.NewEvent("u", "later", 2.0),
        feedback.NewEvent("u", "first", 1.0),
    ]
    with home.database.writing() as connection:
        feedback.record(connection, batch)
    dataset = stored(home)
    history = load_profiles(home.database, ["u"])["u"].history
    assert [event.item_id for event in history] == ["first", "later", "now"]
    assert dataset.events["item_id"].to_list() == ["first", "later", "now"]


def test_a_row_that_the_database_refuses_takes_the_rows_before_it_along(home):
    with pytest.raises(IntegrityError), home.database.writing() as connection:
        feedback.record(connection, [feedback.NewEvent("u", "a"), feedback.NewEvent("u", None)])
    with home.database.reading() as connection:
        assert last_event_id(connection) == 0


def test_a_snapshot_can_be_repeated_although_feedback_has_come(home):
    with home.database.writing() as connection:
        feedback.record(connection, [feedback.NewEvent("u", "a")])
        before = take_snapshot(connection)
        feedback.record(connection, [feedback.NewEvent("newcomer", "b")])
        again = take_snapshot(connection, up_to=before.last_event).dataset
    assert (again.users.rows(), again.items.rows()) == ([("u",)], [("a",)])
    assert again.events.equals(before.dataset.events)


@trials(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("uv"), MOMENT, MOMENT), max_size=12))
def test_serving_and_training_order_events_alike(rows):
    schema = {"user_id": pl.String, "timestamp": pl.Float64, "position": pl.Float64}
    events = pl.DataFrame(rows, schema=schema, orient="row").with_row_index()
    theirs = events.filter(user_id="u")
    keys, _ = sort_keys(theirs.select("timestamp", "position").rows())
    order = sorted(range(len(keys)), key=keys.__getitem__)
    assert in_order(events).filter(user_id="u")["index"].to_list() == [theirs["index"][n] for n in order]


def test_the_watermark_waits_for_an_event_that_commits_after_a_later_one(postgresql_url):
    database = Database(postgresql_url)
    migrate(database)
    with database.writing() as slow:
        feedback.record(slow, [feedback.NewEvent("slow", "a")])
        with database.writing() as quick:
            feedback.record(quick, [feedback.NewEvent("quick", "a")])
            assert last_event_id(quick) == 2
        assert watermark(database) == 0
    assert watermark(database) == 2
    database.close()
