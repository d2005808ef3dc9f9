"""CaseQ for serving: a history in, a state out, in NumPy alone.

`networks.caseq` is the same computation in torch, for training; a test holds the two together.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from causpref.data.schema import SequenceSettings
from causpref.errors import CheckpointError

Floats = NDArray[np.float32]

NORM_EPSILON = 1e-5


class SequenceOutput(NamedTuple):
    state: Floats  # state · item vector is the item's log-probability of coming next, plus a constant
    context_path: tuple[int, ...]  # the likeliest unit of each layer, first layer first


class _Trace(NamedTuple):
    """What one layer did at the latest event."""

    gates: Floats  # [K]
    recalled: Floats  # [K, n, d]: what each unit took from each event
    active: NDArray[np.bool_]  # [K, 1, d]: the feed-forward neurons that fired
    spread: Floats  # [K, 1, 1]: what the feed-forward layer's input was divided by


@dataclass(frozen=True)
class SequenceReader:
    """A trained CaseQ network. It holds no state, so threads may share it."""

    weights: Mapping[str, Floats]
    settings: SequenceSettings

    def __post_init__(self) -> None:
        for name, shape in self._shapes().items():
            if name not in self.weights or self.weights[name].shape != shape:
                raise CheckpointError(
                    f"The sequence model's weight {name!r} is missing or is not of shape {shape}. "
                    "Restore the checkpoint or train it again."
                )

    def embed(self, features: Floats) -> Floats:
        """Vectors [n, d] for items without events, from features [n, f] encoded as in training."""
        vectors = features @ self.weights["items.from_features"] + self.weights["items.common"]
        return np.asarray(vectors, np.float32)

    def read(self, vectors: Floats) -> SequenceOutput:
        """Read a history's item vectors [n, d], oldest first. No history gives a zero state and no path."""
        if not len(vectors):
            return SequenceOutput(np.zeros(self.settings.width, np.float32), ())
        hidden, traces = self._forward(vectors)
        state = _normalize(hidden) * self.weights["gain"] + self.weights["offset"]
        return SequenceOutput(state, tuple(int(trace.gates.argmax()) for trace in traces))

    def attribute(self, vectors: Floats) -> Floats:
        """Each event's share [n, d] of the state. Shares sum to it; events before the window have none.

        With attention weights, gates, ReLU signs and normalising scales held at the values they
        took, the state is a plain sum of what each layer recalled from each event. The output
        offset belongs to no event and is spread evenly.
        """
        shares = np.zeros((len(vectors), self.settings.width), np.float32)
        if not len(vectors):
            return shares
        hidden, traces = self._forward(vectors)
        read = shares[-self.settings.window :]
        read[-1] = vectors[-1] * self.settings.width**0.5
        for layer, trace in enumerate(traces):
            inner = _centre(read + trace.recalled) / trace.spread @ self._weight(layer, "expand")
            updates = trace.recalled + (inner * trace.active) @ self._weight(layer, "contract")
            read += np.tensordot(trace.gates, updates, 1)
        read[:] = _centre(read) / _spread(hidden) * self.weights["gain"] + self.weights["offset"] / len(read)
        return shares

    def _forward(self, vectors: Floats) -> tuple[Floats, list[_Trace]]:
        hidden = np.asarray(vectors[-self.settings.window :], np.float32) * self.settings.width**0.5
        traces = []
        for layer in range(self.settings.layers):
            # Of the last layer's outputs only the latest is ever used.
            hidden, trace = self._layer(
                layer, hidden, 1 if layer == self.settings.layers - 1 else len(hidden)
            )
            traces.append(trace)
        return hidden[-1], traces

    def _layer(self, layer: int, hidden: Floats, outputs: int) -> tuple[Floats, _Trace]:
        normal = _normalize(hidden)
        recall = self._attend if self.settings.unit == "attention" else self._recur
        recalled, by_event = recall(layer, normal, outputs)  # [K, outputs, d], [K, n, d]
        gates = self._branch(layer, normal[-outputs:])  # [outputs, K]
        joined = hidden[-outputs:] + recalled
        inner = np.maximum(_normalize(joined) @ self._weight(layer, "expand"), 0)
        updates = recalled + inner @ self._weight(layer, "contract")
        trace = _Trace(gates[-1], by_event, inner[:, -1:] > 0, _spread(joined[:, -1:]))
        return hidden[-outputs:] + (gates.T[:, :, None] * updates).sum(0), trace

    def _branch(self, layer: int, normal: Floats) -> Floats:
        views = np.tanh(normal @ self._weight(layer, "branching.views"))
        views = views.reshape(len(normal), self.settings.units, -1)
        return _softmax((views * self._weight(layer, "branching.contexts")).sum(-1))

    def _attend(self, layer: int, normal: Floats, outputs: int) -> tuple[Floats, Floats]:
        steps = np.arange(len(normal))
        distance = steps[-outputs:, None] - steps
        scores = (
            normal[-outputs:] @ self._weight(layer, "recall.query") @ normal.T * self.settings.width**-0.5
        )
        scores += self._weight(layer, "recall.recency").take(np.maximum(distance, 0), axis=1)
        attention = _softmax(np.where(distance >= 0, scores, -np.inf))
        values = normal @ self._weight(layer, "recall.value")
        return attention @ values, attention[:, -1, :, None] * values

    def _recur(self, layer: int, normal: Floats, outputs: int) -> tuple[Floats, Floats]:
        # A step costs what its NumPy calls cost, so keep each part contiguous and work in place.
        units = self.settings.units
        width = self.settings.width
        halves = np.array([0.5, 0.5, 1], np.float32)[
            :, None, None, None
        ]  # sigmoid(x) = (1 + tanh(x / 2)) / 2
        inputs = normal @ self._weight(layer, "recall.input") + self._weight(layer, "recall.bias")
        steps = np.multiply(
            inputs.reshape(units, -1, 3, 1, width).transpose(1, 2, 0, 3, 4), halves, order="C"
        )
        feedback = self._weight(layer, "recall.feedback").reshape(units, width, 3, width)
        feedback = np.multiply(feedback.transpose(2, 0, 1, 3), halves, order="C")  # [3, K, d, d]
        states = np.zeros((len(steps) + 1, units, 1, width), np.float32)
        half = np.full((2, units, 1, width), 0.5, np.float32)
        for step, before, after in zip(steps, states, states[1:], strict=False):
            echo = before @ feedback
            gates = step[:2]
            candidate = step[2]
            gates += echo[:2]
            np.tanh(gates, out=gates)
            gates *= half
            gates += half
            candidate += gates[0] * echo[2]
            np.tanh(candidate, out=candidate)
            np.add(candidate, gates[1] * (before - candidate), out=after)
        _, keeps, candidates = steps[:, :, :, 0].transpose(1, 2, 0, 3)  # each [K, n, d]
        # What an event wrote lasts as far as every later event keeps it.
        written = (1 - keeps) * candidates
        written[:, :-1] *= np.cumprod(keeps[:, :0:-1], 1)[:, ::-1]
        return states[-outputs:, :, 0].swapaxes(0, 1), written

    def _weight(self, layer: int, name: str) -> Floats:
        return self.weights[f"layers.{layer}.{name}"]

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        k = self.settings.units
        d = self.settings.width
        g = self.settings.gate_width
        layer: dict[str, tuple[int, ...]] = {"expand": (k, d, d), "contract": (k, d, d)}
        layer |= {"branching.views": (d, k * g), "branching.contexts": (k, g)}
        if self.settings.unit == "attention":
            layer |= {"recall.query": (k, d, d), "recall.value": (k, d, d)}
            layer |= {"recall.recency": (k, self.settings.window)}
        else:
            layer |= {"recall.input": (k, d, 3 * d), "recall.feedback": (k, d, 3 * d)}
            layer |= {"recall.bias": (k, 1, 3 * d)}
        shapes = {
            f"layers.{i}.{name}": shape for i in range(self.settings.layers) for name, shape in layer.items()
        }
        features = len(self.weights.get("items.from_features", ()))
        return shapes | {
            "gain": (d,),
            "offset": (d,),
            "items.common": (d,),
            "items.from_features": (features, d),
        }


def _centre(values: Floats) -> Floats:
    centred: Floats = values - values.mean(-1, keepdims=True)
    return centred


def _spread(values: Floats) -> Floats:
    spread: Floats = np.sqrt(np.square(_centre(values)).mean(-1, keepdims=True) + NORM_EPSILON)
    return spread


def _normalize(values: Floats) -> Floats:
    return _centre(values) / _spread(values)


def _softmax(scores: Floats) -> Floats:
    weights: Floats = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights
