"""Experiments on a placement's settings, holdouts, and what each arm's users did."""

import itertools
import time

import pytest
from sqlalchemy import insert

from causpref.data.dataset import PositiveRule
from causpref_service.results.conversions import expire
from causpref_service.results.experiments import read_experiment
from causpref_service.results.ids import DAY
from causpref_service.storage import experiments
from causpref_service.storage.experiments import Assignment, Enrolment
from causpref_service.storage.tables import events
from causpref_service.transfer import add_checkpoint
from tests.service.calls import STRONG, do, post, problem, run_job, top

VISITORS = [f"visitor{n}" for n in range(30)]
SQLITE = pytest.mark.parametrize("database_url", [None])


def report(client):
    return client.get("/experiments/1").json()


def outcomes(client):
    return [(arm["active"], arm["value"]) for arm in report(client)["arms"]]


def one_of_each_arm(client):
    replies = {user: post(client, "/recommend", user_id=user, k=1) for user in VISITORS}
    by_arm = {reply.get("holdout", False): user for user, reply in replies.items()}
    return by_arm[False], by_arm[True]


def send(client, user, **fields):
    return post(client, "/feedback", events=[{"user_id": user, "item_id": "r1", **fields}])


def arranged(home, rule, users, rows):
    """A holdout whose users, each with their arm, had their first list at the time 100."""
    details = {"control": 1, "treatment": 1, "placement": None, "settings": None}
    stored = do(home, experiments.add_experiment, "holdout", 0.5, rule, **details)
    enrolled = {Assignment(stored.id, n, arm): Enrolment(user, 100) for n, (user, arm) in enumerate(users)}
    do(home, experiments.enrol, enrolled, converted=False)
    do(home, lambda connection: connection.execute(insert(events).values(item_id="r1", timestamp=200), rows))
    return do(home, read_experiment, str(stored.id))


@SQLITE
def test_treated_users_get_the_other_settings_in_that_placement_alone(client, replica):
    client.put("/placements/home", json={"defaults": {"k": 2}})
    started = post(client, "/experiments", placement="home", settings={"defaults": {"k": 5}}, share=0.5)
    assert (started["version"], started["settings"]) == (None, {"defaults": {"k": 5}, "rules": []})
    assert len(top(client, user_id="elsewhere", placement="cart")) == 10
    assert len(top(client, placement="home")) == 2
    lengths, same_elsewhere = (
        [len(top(each, user_id=user, placement="home")) for user in VISITORS] for each in (client, replica())
    )
    assert lengths == same_elsewhere and set(lengths) == {2, 5}
    treated = VISITORS[lengths.index(5)]
    listed = post(client, "/similar", item_id="r2", user_id=treated, placement="home")
    send(client, treated, recommendation_id=listed["recommendation_id"])
    arms = [(arm["users"], arm["converted"]) for arm in report(client)["arms"]]
    assert arms == [(lengths.count(2), 0), (lengths.count(5), 1)]
    post(client, "/experiments/1/stop")
    assert len(top(client, user_id=treated, placement="home")) == 2


@SQLITE
def test_a_held_out_user_gets_no_list_and_credits_none(client):
    post(client, "/experiments", holdout=True, share=0.5)
    _, held_out = one_of_each_arm(client)
    for path, body in (("/recommend", {"placement": "any"}), ("/similar", {"item_id": "r1"})):
        reply = post(client, path, user_id=held_out, **body)
        assert (reply["items"], reply["holdout"], reply.get("next_cursor")) == ([], True, None)
        receipt = send(client, held_out, recommendation_id=reply["recommendation_id"], value=5)
        assert (receipt["converted"], receipt["unknown_recommendations"]) == (0, 0)
    (row,) = client.get("/conversions").json()["conversions"]
    assert (row["served"], row["value"]) == (report(client)["arms"][0]["users"], 0)
    assert outcomes(client) == [(0, 0), (1, 10)]
    post(client, "/experiments/1/stop")
    post(client, "/experiments", holdout=True, placement="home", share=0.999)
    assert all(top(client, user_id=user, placement="cart") for user in VISITORS[:3])


