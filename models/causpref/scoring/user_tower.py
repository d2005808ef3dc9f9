"""Where a user stands: their preference from features and history, as a query for the scorer."""

from dataclasses import dataclass, replace

import numpy as np

from causpref.arrays import Floats, Rows, Weights, section
from causpref.data.profile import Profile
from causpref.data.schema import Schema
from causpref.explain.graph import Graph
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.index import QueryKind
from causpref.scoring.history import HistoryRule
from causpref.scoring.neumf import Query, Scorer
from causpref.scoring.preference import Preference, PreferenceModel
from causpref.scoring.sequence_blend import Sequel, SequenceBlend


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
    sequel: Sequel | None = None

    @property
    def kind(self) -> QueryKind:
        return "niche" if self.query.popularity < 1 else "features" if self.past is None else "history"


class UserTower:
    """The user's side of the model. NeuMF sees nothing of a user but what this gives it."""

    def __init__(self, schema: Schema, graph: Graph, weights: Weights, scorer: Scorer) -> None:
        self.preferences = PreferenceModel(schema, graph, section(weights, "learner"))
        history = section(weights, "history")
        self.history = HistoryRule(history) if history else None
        self.sequence = (
            SequenceBlend(schema.sequence, section(weights, "sequence")) if schema.sequence else None
        )
        self._scorer = scorer

    def prefer(self, profile: Profile, history: list[int], catalogue: Catalogue, popularity: float) -> Stance:
        prior = self.preferences.expected_preference(profile)
        move = prior.effects.sum(0) @ prior.mechanism.propagation
        past = self.past(history, catalogue)
        if past is not None:
            move = past.keep * move + past.evidence.sum(0)
        query = self._scorer.query(prior.usual, move, popularity)
        if past is None or self.sequence is None:
            return Stance(profile, prior, past, query)
        sequel = self.sequence.follow(history, catalogue, query.general)
        blended = replace(
            query, personal=(1 - sequel.share) * query.personal + sequel.pull, own_share=1 - sequel.share
        )
        return Stance(profile, prior, past, blended, sequel)

    def past(self, history: list[int], catalogue: Catalogue) -> Past | None:
        if not history or (rule := self.history) is None:
            return None
        rows = np.array(history[-rule.window :])
        return Past(rows, len(history), rule.keep(len(rows)), rule.evidence(catalogue.features(rows)))
