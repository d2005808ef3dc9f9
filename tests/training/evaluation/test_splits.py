from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from causpref.data.dataset import PositiveRule
from causpref.errors import DataError
from causpref_training.evaluation.conditions import SPLITS, ShiftCondition, parse_conditions
from causpref_training.evaluation.events import Events
from causpref_training.evaluation.shifts import make_shift
from causpref_training.evaluation.splits import TEST, TRAINING, UNUSED, VALIDATION, make_split
from causpref_training.evaluation.task import Task

BIASES = ("user-feature", "item-feature", "user-degree", "item-degree")


def parts_of(events, shift, split="inductive", seed=0, **options):
    return make_split(events, ShiftCondition(shift, split, **options), seed).parts


def share_known(rows, parts):
    return np.isin(rows[parts == TEST], rows[parts <= VALIDATION]).mean()


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("shift", ["none", *BIASES])
def test_parts_are_eight_to_one_to_two(events, shift, split):
    training, validation, test = np.bincount(parts_of(events, shift, split))[:3]
    assert 8 * validation / training == pytest.approx(1, abs=0.2)
    assert 8 * test / training == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("shift", ["none", *BIASES, "time"])
def test_the_kind_of_split_decides_who_is_new(events, shift):
    known = {
        split: tuple(share_known(rows, parts) for rows in (events.users, events.items))
        for split in SPLITS[: 2 if shift == "time" else 4]
        for parts in [parts_of(events, shift, split)]
    }
    assert known["inductive"][0] == 0
    assert known["transductive"] == (1, 1)
    if shift != "time":
        assert known["all-new"] == (0, 0)
        assert all(0.05 < share < 0.95 for share in known["mixed"])


@pytest.mark.parametrize("split", SPLITS)
def test_validation_users_are_in_no_other_part(events, split):
    parts = parts_of(events, "item-feature", split)
    assert not set(events.users[parts == VALIDATION]) & set(
        events.users[(parts == TRAINING) | (parts == TEST)]
    )


@pytest.mark.parametrize("ratio", [0.7, 0.9])
@pytest.mark.parametrize("shift", BIASES)
def test_the_groups_are_mixed_at_the_chosen_ratio(events, shift, ratio):
    second = make_shift(events, ShiftCondition(shift, ratio=ratio), np.random.default_rng(0)).second
    parts = parts_of(events, shift, ratio=ratio)
    in_training = second.mean() if shift.endswith("degree") else 1 - ratio
    assert second[parts == TRAINING].mean() == pytest.approx(in_training, abs=0.02)
    assert second[parts == TEST].mean() == pytest.approx(ratio, abs=0.02)


def test_a_feature_shift_moves_the_features_and_a_degree_shift_lowers_the_degree(events):
    def gap(values, shift):
        parts = parts_of(events, shift)
        return (values[parts == TEST].mean() - values[parts == TRAINING].mean()) / values.std()

    spend = events.dataset.users["dining_spend"].to_numpy()[events.users]
    assert abs(gap(spend, "none")) < 0.2 < 0.6 < abs(gap(spend, "user-feature"))
    for side in ("user", "item"):
        assert gap(np.bincount(events.rows(side))[events.rows(side)], f"{side}-degree") < -0.6


def test_a_sweep_keeps_its_test_and_its_size_while_training_turns_over(events):
    points = parse_conditions(["sweep"])
    second = make_shift(events, points[0], np.random.default_rng(0)).second
    splits = [make_split(events, point, 0).parts for point in points]
    assert [point.name for point in points] == ["sweep 2:8", "sweep 4:6", "sweep 6:4", "sweep 8:2"]
    assert [second[p == TRAINING].mean() for p in splits] == pytest.approx([0.8, 0.6, 0.4, 0.2], abs=0.01)
    for parts in splits:
        assert np.array_equal(parts == TEST, splits[0] == TEST)
        assert (parts == TRAINING).sum() == pytest.approx((splits[0] == TRAINING).sum(), rel=0.01)


