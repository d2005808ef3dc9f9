"""How many candidates an index must give for the real scorer's best to be among them."""

from dataclasses import replace

import numpy as np

from causpref.arrays import Floats
from causpref.pipeline import Pipeline
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.index import KINDS, TARGET, IndexPlan, QueryKind, Searcher, Tuning
from causpref.scoring.terms.base import Users
from causpref.scoring.terms.neumf import SegmentIndex

QUERIES = 96  # of each kind to tune on, and as many again to measure with
_OVERFETCH = (2, 4, 8, 16, 32, 64, 128)
Samples = dict[QueryKind, list[Users]]


def tune(
    kind: QueryKind, users: list[Users], pipeline: Pipeline, index: Searcher, tuning: Tuning
) -> Tuning | None:
    """The least search that reaches the target; None if none does, and every item must be scored."""
    everything = Eligibility(pipeline.catalogue.split, None, None, {})

    def top_ten(tuning: Tuning | None, some: slice) -> Floats:
        plan = IndexPlan(tuning={kind: tuning} if tuning else {})
        term = replace(pipeline.neumf, trained_index=SegmentIndex(plan, {KINDS[kind]: index}))
        rankings = (
            pipeline.ranker.top(term.scores(user), term.search(kind), everything, 11) for user in users[some]
        )
        return np.vstack([ranking.scores[:, :10] for ranking in rankings])

    best = top_ten(None, slice(None))

    def recall(tuning: Tuning, some: slice) -> float:
        return float(np.mean(top_ten(tuning, some) >= best[some, -1:] - 1e-4))

    if pipeline.neumf.network.has_mlp:  # without that branch the inner product is the whole scorer
        wider = (tuning.model_copy(update={"overfetch": float(factor)}) for factor in _OVERFETCH)
        enough = next((option for option in wider if recall(option, slice(QUERIES)) >= TARGET), None)
        if enough is None:
            return None
        tuning = enough
    return tuning.model_copy(update={"recall": round(recall(tuning, slice(QUERIES, None)), 4)})
