"""The reasons that a shopper is shown."""

import pytest

from causpref.retrieval.catalogue import ItemChange
from causpref_training.data.simulation import EXAMPLE_FEATURES as USER


def reason_of_first(recommender, *features, **query):
    return recommender.recommend(*features, reasons=True, **query)["items"][0]["reason"]


def test_for_a_stranger_the_first_item_leads_because_it_is_popular(recommender):
    (first,) = recommender.recommend(k=1, reasons=True)["items"]
    assert first["reason"] == {"kind": "popular", "text": "A popular choice"}
    opening = recommender.explain(first["item_id"])["summary"].partition(":")[0]
    assert opening.endswith("because it is popular")


def test_popularity_is_the_reason_only_while_it_lifts_the_item_more_than_any_parent(recommender):
    (first,) = recommender.recommend(k=1)["items"]
    for amount, kind in ((0.1, "popular"), (20, "boost")):
        asked = {"boost": [{"filter": {"item_id": {"eq": first["item_id"]}}, "by": amount}]}
        why = recommender.explain(first["item_id"], reasons=True, **asked)
        assert why["reason"] == reason_of_first(recommender, **asked)
        assert why["reason"]["kind"] == kind
        assert ("mostly because it is popular" in why["summary"]) == (kind == "popular")


def test_what_lifts_every_item_alike_is_no_reason(recommender):
    boost = [{"filter": {"item_id": {"not_in": ["nothing"]}}, "by": 20}]
    assert reason_of_first(recommender, boost=boost)["kind"] == "popular"


def test_an_unpopular_item_is_not_called_popular(recommender):
    middling = recommender.recommend(k=200, reasons=True)["items"][60]
    assert middling["reason"]["text"] == "You may also like"
    assert "popular" not in recommender.explain(middling["item_id"])["summary"]


def test_no_reason_names_a_user_feature_or_its_value(any_model):
    items = any_model.recommend(USER, k=200, popularity=0, reasons=True)["items"]
    assert items[0]["reason"]["kind"] == "feature"
    words = {word.lower() for item in items for word in item["reason"]["text"].split()}
    assert not words & {str(part).lower() for pair in USER.items() for part in pair}


@pytest.mark.parametrize(
    ("event", "verb"), [("purchase", "bought"), ("view_item", "viewed"), (None, "chose")]
)
def test_a_reason_from_the_history_names_the_item_and_what_was_done_with_it(recommender, event, verb):
    label = recommender.explain("r7")["label"]
    reason = reason_of_first(recommender, history=[{"item_id": "r7", "event": event}], popularity=0)
    assert reason == {"kind": "history", "item_id": "r7", "text": f"Because you {verb} {label}"}


def test_pinned_new_and_searched_for_items_say_so(recommender):
    pin = [{"item_id": "r7", "rank": 1}]
    assert reason_of_first(recommender, pin=pin) == {"kind": "pinned", "text": "Featured"}
    assert recommender.explain("r7", pin=pin, reasons=True)["reason"]["kind"] == "pinned"
    posted = recommender.with_items([ItemChange("new", {})])
    assert reason_of_first(posted, candidates=["new"]) == {"kind": "new", "text": "New"}
    assert (
        reason_of_first(recommender, candidates=["unknown"], recipe="rerank")["text"] == "You may also like"
    )
    searched = reason_of_first(recommender, candidates=["r7"], relevance={"r7": 9})
    assert searched == {"kind": "relevance", "text": "Matches your search"}


def test_reasons_are_given_only_when_asked_for_and_an_empty_list_has_none(recommender):
    assert "reason" not in recommender.recommend()["items"][0]
    assert recommender.recommend(candidates=[], reasons=True)["items"] == []
