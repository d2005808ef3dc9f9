"""The DAG learner's forward pass in NumPy: E(V|U,Y=1), and each edge's exact share of it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from causpref.arrays import Floats, Weights, layers, rescale, section
from causpref.data.encoding import Encoding, spans
from causpref.data.profile import Profile
from causpref.data.schema import Schema
from causpref.explain.graph import Graph


@dataclass(frozen=True, slots=True)
class Cause:
    """A user feature with active edges, and the item nodes that they lead to."""

    name: str
    encoding: Encoding
    first_slot: int
    children: list[int]


@dataclass(slots=True)
class Preference:
    """E(V|U,Y=1) = usual + effects.sum(0) @ mechanism.propagation, in centred columns of V."""

    mechanism: "Mechanism"
    usual: Floats  # [V]: for a user of this environment of whom nothing else is known
    causes: list[Cause]  # those with a value
    effects: Floats  # [causes, V]: each one's direct effect on its children


class Mechanism:
    """One trained DAG learner, with the edges that are active in it."""

    def __init__(self, schema: Schema, edges: set[tuple[str, str]], weights: Weights) -> None:
        weights = {name: array.astype(np.float64) for name, array in weights.items()}
        self._node_of_column = np.repeat(np.arange(len(schema.item_widths)), schema.item_widths)
        self._first_bias, self._middle = weights.get("first_bias"), layers(weights, "middle")
        self._last = weights.get("last")
        self.propagation = weights["propagation"]  # [V, V]: all paths along item → item edges
        self.causes: list[Cause] = []
        tables = [np.zeros((0, weights["first"].shape[1]))]
        for encoding, span in zip(schema.users, spans(schema.user_widths), strict=True):
            source = f"user.{encoding.name}"
            children = [n for n, node in enumerate(schema.item_nodes) if (source, f"item.{node}") in edges]
            if children:
                self.causes.append(Cause(encoding.name, encoding, sum(map(len, tables)), children))
                tables.append(encoding.basis() @ weights["first"][span])
        self._table = np.vstack(tables)  # what each slot adds to the first layer

    def effects(self, profile: Profile) -> tuple[list[Cause], Floats]:
        """The causes that have a value, and each one's direct effect on V."""
        causes, starts = [], []
        slots: list[int] = []
        shares: list[float] = []
        for cause in self.causes:
            value = profile.values.get(cause.name)
            if value is None:
                continue
            lit, weights = cause.encoding.light(value)
            if lit:
                causes.append(cause)
                starts.append(len(slots))
                slots += [cause.first_slot + slot for slot in lit]
                shares += weights
        if not causes:
            return causes, np.zeros((0, len(self.propagation)))
        inputs = np.add.reduceat(self._table.take(slots, 0) * np.array(shares)[:, None], starts)
        return causes, inputs if self._last is None else self._through_hidden_layers(inputs)

    def effects_of_many(self, users: pl.DataFrame) -> Floats:
        """[users, causes, V]: `effects` for a table, zero where a value is missing."""
        inputs = np.zeros((users.height, len(self.causes), self._table.shape[1]))
        for n, cause in enumerate(self.causes):
            if cause.name in users.columns:
                rows, slots, shares = cause.encoding.light_all(users.get_column(cause.name))
                lit = np.zeros((users.height, cause.encoding.slot_count))
                lit[rows, slots] = shares
                inputs[:, n] = lit @ self._table[cause.first_slot : cause.first_slot + lit.shape[1]]
        return inputs if self._last is None else self._through_hidden_layers(inputs)

    def _through_hidden_layers(self, inputs: Floats) -> Floats:
        """Carry each cause's share of the first layer to the output by the rescale rule."""
        assert self._first_bias is not None and self._last is not None
        before = self._first_bias  # [nodes, M]
        moves = inputs.reshape(*inputs.shape[:-1], *before.shape)  # [..., causes, nodes, M]
        for layer in (*self._middle, None):
            moves = moves * rescale(before, before + moves.sum(-3, keepdims=True))
            if layer is not None:
                moves, before = moves @ layer[0], np.maximum(before, 0) @ layer[0] + layer[1]
        effects: Floats = (moves[..., self._node_of_column, :] * self._last).sum(-1)
        return effects


class PreferenceModel:
    """The stable mechanism, and those of the environments seen in training.

    These share one mechanism with every edge, but for the commonest, which have their own unstable edges.
    """

    def __init__(self, schema: Schema, graph: Graph, weights: Weights) -> None:
        stable, known = section(weights, "stable"), section(weights, "known")
        self._stable = Mechanism(schema, {(e.source, e.target) for e in graph.edges if e.stable}, stable)
        self._stable_usual: Floats = stable["usual"][0].astype(np.float64)
        if known:
            every = {(edge.source, edge.target) for edge in graph.edges}
            firsts = [*(known["first"] + shift for shift in known["shifts"]), known["first"]]
            self._known = [Mechanism(schema, every, known | {"first": first}) for first in firsts]
            self._known_usual = known["usual"].astype(np.float64)

    def in_environment(self, environment: int | None) -> tuple[Mechanism, Floats]:
        """The mechanism, and the preference of a user there of whom nothing else is known."""
        if environment is None:
            return self._stable, self._stable_usual
        return self._known[min(environment, len(self._known) - 1)], self._known_usual[environment]

    def expected_preference(self, profile: Profile) -> Preference:
        mechanism, usual = self.in_environment(profile.environment)
        return Preference(mechanism, usual, *mechanism.effects(profile))
