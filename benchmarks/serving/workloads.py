"""Data to train on, and the requests and feedback that come after it."""

from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from benchmarks.timed_market import timed_market
from causpref.data.dataset import Dataset
from causpref_training.data.simulation import city_market, dining_market

Body = dict[str, Any]
ANY_SPEND = "?"  # the load puts a new number here each time, so that no two requests are alike
_EARLY = 0.8  # of a log, is trained on
_REQUESTS = 1000
_BASKET = 3


@dataclass(frozen=True)
class Workload:
    dataset: Dataset
    requests: list[Body]
    feedback: list[Body] = field(default_factory=list)  # the events after those of `dataset`


def simulated(kind: str, items: int) -> Workload:
    users = max(6000, items // 5)
    if kind == "log":
        return of_log(timed_market(users, items, 20 * users))
    market = dining_market(users, items, visits=5) if kind == "plain" else city_market(users, items)
    requests = [
        {"features": _given(user) | {"dining_spend": ANY_SPEND}} for user in market.users.head(100).to_dicts()
    ]
    untimed = replace(market, events=market.events.select("user_id", "item_id"))
    return Workload(untimed, [request | {"k": 10} for request in requests])


def of_log(log: Dataset) -> Workload:
    """Later visits ask, every other one by `user_id`. Up to three of a visit's items are its basket."""
    events = (
        log.events.select("user_id", "item_id", "timestamp")
        .drop_nulls()
        .sort("timestamp", maintain_order=True)
    )
    cut = int(_EARLY * events.height)
    moment = events["timestamp"][cut]
    later = events[cut:]
    visits = later.group_by("user_id", day=pl.col("timestamp") // 86_400, maintain_order=True).agg(
        pl.col("timestamp").first(), basket=pl.col("item_id").unique(maintain_order=True).head(_BASKET + 1)
    )
    visits = visits.sample(min(_REQUESTS, visits.height), seed=0)
    features = {
        user["user_id"]: _given(user) for user in log.users.join(visits, "user_id", "semi").to_dicts()
    }
    requests = [
        {
            "features": features.get(user, {}),
            "timestamp": time,
            "basket": items[:-1],
            "exclude_seen": False,
            "k": 10,
        }
        | ({"user_id": user} if n % 2 else {})
        for n, (user, _, time, items) in enumerate(visits.rows())
    ]
    early = replace(log, events=log.events.filter(pl.col("timestamp") < moment))
    return Workload(early, requests, later.to_dicts())


def _given(user: Body) -> Body:
    return {name: value for name, value in user.items() if name != "user_id" and value is not None}
