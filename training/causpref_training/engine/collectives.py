"""Combining what each of `torchrun`'s processes has found in its share of the users."""

from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causpref_training.engine import distributed

T = TypeVar("T")


def summed(tensor: Tensor) -> Tensor:
    """The sum of every process's tensor, in every process. It may overwrite `tensor`."""
    tensor = tensor.contiguous()
    torch.distributed.all_reduce(tensor)
    return tensor


def summed_array(array: NDArray[Any] | float, device: torch.device) -> NDArray[np.float64]:
    tensor = torch.from_numpy(np.array(array, np.float64, order="C")).to(device)
    return summed(tensor).cpu().numpy()


def from_everyone(value: T) -> list[T]:
    """Every process's value, in every process."""
    values = [value] * distributed.world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def to_leader(value: T) -> list[T]:
    """Every process's value in the leader, and nothing in the others."""
    values = [value] * distributed.world_size() if distributed.is_leader() else None
    torch.distributed.gather_object(value, values, dst=0)
    return values or []
