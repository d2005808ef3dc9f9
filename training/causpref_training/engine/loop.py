"""The one training loop: early stopping, resuming, mixed precision and data parallelism."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from causpref.arrays import Rows
from causpref.errors import TrainingError
from causpref_training.engine import distributed
from causpref_training.engine.adam import FusedAdam
from causpref_training.engine.resume import ResumeFile, TrainState
from causpref_training.engine.run import Run

Examples = int | Callable[[np.random.Generator], Rows]  # their number, or a function that draws them


class HostObjective(nn.Module):
    """An objective that prepares each batch with NumPy. The loop leaves its batches on the CPU."""


def constant(done: float) -> float:
    return 1.0


def cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps: int  # in an epoch, which need not be one pass over the examples
    batch: int  # examples in a step, over all processes
    rate: float  # the learning rate
    patience: int = 3  # epochs without a better validation score before stopping
    decay: Callable[[float], float] = constant  # the rate's multiplier, given the share of steps done
    cool_down: bool = False  # before stopping early, lower the rate to zero over one more epoch
    mixed: bool = False  # on CUDA, compute in bfloat16 with batches four times the size
    rates: Mapping[str, float] = field(default_factory=dict)  # other rates, by a parameter name's prefix
    # By parameter, the weight of its sum of squares in the loss. Adam adds that gradient as it steps.
    l2: Mapping[str, float] = field(default_factory=dict)


def optimise(
    objective: nn.Module,
    examples: Examples,
    schedule: Schedule,
    run: Run,
    validate: Callable[[], float] | None = None,
    optimisers: Sequence[Optimizer | FusedAdam] = (),
) -> TrainState:
    """Minimise `objective(batch of examples)`, by Adam at the schedule's rates unless given `optimisers`.

    With `validate`, whose higher values are better, the objective is left at its best epoch. Under `torchrun`
    each process brings its own examples, and the same schedule.
    """
    parameters = {name: p for name, p in objective.named_parameters() if p.requires_grad and p.numel()}
    optimisers = optimisers or [_adam(parameters, schedule)]
    file = ResumeFile(run, parameters, optimisers)
    state = file.restore()
    model = objective
    if distributed.world_size() > 1 and torch.distributed.is_initialized() and not run.alone:
        model = DistributedDataParallel(objective, broadcast_buffers=False, find_unused_parameters=True)
    while state.epochs_done < schedule.epochs and not state.stopped:
        state.stopped = state.epochs_done >= state.best_epoch + schedule.patience
        if state.stopped and not schedule.cool_down:
            break
        loss = train_epoch(model, optimisers, examples, schedule, run, state)
        _check_finite(loss, parameters, run)
        state.epochs_done += 1
        objective.eval()
        if validate is None:
            state.best_epoch = state.epochs_done
        else:
            with torch.no_grad(), run.seeded():
                score = run.from_leader(validate())
            if score > state.best_score:
                state.best_epoch = state.epochs_done
                state.best_score = score
                state.best = {name: p.detach().clone() for name, p in parameters.items()}
        file.save(state)
        run.report(state.epochs_done / schedule.epochs)
    objective.eval().load_state_dict(state.best, strict=False)
    return state


def train_epoch(
    model: nn.Module,
    optimisers: Sequence[Optimizer | FusedAdam],
    examples: Examples,
    schedule: Schedule,
    run: Run,
    state: TrainState,
) -> Tensor:
    """Take one epoch's steps, and return the summed loss. It stays on the device, so that no step waits."""
    epoch = state.epochs_done
    rng = run.rng(epoch)
    pool = examples(rng) if callable(examples) else np.arange(examples)
    mixed = (
        schedule.mixed
        and run.device.type == "cuda"
        and torch.cuda.is_bf16_supported(including_emulation=False)
    )
    parallel = isinstance(model, DistributedDataParallel)
    rank = distributed.rank() if parallel else 0
    processes = distributed.world_size() if parallel else 1
    total_batch = schedule.batch * (4 if mixed else 1)
    batch = min(math.ceil(total_batch / processes), len(pool))
    batches = torch.as_tensor(pool[_batches(rng, len(pool), schedule.steps, batch)], dtype=torch.int64)
    if not isinstance(model.module if parallel else model, HostObjective):
        batches = batches.to(run.device)
    total = torch.zeros((), device=run.device)
    model.train()
    with run.seeded(epoch, rank):
        for step in range(schedule.steps):
            done = (epoch * schedule.steps + step) / (schedule.epochs * schedule.steps)
            multiplier = schedule.decay(done)
            if state.stopped:  # this epoch is the cool-down
                multiplier *= 1 - step / schedule.steps
            run.report(done)
            with torch.autocast("cuda" if mixed else "cpu", torch.bfloat16, enabled=mixed):
                loss = model(batches[step])
            model.zero_grad()
            loss.backward()
            for optimiser in optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = group.setdefault("initial_lr", group["lr"]) * multiplier
                optimiser.step()
            total += loss.detach()
    return total


def _batches(rng: np.random.Generator, examples: int, steps: int, batch: int) -> np.ndarray:
    """[steps, batch]: no example comes twice before all have come once."""
    passes, rest = divmod(steps * batch, examples)
    order = [rng.permutation(examples) for _ in range(passes)]
    order.append(rng.choice(examples, rest, replace=False))
    return np.concatenate(order).reshape(steps, batch)


def _adam(parameters: Mapping[str, nn.Parameter], schedule: Schedule) -> FusedAdam:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in parameters.items():
        rate = next((rate for start, rate in schedule.rates.items() if name.startswith(start)), schedule.rate)
        groups.setdefault((rate, schedule.l2.get(name, 0.0)), []).append(parameter)
    return FusedAdam(
        [{"params": members, "lr": rate, "weight_decay": 2 * l2} for (rate, l2), members in groups.items()]
    )


def _check_finite(loss: Tensor, parameters: Mapping[str, nn.Parameter], run: Run) -> None:
    sums = [parameter.detach().sum() for parameter in parameters.values()]
    if not torch.stack([loss, *sums]).isfinite().all():
        raise TrainingError(
            f"Training diverged ({run.name}): the loss is no longer finite, so no model was written. "
            "Try another --seed, and look for extreme values with `causpref inspect`."
        )