@pytest.mark.parametrize(
    ("region", "side"),
    [("phone", "user"), ("phone=C", "user"), ("age", "user"), ("age=30", "user"), ("item.cuisine", "item")],
)
def test_a_region_shares_no_value_with_training(events, region, side):
    parts = parts_of(events, "region", region=region)
    values = events.table(side)[region.split("=")[0].removeprefix("item.")].to_numpy()[events.rows(side)]
    assert not set(values[parts == TEST]) & set(values[parts <= VALIDATION])
    if region == "phone=C":
        assert (parts <= VALIDATION).mean() > 0.85  # a small region does not shrink training
        assert set(values[parts == TEST]) == {"c"}


@pytest.mark.parametrize("split", ["inductive", "transductive", "mixed"])
def test_a_cut_in_time_tests_only_on_the_future(events, split):
    parts, times = parts_of(events, "time", split), events.dataset.events["timestamp"].to_numpy()
    assert times[parts <= VALIDATION].max() < times[parts == TEST].min()


def test_a_seed_fixes_the_split_whatever_the_order_of_the_tables(events):
    data = events.dataset
    reversed_ = Events.of(replace(data, users=data.users.reverse(), items=data.items.reverse()))
    assert np.array_equal(parts_of(events, "user-feature"), parts_of(reversed_, "user-feature"))
    assert not np.array_equal(parts_of(events, "user-feature"), parts_of(events, "user-feature", seed=1))


@pytest.mark.parametrize(("share", "repeats_are_answers"), [(0.009, False), (1, True)])
def test_a_repeat_of_a_training_event_is_an_answer_only_where_repeats_are_common(
    events, share, repeats_are_answers
):
    once = events.dataset.events.unique(["user_id", "item_id"], maintain_order=True)
    again = Events.of(replace(events.dataset, events=pl.concat([once, once.sample(fraction=share, seed=0)])))
    exam = Task.of(again, make_split(again, ShiftCondition("none", "transductive"), 0), 0).test
    repeated = [answer & set(past) for answer, past in zip(exam.answers, exam.queries.histories, strict=True)]
    assert all(exam.queries.histories) and any(repeated) == repeats_are_answers


def test_only_positive_events_are_split(events):
    rated = events.dataset.events.with_columns(rating=np.arange(len(events)) % 2 * 5.0)
    liked = Events.of(replace(events.dataset, events=rated, rule=PositiveRule(min_rating=4)))
    assert (parts_of(liked, "none") != UNUSED).sum() == pytest.approx(len(events) / 2, rel=0.02)
    with pytest.raises(DataError, match="no positive events"):
        Events.of(replace(events.dataset, events=rated, rule=PositiveRule(min_rating=6)))


@pytest.mark.parametrize(
    ("condition", "change", "message"),
    [
        (ShiftCondition("region", region="phon"), None, "Did you mean 'phone'"),
        (ShiftCondition("region", region="phone=z"), None, "No event has phone = 'z'"),
        (ShiftCondition("region", "transductive", region="phone"), None, "cannot be transductive"),
        (ShiftCondition("time"), lambda d: {"events": d.events.drop("timestamp")}, "needs a timestamp"),
        (ShiftCondition("user-feature"), lambda d: {"user_columns": ()}, "needs a user feature"),
        (
            ShiftCondition("user-degree"),
            lambda d: {"events": d.events.unique("user_id")},
            "more and fewer events",
        ),
        (ShiftCondition("none"), lambda d: {"events": d.events.head(100)}, "5 are needed"),
    ],
)
def test_a_shift_that_the_data_cannot_give_is_refused(events, condition, change, message):
    events = Events.of(replace(events.dataset, **change(events.dataset))) if change else events
    with pytest.raises(DataError, match=message):
        make_split(events, condition, 0)


def test_where_users_choose_items_again_a_repeat_is_a_target_and_is_not_excluded(events):
    table = events.dataset.events
    twice = Events.of(replace(events.dataset, events=pl.concat([table, table])))
    for log, has_repeats in ((events, False), (twice, True)):
        test = Task.of(log, make_split(log, ShiftCondition("none", "transductive"), 0), 0).test
        pairs = zip(test.answers, test.queries.histories, strict=True)
        assert any(answer & set(history) for answer, history in pairs) == has_repeats
        assert test.queries.exclude_seen != has_repeats
