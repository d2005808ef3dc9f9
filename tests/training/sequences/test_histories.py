import numpy as np
import polars as pl

from causpref.data.dataset import Dataset, PositiveRule
from causpref_training.sequences.histories import Histories, history_starts

# Four users: [3, 1, 3, 2], none, [0], [2, 0, 1]
HISTORIES = Histories(np.array([0, 4, 4, 5, 8]), np.array([3, 1, 3, 2, 0, 2, 0, 1]), 4)


def test_a_data_sets_positive_events_keep_their_order_and_repeats():
    events = {"user_id": list("babbb"), "item_id": list("xyyxx"), "rating": [5.0, 5, 1, None, 4]}
    users, items = pl.DataFrame({"user_id": list("bac")}), pl.DataFrame({"item_id": list("yx")})
    histories = Histories.of(Dataset(users, items, pl.DataFrame(events), rule=PositiveRule(min_rating=4)))
    assert (histories.indptr.tolist(), histories.items.tolist()) == ([0, 3, 4, 4], [1, 1, 1, 0])


def test_packed_windows_hold_every_event_with_a_successor_and_never_join_users():
    for seed, window in enumerate([1, 2, 5, 16]):
        windows = HISTORIES.packed_windows(window, np.random.default_rng(seed))
        assert set(windows.ravel()) == {0, 1, 2, 5, 6}
        assert windows.size < HISTORIES.transitions + window
        changes_user = np.diff(HISTORIES.users_of(windows), axis=1) != 0
        assert history_starts(windows)[:, 1:][changes_user].all()


def test_the_window_before_an_event_stays_within_its_user():
    windows = HISTORIES.windows_before(np.array([3, 7]), 3)
    assert windows.tolist() == [[0, 1, 2], [5, 5, 6]]
    assert history_starts(windows).tolist() == [[True, False, False], [True, True, False]]


def test_an_item_is_seen_only_after_the_same_user_met_it():
    seen = HISTORIES.seen_before(np.array([0, 1, 2, 3, 5, 7]), np.arange(4))
    assert [np.flatnonzero(row).tolist() for row in seen] == [[], [3], [1, 3], [1, 3], [], [0, 2]]


def test_a_stray_repeat_does_not_make_data_repetitive():
    assert HISTORIES.repeats
    assert not Histories(np.array([0, 201]), np.r_[np.arange(200), 7], 200).repeats
