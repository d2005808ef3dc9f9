"""The user's side of NeuMF: a preference from features and history, and its query vectors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Rows, Weights, section
from causpref.compiled import Doubles2, Doubles3, Ints, Ints2, kernel, subroutine
from causpref.data.columns import TASTE
from causpref.data.schema import Schema
from causpref.query import RECENT_EVENTS
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.history import HistoryRule
from causpref.scoring.neumf import NeuMFReader
from causpref.scoring.preference import Mechanism, PreferenceModel
from causpref.scoring.sequence_blend import SequenceBlend, SequenceState
from causpref.scoring.terms.base import HISTORY, CausalPath, Users
from causpref.scoring.terms.situations import SITUATIONS, gains_by_situation

FEATURES_FACTOR, HISTORY_FACTOR, SEQUENCE_FACTOR = range(3)  # the columns of `UserState.factors`
_CAUSE, _START, _STOP = range(3)  # the columns of `Mechanism.edges`


@dataclass(slots=True)
class HistoryState:
    rows: Rows  # the latest events, oldest first
    keep: float  # the share of the features' effects that is kept
    by_event: Floats  # [events, V]: what each adds to the preference
    sequence: SequenceState | None = None


@dataclass(slots=True)
class UserState:
    """preference = baseline + keep × effects.sum(1) @ mechanism.propagation + evidence"""

    mechanism: Mechanism
    baseline: Floats  # [V]: the preference of a user of this environment of whom nothing else is known
    effects: Floats  # [users, causes, V]: each feature's direct effect on its children
    histories: dict[int, HistoryState]  # of the users who have one
    evidence: Floats  # [users, V]; of no users if none has a history
    factors: Floats  # [users, 3]: how much the effects, the evidence and a sequence model count in the score
    general: Floats  # [vector]: the baseline through the user tower, with 1 against the item bias
    paths: tuple[CausalPath, ...]  # the edges, then the history by node
    by_path: Floats  # [users, paths, vector]
    personal: Floats  # [users, vector]: their sum, which each user adds to `general`

    @property
    def preference(self) -> Floats:
        """[users, V]"""
        preference: Floats = self.effects.sum(1) @ self.mechanism.propagation
        for user, history in self.histories.items():
            preference[user] = history.keep * preference[user] + self.evidence[user]
        return self.baseline + preference

    @property
    def weighed_preference(self) -> Floats:
        """[users, V]: with features and history counting as they do in the score. The MLP reads it."""
        moves = self.factors[:, FEATURES_FACTOR, None] * (self.effects.sum(1) @ self.mechanism.propagation)
        if len(self.evidence):
            moves += self.factors[:, HISTORY_FACTOR, None] * self.evidence
        preference: Floats = self.baseline + moves / np.maximum(self.preference_share, 1e-30)
        return preference

    @property
    def preference_share(self) -> Floats:
        """[users, 1]: the preference's share of the personal score. A sequence model has the rest."""
        shares = np.ones((len(self.effects), 1))
        for user, history in self.histories.items():
            shares[user] -= history.sequence.share if history.sequence else 0
        return shares


