"""One item's score for one user, in full."""

from typing import cast

import numpy as np

from causpref.arrays import DECIMALS
from causpref.data.blanks import LEFT_BLANK
from causpref.data.profile import Profile
from causpref.data.schema import Schema
from causpref.explain.attribution import Parents
from causpref.explain.summary import summarise
from causpref.responses import BaselineParts, Explanation
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.ranker import Ranker
from causpref.scoring.score import Score


def explain_score(
    schema: Schema,
    ranker: Ranker,
    profile: Profile,
    score: Score,
    eligible: Eligibility,
    row: int,
    version: str,
) -> Explanation:
    catalogue, rows, state = ranker.catalogue, np.array([[row]]), score.neumf.state
    (item_id,), (label,) = catalogue.ids(rows[0]), catalogue.values(catalogue.label, rows[0])
    value = score.values(rows).round(DECIMALS).item() + 0.0
    parts = {"trend": 0.0} | {name: part.item() for name, part in score.baseline(rows).items()}
    baseline = round(sum(parts.values()), DECIMALS) + 0.0
    (parents,) = Parents(score, rows).listed(schema.shown(profile.values), catalogue, every=True)
    causes = zip(state.mechanism.causes, state.effects[0], strict=True)
    active = {cause.name: effect.any() for cause, effect in causes}  # false for a missing or unseen value
    by_terms = {name for term in schema.terms for name in term.user_columns}
    parents = [parent for parent in parents if parent["contribution"] or active.get(parent["feature"], True)]
    named = zip(schema.items, schema.item_spans, strict=False)  # `taste` has no units to show it in
    derived = [LEFT_BLANK] if schema.blanks else []
    explanation = Explanation(
        model_version=version,
        item_id=item_id,
        label=label,
        score=value,
        rank=ranker.rank(score, eligible, row, value),
        baseline=baseline,
        baseline_parts=cast(
            BaselineParts, {name: round(part, DECIMALS) + 0.0 for name, part in parts.items()}
        ),
        parents=parents,
        preference={encoding.name: encoding.describe(state.preference[0, span]) for encoding, span in named},
        unused=[name for name in profile.values if name not in {*active, *by_terms, *derived}],
        what_if=None,
        summary=summarise(label or item_id, value, baseline, parents),
        warnings=profile.warnings,
    )
    if state.histories and (sequence := state.histories[0].sequence) is not None:
        explanation["context_path"] = sequence.context_path()
    return explanation
