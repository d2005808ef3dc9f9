"""What a training gives: the checkpoint, notes for its user, and a trial model for the gate."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from causpref.arrays import Mask
from causpref.checkpoint import Checkpoint
from causpref.responses import GraphReply
from causpref_training.data.interactions import Interactions
from causpref_training.engine import distributed


@dataclass(frozen=True)
class Trial:
    """The model before the final refit, which has not learned from the held-out users."""

    checkpoint: Callable[[], Checkpoint]  # assembled only if the gate asks
    log: Interactions  # with the held-out users' events
    held_out: Mask  # [the log's users]


@dataclass(frozen=True)
class TrainedModel:
    checkpoint: Checkpoint
    notes: list[str]
    trial: Trial | None

    @property
    def metrics(self) -> dict[str, Any]:
        return self.checkpoint.manifest.metrics

    @property
    def graph(self) -> GraphReply:
        return self.checkpoint.graph.describe(self.checkpoint.schema, "unsaved")

    def save(self, path: str | Path) -> None:
        """Write the checkpoint folder, whole or not at all. Under `torchrun` only the leader writes."""
        if distributed.is_leader():
            self.checkpoint.save(Path(path))
