"""Where a user stands: their preference from features and history, as a query for the scorer."""

from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Rows, Weights, section
from causpref.catalogue import Catalogue
from causpref.graph import Graph
from causpref.history import HistoryRule
from causpref.index import QueryKind
from causpref.preference import Preference, PreferenceModel
from causpref.profile import Profile
from causpref.schema import Schema
from causpref.scorer import Query, Scorer


@dataclass(slots=True)
class Past:
    """The latest events, oldest first, and what they do."""

    rows: Rows
    length: int  # of the whole history
    keep: float  # the share of the features' effect that is left
    evidence: Floats  # [events, V]: what each adds to the preference


@dataclass(slots=True)
class Stance:
    profile: Profile
    prior: Preference  # from features alone
    past: Past | None
    query: Query

    @property
    def kind(self) -> QueryKind:
        return "niche" if self.query.popularity < 1 else "features" if self.past is None else "history"


class UserTower:
    """The user's side of the model. NeuMF sees nothing of a user but what this gives it."""

    def __init__(self, schema: Schema, graph: Graph, weights: Weights, scorer: Scorer) -> None:
        self.preferences = PreferenceModel(schema, graph, section(weights, "learner"))
        history = section(weights, "history")
        self.history = HistoryRule(history) if history else None
        self._scorer = scorer

    def prefer(self, profile: Profile, history: list[int], catalogue: Catalogue, popularity: float) -> Stance:
        prior = self.preferences.expected_preference(profile)
        move = prior.effects.sum(0) @ prior.mechanism.propagation
        past = None
        if history and self.history is not None:
            past = self._past(self.history, history, catalogue)
            move = past.keep * move + past.evidence.sum(0)
        return Stance(profile, prior, past, self._scorer.query(prior.usual, move, popularity))

    @staticmethod
    def _past(rule: HistoryRule, history: list[int], catalogue: Catalogue) -> Past:
        rows = np.array(history[-rule.window :])
        return Past(rows, len(history), rule.keep(len(rows)), rule.evidence(catalogue.features(rows)))
