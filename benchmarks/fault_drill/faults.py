"""The faults. Each returns its figures, with `passed`."""

import random
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from benchmarks.fault_drill.load import NOW, audit, same_answer, under_load
from benchmarks.fault_drill.servers import Server, wait_for
from benchmarks.fault_drill.stack import VERSIONS, Stack

Figures = dict[str, Any]
LEVEL_SHARE = 0.05  # of resident memory, from a fifth of the swaps without writes to the last
REDIS_REST_SECONDS = 2.5  # until the replicas try Redis again


def server_kills(stack: Stack, kills: int) -> Figures:
    moments = random.Random(0)
    with under_load(stack, "kills") as ledger:
        for kill in range(kills):
            time.sleep(moments.uniform(0.2, 0.5))
            replica = stack.replicas[kill % len(stack.replicas)]
            replica.kill()
            replica.start()
    figures = {"kills": kills, **audit(stack, ledger), "wrong_answers": ledger.answers["wrong"]}
    faultless = not (figures["events_lost"] or figures["events_doubled"] or figures["wrong_answers"])
    return figures | {"passed": faultless and bool(ledger.acknowledged and ledger.failed_writes)}


def model_swaps(stack: Stack, swaps: int) -> Figures:
    """Half come with writes. Memory is judged on the rest, since the live terms grow with each event."""
    half = swaps // 2
    with under_load(stack, "swaps") as writing:
        delays = [_swap(stack, swap) for swap in range(half)]
    memory = []
    with under_load(stack, "swaps", writes=False) as reading:
        for swap in range(half, swaps):
            delays.append(_swap(stack, swap))
            memory.append(max(replica.resident_megabytes() for replica in stack.replicas))
    early = memory[len(memory) // 5]
    last = memory[-1]
    answers = writing.answers + reading.answers
    failed = writing.failed + writing.failed_writes + reading.failed
    return {
        "swaps": swaps,
        "recommendations": answers.total(),
        "failed_requests": failed,
        "slowest_spread_seconds": round(max(delays), 2),
        "megabytes_early": round(early, 1),
        "megabytes_last": round(last, 1),
        "passed": answers["right"] > 0 and not failed and last <= early * (1 + LEVEL_SHARE),
    }


def _swap(stack: Stack, number: int) -> float:
    """Promote or roll back, by turns, and give the seconds that the other replica took to follow."""
    near, far = stack.replicas if number % 4 < 2 else stack.replicas[::-1]
    path = "/models/rollback" if number % 2 else f"/models/{VERSIONS[1]}/promote"
    version = near.http.post(path).raise_for_status().json()["model_version"]
    delay = _time(partial(_serves, far, version), "the other replica to swap")
    time.sleep(0.1)
    return delay


def redis_faults(stack: Stack) -> Figures:
    """In each state a user's history grows by one replica, and both must then answer as the library does."""
    redis = stack.redis
    user = Regular(stack, "through-redis")
    states: dict[str, Callable[[], object]] = {
        "up": lambda: None,
        "hung": lambda: redis.send(signal.SIGSTOP),
        "woken with stale entries": lambda: redis.send(signal.SIGCONT),
        "full": lambda: redis.client().config_set("maxmemory", "1"),
        "stopped": redis.kill,
        "restarted": redis.start,
    }
    wrong = []
    with under_load(stack, "redis") as ledger:
        for name, enter in states.items():
            enter()
            time.sleep(REDIS_REST_SECONDS)
            users = [user, Regular(stack, f"new-while-{name}")]  # only a new one is looked for in Redis
            if not (all(each.is_answered_rightly() for each in users * 4) and _ready(stack)):
                wrong.append(name)
    failed = ledger.failed + ledger.failed_writes
    cached = bool(redis.client().keys("*user*"))
    figures = {"states": list(states), "wrong_in": wrong, "recommendations": ledger.answers.total()}
    return figures | {
        "failed_requests": failed,
        "cache_in_use_again": cached,
        "passed": cached and not wrong and not failed,
    }


def database_restart(stack: Stack) -> Figures:
    user = Regular(stack, "through-postgresql")
    event = {"user_id": "nobody", "item_id": "nothing"}
    with under_load(stack, "database") as ledger:
        time.sleep(1)
        stack.postgresql.crash()
        writes = {
            replica.http.post("/feedback", json={"events": [event]}).status_code for replica in stack.replicas
        }
        time.sleep(2)
        ready = _ready(stack)
        stack.postgresql.start()
        right = all(user.is_answered_rightly() for _ in range(4))
        time.sleep(1)
    near, far = stack.replicas
    near.http.post("/items", json={"items": [{"item_id": "after-restart"}]}).raise_for_status()
    spread = _time(
        lambda: far.http.post("/similar", json={"item_id": "after-restart"}).is_success, "the new item"
    )
    figures = audit(stack, ledger)
    faultless = not (ledger.failed or figures["events_lost"] or figures["events_doubled"])
    return {
        **figures,
        "recommendations": ledger.answers.total(),
        "failed_recommendations": ledger.failed,
        "writes_while_down": sorted(writes),
        "item_spread_seconds": round(spread, 2),
        "passed": faultless and writes == {503} and ready and right and spread < 2,
    }


def killed_job(stack: Stack) -> Figures:
    http = stack.replicas[0].http
    first = stack.worker("first")
    second = stack.worker("second")
    stack.postgresql.run("DELETE FROM events WHERE starts_with(user_id, 'writer-')")  # of unknown items
    versions = len(http.get("/models").json()["models"])
    with ExitStack() as cleanup:
        cleanup.callback(first.kill)
        cleanup.callback(second.stop)
        first.start()
        path = http.post("/jobs", json={"promote": False}).headers["Location"]
        reached = wait_for(
            lambda: http.get(path).json()["progress"], "the job to get under way", 600, pause=0.1
        )
        first.kill()
        second.start()
        wait_for(lambda: http.get(path).json()["finished_at"], "the job to end", 900, pause=0.5)
    job = http.get(path).json()
    added = len(http.get("/models").json()["models"]) - versions
    figures = {"killed_at": round(reached, 2), "status": job["status"], "attempts": job["attempts"]}
    return figures | {
        "versions_added": added,
        "passed": (job["status"], job["attempts"], added) == ("succeeded", 2, 1),
    }


class Regular:
    """A stored user who always takes the first recommendation. Their events are too old to move the trend."""

    def __init__(self, stack: Stack, name: str) -> None:
        self._stack = stack
        self._name = name
        self._history: list[dict[str, Any]] = []

    def is_answered_rightly(self) -> bool:
        stack = self._stack
        replies = [
            replica.http.post("/recommend", json={"user_id": self._name, "timestamp": NOW})
            .raise_for_status()
            .json()
            for replica in stack.replicas
        ]
        expected = stack.references[replies[0]["model_version"]].recommend(
            history=self._history, timestamp=NOW
        )
        self._history.append({"item_id": expected["items"][0]["item_id"], "timestamp": len(self._history)})
        event = {"user_id": self._name, **self._history[-1]}
        stack.replicas[len(self._history) % 2].http.post(
            "/feedback", json={"events": [event]}
        ).raise_for_status()
        return all(same_answer(reply, expected) for reply in replies)


def _serves(replica: Server, version: str) -> bool:
    return bool(replica.http.get("/graph").json()["model_version"] == version)


def _ready(stack: Stack) -> bool:
    return all(replica.http.get("/health/ready").is_success for replica in stack.replicas)


def _time(condition: Callable[[], bool], what: str) -> float:
    started = time.monotonic()
    wait_for(condition, what, 30)
    return time.monotonic() - started
