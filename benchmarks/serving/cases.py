"""What is measured of one trained home."""

import random
import re
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.fault_drill.servers import CAUSPREF, Server, wait_for
from benchmarks.measuring import cost, on_core
from benchmarks.serving.load import Call, baselines, in_turns, load, ready_server
from benchmarks.serving.workloads import ANY_SPEND, Body, Workload
from causpref.pipeline import MOST_UNINDEXED

Figures = dict[str, Any]
_AT_ONCE = 5000  # events or items in one request
_WRITTEN_ROWS = 20_000  # that a load of writes goes through, over and over


@dataclass(frozen=True)
class Bench:
    workload: Workload
    server: Server
    baselines: str

    @classmethod
    def open(cls, workload: Workload, home: Path, stack: ExitStack) -> tuple["Bench", Figures]:
        started = time.perf_counter()
        server = ready_server(home.parent, stack, "--home", home)
        figures = {"ready_s": time.perf_counter() - started}
        bench = cls(workload, server, baselines(workload.dataset.items.height, home.parent, stack))
        for start in range(0, len(workload.feedback), _AT_ONCE):
            bench.post("/feedback", {"events": workload.feedback[start : start + _AT_ONCE]})
        for request in workload.requests:  # so that stored users have been read once, as on a busy site
            bench.post("/recommend", _with_a_spend(request))
        return bench, figures

    def post(self, path: str, body: Body) -> Any:
        return self.server.http.post(path, json=body).raise_for_status().json()

    def calls(self, path: str) -> list[Call]:
        return [(path, request) for request in self.workload.requests]

    def rates(self) -> Figures:
        ours, empty, dot = in_turns(
            (self.server.url, self.calls("/recommend")),
            (self.baselines, self.calls("/empty")),
            (self.baselines, self.calls("/dot")),
        )
        return ours._asdict() | {
            "of_empty_route": ours.per_s / empty.per_s,
            "times_dot_product": ours.per_s / dot.per_s,
        }

    def recall(self, options: Body) -> float:
        def scores(request: Body, exhaustive: bool) -> list[float]:
            reply = self.post("/recommend", _with_a_spend(request) | options | {"exhaustive": exhaustive})
            return [item["score"] for item in reply["items"]]

        asked = self.workload.requests[:50]
        return float(
            np.mean([np.mean(np.array(scores(one, False)) >= scores(one, True)[-1]) for one in asked])
        )

    def beside_slow_requests(self) -> Figures:
        """While another client asks for 1,000 items exhaustively, over and over."""
        done = threading.Event()
        slow = _with_a_spend(self.workload.requests[0]) | {"k": 1000, "exhaustive": True}

        def ask_slowly() -> None:
            with self.server.client() as http:
                while not done.is_set():
                    http.post("/recommend", json=slow).raise_for_status()

        thread = threading.Thread(target=ask_slowly)
        thread.start()
        try:
            return load(self.server.url, self.calls("/recommend"), 3)._asdict()
        finally:
            done.set()
            thread.join()

    def mixed(self) -> Figures:
        """One feedback request, of one event dated now, after every ten recommendations."""
        calls = []
        events = cycle(self.workload.feedback)
        for n, call in enumerate(self.calls("/recommend") * 5):
            calls.append(call)
            if n % 10 == 9:
                calls.append(("/feedback", {"events": [next(events) | {"timestamp": None}]}))
        ours, empty = in_turns((self.server.url, calls), (self.baselines, self.calls("/empty")))
        return ours._asdict() | {"of_empty_route": ours.per_s / empty.per_s}

    def writes(self) -> Figures:
        """Rows stored a second. The events are dated now, and those of one request are of many users."""
        drawn = random.Random(0).choices(self.workload.feedback, k=_WRITTEN_ROWS)
        events = [{"user_id": event["user_id"], "item_id": event["item_id"]} for event in drawn]
        items = self.workload.dataset.items
        figures = {
            "one_event": self._write_rate("events", "/feedback", events, 1),
            "hundred_events": self._write_rate("events", "/feedback", events, 100),
        }
        if "price" in items.columns:
            ids = items["item_id"].head(_WRITTEN_ROWS)
            prices = [{"item_id": item_id, "features": {"price": ANY_SPEND}} for item_id in ids]
            figures["one_price"] = self._write_rate("items", "/items", prices, 1)
        return figures

    def _write_rate(self, field: str, path: str, rows: list[Body], at_once: int) -> Figures:
        calls = [(path, {field: rows[start : start + at_once]}) for start in range(0, len(rows), at_once)]
        ours, empty = in_turns((self.server.url, calls), (self.baselines, self.calls("/empty")))
        rows_per_s = at_once * ours.per_s
        return {"rows_per_s": rows_per_s, "of_empty_route": rows_per_s / empty.per_s}

    def _indexed(self) -> int:
        counts = re.findall(r'Indexed the posted items.*"items": ?(\d+)', self.server.log.read_text())
        return max(map(int, counts), default=0)

    def with_posted(self, count: int) -> Figures:
        """Costs after posting `count` items, as multiples of those after a hundred."""
        table = _shuffled(self.workload.dataset.items.drop("item_id"), count + 160)
        items = [{"item_id": f"posted-{n}", "features": row} for n, row in enumerate(table.to_dicts())]

        def costs(more: list[Body]) -> np.ndarray:
            for start in range(30, len(more), _AT_ONCE):
                self.post("/items", {"items": more[start : start + _AT_ONCE]})
            wait_for(lambda: self._indexed() > len(more) - MOST_UNINDEXED, "the index", pause=0.5)
            replies = (self.server.http.post("/items", json={"items": [item]}) for item in more[:30])
            posting = np.median([reply.raise_for_status().elapsed.total_seconds() for reply in replies])
            ours, empty = in_turns(
                (self.server.url, self.calls("/recommend")), (self.baselines, self.calls("/empty"))
            )
            return np.array([empty.per_s / ours.per_s, posting])

        before = costs(items[:130])
        request, posting = costs(items[130:]) / before
        return {"request_cost": request, "posting_cost": posting, "recall": self.recall({})}


def batch(workload: Workload, home: Path, users: int, http_rate: float) -> Figures:
    """Users with features only: the whole command on one core, from start-up to the finished file."""
    strangers = _shuffled(workload.dataset.users.drop("user_id"), users)
    folder = home.parent
    strangers.with_columns(user_id=pl.format("stranger-{}", pl.int_range(users))).write_parquet(
        folder / "strangers.parquet"
    )
    command: list[str | Path] = [*CAUSPREF, "recommend", folder / "strangers.parquet", "--home", home]
    spent = cost(on_core(0, [*command, "-o", folder / "answers.parquet"]))
    rate = users / spent.seconds
    return {"per_s": rate, "times_http": rate / http_rate, "peak_mb": spent.megabytes}


def _shuffled(table: pl.DataFrame, rows: int) -> pl.DataFrame:
    """New rows, with each column drawn by itself. A place's two stay together."""
    seeds = {name: 0 if name in ("latitude", "longitude") else n + 1 for n, name in enumerate(table.columns)}
    return pl.DataFrame([table[name].sample(rows, with_replacement=True, seed=seeds[name]) for name in seeds])


def _with_a_spend(request: Body) -> Body:
    features = {name: 190 if value == ANY_SPEND else value for name, value in request["features"].items()}
    return request | {"features": features}
