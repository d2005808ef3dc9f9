"""Two replicas on PostgreSQL and Redis, with two registered versions."""

import secrets
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fault_drill.servers import (
    CAUSPREF,
    PostgreSQL,
    Process,
    Redis,
    Server,
    clean_environment,
    postgresql_programs,
    wait_for,
)
from causpref import Recommender
from causpref.data.dataset import Dataset
from causpref_training.data.simulation import dining_market
from causpref_training.tables import write_dataset

VERSIONS = ("1", "2")
PLACEMENT = "home"


@dataclass(frozen=True)
class Stack:
    folder: Path
    variables: dict[str, str]
    postgresql: PostgreSQL
    redis: Redis
    replicas: tuple[Server, ...]
    references: dict[str, Recommender]  # each version loaded here, to know the right answers
    profiles: list[dict[str, Any]]
    steering: dict[str, Any]  # the fields of a request that the placement stands for

    def worker(self, name: str) -> Process:
        return Process(
            [*CAUSPREF, "worker"], self.folder / f"{name}.log", env=clean_environment(self.variables)
        )


@contextmanager
def open_stack(folder: Path, users: int, items: int) -> Iterator[Stack]:
    programs = postgresql_programs()
    if programs is None:
        raise SystemExit("The drill needs PostgreSQL and Redis: apt-get install postgresql redis-server.")
    with ExitStack() as cleanup:
        postgresql = PostgreSQL(programs)
        redis = Redis(folder)
        cleanup.callback(postgresql.remove)
        cleanup.callback(redis.kill)
        postgresql.start()
        redis.start()
        variables = {
            "CAUSPREF_HOME": str(folder / "home"),
            "CAUSPREF_DATABASE_URL": postgresql.url(),
            "CAUSPREF_REDIS_URL": redis.url,
            "CAUSPREF_ADMIN_KEY": secrets.token_hex(16),
            "CAUSPREF_JOB_LEASE_SECONDS": "5",
        }
        market = _with_fashions(dining_market(users, items))
        write_dataset(market, folder / "data", "parquet")
        references = {version: _train(folder, variables, version) for version in VERSIONS}
        replicas = (Server(folder, variables), Server(folder, variables))
        for replica in replicas:
            cleanup.callback(replica.kill)
            replica.start()
        profiles = market.users.drop("user_id").head(20).to_dicts()
        yield Stack(
            folder, variables, postgresql, redis, replicas, references, profiles, _place(replicas, market)
        )


def _place(replicas: tuple[Server, ...], market: Dataset) -> dict[str, Any]:
    """Store a placement with a default and a rule, and wait until every replica has it."""
    pinned = market.items["item_id"][0]
    defaults = {"max_per": {"cuisine": 3}}
    rule = {"pin": [{"item_id": pinned, "rank": 1}], "boost": [{"filter": {"price": {"lte": 40}}, "by": 0.5}]}
    settings = {"defaults": defaults, "rules": [{"name": "Drill", "from": "2020-01-01", **rule}]}
    replicas[0].http.put(f"/placements/{PLACEMENT}", json=settings).raise_for_status()

    def is_pinned(replica: Server) -> bool:
        return "pinned" in replica.http.post("/recommend", json={"placement": PLACEMENT}).json()["items"][0]

    wait_for(lambda: all(map(is_pinned, replicas)), "the placement")
    return defaults | rule


def _with_fashions(market: Dataset) -> Dataset:
    """Each item is chosen within a few days of its own, so that the models learn a trend."""
    rng = np.random.default_rng(0)
    ids = market.items["item_id"]
    peaks = market.events["item_id"].replace_strict(ids, rng.uniform(0, 100, len(ids))).to_numpy()
    times = 1.7e9 + 86_400 * (peaks + rng.exponential(1, len(peaks)))
    return replace(market, events=market.events.with_columns(timestamp=times).sort("timestamp"))


def _train(folder: Path, variables: dict[str, str], version: str) -> Recommender:
    """Each version learns from other settings, so that a reply that mixed two would show."""
    options = ["--seed", version] + (
        [] if version == VERSIONS[0] else ["--no-promote", "--environment", "phone"]
    )
    for command in (["train", "data", *options], ["models", "export", version, f"version-{version}"]):
        done = subprocess.run(
            [*CAUSPREF, *command], cwd=folder, env=clean_environment(variables), capture_output=True
        )
        if done.returncode:
            raise SystemExit(done.stderr.decode())
    return Recommender.load(folder / f"version-{version}", version=version)
