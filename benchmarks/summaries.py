"""Does each summary lead with its largest contribution? `python -m benchmarks.summaries DATA`

Users of the data folder ask in turn with their features, their history, both, and a basket too. One of the
ten items that each is given is explained, or every fifth time any item, so that much of it is bad news.
"""

import argparse
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.measuring import show
from causpref import Recommender
from causpref.data.blanks import LEFT_BLANK
from causpref.query import Event
from causpref.responses import Explanation
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions
from causpref_training.tables import Sources, read_dataset


def faults(why: Explanation, environment: str | None) -> list[str]:
    """Judged from the reply's numbers alone. A contribution that rounds to zero is not to be named."""
    causes = [(parent["feature"], parent["contribution"]) for parent in why["parents"]]
    causes.append((environment or "", why["baseline_parts"]["environment"]))
    name, amount = max(causes, key=lambda cause: abs(cause[1]))
    claim = f"{'raises' if amount > 0 else 'lowers'} it most ({amount:+.2f})"
    before, found, _ = why["summary"].partition(claim)
    subject = before.rpartition("nothing is known.")[2]
    named = found and ("blank" if name == LEFT_BLANK else name) in subject
    vias = [via for parent in why["parents"] for via in parent["via"] if via["feature"] != "taste"]
    checks = {
        "omits_largest": round(amount, 2) != 0 and not named,
        "rounded_zero": re.search(r"[+-]0\.00\b", why["summary"]),
        "unmarked_null": any(via["value"] is None and not via.get("missing") for via in vias),
    }
    return [fault for fault, failed in checks.items() if failed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, help="A checkpoint of this data. Default: train one.")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--print", type=int, default=0, metavar="N", help="Print the first N summaries.")
    arguments = parser.parse_args()
    data = read_dataset(Sources(folder=arguments.data)).dataset
    rng = np.random.default_rng(0)
    if arguments.model:
        model = Recommender.load(arguments.model)
    else:
        model = Recommender(fit(data, TrainingOptions(device="cpu")).checkpoint, "1")
    events = data.events.sort("timestamp") if "timestamp" in data.events.columns else data.events
    pasts = events.select(
        "user_id", *(name for name in Event._fields if name in events.columns)
    ).partition_by("user_id", as_dict=True, include_key=False)
    users = data.users.filter(pl.col("user_id").is_in(events["user_id"].implode()))
    items = model.items()["item_id"]
    tally = Counter(summaries=0, below_baseline=0, omits_largest=0, rounded_zero=0, unmarked_null=0)
    for n in range(arguments.count):
        features = users.row(int(rng.integers(users.height)), named=True)
        past = pasts[(features.pop("user_id"),)].to_dicts()
        forms: list[dict[str, Any]] = [
            {"features": features},
            {"history": past},
            {"features": features, "history": past, "exclude_seen": False},
            {"features": features, "history": past[:-2], "basket": [event["item_id"] for event in past[-2:]]},
        ]
        query: dict[str, Any] = forms[n % 4] | {"timestamp": past[-1].get("timestamp")}
        page = [item["item_id"] for item in model.recommend(**query)["items"]]
        among = page if page and n % 5 else items
        why = model.explain(among[int(rng.integers(len(among)))], **query)
        tally.update(["summaries", *faults(why, model.pipeline.schema.environment_name)])
        tally["below_baseline"] += why["score"] < why["baseline"]
        if n < arguments.print:
            print(why["summary"])
    show(dict(tally))
    if tally["omits_largest"] or tally["rounded_zero"] or tally["unmarked_null"]:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
