"""From a list's id, through feedback, to rates."""

import time
from contextlib import contextmanager

import pytest
from sqlalchemy import func, select

from benchmarks.fault_drill.servers import wait_for
from causpref_service.errors import UnavailableError
from causpref_service.results import counter
from causpref_service.results.conversions import expire, recent_conversions
from causpref_service.results.ids import DAY, Signer, id_prefix
from causpref_service.storage.experiments import Assignment
from causpref_service.storage.tables import converted_lists
from tests.service.calls import post, problem

pytestmark = pytest.mark.usefixtures("one_day")


def listed(client, **query):
    return post(client, "/recommend", **query)["recommendation_id"]


def react(client, *ids, **fields):
    events = [{"user_id": "ann", "item_id": "r1", "recommendation_id": each, **fields} for each in ids]
    return post(client, "/feedback", events=events)


def counts(report):
    return {row["placement"]: (row["served"], row["converted"]) for row in report["conversions"]}


def rates(client):
    return counts(client.get("/conversions").json())


def test_a_list_converts_once_whichever_replicas_serve_it_and_hear_of_it(client, replica):
    other, odd = replica(), 'é."\n<b>'
    home = [listed(each, placement="home") for each in (client, other, other, client)]
    assert react(other, home[0], home[0], home[1])["converted"] == 2
    assert react(client, home[1], listed(client), listed(other, placement=odd))["converted"] == 2
    wait_for(
        lambda: rates(client) == rates(other) == {"home": (4, 2), None: (1, 1), odd: (1, 1)}, "counts", 10
    )
    row = client.get("/conversions").json()["conversions"][1]
    assert (row["day"], row["version"], row["rate"]) == (time.strftime("%F", time.gmtime()), "1", 0.5)
    scraped = other.get("/metrics").text
    for name in ("served", "converted"):
        assert f'causpref_lists_{name}_total{{placement="home",version="1"}} 2.0' in scraped


def test_only_a_new_positive_event_with_a_valid_id_converts(client, replica):
    valid = listed(client)
    trial = client.post("/recommend", json={}, headers={"X-Request-ID": "trial-1"}).json()[
        "recommendation_id"
    ]
    receipt = react(client, "", "é", trial, valid[:-1], "x" + valid)
    assert (receipt["accepted"], receipt["unknown_recommendations"]) == (5, 5)
    assert react(replica(conversion_window_days=1e-9), valid)["unknown_recommendations"] == 1
    react(client, valid, event="dislike")
    react(client, valid, event="impression", event_id="once")
    react(client, valid, event_id="once")
    client.delete("/users/gone")
    react(client, valid, user_id="gone")
    assert rates(client) == {None: (1, 0)}
    assert react(client, valid)["converted"] == 1


def test_a_list_is_credited_with_the_money_of_its_own_items_less_refunds(client, stocked):
    reply = post(client, "/recommend", placement="home", candidates=["r1", "r2"])
    home, similar = (
        reply["recommendation_id"],
        post(client, "/similar", item_id="r1", k=1, placement="product"),
    )
    for _ in range(2):
        react(client, home, value=19.99, event_id="order")
    react(client, home, item_id="r2", value=0.1)
    react(client, home, item_id="r3", value=500)
    react(client, home, event="refund", value=-5)
    substitute = similar["items"][0]["item_id"]
    react(client, similar["recommendation_id"], item_id=substitute, event="refund", value=-2)
    longest = post(client, "/recommend", k=1000)
    react(client, longest["recommendation_id"], item_id=longest["items"][-1]["item_id"], value=3)
    for days in (0, 10):
        expire(stocked.database, stocked.settings, time.time() + days * DAY)
        rows = client.get("/conversions").json()["conversions"]
        credited = {row["placement"]: (row["converted"], row["value"]) for row in rows}
        assert credited == {"home": (1, 15.09), "product": (0, -2), None: (1, 3)}


def test_an_id_of_the_earlier_release_still_converts_and_holds_no_item():
    issued = "WyI3IiwiaG9tZSJd.69780.796ff593c9c30..be0214dd6172966c0424"
    served = Signer(b"one").read(issued)
    assert served.group == (5, "7", "home") and not served.holds("r1")


def test_an_id_changed_anywhere_or_signed_elsewhere_is_not_read():
    signer, assignment = Signer(b"one"), Assignment(3, 2**62, True)
    issued = signer.issue(id_prefix("7", "home"), 5 * DAY, assignment, ["r1", "é"])
    read = signer.read(issued)
    assert (read.group, read.assignment) == ((5, "7", "home"), assignment)
    assert [read.holds(item) for item in ("r1", "é", "r2")] == [True, True, False]
    for place, character in enumerate(issued):
        assert signer.read(issued[:place] + "01"[character == "0"] + issued[place + 1 :]) is None
    assert Signer(b"two").read(issued) is None


def test_a_lost_answer_counts_nothing_twice_and_a_stop_loses_nothing(home, monkeypatch):
    monkeypatch.setattr(counter, "TICK_SECONDS", 3600)
    writing = home.database.writing

    @contextmanager
    def unanswered():
        with writing() as connection:
            yield connection
        raise UnavailableError

    with counter.counting(home.settings, home.database, lambda *_: None) as lists:
        lists.count("1", "home", ["r1"])
        with monkeypatch.context() as patch, pytest.raises(UnavailableError):
            patch.setattr(home.database, "writing", unanswered)
            lists.flush()
        lists.count("1", "home", ["r1"])
    with home.database.reading() as connection:
        assert counts(recent_conversions(connection, 2)) == {"home": (2, 0)}


def test_old_lists_are_reduced_to_counts_and_then_forgotten(client, stocked):
    react(client, listed(client), listed(client))
    listed(client)
    for days, kept, rows in ((6, {None: (3, 2)}, 2), (10, {None: (3, 2)}, 0), (11, {None: (3, 2)}, 0)):
        expire(stocked.database, stocked.settings, time.time() + days * DAY)
        with stocked.database.reading() as connection:
            assert connection.scalar(select(func.count()).select_from(converted_lists)) == rows
        assert rates(client) == kept
    expire(stocked.database, stocked.settings, time.time() + 402 * DAY)
    assert rates(client) == {}


@pytest.mark.parametrize("database_url", [None])
def test_placements_are_limited_in_length_and_in_number(client, monkeypatch):
    monkeypatch.setattr(counter, "MOST_PLACEMENTS", 2)
    for wrong in ("x" * 101, "a\0", 5):
        assert problem(client.post("/recommend", json={"placement": wrong}), 422)["field"] == "placement"
    react(client, [listed(client, placement=name) for name in "abcad"][-1])
    assert rates(client) == {"a": (2, 0), "b": (1, 0), "(other)": (2, 1)}
