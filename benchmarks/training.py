"""Training time and memory.

python -m benchmarks.training scale           one and ten million timed events; --events for other sizes
python -m benchmarks.training scale DATA      the same figures for a folder
python -m benchmarks.training lightfm DATA    beside LightFM with a search of its settings
python -m benchmarks.training devices         CPU beside CUDA
python -m benchmarks.training device-share    how much of a mid-sized fit a GPU would take over
python -m benchmarks.training profiles        peak memory with many distinct users and wide categories
python -m benchmarks.training processes       peak memory and quality in one process and in two
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.device_share import device_share
from benchmarks.fault_drill.servers import CAUSPREF
from benchmarks.measuring import cost, show
from benchmarks.timed_market import timed_market
from benchmarks.training_memory import processes, wide_profiles
from causpref_training.backtest.held_out import K
from causpref_training.backtest.metrics import ndcg
from causpref_training.backtest.splits import choose_held_out
from causpref_training.data.interactions import Interactions
from causpref_training.data.simulation import dining_market
from causpref_training.evaluation.baselines.classical import lightfm_choices
from causpref_training.tables import Sources, read_dataset, write_dataset

_EVENTS_A_USER = 20
_EVENTS_AN_ITEM = 100


def train(data: Path, device: str = "cpu") -> dict[str, Any]:
    """The whole command: reading, validation, the refit, the index and the checkpoint."""
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        spent = cost([*CAUSPREF, "train", data, "--out", model, "--device", device])
        metrics = json.loads((model / "manifest.json").read_text())["metrics"]
    return {
        "seconds": spent.seconds,
        "peak_mb": spent.megabytes,
        "ndcg": metrics["validation"]["ndcg"],
        "terms": metrics["choices"].get("terms", []),
        "words": metrics["choices"].get("words", []),
    } | dict(metrics["data"])


def train_simulated(events: int, devices: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        market = timed_market(events // _EVENTS_A_USER, events // _EVENTS_AN_ITEM, events)
        write_dataset(market, Path(scratch, "data"), "parquet")
        del market
        for device in devices:
            show({"device": device} | train(Path(scratch, "data"), device))


def train_lightfm(folder: Path) -> dict[str, Any]:
    """Two penalties for up to ten epochs each, judged on the users that CausPref holds out; then a refit."""
    from lightfm import LightFM

    started = time.perf_counter()
    data = Interactions.of(read_dataset(Sources(folder)).dataset)
    held = choose_held_out(data, np.random.default_rng([0, 0]))
    assert held is not None
    rest = data.among(~held)
    unseen = data.among(held)
    items = sparse.hstack([_indicators(data.named), sparse.eye(data.item_count)], "csr", np.float32)

    def users(part: Interactions) -> Any:
        return _indicators(part.profiles.dense()[part.profile_of_user])

    def epochs(part: Interactions, penalty: float) -> Any:
        model = LightFM(32, loss="warp", random_state=0, user_alpha=penalty, item_alpha=penalty)
        choices = lightfm_choices(part.choices)
        features = users(part)
        while True:
            yield model.fit_partial(choices, features, items, num_threads=os.cpu_count())

    def quality(model: Any) -> float:
        offsets, vectors = model.get_item_representations(items)
        tops = np.argsort(-(model.get_user_representations(users(unseen))[1] @ vectors.T + offsets))[:, :K]
        return float(
            np.mean([ndcg(top.tolist(), set(unseen.events_of(n).tolist()), K) for n, top in enumerate(tops)])
        )

    _, penalty, count = max(
        (quality(model), penalty, count)
        for penalty in (0.0, 1e-4)
        for count, model in enumerate(itertools.islice(epochs(rest, penalty), 10), 1)
    )
    list(itertools.islice(epochs(data, penalty), count))
    return {"seconds": time.perf_counter() - started}  # its NDCG is on other questions than ours


def _indicators(centred: np.ndarray) -> Any:
    """LightFM wants sparse features: 1 where a column is above its mean, and a constant."""
    return sparse.csr_matrix(np.c_[centred > 0, np.ones(len(centred))], dtype=np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "what", choices=["scale", "lightfm", "devices", "device-share", "profiles", "processes"]
    )
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    arguments = parser.parse_args()
    if arguments.what == "lightfm":
        if arguments.data is None:
            parser.error("lightfm needs a DATA folder")
        ours = train(arguments.data)
        theirs = train_lightfm(arguments.data)
        show({"causpref": ours, "lightfm": theirs, "time_ratio": ours["seconds"] / theirs["seconds"]})
    elif arguments.what == "scale" and arguments.data:
        show(train(arguments.data))
    elif arguments.what == "device-share":
        show(device_share(dining_market(50_000, 10_000, visits=_EVENTS_A_USER)))
    elif arguments.what == "profiles":
        show(wide_profiles())
    elif arguments.what == "processes":
        show(processes(250_000, 10_000, _EVENTS_A_USER))
    else:
        for events in arguments.events:
            train_simulated(events, ["cpu"] if arguments.what == "scale" else ["cpu", "cuda"])


if __name__ == "__main__":
    main()
