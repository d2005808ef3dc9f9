"""What writes cost in CPU time as events gather after training, and memory under repricing.

python -m benchmarks.writes [--home TRAINED_HOME] [backlog] [repricing]
"""

import argparse
import asyncio
import os
import shutil
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import numpy as np
import polars as pl

from benchmarks.fault_drill.servers import CAUSPREF
from benchmarks.measuring import cost, show
from causpref_service.api.app import create_app
from causpref_service.api.service import Service, open_service
from causpref_service.home import open_home
from causpref_service.serving.live import Replica
from causpref_service.settings import Settings
from causpref_service.storage.event_log import write_events
from causpref_training.data.simulation import city_market
from causpref_training.tables import write_dataset

BACKLOGS = (50_000, 500_000)
BACKLOG_SECONDS = 600  # over which they came, so that a late event has a fifth of them after it
LATE_SECONDS = 120
EVENTS_A_USER = 5
REPEATS = 15
REPRICED_ITEMS = 20_000
REPRICINGS = 12


def client_of(service: Service) -> httpx.AsyncClient:
    app = create_app(service)

    async def with_service(scope: Any, receive: Any, send: Any) -> None:
        await app(scope | {"state": {"service": service}}, receive, send)

    return httpx.AsyncClient(transport=httpx.ASGITransport(with_service), base_url="http://localhost")


async def milliseconds(request: Callable[[int], Awaitable[httpx.Response]]) -> float:
    """The median CPU time of the whole process, the client's included."""
    times = []
    for number in range(REPEATS):
        started = time.process_time()
        (await request(number)).raise_for_status()
        times.append(time.process_time() - started)
    return 1000 * median(times)


async def backlog(settings: Settings, size: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    now = time.time()
    with open_home(settings) as home:
        replica = Replica(home)
        replica.follow_registry()
        items = replica.current().items()["item_id"]
        events = pl.DataFrame(
            {
                "user_id": [f"backlog{n}" for n in rng.integers(size // EVENTS_A_USER, size=size)],
                "item_id": items.gather(rng.integers(len(items), size=size)),
                "timestamp": np.linspace(now - BACKLOG_SECONDS, now, size),
            }
        )
        with home.database.writing() as connection:
            write_events(connection, events)
        replica = Replica(home)
        started = time.process_time()
        replica.follow_registry()
        figures = {"load_a_version_ms": 1000 * (time.process_time() - started)}
        started = time.process_time()
        replica.recount_trend()
        figures["background_recount_ms"] = 1000 * (time.process_time() - started)

    with open_service(settings) as service:
        while service.writable().replica.is_recounting:
            await asyncio.sleep(0.1)
        client = client_of(service)

        def send(user: str, timestamp: float | None) -> Awaitable[httpx.Response]:
            event = {"user_id": user, "item_id": items[0], "timestamp": timestamp}
            return client.post("/feedback", json={"events": [event]})

        users = events["user_id"].unique(maintain_order=True)
        await client.post("/users", json={"users": [{"user_id": f"idle{n}"} for n in range(REPEATS)]})
        figures["punctual_event_ms"] = await milliseconds(lambda n: send(users[n], None))
        figures["late_event_ms"] = await milliseconds(lambda n: send(users[-n - 1], now - LATE_SECONDS))
        figures["erase_idle_user_ms"] = await milliseconds(lambda n: client.delete(f"/users/idle{n}"))
        figures["erase_active_user_ms"] = await milliseconds(lambda n: client.delete(f"/users/{users[n]}"))
    return figures


async def repricing(settings: Settings) -> dict[str, list[int]]:
    rng = np.random.default_rng(0)
    sizes = []
    with open_service(settings) as service:
        client = client_of(service)
        for _ in range(REPRICINGS):
            for start in range(0, REPRICED_ITEMS, 1000):
                prices = enumerate(rng.uniform(5, 100, 1000).tolist(), start)
                items = [{"item_id": f"priced{n}", "features": {"price": price}} for n, price in prices]
                (await client.post("/items", json={"items": items})).raise_for_status()
                (await client.post("/recommend", json={})).raise_for_status()
            resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
            sizes.append(resident_pages * os.sysconf("SC_PAGE_SIZE") >> 20)
    return {"resident_megabytes": sizes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["repricing", "backlog"])
    parser.add_argument("--home", type=Path, help="It is copied. Default: one trained on a simulated market.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trained = args.home or folder / "trained"
        if args.home is None:
            write_dataset(city_market(users=1500, items=3000), folder / "data", "parquet")
            cost([*CAUSPREF, "train", folder / "data", "--home", trained])

        def copied(label: object) -> Settings:
            return Settings(home=shutil.copytree(trained, folder / str(label)), database_url=None)

        if "repricing" in args.parts:
            show(asyncio.run(repricing(copied("repricing"))))
        for size in BACKLOGS if "backlog" in args.parts else ():
            show({"events_since_training": size} | asyncio.run(backlog(copied(size), size)))


if __name__ == "__main__":
    main()
