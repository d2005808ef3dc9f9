"""When a user chooses each of their items again."""

import numpy as np
import pytest

from causpref.scoring.terms.habits import same_hour, seconds_in_visit, steps_from_latest, visit_shares

HOUR, DAY, NAN = 3600, 86_400, np.nan
# Yesterday the user went 0, 1, 0, 2. Today, at the same hour, they have gone 1, 0.
ITEMS = np.array([0, 1, 0, 2, 1, 0])
TIMES = np.array([0, 10, 20, 30, DAY, DAY + 10], float)


def test_a_visit_counts_an_item_once_and_the_latest_visit_counts_most():
    assert visit_shares(ITEMS, TIMES, 4, 9 * DAY) == pytest.approx([1, 1, 0.85 / 1.85, 0])


def test_a_click_without_a_time_does_not_bring_an_old_visit_into_the_present_one():
    items, times = np.array([0, 1, 2]), np.array([0, 10, NAN])
    assert visit_shares(items, times, 3, 30 * DAY) == pytest.approx([0.85 / 1.85, 0.85 / 1.85, 1 / 1.85])
    assert np.isnan(seconds_in_visit(items, times, 3, 30 * DAY)).all()
    np.testing.assert_equal(seconds_in_visit(items, times, 3, 15), [15, 5, NAN])


def test_only_earlier_days_say_at_what_hour_an_item_is_chosen():
    assert same_hour(ITEMS, TIMES, 4, DAY + 20) == pytest.approx([1, 1, 1, NAN], abs=1e-3, nan_ok=True)
    assert (same_hour(ITEMS, TIMES, 3, DAY + 12 * HOUR) < 0.01).all()
    assert np.isnan(same_hour(ITEMS[:4], TIMES[:4], 3, HOUR)).all()


def test_seconds_and_steps_count_only_while_a_visit_is_under_way():
    np.testing.assert_equal(seconds_in_visit(ITEMS, TIMES, 3, DAY + 15), [5, 15, NAN])
    np.testing.assert_equal(steps_from_latest(ITEMS, TIMES, 3, DAY + 15), [NAN, 1, 1])
    for signal in (seconds_in_visit, steps_from_latest):
        assert np.isnan(signal(ITEMS, TIMES, 3, DAY + HOUR)).all()
        assert np.isnan(signal(ITEMS[:0], TIMES[:0], 3, DAY)).all()
