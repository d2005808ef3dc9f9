"""Running a command for its time and memory, and loading a server with wrk."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.fault_drill.servers import clean_environment

# Each request gets a dining spend of its own, so that no cache could answer it.
_SCRIPT = """
local halves = {%s}
request = function()
  local pair = halves[math.random(#halves)]
  local body = pair[1] .. string.format("%%.4f", 90 + 200 * math.random()) .. pair[2]
  return wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
end
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # resident, at the peak
    output: str


def cost(command: Sequence[str | Path]) -> Cost:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=log, env=clean_environment({}))
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if child.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{log.read()[-2000:]}")
        return Cost(seconds, usage.ru_maxrss / 1024, output.read())


def on_core(core: int, command: Sequence[str | Path]) -> list[str]:
    return ["taskset", "-c", str(core), *map(str, command)]


def load(url: str, users: Sequence[dict[str, Any]], seconds: int = 3) -> tuple[float, float]:
    """Requests a second, and the 99th percentile in milliseconds, from core 1."""
    bodies = (json.dumps({"features": user | {"dining_spend": "?"}, "k": 10}).split('"?"') for user in users)
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(_SCRIPT % ",".join(f"{{[[{before}]],[[{after}]]}}" for before, after in bodies))
        script.flush()
        report = cost(
            on_core(1, ["wrk", "-t1", "-c8", f"-d{seconds}s", "--latency", "-s", script.name, url])
        ).output
    rate, slow = re.search(r"Requests/sec:\s*(\S+)", report), re.search(r"\s99%\s+([\d.]+)(\w+)\n", report)
    if rate is None or slow is None or re.search("Non-2xx|Socket errors", report):
        raise SystemExit(f"Requests to {url} failed:\n{report}")
    return float(rate[1]), float(slow[1]) * {"us": 0.001, "ms": 1, "s": 1000}[slow[2]]


def show(figures: dict[str, Any]) -> None:
    """One line of JSON, to four significant digits."""
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(json.dumps(rounded), flush=True)
