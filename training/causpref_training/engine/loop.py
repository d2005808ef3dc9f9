"""The one training loop: Adam, early stopping, resuming, mixed precision and data parallelism."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from causpref.errors import TrainingError
from causpref_training.engine import distributed
from causpref_training.engine.run import Run, from_leader


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps: int  # in an epoch, which need not be one pass over the examples
    batch: int
    rate: float
    patience: int = 3  # epochs without a better validation score before stopping
    anneal: bool = False  # lower the rate to zero along a cosine
    mixed: bool = False  # on CUDA, compute in bfloat16 with batches four times the size
    rates: Mapping[str, float] = field(default_factory=dict)  # for parameters whose names start so


@dataclass(frozen=True)
class Outcome:
    best_epoch: int  # from 1
    best_score: float  # −inf without validation


@dataclass
class TrainState:
    epochs_done: int = 0
    best_epoch: int = 0
    best_score: float = -math.inf
    best: dict[str, Tensor] = field(default_factory=dict)


def optimise(
    objective: nn.Module,
    examples: int,
    schedule: Schedule,
    run: Run,
    validate: Callable[[], float] | None = None,
) -> Outcome:
    """Minimise `objective(rows)` over batches of range(examples).

    With `validate`, whose higher values are better, the objective is left at its best epoch.
    """
    parameters = {name: p for name, p in objective.named_parameters() if p.requires_grad and p.numel()}
    optimiser = _adam(parameters, schedule, run)
    file = None if run.resume is None else run.resume / (re.sub(r"\W+", "-", run.name) + ".safetensors")
    state = _restore(file, parameters, optimiser)
    model = objective
    if distributed.world_size() > 1 and torch.distributed.is_initialized():
        model = DistributedDataParallel(objective, broadcast_buffers=False, find_unused_parameters=True)
    while state.epochs_done < min(schedule.epochs, state.best_epoch + schedule.patience):
        loss = train_epoch(model, optimiser, examples, schedule, run, state.epochs_done)
        _check_finite(loss, parameters, run)
        state.epochs_done += 1
        objective.eval()
        if validate is None:
            state.best_epoch = state.epochs_done
        else:
            with torch.no_grad(), run.seeded():
                score = from_leader(validate())
            if score > state.best_score:
                state.best_epoch, state.best_score = state.epochs_done, score
                state.best = {name: p.detach().clone() for name, p in parameters.items()}
        if file is not None and distributed.is_leader():
            _keep(file, state, parameters, optimiser)
        run.report(state.epochs_done / schedule.epochs)
    objective.eval()
    with torch.no_grad():
        for name, value in state.best.items():
            parameters[name].copy_(value)
    return Outcome(state.best_epoch, state.best_score)


def train_epoch(
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    examples: int,
    schedule: Schedule,
    run: Run,
    epoch: int,
) -> Tensor:
    """The summed loss, still on the device: nothing in an epoch waits for it."""
    mixed = schedule.mixed and run.device.type == "cuda" and torch.cuda.is_bf16_supported()
    batch = min(schedule.batch * (4 if mixed else 1), examples)
    rank, world = (
        (distributed.rank(), distributed.world_size())
        if isinstance(model, DistributedDataParallel)
        else (0, 1)
    )
    batches = run.tensor(
        _batches(run.rng(epoch), examples, schedule.steps, max(batch, world))[:, rank::world]
    )
    total = torch.zeros((), device=run.device)
    model.train()
    with run.seeded(epoch, rank):
        for step in range(schedule.steps):
            done = (epoch * schedule.steps + step) / (schedule.epochs * schedule.steps)
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * ((1 + math.cos(math.pi * done)) / 2 if schedule.anneal else 1)
            with torch.autocast("cuda" if mixed else "cpu", torch.bfloat16, enabled=mixed):
                loss = model(batches[step])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach()
    return total


def _batches(rng: np.random.Generator, examples: int, steps: int, batch: int) -> np.ndarray:
    """[steps, batch]: no example comes twice before all have come once."""
    passes, rest = divmod(steps * batch, examples)
    order = [*(rng.permutation(examples) for _ in range(passes)), rng.choice(examples, rest, replace=False)]
    return np.concatenate(order).reshape(steps, batch)


def _adam(parameters: Mapping[str, nn.Parameter], schedule: Schedule, run: Run) -> torch.optim.Adam:
    by_rate: dict[float, list[nn.Parameter]] = {}
    for name, parameter in parameters.items():
        rate = next((rate for start, rate in schedule.rates.items() if name.startswith(start)), schedule.rate)
        by_rate.setdefault(rate, []).append(parameter)
    groups = [{"params": members, "peak": rate} for rate, members in by_rate.items()]
    return torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-10, fused=run.device.type in ("cpu", "cuda"))


def _check_finite(loss: Tensor, parameters: Mapping[str, nn.Parameter], run: Run) -> None:
    if not torch.stack([loss, *(p.detach().sum() for p in parameters.values())]).isfinite().all():
        raise TrainingError(
            f"Training diverged ({run.name}): the loss is no longer finite, so no model was written. "
            "Try another --seed, and look for extreme values with `causpref inspect`."
        )


def _keep(
    file: Path, state: TrainState, parameters: Mapping[str, nn.Parameter], optimiser: torch.optim.Adam
) -> None:
    tensors = {
        "standing": torch.tensor([state.epochs_done, state.best_epoch, state.best_score], dtype=torch.float64)
    }
    tensors |= {f"best/{name}": value for name, value in state.best.items()}
    for name, parameter in parameters.items():
        tensors[f"now/{name}"] = parameter.detach()
        tensors |= {f"{key}/{name}": value for key, value in optimiser.state.get(parameter, {}).items()}
    save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, file.with_suffix(".part"))
    file.with_suffix(".part").replace(file)


def _restore(
    file: Path | None, parameters: Mapping[str, nn.Parameter], optimiser: torch.optim.Adam
) -> TrainState:
    """Where an interrupted run of this stage had got to. A file that does not fit is passed over."""
    try:
        tensors = load_file(file) if file is not None and distributed.is_leader() else {}
    except (OSError, SafetensorError):
        tensors = {}
    tensors = from_leader(tensors)
    if any(
        f"now/{name}" not in tensors or tensors[f"now/{name}"].shape != p.shape
        for name, p in parameters.items()
    ):
        return TrainState()
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(tensors[f"now/{name}"])
            if f"step/{name}" in tensors:
                moments = ("step", "exp_avg", "exp_avg_sq")
                optimiser.state[parameter] = {
                    key: tensors[f"{key}/{name}"].to(parameter.device) for key in moments
                }
    done, best_epoch, best_score = tensors["standing"].tolist()
    best = {name: tensors[f"best/{name}"] for name in parameters if f"best/{name}" in tensors}
    return TrainState(int(done), int(best_epoch), best_score, best)
