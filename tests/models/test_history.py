"""How a history reads impressions, and likings that were taken back."""

from typing import get_args

from causpref.data.dataset import Default, PositiveRule
from causpref.data.history import MOST_IMPRESSIONS, History
from causpref.query import Event

RULE = PositiveRule(defaults=get_args(Default))


def history_of(*events):
    """Each event is an item's number and a name. Only items under 100 are in the catalogue."""
    entries = [Event(str(item), float(time), name) for time, (item, name) in enumerate(events)]
    return History.of(entries, RULE, lambda ids: [int(item) if int(item) < 100 else None for item in ids])


def test_showings_are_counted_since_the_last_liking_and_are_no_part_of_the_events():
    shown = [(item, "impression") for item in (1, 2, 3, 100)]
    history = history_of(*shown, (2, "click"), *shown, (3, "click"))
    assert (history.rows.tolist(), history.timestamps.tolist(), history.length) == ([2, 3], [4, 9], 2)
    assert list(zip(*history.showings, strict=True)) == [(1, 2, 5), (2, 1, 6)]
    assert set(history.left_out(exclude_seen=True, fatigue=True)) == {"2", "3"}
    assert set(history.left_out(exclude_seen=True, fatigue=False)) == {"1", "2", "3", "100"}
    assert not history.left_out(exclude_seen=False, fatigue=False)


def test_only_the_latest_impressions_are_remembered_and_they_push_out_no_liking():
    history = history_of((1, "click"), (2, "impression"), *[(3, "impression")] * (MOST_IMPRESSIONS + 5))
    assert (history.liked(1), history.shown) == ([1], ["3"])
    assert history.showings.counts.tolist() == [MOST_IMPRESSIONS]


def test_taking_back_undoes_earlier_likings_of_that_kind_and_rejects_nothing():
    history = history_of(
        *[(1, "like"), (1, "purchase"), (1, "unlike")],
        *[(2, "add_to_wishlist"), (2, "remove_from_wishlist")],
        *[(3, "like"), (3, "unlike"), (3, "like")],
        (4, "dislike"),
    )
    assert (history.rows.tolist(), history.timestamps.tolist()) == ([1, 3, 4], [1, 7, 8])
    assert history.rejected == ["4"]
