"""Running a command for its time and memory, and showing figures."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.fault_drill.servers import clean_environment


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
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if child.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{log.read()[-2000:]}")
        return Cost(seconds, usage.ru_maxrss / 1024, output.read())


def on_core(core: int, command: Sequence[str | Path]) -> list[str]:
    return ["taskset", "-c", str(core), *map(str, command)]


def show(figures: dict[str, Any]) -> None:
    """One line of JSON, to four significant digits."""
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(json.dumps(rounded), flush=True)
