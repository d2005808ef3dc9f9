"""Time reading and checking large tables, beside Polars merely parsing the same files.

python benchmarks/read_tables.py [--events N] [--items N] [--users N]
"""

import argparse
import json
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from causpref_training.tables import Sources, read_dataset


def write_tables(folder: Path, users: int, items: int, events: int) -> None:
    rng = np.random.default_rng(0)

    def names(prefix: str, kinds: int, rows: int) -> pl.Series:
        return prefix + pl.Series(rng.integers(kinds, size=rows)).cast(pl.String)

    def ids(prefix: str, rows: int) -> pl.Series:
        return prefix + pl.int_range(rows, eager=True).cast(pl.String)

    tables = {
        "users": {
            "user_id": ids("u", users),
            "age": rng.integers(16, 90, users),
            "city": names("City ", 500, users),
        },
        "items": {
            "item_id": ids("i", items),
            "title": ids("Item, number ", items),
            "price": rng.lognormal(3, 1, items).round(2),
            "brand": names("Brand ", 20_000, items),
            "tags": names("tag", 200, items) + "|" + names("tag", 200, items),
        },
        "interactions": {
            "user_id": names("u", users, events),
            "item_id": names("i", items, events),
            "rating": rng.integers(1, 6, events),
            "timestamp": pl.from_epoch(pl.Series(rng.integers(1_600_000_000, 1_700_000_000, events))),
        },
    }
    for name, columns in tables.items():
        pl.DataFrame(columns).write_csv(folder / f"{name}.csv", datetime_format="%Y-%m-%d %H:%M:%S")


def measure(folder: Path, checked: bool) -> tuple[float, float]:
    """Processor seconds and peak gigabytes."""
    start = time.process_time()
    if checked:
        read_dataset(Sources(folder))
    else:
        for file in folder.iterdir():
            pl.read_csv(file, try_parse_dates=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.process_time() - start, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("users", 1_000_000), ("items", 1_000_000), ("events", 10_000_000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = parser.parse_args()
    fresh_processes = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with TemporaryDirectory() as scratch, fresh_processes as pool:
        folder = Path(scratch)
        pool.submit(write_tables, folder, sizes.users, sizes.items, sizes.events).result()
        parsing, _ = pool.submit(measure, folder, False).result()
        seconds, peak = pool.submit(measure, folder, True).result()
    figures = {"processor_s": seconds, "times_parsing": seconds / parsing, "peak_gb": peak}
    print(json.dumps(vars(sizes) | {name: round(value, 1) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
