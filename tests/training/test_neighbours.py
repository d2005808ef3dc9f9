"""Following a visitor from their first click: neighbours, affinity, and what they have already chosen."""

import numpy as np
import polars as pl
import pytest

from causpref.batch import Batch
from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref.data.profile import Profile
from causpref.query import Query
from causpref.retrieval.catalogue import ItemChange
from causpref.scoring.terms.latest import MOST_SOURCES
from causpref_training.data.interactions import Interactions
from causpref_training.terms import fit
from causpref_training.terms.neighbours import NeighboursTrainer, symmetry
from tests.fixtures import served, trained

ITEMS, BRANDS, START, DAY = 400, 80, 1.7e9, 86_400
NOW = START + 100 * DAY
SUCCESSOR = np.random.default_rng(1).permutation(ITEMS)


@pytest.fixture(scope="module")
def model():
    """Each click leads to the item's successor or to its brand, and nobody takes an item twice."""
    rng, rows = np.random.default_rng(0), []
    for user in range(1500):
        visit = [rng.integers(ITEMS)]
        for _ in range(4):
            same_brand = visit[-1] % BRANDS + BRANDS * rng.integers(ITEMS // BRANDS)
            visit.append(
                rng.choice([SUCCESSOR[visit[-1]], same_brand, rng.integers(ITEMS)], p=[0.5, 0.4, 0.1])
            )
        began = START + rng.uniform(0, 99) * DAY
        rows += [(f"u{user}", f"i{item}", began + 60 * n) for n, item in enumerate(dict.fromkeys(visit))]
    events = pl.DataFrame(rows, ["user_id", "item_id", "timestamp"], orient="row")
    items = pl.DataFrame(
        {
            "item_id": [f"i{n}" for n in range(ITEMS)],
            "brand": [f"b{n % BRANDS}" for n in range(ITEMS)],
            "colour": rng.choice(["red", "green", "blue"], ITEMS),
        }
    )
    columns = tuple(Column(name=name, type="category") for name in ("brand", "colour"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "MOST_QUESTIONS", 400)
        return trained(Dataset(events.select("user_id").unique(), items, events, (), columns))


@pytest.fixture(scope="module")
def shop(model):
    return served(model)


def top(shop, k=10, **asked):
    return [item["item_id"] for item in shop.recommend(k=k, timestamp=NOW, **asked)["items"]]


def owed_to(shop, item, kind, **asked):
    why = shop.explain(item, timestamp=NOW, **asked)
    assert why["baseline"] + sum(p["contribution"] for p in why["parents"]) == pytest.approx(
        why["score"], abs=1e-4
    )
    return next(parent for parent in why["parents"] if parent["kind"] == kind)


def test_training_keeps_what_carries_over_and_validates_between_clicks(model):
    terms = model.metrics["choices"]["terms"]
    assert {"neighbours", "affinity of brand"} <= set(terms) and "affinity of colour" not in terms
    clicks = model.metrics["validation"]["by_time"]["between_clicks"]
    assert clicks["ndcg"] > 10 * clicks["recent_popularity_ndcg"]


@pytest.mark.parametrize("sent_as", ["feedback", "history", "basket"])
def test_one_click_brings_what_follows_it_however_it_is_sent(shop, sent_as):
    def asked(item):
        click = {"item_id": item, "timestamp": NOW - 30} if sent_as == "feedback" else item
        return {"basket" if sent_as == "basket" else "history": [click]}

    hits = [f"i{SUCCESSOR[n]}" in top(shop, 5, **asked(f"i{n}")) for n in range(50)]
    assert np.mean(hits) > 0.9


def test_the_latest_click_counts_most(shop):
    hits = [top(shop, 1, history=[f"i{n + 50}", f"i{n}"]) == [f"i{SUCCESSOR[n]}"] for n in range(50)]
    assert np.mean(hits) > 0.7


def test_a_click_without_a_time_does_not_make_old_events_part_of_the_visit(shop):
    long_ago = {"item_id": "i3", "timestamp": NOW - 300 * DAY}
    untimed, timed = (
        shop.explain(f"i{SUCCESSOR[3]}", history=[long_ago, click], timestamp=NOW)["score"]
        for click in ("i9", {"item_id": "i9", "timestamp": NOW})
    )
    assert untimed == timed


def test_an_explanation_names_the_click_and_how_many_users_chose_both(shop):
    parent = owed_to(shop, f"i{SUCCESSOR[3]}", "history", history=["i200", "i3"])
    (chosen_with,) = (via for via in parent["via"] if via["feature"] == "chosen_with")
    assert parent["events"][0]["item_id"] == "i3" and chosen_with["value"] >= 3


def test_a_history_and_a_basket_each_get_their_own_share(shop):
    asked = {"history": ["i3"], "basket": ["i4"]}
    for kind, source in (("history", 3), ("basket", 4)):
        parent = owed_to(shop, f"i{SUCCESSOR[source]}", kind, **asked)
        assert parent["contribution"] > 1 and parent["events"][0]["item_id"] == f"i{source}"


def test_a_history_and_a_basket_each_count_the_users_of_their_own_items(shop):
    (neighbours,) = (term for term in shop.pipeline.terms if term.KIND == "neighbours")
    users = neighbours.users_of_both.toarray()
    item = int(np.sort(users, 0)[-2].argmax())  # it has two strong ties
    weaker, stronger = np.argsort(users[:, item])[-2:].tolist()
    assert users[weaker, item] < users[stronger, item]
    ids = shop.items()["item_id"]
    for kind, source in (("history", weaker), ("basket", stronger)):
        parent = owed_to(shop, ids[item], kind, history=[ids[weaker]], basket=[ids[stronger]])
        assert {"feature": "chosen_with", "value": users[source, item]} in parent["via"]


def test_a_pair_that_one_user_made_is_not_given_as_a_reason(shop):
    (neighbours,) = (term for term in shop.pipeline.terms if term.KIND == "neighbours")
    ids = shop.items()["item_id"]
    source, item = (int(rows[0]) for rows in (neighbours.users_of_both == 1).nonzero())
    why = shop.explain(ids[item], history=[ids[source]])
    assert "chosen_with" not in [via["feature"] for parent in why["parents"] for via in parent["via"]]
    assert "often" not in why["summary"]


def test_a_reason_is_true_of_the_very_item_that_it_names(shop):
    (neighbours,) = (term for term in shop.pipeline.terms if term.KIND == "neighbours")
    users = neighbours.users_of_both.toarray()
    row_of = {item: row for row, item in enumerate(shop.items()["item_id"])}
    openings = set()
    for first in range(0, 120, 3):
        clicks = [f"i{first}", f"i{first + 1}", f"i{first + 2}"]
        for sent_as in ("history", "basket"):
            for item in shop.recommend(k=40, reasons=True, timestamp=NOW, **{sent_as: clicks})["items"]:
                opening = item["reason"]["text"].split()[0]
                openings.add(opening)
                named = item["reason"].get("item_id")
                if opening == "Often":
                    assert users[row_of[named], row_of[item["item_id"]]] >= 3
                if opening == "Similar":
                    assert int(named[1:]) % BRANDS == int(item["item_id"][1:]) % BRANDS
    assert {"Often", "Similar", "May", "Because", "Based"} <= openings


def test_a_dislike_lowers_what_follows_and_a_heavier_event_raises_it_more(shop):
    item = f"i{SUCCESSOR[3]}"
    owed = [
        owed_to(shop, item, "history", history=[{"item_id": "i3", "weight": weight}])["contribution"]
        for weight in (-1, 0.2, 1)
    ]
    assert owed[0] < -1 and 0 < owed[1] < owed[2]


def test_a_brand_that_training_never_saw_carries_over_between_posted_items(shop):
    brands = {"seen": "Fresh Brand", "same": "fresh brand", "other": "Another"}
    posted = shop.with_items([ItemChange(item, {"brand": brand}) for item, brand in brands.items()])
    assert "same" in top(posted, 3, history=["seen"]) and "other" not in top(posted, 3, history=["seen"])
    parent = owed_to(posted, "same", "history", history=["seen"])
    assert parent["via"][0] == {"feature": "brand", "value": "fresh brand"}
    assert [event["item_id"] for event in parent["events"]] == ["seen"]


def test_a_changed_item_keeps_its_neighbours(shop):
    successor = f"i{SUCCESSOR[3]}"
    changed = shop.with_items([ItemChange(item, {"brand": f"of {item}"}) for item in ("i3", successor)])
    before, after = (owed_to(one, successor, "history", history=["i3"]) for one in (shop, changed))
    (chosen_with,) = (via for via in before["via"] if via["feature"] == "chosen_with")
    assert chosen_with in after["via"]
    assert after["contribution"] == pytest.approx(before["contribution"], rel=0.2)


def test_only_the_latest_items_are_read(shop):
    later = [f"i{n}" for n in range(100, 100 + MOST_SOURCES)]
    (neighbours,) = (term for term in shop.pipeline.terms if term.KIND == "neighbours")
    reached = []
    for history in (later, ["i3", *later]):
        users = shop.pipeline.user(Query(history=history), Profile({}, None, []))
        reached.append(neighbours.scores(users).signals(np.arange(ITEMS)))
    np.testing.assert_array_equal(*reached)


def test_where_nobody_repeats_a_list_does_not_fill_with_what_the_user_has(shop):
    history = ["i3", f"i{SUCCESSOR[3]}", "i83", "i163"]
    assert not set(top(shop, history=history, exclude_seen=False)) & set(history)


def test_a_batch_gives_what_single_requests_give(shop):
    histories = {"a": ["i3"], "b": [], "c": ["i7", "i9"]}
    table = Batch(shop, Query(k=5, timestamp=NOW, basket=["i4"])).recommend(
        pl.DataFrame({"user_id": list(histories)}), histories
    )
    for user, history in histories.items():
        assert table.filter(user_id=user)["item_id"].to_list() == top(shop, 5, history=history, basket=["i4"])


@pytest.mark.parametrize(("backwards", "expected"), [(0.0, 0.0), (0.2, 0.47), (0.5, 1.0)])
def test_an_earlier_event_counts_as_much_as_users_go_both_ways(backwards, expected):
    rng = np.random.default_rng(0)
    firsts = rng.integers(100, size=5000)
    pairs = np.c_[firsts, firsts + 1]
    pairs = np.where(rng.random((len(pairs), 1)) < backwards, pairs[:, ::-1], pairs)
    there_and_back = pairs[:, [0, 1, 0]]
    for visits in (pairs, there_and_back):
        users = np.arange(len(visits)).repeat(visits.shape[1])
        assert symmetry(users, visits.ravel()) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("basket", [(), ("i4",)])
def test_a_batch_names_a_tie_only_where_a_request_does(shop, basket):
    known = {f"visitor{n}": [f"i{n}", f"i{n + 100}"] for n in range(5)}
    lines = Batch(shop, Query(k=40, basket=basket, timestamp=NOW)).recommend(
        pl.DataFrame({"user_id": list(known)}), known
    )
    vias = []
    for history in known.values():
        for item in shop.recommend(k=40, history=history, basket=basket, timestamp=NOW)["items"]:
            shown = [via["feature"] for parent in item["parents"][:1] for via in parent["via"]]
            vias.append(shown[0] if shown else None)
    assert lines["via_1"].to_list() == vias and {"chosen_with", None} <= set(vias)


def test_a_rare_item_does_not_thin_the_sample_of_a_large_log(monkeypatch):
    """Items come in pairs, but for one that a single user chose."""
    pairs = np.random.default_rng(0).integers(20, size=4000)
    rows = [(f"u{user}", f"{side}{pair}") for user, pair in enumerate(pairs) for side in "ba"]
    events = pl.DataFrame([*rows, ("u0", "rare")], ["user_id", "item_id"], orient="row")
    data = Interactions.of(
        Dataset(events.select("user_id").unique(), events.select("item_id").unique(), events)
    )
    whole = NeighboursTrainer().draft(data).arrays["follows"]
    monkeypatch.setattr("causpref_training.terms.neighbours.MOST_EVENTS", 4000)
    sampled = NeighboursTrainer().draft(data).arrays["follows"]
    # About 100 of each item's 200 events are read, so an entry's standard error is 7%.
    assert np.abs(sampled - whole).sum() < 0.15 * whole.sum()
