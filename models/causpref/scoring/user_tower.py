"""The user's side of NeuMF: a preference from features and history, and its query vectors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Rows, Weights, section
from causpref.data.schema import Schema
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.history import HistoryRule
from causpref.scoring.neumf import NeuMFReader
from causpref.scoring.preference import Mechanism, PreferenceModel
from causpref.scoring.sequence_blend import SequenceBlend, SequenceState
from causpref.scoring.terms.base import Users


@dataclass(slots=True)
class HistoryState:
    rows: Rows  # the latest events, oldest first
    evidence: Floats  # [events, V]: what each adds to the preference
    sequence: SequenceState | None


@dataclass(slots=True)
class UserState:
    """preference = baseline + keep × effects.sum(1) @ mechanism.propagation + evidence"""

    mechanism: Mechanism
    baseline: Floats  # [V]: the preference of a user of this environment of whom nothing else is known
    effects: Floats  # [users, causes, V]: each feature's direct effect on its children
    histories: dict[int, HistoryState]  # of the users who have one
    keep: Floats  # [users, 1]
    evidence: Floats  # [users, V]
    preference: Floats  # [users, V]
    own_share: Floats  # [users, 1]: of the preference's effect; a sequence model has the rest
    pull: Floats  # [users, vector]: what the sequence model adds to `personal`
    general: Floats  # [vector]: the baseline through the user tower, with 1 against the item bias
    personal: Floats  # [users, vector]: what is known of each user adds this


class UserTower:
    """NeuMF sees nothing of a user but what this gives it."""

    def __init__(
        self, schema: Schema, edges: Mapping[tuple[str, str], bool], weights: Weights, network: NeuMFReader
    ) -> None:
        self.preferences = PreferenceModel(schema, edges, section(weights, "learner"))
        history, sequence = section(weights, "history"), section(weights, "sequence")
        self.history = HistoryRule(history) if history else None
        self.sequence = SequenceBlend(schema.sequence, sequence) if schema.sequence else None
        self.nodes = schema.via_nodes
        self.node_of_column = np.repeat(
            np.eye(len(self.nodes))[: len(schema.item_widths)], schema.item_widths, 0
        )
        self._network = network

    def state(self, users: Users, catalogue: Catalogue) -> UserState:
        mechanism, baseline = self.preferences.in_environment(users.environment)
        effects, tower = mechanism.effects(users.features), self._network.user_tower
        delta, general = effects.sum(1) @ mechanism.propagation, baseline @ tower + self._network.user_bias
        keep, own_share, histories = np.ones((len(delta), 1)), np.ones((len(delta), 1)), {}
        evidence, pull = np.zeros(delta.shape), np.zeros((len(users), len(general)))
        for user, history in enumerate(users.histories):
            if history and self.history is not None:
                rows = np.array(history[-self.history.window :])
                sequence = self.sequence.follow(history, catalogue, general) if self.sequence else None
                histories[user] = HistoryState(
                    rows, self.history.evidence(catalogue.features(rows)), sequence
                )
                keep[user], evidence[user] = self.history.keep(len(rows)), histories[user].evidence.sum(0)
                if sequence is not None:
                    own_share[user], pull[user] = 1 - sequence.share, sequence.pull
        if histories:
            delta = keep * delta + evidence
        personal = own_share * (delta @ tower) + pull if histories else delta @ tower
        return UserState(
            mechanism,
            baseline,
            effects,
            histories,
            keep,
            evidence,
            baseline + delta,
            own_share,
            pull,
            general,
            personal,
        )
