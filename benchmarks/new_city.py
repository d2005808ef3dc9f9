"""Lists for a city that training never saw: `python -m benchmarks.new_city`

Its diners and restaurants are all new, it lies 2,000 km away, and it speaks other languages. Its restaurants
are posted beside the old city's, and none of its events is sent. Each diner gives their features alone.
"""

import argparse

import numpy as np
import polars as pl

from benchmarks.measuring import show
from causpref import Recommender
from causpref.data.places import points_of
from causpref.retrieval.catalogue import ItemChange
from causpref_training.backtest.intervals import margin
from causpref_training.backtest.metrics import ndcg
from causpref_training.data.simulation import city_market
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions

K = 10
_ASKED = 1000
_PLACE = ("latitude", "longitude")


def _moved(table: pl.DataFrame) -> pl.DataFrame:
    """Further east, with other ids and languages."""
    renamed = pl.col("^.*_id$", "^.*language$") + "-new"
    return table.with_columns(renamed, pl.col("^longitude$") + 23)


def measure(seed: int) -> dict[str, list[float]]:
    """NDCG for each diner. The baselines are told which city's restaurants to rank."""
    city = city_market(_ASKED, seed=seed + 1000)
    diners, restaurants, events = map(_moved, (city.users, city.items, city.events))
    posted = [ItemChange(row["item_id"], row) for row in restaurants.to_dicts()]
    checkpoint = fit(city_market(seed=seed), TrainingOptions(device="cpu", seed=seed)).checkpoint
    recommender = Recommender(checkpoint, "old city").with_items(posted)
    ids = restaurants["item_id"]
    chosen = dict(events.group_by("user_id").agg("item_id").rows())
    nearness = points_of(diners, _PLACE) @ points_of(restaurants, _PLACE).T
    figures: dict[str, list[float]] = {}
    for diner, near in zip(diners.to_dicts(), nearness, strict=True):
        wanted = set(chosen[diner.pop("user_id")])
        by_distance = np.argsort(-near)
        speaks = (restaurants["menu_language"] == diner["language"]).to_numpy()
        lists = {
            "causpref": [item["item_id"] for item in recommender.recommend(diner, k=K)["items"]],
            "nearest": ids.gather(by_distance[:K]).to_list(),
            "nearest in their language": ids.gather(by_distance[speaks[by_distance]][:K]).to_list(),
        }
        for name, ranking in lists.items():
            figures.setdefault(name, []).append(ndcg(ranking, wanted, K))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    runs = [measure(seed) for seed in range(parser.parse_args().seeds)]
    pooled = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    show({name: {"ndcg": values.mean(), "margin": margin(values)} for name, values in pooled.items()})


if __name__ == "__main__":
    main()