def test_an_arm_counts_each_purchase_and_refund_once_from_the_first_list_to_the_stop(client, stocked):
    post(client, "/experiments", holdout=True, share=0.5)
    post(client, "/feedback", events=[{"user_id": user, "item_id": "r1", "value": 1000} for user in VISITORS])
    shown, held_out = one_of_each_arm(client)
    assert outcomes(client) == [(0, 0), (0, 0)]
    send(client, shown, event="purchase", value=30.1)
    send(client, shown, event="refund", value=-10)
    send(client, held_out, event="impression", value=500)
    assert outcomes(client) == [(1, 20.1), (0, 0)]
    send(client, held_out, value=7, timestamp=int(time.time()))
    assert outcomes(client) == [(1, 20.1), (1, 7)]

    earlier, later = sorted((shown, held_out), key=VISITORS.index)
    post(client, "/users/merge", **{"from": earlier, "into": later})
    merged = [(1, 27.1), (0, 0)] if earlier == shown else [(0, 0), (1, 27.1)]
    post(client, "/experiments/1/stop")
    send(client, later, value=1000)
    assert outcomes(client) == merged
    stopped = report(client)
    expire(stocked.database, stocked.settings, time.time() + 9 * DAY)
    assert report(client) == stopped


def test_the_database_and_the_rule_agree_on_what_is_positive(home):
    numbers = (None, -1, 0, 0.5, 4)
    kinds = list(itertools.product((None, "buy", "view", "impression", "dislike"), numbers, numbers))
    rules = (
        PositiveRule(),
        PositiveRule(
            defaults=("neutral_names", "zero_rating", "weights", "negative_ratings", "negative_names")
        ),
        PositiveRule(min_rating=4, positive_events=("buy",), defaults=()),
    )
    for number, rule in enumerate(rules):
        users = [f"{number} {n}" for n in range(len(kinds))]
        rows = [
            {"user_id": user, "event": event, "rating": rating, "weight": weight}
            for user, (event, rating, weight) in zip(users, kinds, strict=True)
        ]
        accepted = [rule.accepts(rating, event, weight) for event, rating, weight in kinds]
        arms = arranged(home, rule, zip(users, accepted, strict=True), rows)["arms"]
        assert [arm["active"] for arm in arms] == [0, sum(accepted)]


@SQLITE
def test_a_holdouts_verdict_goes_by_money_or_without_any_by_active_users(home):
    users = [(f"u{n}", n % 2 == 1) for n in range(800)]
    clicks = [{"user_id": user} for user, held_out in users[:400] if not held_out]
    by_activity = arranged(home, PositiveRule(), users, clicks)
    assert (by_activity["verdict"], by_activity["lift"]["estimate"]) == ("worse", -1)
    orders = [{"user_id": user, "value": 20} for user, held_out in users[:200] if held_out]
    by_money = arranged(home, PositiveRule(), users + users[:100], orders)
    assert (by_money["verdict"], by_money["lift"]["estimate"]) == ("better", -0.5)
    assert by_money["value_lift"]["estimate"] == pytest.approx(2000 / 450)
    assert [warning["code"] for warning in by_money["warnings"]] == ["users_changed_arms"]


@SQLITE
def test_a_holdout_outlasts_retraining_promotion_and_rollback(client, stocked, checkpoint, training):
    post(client, "/experiments", holdout=True, share=0.5)
    training(STRONG)
    assert run_job(stocked).outcome["promoted"]
    add_checkpoint(stocked, checkpoint)
    post(client, "/models/3/promote")
    post(client, "/models/rollback")
    assert report(client)["status"] == "running" and client.get("/models").json()["experiment"] is None
    assert "one runs at a time" in problem(client.post("/experiments", json={"version": 3}), 409)["detail"]


@SQLITE
def test_an_experiment_takes_exactly_one_treatment(client, at_home, tmp_path):
    for field, body in (
        ("version", {}),
        ("version", {"version": 2, "holdout": True}),
        ("placement", {"version": 2, "placement": "home"}),
        ("placement", {"settings": {}}),
        ("settings", {"placement": "home"}),
        (
            "settings.defaults.max_per.x",
            {"placement": "home", "settings": {"defaults": {"max_per": {"x": 1}}}},
        ),
    ):
        assert problem(client.post("/experiments", json=body), 422)["field"] == field
    (tmp_path / "other.json").write_text('{"defaults": {"k": 5}}')
    assert at_home("experiments", "start", "--placement", "home", "--settings", "other.json").code == 0
    at_home("experiments", "stop")
    assert "10% of users no lists" in at_home("experiments", "start", "--holdout").out
    assert "other settings in 'home'" in at_home("experiments", "list").out
