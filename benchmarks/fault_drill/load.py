"""Clients that keep asking and writing, and remember what they were told."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx

from benchmarks.fault_drill.stack import PLACEMENT, Stack

NOW = time.time()  # the time of every question, so that its answer stays the same
SHOWN = 10  # impressions in each write, beside one click
PAUSE_SECONDS = 0.005  # leaves the servers some of the machine


def same_answer(served: Mapping[str, Any], expected: Mapping[str, Any]) -> bool:
    def digest(reply: Mapping[str, Any]) -> list[tuple[str, float, list[str]]]:
        return [
            (item["item_id"], round(item["score"], 4), [parent["feature"] for parent in item["parents"]])
            for item in reply["items"]
        ]

    return digest(served) == digest(expected)


@dataclass
class Ledger:
    """Each event has an item id of its own, by which it is counted afterwards."""

    answers: Counter[str] = field(default_factory=Counter)  # right, wrong, refused, unreachable
    acknowledged: list[str] = field(default_factory=list)
    retried: int = 0
    failed_writes: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def note(self, outcome: str) -> None:
        with self.lock:
            self.answers[outcome] += 1

    @property
    def failed(self) -> int:
        return self.answers.total() - self.answers["right"]


@contextmanager
def under_load(stack: Stack, phase: str, *, writes: bool = True) -> Iterator[Ledger]:
    """A reader for each replica, who names the placement every other time, and two writers.

    One writer retries with an event_id, and the other never retries.
    """
    ledger = Ledger()
    stop = threading.Event()
    threads = [
        threading.Thread(target=_ask, args=(stack, replica.client(), ledger, stop))
        for replica in stack.replicas
    ]
    for retrying in (True, False) if writes else ():
        clients = [replica.client() for replica in stack.replicas]
        threads.append(
            threading.Thread(target=_write, args=(clients, f"{phase}-{retrying}", retrying, ledger, stop))
        )
    for thread in threads:
        thread.start()
    try:
        yield ledger
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def audit(stack: Stack, ledger: Ledger) -> dict[str, int]:
    rows = stack.postgresql.run(
        "SELECT item_id, count(*) FROM events WHERE starts_with(user_id, 'writer-') GROUP BY item_id"
    )
    stored = dict(rows)
    return {
        "events_acknowledged": len(ledger.acknowledged),
        "writes_retried": ledger.retried,
        "events_lost": sum(name not in stored for name in ledger.acknowledged),
        "events_doubled": sum(count > 1 for count in stored.values()),
    }


def _ask(stack: Stack, client: httpx.Client, ledger: Ledger, stop: threading.Event) -> None:
    expected = {
        version: [
            reference.recommend(profile, timestamp=NOW, **(stack.steering if index % 2 else {}))
            for index, profile in enumerate(stack.profiles)
        ]
        for version, reference in stack.references.items()
    }
    for index in itertools.cycle(range(len(stack.profiles))):
        if stop.wait(PAUSE_SECONDS):
            return
        query = {
            "features": stack.profiles[index],
            "timestamp": NOW,
            "placement": PLACEMENT if index % 2 else None,
        }
        try:
            reply = client.post("/recommend", json=query)
        except httpx.TransportError:
            ledger.note("unreachable")
            stop.wait(0.05)
            continue
        if reply.status_code != 200:
            ledger.note("refused")
        else:
            right = same_answer(reply.json(), expected[reply.json()["model_version"]][index])
            ledger.note("right" if right else "wrong")


def _write(
    clients: Sequence[httpx.Client], prefix: str, retrying: bool, ledger: Ledger, stop: threading.Event
) -> None:
    turns = itertools.cycle(clients)
    for batch in itertools.count():
        names = [f"{prefix}-{batch}-{index}" for index in range(SHOWN + 1)]
        kinds: list[dict[str, Any]] = [
            *({"event": "impression", "slot": n + 1} for n in range(SHOWN)),
            {"event": "click"},
        ]
        events = [
            {"user_id": f"writer-{batch % 50}", "item_id": name, **kind}
            | ({"event_id": name} if retrying else {})
            for name, kind in zip(names, kinds, strict=True)
        ]
        while not (stored := _post(next(turns), events, ledger)) and retrying and not stop.is_set():
            ledger.retried += 1
        if stored:
            ledger.acknowledged.extend(names)
        if stop.is_set():
            return


def _post(client: httpx.Client, events: list[dict[str, Any]], ledger: Ledger) -> bool:
    time.sleep(PAUSE_SECONDS)
    try:
        stored = client.post("/feedback", json={"events": events}).status_code == 200
    except httpx.TransportError:
        stored = False
    ledger.failed_writes += not stored
    return stored
