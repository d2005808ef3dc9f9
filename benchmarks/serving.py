"""/recommend on one core beside two baselines; recall, start-up, memory and batches. Needs Linux and wrk.

python -m benchmarks.serving [--items 4000 100000 1000000] [--keep DIR]
"""

import argparse
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import polars as pl

from benchmarks.fault_drill.servers import CAUSPREF, Process, Server, clean_environment, free_port, wait_for
from benchmarks.measuring import cost, load, on_core, show
from causpref_training.data.simulation import dining_market
from causpref_training.tables import write_dataset

Figures = dict[str, Any]
RECALL_QUERIES: dict[str, Figures] = {
    "plain": {},
    "popularity 0": {"popularity": 0},
    "history": {"history": ["r1", "r20", "r300", "r3999"]},
    "wide filter": {"filter": {"parking": {"eq": "no"}}},
    "narrow filter": {"filter": {"cuisine": {"eq": "sushi"}, "price": {"gte": 40, "lte": 42}}},
}


def measure(items: int, folder: Path, batch_users: int) -> Figures:
    model, figures = folder / "model", Figures(items=items)
    if not model.exists():
        write_dataset(dining_market(max(6000, items // 5), items, visits=5), folder / "data", "parquet")
        figures["train_s"] = cost([*CAUSPREF, "train", folder / "data", "--out", model]).seconds
    strangers = dining_market(batch_users, 10, seed=1, visits=1).users
    users = strangers.head(100).drop("user_id").to_dicts()
    with ExitStack() as stack:
        started = time.perf_counter()
        server = _ready_server(model, folder, stack)
        figures["ready_s"] = time.perf_counter() - started
        figures |= _rates(server.url, _baselines(items, folder, stack), users)
        figures["recall"] = {
            name: _recall(server.http, users[:50], query) for name, query in RECALL_QUERIES.items()
        }
        figures["beside_exhaustive"] = _beside_slow_requests(server, users)
        figures["resident_mb"] = server.resident_megabytes()
    return figures | _batch(strangers, model, folder, figures["requests_per_s"])


def _ready_server(model: Path, folder: Path, stack: ExitStack) -> Server:
    server = Server(folder, {}, "--model", model)
    server.command = on_core(0, server.command)
    stack.callback(server.stop)
    server.start()
    wait_for(lambda: server.http.get("/health/ready").is_success, "readiness")
    return server


def _baselines(items: int, folder: Path, stack: ExitStack) -> str:
    port, root = free_port(), Path(__file__).resolve().parents[1]
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--factory",
        "benchmarks.baseline_app:create_app",
        "--no-access-log",
    ]
    variables = clean_environment({"CATALOGUE_SIZE": str(items), "PYTHONPATH": str(root)})
    process = Process(
        on_core(0, [*command, "--port", str(port)]), folder / f"baselines-{port}.log", env=variables
    )
    stack.callback(process.stop)
    process.start()
    wait_for(lambda: "Uvicorn running" in process.log.read_text(), "the baselines")
    return f"http://127.0.0.1:{port}"


def _rates(ours: str, theirs: str, users: list[Figures]) -> Figures:
    """The median of three rounds, the routes taking turns."""
    routes = [f"{ours}/recommend", f"{theirs}/empty", f"{theirs}/dot"]
    (rate, p99), (empty, _), (dot, _) = np.median(
        [[load(url, users, 2) for url in routes] for _ in range(3)], axis=0
    )
    return {
        "requests_per_s": rate,
        "p99_ms": p99,
        "of_empty_route": rate / empty,
        "times_dot_product": rate / dot,
    }


def _recall(http: httpx.Client, users: list[Figures], query: Figures) -> float:
    def scores(user: Figures, exhaustive: bool) -> list[float]:
        reply = http.post("/recommend", json=query | {"features": user, "exhaustive": exhaustive})
        return [item["score"] for item in reply.raise_for_status().json()["items"]]

    return float(
        np.mean([np.mean(np.array(scores(user, False)) >= scores(user, True)[-1]) for user in users])
    )


def _beside_slow_requests(server: Server, users: list[Figures]) -> Figures:
    """Ordinary requests while another client asks for 1,000 items exhaustively, over and over."""
    done, waits = threading.Event(), []

    def ask_slowly() -> None:
        with server.client() as http:
            while not done.is_set():
                reply = http.post("/recommend", json={"features": users[0], "k": 1000, "exhaustive": True})
                waits.append(reply.raise_for_status().elapsed.total_seconds() * 1000)

    thread = threading.Thread(target=ask_slowly)
    thread.start()
    try:
        rate, p99 = load(f"{server.url}/recommend", users)
    finally:
        done.set()
        thread.join()
    return {"requests_per_s": rate, "p99_ms": p99, "slow_request_ms": float(np.median(waits))}


def _batch(users: pl.DataFrame, model: Path, folder: Path, http_rate: float) -> Figures:
    """The whole command on one core, from start-up to the finished file."""
    users.write_parquet(folder / "strangers.parquet")
    command: list[str | Path] = [*CAUSPREF, "recommend", folder / "strangers.parquet", "--model", model]
    spent = cost(on_core(0, [*command, "-o", folder / "answers.parquet"]))
    rate = users.height / spent.seconds
    return {
        "batch": {
            "users": users.height,
            "per_s": rate,
            "times_http": rate / http_rate,
            "peak_mb": spent.megabytes,
        }
    }


def history_latency(model: Path) -> Figures:
    """Milliseconds for a request with 100 events, one at a time, beside one with none."""
    ids = pl.read_parquet(model / "items.parquet")["item_id"]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        server, figures = _ready_server(model.resolve(), Path(folder), stack), {}
        for length in (0, 100):
            bodies = (
                {"history": ids.sample(length, with_replacement=True, seed=n).to_list()} for n in range(300)
            )
            replies = (server.http.post("/recommend", json=body).raise_for_status() for body in bodies)
            waits = [reply.elapsed.total_seconds() * 1000 for reply in replies]
            figures[f"{length} events"] = {"median_ms": np.median(waits), "p99_ms": np.quantile(waits, 0.99)}
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[4000, 100_000, 1_000_000])
    parser.add_argument("--batch-users", type=int, default=1_000_000)
    parser.add_argument(
        "--keep", type=Path, help="a folder in which to keep, and find again, the trained models"
    )
    parser.add_argument(
        "--history", type=Path, metavar="MODEL", help="only time long histories on this checkpoint"
    )
    arguments = parser.parse_args()
    if arguments.history:
        return show(history_latency(arguments.history))
    with tempfile.TemporaryDirectory() as scratch:
        for items in arguments.items:
            folder = (arguments.keep or Path(scratch)).resolve() / str(items)
            folder.mkdir(parents=True, exist_ok=True)
            show(measure(items, folder, arguments.batch_users))
    return None


if __name__ == "__main__":
    main()
