"""Does a good new item reach the top ten with no retraining? `python -m benchmarks.exploration`

Twenty items are posted, alike in their features. One has more appeal than any other item, and the rest are
average. Visitors choose only among the ten that they are shown, and their choices come back as feedback.
"""

import argparse
import time

import numpy as np
import polars as pl

from benchmarks.measuring import show
from causpref import Recommender
from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref.retrieval.catalogue import ItemChange
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions

DAY = 86_400
DAYS = 100
POSTED = [f"new{n}" for n in range(20)]
PLANTED = POSTED[7]
AT_ONCE = 25  # visitors between two updates of the trend


class Market:
    """Each item's appeal wanders from day to day, and richer users like dearer items."""

    def __init__(self, seed: int, users: int = 3000, items: int = 300) -> None:
        rng = np.random.default_rng(seed)
        prices = rng.normal(size=items)
        incomes = rng.normal(size=users)
        days = rng.integers(DAYS, size=users)
        appeal = rng.normal(size=(DAYS, items))
        for day in range(1, DAYS):
            appeal[day] = 0.97 * appeal[day - 1] + np.sqrt(1 - 0.97**2) * appeal[day]
        utility = appeal[days] + 0.5 * np.outer(incomes, prices) + rng.gumbel(size=(users, items))
        self.now = (time.time() // DAY - 2) * DAY
        times = self.now - DAY * (DAYS - days - rng.random(users))
        people = pl.DataFrame({"user_id": [f"u{n}" for n in range(users)], "income": incomes})
        goods = pl.DataFrame({"item_id": [f"i{n}" for n in range(items)], "price": prices})
        events = {
            "user_id": people["user_id"].gather(np.arange(users).repeat(4)),
            "item_id": goods["item_id"].gather(np.argsort(-utility)[:, :4].ravel()),
            "timestamp": times.repeat(4),
        }
        income, price = (Column(name=name, type="number") for name in ("income", "price"))
        self.dataset = Dataset(people, goods, pl.DataFrame(events).sort("timestamp"), (income,), (price,))
        self.truth = dict(zip(goods["item_id"], zip(appeal[-1], prices, strict=True), strict=True))
        self.truth |= dict.fromkeys(POSTED, (0.0, 0.0)) | {PLANTED: (appeal[-1].max() + 0.5, 0.0)}

    def choice(self, shown: list[str], income: float, rng: np.random.Generator) -> str:
        appeal, prices = np.array([self.truth[item] for item in shown]).T
        return shown[np.argmax(appeal + 0.5 * income * prices + rng.gumbel(size=len(shown)))]


def visit(market: Market, model: Recommender, explore: float, visitors: int, seed: int) -> dict[str, object]:
    """Ranks are those for a user of whom nothing is known, without exploration."""
    rng = np.random.default_rng(seed)
    reached = None
    model = model.with_items([ItemChange(item, {"price": 0.0}) for item in POSTED])
    ranks = [model.explain(PLANTED)["rank"]]
    for first in range(0, visitors, AT_ONCE):
        events = []
        for n in range(first, first + AT_ONCE):
            income = rng.normal()
            moment = market.now + DAY * (n + 1) / visitors
            page = model.recommend({"income": income}, explore=explore, timestamp=moment)["items"]
            chosen = market.choice([item["item_id"] for item in page], income, rng)
            events.append({"user_id": f"v{n}", "item_id": chosen, "timestamp": moment})
        model = model.with_events(events)
        ranks.append(rank := model.explain(PLANTED)["rank"])
        if reached is None and rank is not None and rank <= 10:
            reached = first + AT_ONCE
    others = {item["item_id"] for item in model.recommend()["items"]} & {*POSTED} - {PLANTED}
    return {
        "first_rank": ranks[0],
        "last_rank": ranks[-1],
        "visitors_to_top_ten": reached,
        "average_new_items_in_top_ten": len(others),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--visitors", type=int, default=3000)
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        market = Market(seed)
        model = Recommender(fit(market.dataset, TrainingOptions(device="cpu", seed=seed)).checkpoint, "1")
        if model.trend_since is None:
            raise SystemExit(f"The model of seed {seed} has no trend, so feedback cannot move an item.")
        for explore in (0.0, 0.1):
            show({"seed": seed, "explore": explore} | visit(market, model, explore, arguments.visitors, seed))


if __name__ == "__main__":
    main()
