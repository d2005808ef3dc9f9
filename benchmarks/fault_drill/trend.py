"""The trend and the click rates: on every replica as in the library, whatever has happened to them."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import httpx

from benchmarks.fault_drill.faults import Figures
from benchmarks.fault_drill.load import NOW, PAUSE_SECONDS, SHOWN
from benchmarks.fault_drill.servers import wait_for
from benchmarks.fault_drill.stack import VERSIONS, Stack
from causpref.data.live_events import FIELDS
from causpref_service.serving.background import running

WRITERS = 4
SHOPPERS = 2_000
ITEMS = 200
LATE_SHARE = 0.1  # of visits, dated at any time since the drill began
PROMISED_SECONDS = 2


def trend_agreement(stack: Stack, kills: int) -> Figures:
    """After each fault, every replica must score the items as the library does with the stored events."""
    near, far = stack.replicas
    items = stack.references[VERSIONS[0]].items()["item_id"].head(ITEMS).to_list()
    query: dict[str, Any] = {"candidates": items, "k": len(items), "timestamp": NOW}

    def kill_in_turn() -> None:
        for kill in range(kills):
            time.sleep(0.5)
            stack.replicas[kill % 2].kill()
            stack.replicas[kill % 2].start()

    def crash_database() -> None:
        stack.postgresql.crash()
        stack.postgresql.start()

    faults: dict[str, Callable[[], object]] = {
        "none": lambda: None,
        "server kills": kill_in_turn,
        "database crash": crash_database,
        "swap": lambda: near.http.post(f"/models/{VERSIONS[1]}/promote").raise_for_status(),
        "rollback": lambda: far.http.post("/models/rollback").raise_for_status(),
        "erasure": lambda: near.http.delete(f"/users/{_stored(stack)[0]['user_id']}").raise_for_status(),
    }
    wrong = []
    delays = []
    moved = True
    previous = _served(stack, query)[0]
    for seed, (name, fault) in enumerate(faults.items()):
        with _shopping(stack, items, seed):
            time.sleep(1)
            fault()
            time.sleep(1)
        started = time.monotonic()
        live = near.http.get("/models").json()["live"]
        expected = _scores(stack.references[live].with_events(_stored(stack)).recommend(**query))
        try:
            wait_for(partial(_all_serve, stack, query, expected), "the trend", PROMISED_SECONDS)
            delays.append(time.monotonic() - started)
        except TimeoutError:
            wrong.append(name)
        moved = moved and expected != previous
        previous = expected
    return {
        "states": list(faults),
        "wrong_in": wrong,
        "events": len(_stored(stack)),
        "slowest_agreement_seconds": round(max(delays, default=0), 2),
        "trend_moved": moved,
        "passed": moved and not wrong,
    }


def _shopping(stack: Stack, items: list[str], seed: int) -> AbstractContextManager[None]:
    """Writers on both replicas at once, so that events commit out of the order of their ids."""

    def shop(writer: int, stop: threading.Event) -> None:
        draw = random.Random(seed * WRITERS + writer)
        client = stack.replicas[writer % 2].client()
        while not stop.wait(PAUSE_SECONDS):
            shown = draw.sample(items, SHOWN)
            events: list[dict[str, Any]] = [
                {"item_id": item, "event": "impression", "slot": n + 1} for n, item in enumerate(shown)
            ]
            events += [{"item_id": item} for item in draw.sample(shown, draw.choice([1, 1, 3]))]
            visit: dict[str, Any] = {"user_id": f"shopper-{draw.randrange(SHOPPERS)}"}
            if draw.random() < LATE_SHARE:
                visit["timestamp"] = draw.uniform(NOW, time.time())
            with suppress(httpx.TransportError):
                client.post("/feedback", json={"events": [event | visit for event in events]})

    return running([partial(shop, writer) for writer in range(WRITERS)])


def _stored(stack: Stack) -> list[dict[str, Any]]:
    rows = stack.postgresql.run(
        f"SELECT {', '.join(FIELDS)} FROM events WHERE timestamp > {NOW} ORDER BY id DESC"
    )
    return [dict(zip(FIELDS, row, strict=True)) for row in rows]


def _scores(reply: Any) -> dict[str, float]:
    return {item["item_id"]: item["score"] for item in reply["items"]}


def _served(stack: Stack, query: dict[str, Any]) -> list[dict[str, float]]:
    return [
        _scores(each.http.post("/recommend", json=query).raise_for_status().json()) for each in stack.replicas
    ]


def _all_serve(stack: Stack, query: dict[str, Any], expected: dict[str, float]) -> bool:
    return all(
        abs(served[item] - expected[item]) < 1e-5 for served in _served(stack, query) for item in expected
    )
