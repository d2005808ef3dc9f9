"""Training's peak memory: with many distinct users, and in each of several processes."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.fault_drill.servers import CAUSPREF, free_port
from benchmarks.measuring import cost
from causpref import Recommender
from causpref_training.backtest.intervals import margin
from causpref_training.backtest.metrics import ndcg
from causpref_training.data.simulation import dining_market
from causpref_training.tables import write_dataset

_UNSEEN = 2000
_K = 20
_WIDE_USERS = 300_000
_WIDE_VALUES = 256


def wide_profiles() -> dict[str, Any]:
    """Every user is distinct, and has two more categories of as many values as training keeps."""
    with tempfile.TemporaryDirectory() as scratch:
        _apart(_write_wide, Path(scratch))
        spent = cost([*CAUSPREF, "train", scratch, "--out", Path(scratch, "model"), "--device", "cpu"])
        model = Recommender.load(Path(scratch, "model"))
        columns = sum(encoding.width for encoding in model.user_encodings())
        figures = {"seconds": spent.seconds, "peak_mb": spent.megabytes, "columns": columns}
        return figures | {"ndcg": model.metrics["validation"]["ndcg"]} | dict(model.metrics["data"])


def processes(users: int, items: int, visits: int) -> dict[str, Any]:
    """One process and then two, on the CPU. Both models are asked about users that neither was given."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        figures = dict[str, Any]()
        _apart(_write_market, folder, users, items, visits)
        for name, count in (("one", 1), ("two", 2)):
            train = [*CAUSPREF, "train", folder / "data", "--out", folder / name, "--device", "cpu"]
            with ThreadPoolExecutor(count) as pool:
                spent = list(pool.map(cost, [["env", *own, *train] for own in _variables(count)]))
            figures[name] = {"seconds": spent[0].seconds, "peak_mb": [own.megabytes for own in spent]}
        ndcgs = {name: _ndcgs(folder, Recommender.load(folder / name)) for name in figures}
    for name, own in ndcgs.items():
        figures[name]["ndcg"] = float(own.mean())
    return figures | {"margin": margin(ndcgs["two"] - ndcgs["one"])}


def _variables(count: int) -> list[list[str]]:
    """What torchrun would set. It cannot report each process's peak."""
    group = [f"WORLD_SIZE={count}", "MASTER_ADDR=127.0.0.1", f"MASTER_PORT={free_port()}"]
    group += ["GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"]
    return [[f"RANK={rank}", f"LOCAL_RANK={rank}", *group] for rank in range(count)] if count > 1 else [[]]


def _apart(function: Callable[..., None], *arguments: object) -> None:
    """In a process of its own, because a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(function, *arguments).result()


def _write_wide(folder: Path) -> None:
    market = dining_market(_WIDE_USERS, 1000, visits=3)
    rng = np.random.default_rng(0)
    names = ("district", "employer")
    category = next(c for c in market.user_columns if c.type == "category")
    values = {
        name: np.char.add(name, rng.integers(_WIDE_VALUES, size=_WIDE_USERS).astype(str)) for name in names
    }
    columns = (*market.user_columns, *(category.model_copy(update={"name": name}) for name in names))
    users = market.users.hstack(pl.DataFrame(values))
    write_dataset(replace(market, users=users, user_columns=columns), folder, "parquet")


def _write_market(folder: Path, users: int, items: int, visits: int) -> None:
    market = dining_market(users + _UNSEEN, items, visits=visits)
    unseen = market.users.tail(_UNSEEN)
    chosen = market.events.join(unseen, on="user_id", how="semi").group_by("user_id").agg("item_id")
    unseen.join(chosen, on="user_id").write_parquet(folder / "unseen.parquet")
    events = market.events.join(unseen, on="user_id", how="anti", maintain_order="left")
    write_dataset(replace(market, users=market.users.head(users), events=events), folder / "data", "parquet")


def _ndcgs(folder: Path, model: Recommender) -> np.ndarray:
    figures = []
    for user in pl.read_parquet(folder / "unseen.parquet").drop("user_id").iter_rows(named=True):
        chosen = set(user.pop("item_id"))
        figures.append(ndcg([item["item_id"] for item in model.recommend(user, k=_K)["items"]], chosen, _K))
    return np.array(figures)