class UserTower:
    """NeuMF sees nothing of a user but what this gives it."""

    def __init__(
        self, schema: Schema, edges: Mapping[tuple[str, str], bool], weights: Weights, network: NeuMFReader
    ) -> None:
        self.preferences = PreferenceModel(schema, edges, section(weights, "learner"))
        history = section(weights, "history")
        sequence = section(weights, "sequence")
        self.history = HistoryRule(history) if history else None
        self.sequence = SequenceBlend(schema.sequence, sequence) if schema.sequence else None
        self.nodes = schema.via_nodes
        self._network = network
        self._history_paths = tuple(CausalPath(HISTORY.kind, HISTORY.kind, node) for node in self.nodes)
        self.node_starts = np.cumsum([0, *schema.item_widths, 0])[: len(self.nodes) + 1]  # in V
        self._tower = np.ascontiguousarray(network.user_tower)
        self._no_evidence = np.zeros((0, 0))
        # Beside other terms: how much features, history and the sequence model count in each situation.
        gains: Floats = np.ones((SITUATIONS, 3))
        if "neumf.gains" in weights:
            gains = gains_by_situation(weights["neumf.gains"])
        self._gains: list[list[float]] = gains.tolist()
        self.bias_gain = float(weights.get("neumf.bias_gain", np.ones(1))[0])
        # By environment: the baseline's query without its gain, and with it.
        self._generals: dict[int | None, tuple[Floats, Floats]] = {}
        self._reaches: dict[Mechanism, Floats] = {}  # [V, vector]: from a direct effect to the query

    def state(self, users: Users, catalogue: Catalogue) -> UserState:
        mechanism, baseline = self.preferences.in_environment(users.environment)
        if users.environment not in self._generals:
            if mechanism not in self._reaches:
                self._reaches[mechanism] = mechanism.propagation @ self._tower
            general = self._network.general(baseline)
            self._generals[users.environment] = general, general * self.bias_gain
        plain, general = self._generals[users.environment]
        effects = mechanism.effects(users.features)
        histories = {}
        evidence = self._no_evidence
        paths = mechanism.paths
        counted = []
        if self.history is not None and any(users.histories):
            evidence = np.zeros((len(effects), len(baseline)))
            paths = paths + self._history_paths
        for user, history in enumerate(users.histories):
            of_features, of_history, of_sequence = self._gains[users.situations[user]]
            keep = 1.0
            share = 1.0
            if history.length and self.history is not None:
                rows = history.rows[-self.history.window :]
                weights = history.weights[-self.history.window :]
                keep, by_event, evidence[user] = self.history.apply(catalogue.features(rows), weights)
                histories[user] = HistoryState(rows, keep, by_event)
                if self.sequence is not None and (liked := history.liked(RECENT_EVENTS)):
                    sequence = histories[user].sequence = self.sequence.follow(liked, catalogue, plain)
                    share = 1 - sequence.share
            counted.append((share * keep * of_features, share * of_history, of_sequence))
        factors = np.array(counted)
        reach = self._reaches[mechanism]
        by_path, personal = _by_path(
            effects, mechanism.edges, reach, evidence, self.node_starts, self._tower, factors
        )
        for user, state in histories.items():
            if state.sequence is not None:
                pull = factors[user, SEQUENCE_FACTOR] * state.sequence.pull
                by_path[user, len(mechanism.paths) + self.nodes.index(TASTE)] += pull
                personal[user] += pull
        return UserState(
            mechanism, baseline, effects, histories, evidence, factors, general, paths, by_path, personal
        )


@kernel
def _by_path(
    effects: Doubles3,
    edges: Ints2,
    reach: Doubles2,
    evidence: Doubles2,
    starts: Ints,
    tower: Doubles2,
    factors: Doubles2,
) -> tuple[Floats, Floats]:
    """What each edge, and the evidence on each node, adds to the query; and the sum."""
    paths = len(edges) + (len(starts) - 1 if len(evidence) else 0)
    width = tower.shape[1]
    by_path = np.zeros((len(effects), paths, width))
    personal = np.zeros((len(effects), width))
    for user in range(len(effects)):
        for edge in range(len(edges)):
            effect = effects[user, edges[edge, _CAUSE]]
            for column in range(edges[edge, _START], edges[edge, _STOP]):
                _add_row(by_path[user, edge], factors[user, FEATURES_FACTOR] * effect[column], reach[column])
        for node in range(paths - len(edges)):
            for column in range(starts[node], starts[node + 1]):
                move = factors[user, HISTORY_FACTOR] * evidence[user, column]
                _add_row(by_path[user, len(edges) + node], move, tower[column])
        for path in range(paths):
            _add_row(personal[user], 1.0, by_path[user, path])
    return by_path, personal


@subroutine
def _add_row(total: Floats, factor: float, row: Floats) -> None:
    if factor:
        for n in range(len(total)):
            total[n] += factor * row[n]
