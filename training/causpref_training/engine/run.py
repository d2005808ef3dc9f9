"""One training run's surroundings: its device, seed, progress report and resume folder."""

import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray

from causpref.errors import TrainingError
from causpref_training.engine import distributed
from causpref_training.options import Device

_COLLECTIVE_TIMEOUT = timedelta(days=1)  # the others wait through the leader's stages
T = TypeVar("T")
Progress = Callable[[str, float], None]  # the stage, and the share of the whole that is done


@dataclass(frozen=True)
class Run:
    device: torch.device
    seed: int
    progress: Progress | None = None
    resume: Path | None = None
    name: str = ""
    span: tuple[float, float] = (0.0, 1.0)  # the part of the progress bar that is this stage's
    alone: bool = False  # whether the leader runs this stage while the other processes wait

    def stage(self, name: str, start: float = 0.0, stop: float = 1.0) -> "Run":
        """A part of this run. Its name seeds it and names its resume file, so it must be unique."""
        stage = replace(self.within(start, stop), name=f"{self.name}: {name}" if self.name else name)
        stage.report(0.0)
        return stage

    def within(self, start: float, stop: float) -> "Run":
        """This run, filling only a part of its span of the progress bar."""
        low, high = self.span
        return replace(self, span=(low + start * (high - low), low + stop * (high - low)))

    def report(self, share: float) -> None:
        if self.progress is not None:
            low, high = self.span
            self.progress(self.name, low + share * (high - low))

    def from_leader(self, value: T) -> T:
        """The leader's value in every process that runs this stage, so that all take the same decision."""
        if self.alone or not torch.distributed.is_initialized():
            return value
        box = [value]
        torch.distributed.broadcast_object_list(box)
        return box[0]

    def on_leader(self, compute: Callable[[], T]) -> T:
        """What the leader alone computes, in every process that runs this stage."""
        value = compute() if self.alone or distributed.is_leader() else None
        return cast(T, self.from_leader(value))

    def rng(self, *more: int) -> np.random.Generator:
        """A new generator, seeded by the run's seed, the stage's name and `more`."""
        return np.random.default_rng([self.seed, zlib.crc32(self.name.encode()), *more])

    @contextmanager
    def seeded(self, *more: int) -> Iterator[None]:
        """Seed torch for a block, and leave the caller's random state as it was."""
        seed = int(self.rng(*more).integers(2**62))
        on_gpu = self.device.type == "cuda"
        with torch.random.fork_rng([self.device] if on_gpu else []):
            torch.default_generator.manual_seed(seed)
            if on_gpu:
                torch.cuda.manual_seed(seed)
            yield

    def tensor(self, array: NDArray[Any]) -> torch.Tensor:
        """On the device, as float32, int64 or bool."""
        dtype = {"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64)
        return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(self.device)


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy().copy()


def choose_device(choice: Device) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise TrainingError(
            "No CUDA device is available to PyTorch. Use --device cpu, or install a CUDA build of torch."
        )
    if choice == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", distributed.local_rank())
    try:  # torch calls a card available even if this build has no kernels for it
        torch.cuda.set_device(device)
        torch.ones(1, device=device).sum().item()
    except RuntimeError as error:
        fault = f"PyTorch cannot compute on {device} ({str(error).splitlines()[0]})."
        if choice == "cuda" or distributed.world_size() > 1:  # all processes must use one kind of device
            raise TrainingError(
                f"{fault} Use --device cpu, or install a build of torch that supports the card."
            ) from None
        logging.getLogger(__name__).warning(f"{fault} Training on the CPU instead.")
        return torch.device("cpu")
    return device


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other processes for a block, if `torchrun` started any."""
    joining = distributed.world_size() > 1 and not torch.distributed.is_initialized()
    if joining:
        torch.distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", timeout=_COLLECTIVE_TIMEOUT
        )
    try:
        yield
    finally:
        if joining:
            torch.distributed.destroy_process_group()
