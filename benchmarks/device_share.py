"""The share of a fit's CPU time that a GPU would take over. It is measured on the CPU, with one thread."""

import signal
import time
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from threadpoolctl import threadpool_limits
from torch.overrides import TorchFunctionMode

from causpref.data.dataset import Dataset
from causpref_training.default import extras, item_bias, taste
from causpref_training.default.discovery import Discovery
from causpref_training.default.history import HistoryLoss
from causpref_training.default.sign_flip import Conditioned
from causpref_training.engine import algebra, loop
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions

# Functions whose work is on the training device. The Python that drives it there counts with them.
_ON_DEVICE: list[Callable[..., Any]] = [
    loop.train_epoch,
    HistoryLoss.by_user,
    extras.EventLoss.by_user,
    algebra.gram,
    algebra.SparseRows.__matmul__,
    taste._orthonormal,
    Conditioned.apart,
    Conditioned.test,
    Discovery._dense,
    item_bias._fit_rates,
    item_bias._ridge_by_leaving_out,
    item_bias.exposure,
]
_TICK = 0.002  # seconds of CPU time


class _TorchClock(TorchFunctionMode):
    seconds = 0.0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        started = time.process_time()
        try:
            return function(*args, **kwargs or {})
        finally:
            self.seconds += time.process_time() - started


def device_share(dataset: Dataset) -> dict[str, Any]:
    """Two fits, each from the tables in memory to the indexed model, for two ways to count."""
    torch.set_num_threads(1)
    with threadpool_limits(1):
        by_place = _sampled(dataset)
        started = time.process_time()
        with _TorchClock() as clock:
            fit(dataset, TrainingOptions(device="cpu"))
        in_torch = clock.seconds / (time.process_time() - started)
    total = sum(by_place.values())
    on_device = by_place.pop("", 0.0)
    rest = sorted(by_place.items(), key=lambda place: -place[1])[:6]
    return {
        "cpu_seconds": total,
        "in_device_code": on_device / total,
        "in_torch_calls": in_torch,
        "largest_on_the_host": {module: seconds / total for module, seconds in rest},
    }


def _sampled(dataset: Dataset) -> dict[str, float]:
    """CPU seconds by training's innermost module on the stack, and under "" those in device code."""
    codes = {function.__code__ for function in _ON_DEVICE}
    seconds = Counter[str]()
    last = time.process_time_ns()

    def tick(_: int, frame: FrameType | None) -> None:
        nonlocal last
        place = None
        while frame is not None and frame.f_code not in codes:
            module = frame.f_globals.get("__name__", "")
            place = place or (module if module.startswith("causpref_training") else None)
            frame = frame.f_back
        now = time.process_time_ns()  # a long call into C delays the signal, so ticks are not of one length
        seconds["" if frame else place or "other"] += now - last
        last = now

    before = signal.signal(signal.SIGPROF, tick)
    signal.setitimer(signal.ITIMER_PROF, _TICK, _TICK)
    try:
        fit(dataset, TrainingOptions(device="cpu"))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    return {place: nanoseconds / 1e9 for place, nanoseconds in seconds.items()}
