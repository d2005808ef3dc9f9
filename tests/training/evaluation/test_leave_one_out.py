import polars as pl
import pytest

from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref_training.evaluation.leave_one_out import LeaveOneOutSplit


def split_of(**sequences):
    """Each letter is an item, and a capital is a dislike of it."""
    rows = [
        (user, item.lower(), "dislike" if item.isupper() else "buy")
        for user, items in sequences.items()
        for item in items
    ]
    events = pl.DataFrame(rows, ["user_id", "item_id", "event"], orient="row")
    return LeaveOneOutSplit.of(
        Dataset(events.select("user_id").unique(), events.select("item_id").unique(), events)
    )


def test_the_last_event_is_the_test_and_the_one_before_it_is_never_trained_on():
    split = split_of(ann="abXcYd", bob="be", cy="f", di="Z")
    assert split.training.events.select("user_id", "item_id").rows() == [
        ("ann", "a"),
        ("ann", "b"),
        ("ann", "x"),
        ("di", "z"),
    ]
    assert (split.histories, split.targets) == ([["a", "b", "c"], ["b"], []], ["d", "e", "f"])
    assert split.training.items.height == 9


def test_popularity_counts_training_events_and_leaves_out_the_earlier_items():
    split = split_of(ann="cbdc", bob="cde", cy="da")
    lists = list(split.popularity_lists(3))
    assert lists == [["a", "e"], ["b", "a", "e"], ["c", "b", "a"]]
    assert split.ndcg(lists, 3) == [0, 0.5, 0.5]


def test_histories_that_leave_nothing_to_train_on_are_refused():
    with pytest.raises(DataError, match="three or more positive events"):
        split_of(ann="ab", bob="c")
