"""/recommend on one core beside two baselines; recall, memory, batches and writes. Needs Linux and wrk.

A CASE is a folder with a timed log, or a simulation and its number of items: `log:4000` has every term,
`city:100000` has places and matches but no times, and `plain:1000000` has features alone.
"""

import argparse
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import orjson
import polars as pl

from benchmarks.fault_drill.servers import CAUSPREF
from benchmarks.measuring import cost, show
from benchmarks.serving.cases import Bench, Figures, batch
from benchmarks.serving.load import ready_server
from benchmarks.serving.workloads import Workload, of_log, simulated
from causpref_training.tables import Sources, read_dataset, write_dataset

CASES = ["log:100000", "city:100000", "plain:4000", "plain:1000000"]
RECALL_QUERIES: dict[str, Figures] = {"plain": {}, "popularity 0": {"popularity": 0}}
OF_SIMULATIONS: dict[str, Figures] = {
    "history": {"history": ["r1", "r20", "r300", "r3999"]},
    "wide filter": {"filter": {"parking": {"eq": "no"}}},
    "narrow filter": {"filter": {"parking": {"eq": "yes"}, "price": {"gte": 40, "lte": 41}}},
}


def measure(
    workload: Workload, trained: Path, queries: dict[str, Figures], arguments: argparse.Namespace
) -> Figures:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        home = Path(shutil.copytree(trained, Path(scratch) / "home"))
        manifest = orjson.loads(next(home.glob("models/*/manifest.json")).read_bytes())
        bench, figures = Bench.open(workload, home, stack)
        figures |= bench.rates() | {"resident_mb": bench.server.resident_megabytes()}
        figures["recall"] = {name: bench.recall(query) for name, query in queries.items()}
        figures["beside_exhaustive"] = bench.beside_slow_requests()
        figures["batch"] = batch(workload, home, arguments.batch_users, figures["per_s"])
        if workload.feedback:
            figures["mixed"] = bench.mixed()
        if arguments.posted:
            figures["posted"] = bench.with_posted(arguments.posted)
        if workload.feedback:  # last, since it fills the live terms and changes the catalogue
            figures["writes"] = bench.writes()
        return {"terms": manifest["metrics"]["choices"].get("terms", [])} | figures


def history_latency(model: Path) -> Figures:
    """Milliseconds for a request with 100 events, one at a time, beside one with none."""
    ids = pl.read_parquet(model / "items.parquet")["item_id"]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        server = ready_server(Path(folder), stack, "--model", model.resolve())
        figures = {}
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
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES)
    parser.add_argument("--batch-users", type=int, default=300_000)
    parser.add_argument("--posted", type=int, default=0, metavar="N", help="also post so many items")
    parser.add_argument(
        "--keep", type=Path, help="a folder in which to keep, and find again, the trained homes"
    )
    parser.add_argument("--train-only", action="store_true", help="with --keep, measure nothing yet")
    parser.add_argument(
        "--history", type=Path, metavar="MODEL", help="only time long histories on this checkpoint"
    )
    arguments = parser.parse_args()
    if arguments.history:
        return show(history_latency(arguments.history))
    with tempfile.TemporaryDirectory() as scratch:
        for case in arguments.cases:
            kind, _, items = case.partition(":")
            if is_simulated := kind in ("log", "city", "plain") and items.isdigit():
                workload = simulated(kind, int(items))
            else:
                workload = of_log(read_dataset(Sources(Path(case))).dataset)
            folder = (arguments.keep or Path(scratch)).resolve() / Path(case).name.replace(":", "-")
            if not any(folder.glob("home/models/*/manifest.json")):
                shutil.rmtree(folder / "data", ignore_errors=True)
                write_dataset(workload.dataset, folder / "data", "parquet")
                cost([*CAUSPREF, "train", folder / "data", "--home", folder / "home"])
            if not arguments.train_only:
                queries = RECALL_QUERIES | (OF_SIMULATIONS if is_simulated else {})
                show({"case": case} | measure(workload, folder / "home", queries, arguments))
    return None


if __name__ == "__main__":
    main()
