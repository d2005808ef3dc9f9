"""The user's side of NeuMF: a preference from features and history, and its query vectors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Rows, Weights, section
from causpref.data.schema import Schema
from causpref.query import RECENT_EVENTS
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.history import HistoryRule
from causpref.scoring.neumf import NeuMFReader
from causpref.scoring.preference import Mechanism, PreferenceModel
from causpref.scoring.sequence_blend import SequenceBlend, SequenceState
from causpref.scoring.terms.base import Users
from causpref.scoring.terms.curves import gains_by_length


@dataclass(slots=True)
class HistoryState:
    rows: Rows  # the latest events, oldest first
    evidence: Floats  # [events, V]: what each adds to the preference
    sequence: SequenceState | None


@dataclass(slots=True)
class UserState:
    """personal = own_share × (keep × effects.sum(1) @ mechanism.propagation + evidence) @ tower + pull"""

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
        # Beside other terms, how much the features, the history and the sequence model count, by its length.
        self.gains = gains_by_length(weights["neumf.gains"]) if "neumf.gains" in weights else None
        self.bias_gain = float(weights.get("neumf.bias_gain", np.ones(1))[0])

    def state(self, users: Users, catalogue: Catalogue) -> UserState:
        mechanism, baseline = self.preferences.in_environment(users.environment)
        effects, general = mechanism.effects(users.features), self._network.general(baseline)
        delta = effects.sum(1) @ mechanism.propagation
        keep, own_share, histories = np.ones((len(delta), 1)), np.ones((len(delta), 1)), {}
        evidence, pull = np.zeros(delta.shape), np.zeros((len(delta), len(general)))
        for user, history in enumerate(users.histories):
            if history and self.history is not None:
                rows, weights = (
                    np.array(part[-self.history.window :]) for part in (history.rows, history.weights)
                )
                keep[user], by_event = self.history.apply(catalogue.features(rows), weights)
                evidence[user], histories[user] = by_event.sum(0), HistoryState(rows, by_event, None)
                if self.sequence is not None and (liked := history.liked(RECENT_EVENTS)):
                    sequence = histories[user].sequence = self.sequence.follow(liked, catalogue, general)
                    own_share[user], pull[user] = 1 - sequence.share, sequence.pull
        preference = baseline + (keep * delta + evidence if histories else delta)
        if self.gains is not None:
            gains = self.gains.take([history.length for history in users.histories], 0, mode="clip")
            general = general * self.bias_gain
            for part, gain in zip((keep, evidence, pull), gains.T, strict=True):
                part *= gain[:, None]
            for user, state in histories.items():
                state.evidence *= gains[user, 1]
                if state.sequence is not None:
                    state.sequence.by_event *= gains[user, 2]
        if histories or self.gains is not None:
            personal = own_share * ((keep * delta + evidence) @ self._network.user_tower) + pull
        else:
            personal = delta @ self._network.user_tower
        return UserState(
            mechanism,
            baseline,
            effects,
            histories,
            keep,
            evidence,
            preference,
            own_share,
            pull,
            general,
            personal,
        )
