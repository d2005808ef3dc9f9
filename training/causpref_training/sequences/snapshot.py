"""A training run's state after an epoch, on disk, so that a stopped run can go on."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from causpref.errors import TrainingError
from causpref_training.sequences.optimizer import Schedule

FORMAT = 1


class Standing(BaseModel):
    """Where a run has got to."""

    schedule: Schedule
    step: int = 0
    epoch: int = 0
    best_epoch: int = 0
    best: dict[str, float] | None = None  # the validation figures of that epoch


@dataclass(frozen=True)
class Snapshot:
    """One file, which is only ever read back by a run with the same `fingerprint`."""

    path: Path
    fingerprint: str

    def save(self, standing: Standing, tensors: dict[str, Tensor]) -> None:
        partial = self.path.with_suffix(f".{os.getpid()}.partial")
        metadata = {"fingerprint": self.fingerprint, "standing": standing.model_dump_json()}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, partial, metadata)
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(self.path)
        except (OSError, SafetensorError) as error:
            if partial.exists():
                partial.unlink()
            raise TrainingError(
                f"Training could not save its progress in {self.path.parent} ({error}). "
                "Make room there, or use a folder that can be written."
            ) from error

    def restore(self, tensors: dict[str, Tensor]) -> Standing | None:
        """Overwrite `tensors` with the saved ones, unless the file is absent, damaged or another run's."""
        try:
            with safe_open(self.path, "pt") as file:
                metadata = file.metadata() or {}
                if metadata.get("fingerprint") != self.fingerprint:
                    return None
                standing = Standing.model_validate_json(metadata["standing"])
                saved = {name: file.get_tensor(name) for name in tensors}
        except (OSError, SafetensorError, KeyError, ValueError):
            return None
        for name, value in saved.items():
            tensors[name].copy_(value)
        return standing


def fingerprint(description: str, arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(f"{FORMAT} {description}".encode())
    for array in arrays:
        digest.update(f"{array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).ravel().data)
    return digest.hexdigest()
