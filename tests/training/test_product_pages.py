"""Product pages in a small supermarket, where nearly every basket holds the same few staples."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from causpref_training.api import train
from tests.fixtures import served

AISLES = 30
ITEMS = 360
STAPLES = ["i0", "i1", "i2"]
DAY = 86_400


def aisle(item_id):
    return int(item_id[1:]) % AISLES


@pytest.fixture(scope="module")
def supermarket():
    """A visit takes from one aisle and from the next. Over time every household visits many aisles."""
    rng = np.random.default_rng(10)
    ids = [f"i{n}" for n in range(ITEMS)]
    items = {
        "item_id": ids,
        "shelf": [f"a{aisle(item)}" for item in ids],
        "size": rng.choice(list("SML"), ITEMS),
    }
    appeal = 1 / np.arange(2, 2 + ITEMS // AISLES)
    events = []
    for visit in range(1500):
        first = rng.integers(AISLES)
        basket = [staple for staple in STAPLES if rng.random() < 0.6]
        for visited, count in ((first, 3), ((first + 1) % AISLES, 1)):
            basket += rng.choice(ids[visited::AISLES], count, False, appeal / appeal.sum()).tolist()
        events += [(f"u{visit % 100}", item, 1.7e9 + visit * DAY / 20) for item in dict.fromkeys(basket)]
    events = pl.DataFrame(events, ["user_id", "item_id", "timestamp"], orient="row")
    return served(train(None, pl.DataFrame(items), events, device="cpu"))


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def crowding(pages):
    return max(Counter(item for page in pages.values() for item in page).values()) / len(pages)


VIEWED = [f"i{n}" for n in range(3, 123)]


def test_bought_together_lists_what_goes_with_the_item_and_not_what_goes_with_everything(supermarket):
    plain = {item: ids(supermarket.recommend(basket=[item])) for item in VIEWED}
    pages = {item: ids(supermarket.recommend(basket=[item], recipe="bought-together")) for item in VIEWED}
    assert crowding(plain) > 0.5
    assert crowding(pages) < 0.15
    steps = [(aisle(other) - aisle(item)) % AISLES for item, page in pages.items() for other in page]
    assert np.isin(steps, [0, 1, AISLES - 1]).mean() > 0.9


def test_similar_gives_items_of_the_same_kind_without_being_told_the_column(supermarket):
    same = [aisle(other) == aisle(item) for item in VIEWED for other in ids(supermarket.similar(item, k=5))]
    assert np.mean(same) > 0.95


def test_discover_follows_the_latest_clicks_whatever_came_before(supermarket):
    earlier = [{"item_id": f"i{n}", "timestamp": 1.7e9 + n} for n in range(5, ITEMS, AISLES)]
    for clicked in range(10, 20):
        clicks = [f"i{clicked + AISLES * n}" for n in (1, 4, 7)]
        page = ids(supermarket.recommend(history=[*earlier, *clicks], recipe="discover"))
        assert sum(aisle(item) == clicked for item in page) >= 3


def test_an_item_that_surges_does_not_take_over_the_product_pages(supermarket):
    surge = [{"user_id": f"v{n}", "item_id": "i200", "timestamp": 1.71e9 + n} for n in range(3000)]
    live = supermarket.with_events(surge)
    (first,) = live.recommend(k=1, reasons=True)["items"]
    assert (first["item_id"], first["reason"]["kind"]) == ("i200", "trending")
    asked = {"recipe": "bought-together", "popularity": 0.6}
    assert np.mean(["i200" in ids(live.recommend(basket=[item], **asked)) for item in VIEWED]) < 0.3
    why = live.explain("i200", basket=["i7"], **asked)
    assert why["baseline_parts"]["levelling"] < 0
    assert why["baseline"] + sum(p["contribution"] for p in why["parents"]) == pytest.approx(
        why["score"], abs=1e-4
    )


def test_the_dial_brings_in_best_sellers_by_steps(supermarket):
    def staples_shown(popularity):
        pages = [ids(supermarket.recommend(basket=[item], popularity=popularity)) for item in VIEWED[:40]]
        return np.mean([staple in page for page in pages for staple in STAPLES])

    shares = [staples_shown(popularity) for popularity in (0, 0.2, 0.6, 1)]
    assert shares == sorted(shares)
    assert shares[1] < shares[2] < shares[3]
    assert shares[1] < 0.4 * shares[3]


def test_a_reason_names_the_item_of_the_basket(supermarket):
    (first,) = supermarket.recommend(basket=["i40"], recipe="bought-together", reasons=True, k=1)["items"]
    assert (first["reason"]["kind"], first["reason"]["item_id"]) == ("basket", "i40")
