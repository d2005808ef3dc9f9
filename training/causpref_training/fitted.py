"""What a trainer hands back: a model's arrays, before it has an index or metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from causpref.arrays import Floats, as_stored, pack_sparse, prefixed
from causpref.checkpoint import Checkpoint, Manifest
from causpref.data.dataset import Dataset
from causpref.data.schema import Schema
from causpref.errors import TrainingError
from causpref.explain.graph import Graph
from causpref.retrieval.index import IndexPlan
from causpref_training.backtest.held_out import HeldOut
from causpref_training.data.interactions import Interactions
from causpref_training.engine.run import Run, to_numpy

_HALF_CONFIDENCE = 10  # at popularity 0 an item with this many users counts half; if sparse, the mean one
_LEAST_BIAS_GAIN = 0.05


@dataclass(frozen=True)
class Fitted:
    schema: Schema
    graph: Graph
    weights: dict[str, Floats]
    features: Floats  # [items, V]
    vectors: Floats  # [items, vector]
    notes: list[str] = field(default_factory=list)
    choices: dict[str, object] = field(default_factory=dict)  # what validation settled
    rejection_penalty: Floats | None = None  # [items]: yet to be added to the item bias


class Trainer(Protocol):
    def select(self, data: Interactions, held_out: HeldOut | None, run: Run) -> Fitted:
        """Fit to `data`, settling whatever is open by the held-out users."""

    def refit(self, data: Interactions, run: Run) -> Fitted:
        """Fit to all users, with what `select` settled."""


def item_confidence(data: Interactions) -> tuple[Floats, float]:
    """How far each item's lift is trusted when popularity is 0, and that of an item nobody has chosen."""
    half = np.clip(data.item_user_counts.mean(), 1, _HALF_CONFIDENCE)
    return 1 / (1 + (half / (data.item_user_counts + 1)) ** 2), float(1 / (1 + half**2))


def _with_rejections(fitted: Fitted) -> Fitted:
    """Beside a trend the item bias is turned down, and the penalty in it is made up for that."""
    if fitted.rejection_penalty is None:
        return fitted
    weights = dict(fitted.weights)
    vectors = fitted.vectors.copy()
    gain = np.ones(1)
    if "neumf.bias_gain" in weights:
        gain = weights["neumf.bias_gain"] = weights["neumf.bias_gain"].clip(_LEAST_BIAS_GAIN)
    vectors[:, -1] += fitted.rejection_penalty / gain
    return replace(fitted, weights=weights, vectors=vectors, rejection_penalty=None)


def assemble(
    fitted: Fitted,
    data: Interactions,
    dataset: Dataset,
    settings: dict[str, Any] | None = None,
    metrics: dict[str, Any] | None = None,
) -> Checkpoint:
    """A checkpoint without an index, in the precision that it will be stored in."""
    fitted = _with_rejections(fitted)
    confidence, when_new = item_confidence(data)
    weights = fitted.weights | {"new_items.evidence": np.array([when_new])}
    if fitted.schema.vocabulary is not None:
        weights |= prefixed("words.items", pack_sparse(fitted.schema.vocabulary.weigh(data.items)))
    weights = {name: as_stored(array) for name, array in weights.items()}
    item_arrays = {
        "features": as_stored(fitted.features),
        "vectors": as_stored(fitted.vectors),
        "evidence": as_stored(confidence),
    }
    if broken := [name for name, array in (weights | item_arrays).items() if not np.isfinite(array).all()]:
        raise TrainingError(
            f"Training diverged: {broken[0]} is not finite, so no model was written. Try another --seed."
        )
    manifest = Manifest(
        created_at=datetime.now(UTC).isoformat(timespec="seconds"),
        user_columns=dataset.user_columns,
        item_columns=dataset.item_columns,
        rule=dataset.rule,
        settings=settings or {},
        metrics=metrics or {},
        index=IndexPlan(),
    )
    return Checkpoint(manifest, fitted.schema, fitted.graph, weights, data.items, item_arrays)


def arrays(tensors: Mapping[str, Tensor]) -> dict[str, Floats]:
    return {name: to_numpy(tensor) for name, tensor in tensors.items()}


def uncentre(neumf: dict[str, Floats], centre: Floats) -> dict[str, Floats]:
    """NeuMF's arrays for inputs as serving gives them, where training had taken `centre` off both."""
    shifted = neumf | {"user_bias": neumf["user_bias"] - centre @ neumf["user_tower"]}
    if "mlp.0.bias" in neumf:
        shifted["mlp.0.bias"] = neumf["mlp.0.bias"] - np.tile(centre, 2) @ neumf["mlp.0.weight"]
    return shifted
