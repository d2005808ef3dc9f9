"""A stage's state after an epoch, in one safetensors file, so that a stopped training can go on."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from causpref.errors import TrainingError
from causpref.files import atomic_write
from causpref_training.engine import distributed
from causpref_training.engine.adam import FusedAdam
from causpref_training.engine.run import Run


@dataclass
class TrainState:
    epochs_done: int = 0
    best_epoch: int = 0  # from 1
    best_score: float = -math.inf  # unchanged if there is no validation
    stopped: bool = False  # whether validation ended the training early
    best: dict[str, Tensor] = field(default_factory=dict)  # the parameters at the best epoch


class ResumeFile:
    """Saves and restores one stage. The caller gives each data set and choice of settings its own folder."""

    def __init__(
        self, run: Run, parameters: Mapping[str, nn.Parameter], optimisers: Sequence[Optimizer | FusedAdam]
    ) -> None:
        self._run = run
        self._parameters = parameters
        self._path = None
        if run.resume is not None and distributed.is_leader():
            self._path = run.resume / (re.sub(r"\W+", "-", run.name) + ".safetensors")
        self._optimiser_of = {
            parameter: optimiser
            for optimiser in optimisers
            for group in optimiser.param_groups
            for parameter in group["params"]
        }

    def save(self, state: TrainState) -> None:
        if self._path is None:
            return
        counts = [state.epochs_done, state.best_epoch, state.best_score, state.stopped]
        tensors = {"state": torch.tensor(counts, dtype=torch.float64)}
        tensors |= {f"best/{name}": value for name, value in state.best.items()}
        for name, parameter in self._parameters.items():
            tensors[f"now/{name}"] = parameter.detach()
            for key, value in self._optimiser_of[parameter].state.get(parameter, {}).items():
                tensors[f"optimiser/{name}/{key}"] = torch.as_tensor(value)
        try:
            with atomic_write(self._path) as partial:
                save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, partial)
        except (OSError, SafetensorError) as error:
            raise TrainingError(
                f"Training could not save its progress in {self._path.parent} ({error}). "
                "Make room there, or use a folder that can be written."
            ) from error

    @torch.no_grad()
    def restore(self) -> TrainState:
        """Load an interrupted run's parameters and state. A damaged or mismatched file is ignored."""
        tensors: dict[str, Tensor] = {}
        if self._path is not None:
            with suppress(OSError, SafetensorError):
                tensors = load_file(self._path)
        tensors = self._run.from_leader(tensors)
        shapes = {name: value.shape for name, value in _section(tensors, "now").items()}
        if "state" not in tensors or shapes != {name: p.shape for name, p in self._parameters.items()}:
            return TrainState()
        for name, parameter in self._parameters.items():
            parameter.copy_(tensors[f"now/{name}"])
            for key, value in _section(tensors, f"optimiser/{name}").items():
                restored = value.to(parameter.device) if value.is_floating_point() else int(value)
                self._optimiser_of[parameter].state[parameter][key] = restored
        done, best_epoch, best_score, stopped = tensors["state"].tolist()
        return TrainState(int(done), int(best_epoch), best_score, bool(stopped), _section(tensors, "best"))


def _section(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    return {
        key.removeprefix(f"{name}/"): value for key, value in tensors.items() if key.startswith(f"{name}/")
    }
