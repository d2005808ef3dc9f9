"""The servers, each on core 0, and loading them with wrk from core 1."""

import json
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.fault_drill.servers import Process, Server, clean_environment, free_port, wait_for
from benchmarks.measuring import cost, on_core
from benchmarks.serving.workloads import ANY_SPEND, Body

Call = tuple[str, Body]  # a path, and what is posted to it

_SCRIPT = """
local calls, sent = {%s}, 0
request = function()
  sent = sent + 1
  local call = calls[sent %% #calls + 1]
  local body = call[3] and call[2] .. (90 + 200 * math.random()) .. call[3] or call[2]
  return wrk.format("POST", call[1], {["Content-Type"] = "application/json"}, body)
end
"""


class Rate(NamedTuple):
    per_s: float
    p99_ms: float


def ready_server(folder: Path, stack: ExitStack, *options: str | Path) -> Server:
    server = Server(folder, {}, *options)
    server.command = on_core(0, server.command)
    stack.callback(server.stop)
    server.start()
    wait_for(lambda: server.http.get("/health/ready").is_success, "readiness")
    return server


def baselines(items: int, folder: Path, stack: ExitStack) -> str:
    """The address of the empty route and the dot-product server."""
    port = free_port()
    root = Path(__file__).resolve().parents[2]
    app = "benchmarks.serving.baseline_app:create_app"
    command = [sys.executable, "-m", "uvicorn", "--factory", app, "--no-access-log", "--port", str(port)]
    variables = clean_environment({"CATALOGUE_SIZE": str(items), "PYTHONPATH": str(root)})
    process = Process(on_core(0, command), folder / f"baselines-{port}.log", env=variables)
    stack.callback(process.stop)
    process.start()
    wait_for(lambda: "Uvicorn running" in process.log.read_text(), "the baselines")
    return f"http://127.0.0.1:{port}"


def in_turns(*loads: tuple[str, Sequence[Call]]) -> list[Rate]:
    """For each address and its calls, the median of three rounds."""
    rounds = [[load(url, calls) for url, calls in loads] for _ in range(3)]
    return [Rate(*figures) for figures in np.median(rounds, axis=0).tolist()]


def load(url: str, calls: Sequence[Call], seconds: int = 2) -> Rate:
    """The calls, in their order and over and over, on 8 connections."""
    parts = ([path, *json.dumps(body).split(json.dumps(ANY_SPEND), 1)] for path, body in calls)
    table = ",".join("{" + ",".join(f"[====[{text}]====]" for text in call) + "}" for call in parts)
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(_SCRIPT % table)
        script.flush()
        report = cost(
            on_core(1, ["wrk", "-t1", "-c8", f"-d{seconds}s", "--latency", "-s", script.name, url])
        ).output
    rate = re.search(r"Requests/sec:\s*(\S+)", report)
    slow = re.search(r"\s99%\s+([\d.]+)(\w+)\s*\n", report)
    if rate is None or slow is None or re.search("Non-2xx|Socket errors", report):
        raise SystemExit(f"Requests to {url} failed:\n{report}")
    return Rate(float(rate[1]), float(slow[1]) * {"us": 0.001, "ms": 1, "s": 1000}[slow[2]])
