"""Does a model that is retrained on its own lists stay right? `python -m benchmarks.closed_loop`

A site with habits of its own (`TargetedSite`) hands over its log. In each round new visitors get our lists,
their clicks come back as feedback, and the model is then retrained on everything so far. Ten items, alike
in their features, are posted in the third round; one has more appeal than any other item. The same is run
with a log of clicks alone.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from benchmarks.measuring import show
from benchmarks.targeted_site import TargetedSite
from causpref import Recommender
from causpref.arrays import Rows
from causpref.data.columns import Value
from causpref.retrieval.catalogue import ItemChange
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions

START = 1_735_689_600  # 1 January 2025
DAY = 86_400
LISTED = 10
AT_ONCE = 50  # visitors between two deliveries of feedback
POSTING_ROUND = 3
POSTED = [f"new{n}" for n in range(10)]
PLANTED = POSTED[7]
NEW_FEATURES: dict[str, Value] = {"price": 50.0, "style": "plain", "aisle": "tools"}


class Loop:
    def __init__(self, seed: int, logs_impressions: bool, visitors: int, items: int) -> None:
        self.seed = seed
        self.logs_impressions = logs_impressions
        self.visitors = visitors  # in a round
        self.site = TargetedSite(seed, 3 * visitors, items)
        self.users = [self.site.users]
        self.now = float(START)
        self.events = [self.logged(self.site.log.events)]

    def logged(self, showings: pl.DataFrame) -> pl.DataFrame:
        """What the site records of these showings. A round's visitors take a day."""
        visits = showings["user_id"].rle_id()
        showings = showings.with_columns(timestamp=self.now + (visits + 1) * DAY / self.visitors)
        self.now = showings["timestamp"][-1]
        if self.logs_impressions:
            return showings
        return showings.filter(pl.col("weight") > 0).drop("weight", "slot")

    def trained(self) -> Recommender:
        dataset = self.site.dataset(pl.concat(self.users), pl.concat(self.events))
        return Recommender(fit(dataset, TrainingOptions(device="cpu", seed=self.seed)).checkpoint, "1")

    def posted(self, model: Recommender) -> Recommender:
        site = self.site
        appeal = [site.appeal.max() + 0.5 if item == PLANTED else 0.0 for item in POSTED]
        site.appeal = np.r_[site.appeal, appeal]
        site.items = pl.concat([site.items, pl.DataFrame({"item_id": POSTED} | NEW_FEATURES)])
        return model.with_items([ItemChange(item, NEW_FEATURES) for item in POSTED])

    def lists(self, model: Recommender, users: pl.DataFrame) -> Rows:
        row_of = {item: row for row, item in enumerate(self.site.items["item_id"])}
        pages = (
            model.recommend(features, k=LISTED, recipe="feed", timestamp=self.now + n)["items"]
            for n, features in enumerate(users.drop("user_id").iter_rows(named=True))
        )
        return np.array([[row_of[item["item_id"]] for item in page] for page in pages])

    def serve(self, model: Recommender) -> tuple[Recommender, float]:
        """The model after a round's feedback, and its expected clicks over those of the best lists."""
        site = self.site
        clicks = best_clicks = 0.0
        for _ in range(self.visitors // AT_ONCE):
            users = site.new_visitors(AT_ONCE)
            lists = self.lists(model, users)
            clicks += site.chances(users, lists).sum()
            best_clicks += site.chances(users, np.argsort(-site.true_scores(users))[:, :LISTED]).sum()
            self.users.append(users)
            self.events.append(self.logged(site.visit(users, lists)))
            model = model.with_events(self.events[-1])
        return model, clicks / best_clicks

    def run(self, rounds: int) -> Iterator[dict[str, Any]]:
        """Each round's figures. An edge is false if its source has no effect, or none on that feature."""
        causes = {cause for cause, _ in self.site.TRUE_EDGES}
        allowed = self.site.TRUE_EDGES | {(cause, "taste") for cause in causes}
        for number in range(1, rounds + 1):
            model = self.trained()
            edges = _user_edges(model)
            model, share = self.serve(self.posted(model) if number == POSTING_ROUND else model)
            figures = {
                "round": number,
                "clicks_of_oracle": round(share, 3),
                "false_edges": sorted(edges - allowed),
                "missed_edges": sorted(self.site.TRUE_EDGES - edges),
            }
            if number >= POSTING_ROUND:  # for a user of whom nothing is known
                figures["planted_rank"] = model.explain(PLANTED, timestamp=self.now)["rank"]
            yield figures


def _user_edges(model: Recommender) -> set[tuple[str, str]]:
    ends = [(edge["source"], edge["target"]) for edge in model.graph()["edges"]]
    return {(a.removeprefix("user."), b.removeprefix("item.")) for a, b in ends if a.startswith("user.")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--visitors", type=int, default=800, help="in a round")
    parser.add_argument("--items", type=int, default=120)
    parser.add_argument(
        "--logs", nargs="+", choices=["impressions", "clicks"], default=["impressions", "clicks"]
    )
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for log in arguments.logs:
            loop = Loop(seed, log == "impressions", arguments.visitors, arguments.items)
            for figures in loop.run(arguments.rounds):
                show({"seed": seed, "log": log} | figures)


if __name__ == "__main__":
    main()
