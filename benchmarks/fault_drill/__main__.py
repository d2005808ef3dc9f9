"""python -m benchmarks.fault_drill"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.fault_drill import faults
from benchmarks.fault_drill.stack import open_stack
from benchmarks.fault_drill.trend import trend_agreement


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Faults under load, with two replicas on PostgreSQL and Redis."
    )
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--swaps", type=int, default=200)
    parser.add_argument("--users", type=int, default=1000)
    parser.add_argument("--items", type=int, default=4000)
    args = parser.parse_args()
    passed = True
    with tempfile.TemporaryDirectory() as folder, open_stack(Path(folder), args.users, args.items) as stack:
        drills: dict[str, Callable[[], faults.Figures]] = {
            "server kills": lambda: faults.server_kills(stack, args.kills),
            "model swaps": lambda: faults.model_swaps(stack, args.swaps),
            "Redis faults": lambda: faults.redis_faults(stack),
            "database restart": lambda: faults.database_restart(stack),
            "trend": lambda: trend_agreement(stack, args.kills // 5),
            "killed job": lambda: faults.killed_job(stack),
        }
        for name, drill in drills.items():
            figures = drill()
            passed &= figures["passed"]
            print(json.dumps({"fault": name} | figures), flush=True)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
