"""The DAG learner's forward pass in NumPy: E(V|U,Y=1), and each edge's exact share of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from causpref.arrays import Floats, Weights, layers, rescale, section
from causpref.compiled import Doubles, Doubles2, kernel
from causpref.data.columns import Value
from causpref.data.encoding import Encoding, spans
from causpref.data.schema import Schema
from causpref.scoring.terms.base import FEATURE, CausalPath


@dataclass(frozen=True, slots=True)
class Cause:
    """A user feature with active edges."""

    name: str
    encoding: Encoding
    first_slot: int


class Mechanism:
    """One trained DAG learner, with the edges that are active in it."""

    def __init__(self, schema: Schema, edges: set[tuple[str, str]], weights: Weights) -> None:
        weights = {name: array.astype(np.float64) for name, array in weights.items()}
        self._node_of_column = np.repeat(np.arange(len(schema.item_widths)), schema.item_widths)
        self._first_bias = weights.get("first_bias")
        self._middle = layers(weights, "middle")
        self._last = weights.get("last")
        self.propagation = weights["propagation"]  # [V, V]: all paths along item → item edges
        self.causes: list[Cause] = []
        tables = [np.zeros((0, weights["first"].shape[1]))]
        paths = []
        ends = []
        starts = np.cumsum([0, *schema.item_widths])
        for encoding, span in zip(schema.users, spans(schema.user_widths), strict=True):
            source = f"user.{encoding.name}"
            children = [n for n, node in enumerate(schema.item_nodes) if (source, f"item.{node}") in edges]
            if children:
                paths += [CausalPath(FEATURE.kind, encoding.name, schema.item_nodes[n]) for n in children]
                ends += [(len(self.causes), starts[child], starts[child + 1]) for child in children]
                self.causes.append(Cause(encoding.name, encoding, sum(map(len, tables))))
                tables.append(encoding.basis() @ weights["first"][span])
        self._table = np.ascontiguousarray(np.vstack(tables))  # what each slot adds to the first layer
        self.paths = tuple(paths)
        self.edges = np.array(ends, np.int64).reshape(-1, 3)  # each one's cause, and its child's span in V

    def effects(self, features: Mapping[str, Value] | pl.DataFrame) -> Floats:
        """[users, causes, V]: each feature's direct effect, zero where its value is missing."""
        inputs = (
            self._first_layer(features) if isinstance(features, pl.DataFrame) else self._for_one(features)
        )
        return inputs if self._last is None else self._through_hidden_layers(inputs)

    def by_edge(self, effects: Floats) -> Floats:
        """[users, edges, V]: the part of `effects` that each of `paths` carries."""
        cause, start, stop = self.edges.T
        columns = np.arange(effects.shape[2])
        parts: Floats = effects.take(cause, 1) * ((start[:, None] <= columns) & (columns < stop[:, None]))
        return parts

    def _for_one(self, features: Mapping[str, Value]) -> Floats:
        """`_first_layer` without a table. This is a request's fast path."""
        triples: list[float] = []
        for n, cause in enumerate(self.causes):
            if (value := features.get(cause.name)) is not None:
                for slot, share in zip(*cause.encoding.basis_weights(value), strict=True):
                    triples += n, cause.first_slot + slot, share
        return _added_up(self._table, np.array(triples, float), len(self.causes))

    def _first_layer(self, users: pl.DataFrame) -> Floats:
        inputs = np.zeros((users.height, len(self.causes), self._table.shape[1]))
        for n, cause in enumerate(self.causes):
            if cause.name in users.columns:
                rows, slots, shares = cause.encoding.all_basis_weights(users.get_column(cause.name))
                encoded = np.zeros((users.height, cause.encoding.slot_count))
                encoded[rows, slots] = shares
                inputs[:, n] = encoded @ self._table[cause.first_slot : cause.first_slot + encoded.shape[1]]
        return inputs

    def _through_hidden_layers(self, inputs: Floats) -> Floats:
        """Carry each cause's share of the first layer to the output by the rescale rule."""
        assert self._first_bias is not None and self._last is not None
        before = self._first_bias  # [nodes, M]
        deltas = inputs.reshape(*inputs.shape[:-1], *before.shape)  # [..., causes, nodes, M]
        for layer in (*self._middle, None):
            deltas = deltas * rescale(before, before + deltas.sum(-3, keepdims=True))
            if layer is not None:
                deltas = deltas @ layer[0]
                before = np.maximum(before, 0) @ layer[0] + layer[1]
        effects: Floats = (deltas[..., self._node_of_column, :] * self._last).sum(-1)
        return effects


@kernel
def _added_up(table: Doubles2, triples: Doubles, causes: int) -> Floats:
    """[1, causes, width], from a run of triples: a cause, a row of the table, and its weight."""
    inputs = np.zeros((1, causes, table.shape[1]))
    for n in range(0, len(triples), 3):
        cause = int(triples[n])
        row = int(triples[n + 1])
        weight = triples[n + 2]
        for column in range(table.shape[1]):
            inputs[0, cause, column] += weight * table[row, column]
    return inputs


class PreferenceModel:
    """The stable mechanism, and those of the environments seen in training.

    Each of the commonest environments has its own weights on the unstable edges. The others share one set.
    """

    def __init__(self, schema: Schema, edges: Mapping[tuple[str, str], bool], weights: Weights) -> None:
        """`edges` says of each (source, target) whether it is stable."""
        stable = section(weights, "stable")
        known = section(weights, "known")
        self._stable = Mechanism(schema, {edge for edge in edges if edges[edge]}, stable)
        self._stable_baseline: Floats = stable["usual"][0].astype(np.float64)
        if known:
            firsts = [*(known["first"] + shift for shift in known["shifts"]), known["first"]]
            self._known = [Mechanism(schema, set(edges), known | {"first": first}) for first in firsts]
            self._known_baseline = known["usual"].astype(np.float64)

    def in_environment(self, environment: int | None) -> tuple[Mechanism, Floats]:
        """The mechanism, and the preference of a user there of whom nothing else is known."""
        if environment is None:
            return self._stable, self._stable_baseline
        return self._known[min(environment, len(self._known) - 1)], self._known_baseline[environment]
