"""One item's score for one user, in full."""

from typing import cast

import numpy as np

from causpref.arrays import DECIMALS
from causpref.data.blanks import LEFT_BLANK
from causpref.data.profile import Profile
from causpref.data.schema import Schema
from causpref.explain.attribution import Parents
from causpref.explain.details import add_details
from causpref.explain.summary import summarise
from causpref.responses import BaselineParts, Explanation
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.ranker import Ranker
from causpref.scoring.score import Score

_SAMPLE = 2000


def explain_score(
    schema: Schema,
    ranker: Ranker,
    profile: Profile,
    score: Score,
    eligible: Eligibility,
    row: int,
    version: str,
) -> Explanation:
    catalogue = ranker.catalogue
    rows = np.array([[row]])
    state = score.neumf.state
    (item_id,) = catalogue.ids(rows[0])
    (label,) = catalogue.values(catalogue.label, rows[0])
    value = score.values(rows).round(DECIMALS).item() + 0.0
    parts = {"trend": 0.0} | {name: part.item() for name, part in score.baseline(rows).items()}
    baseline = round(sum(parts.values()), DECIMALS) + 0.0
    (parents,) = Parents(score, rows, every=True).listed(schema.shown(profile.values), catalogue)
    causes = zip(state.mechanism.causes, state.effects[0], strict=True)
    active = {cause.name: effect.any() for cause, effect in causes}  # false for a missing or unseen value
    by_terms = {name for term in schema.terms for name in term.user_columns}
    parents = [
        parent
        for parent in parents
        if parent["contribution"] or (parent["kind"] != "boost" and active.get(parent["feature"], True))
    ]
    add_details(parents, schema, catalogue, score, row)
    named = zip(schema.items, schema.item_spans, strict=False)  # `taste` has no units to show it in
    derived = [name for name in schema.clock if score.users.query.features.get(name) is None]
    derived += [LEFT_BLANK] if schema.blanks else []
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
        preference={e.name: e.describe(state.preference[0, span]) for e, span in named if e.kind != "vector"},
        unused=[name for name in profile.values if name not in {*active, *by_terms, *derived}],
        what_if=None,
        summary="",
        warnings=profile.warnings,
    )
    environment = None
    if schema.environment is not None and profile.environment is not None:
        environment = schema.environment.name, schema.environment.values[profile.environment]
    above = _trend_above(catalogue, score, parts["trend"]) if parts["trend"] else None
    explanation["summary"] = summarise(explanation, environment, above)
    if state.histories and (sequence := state.histories[0].sequence) is not None:
        explanation["context_path"] = sequence.context_path()
    return explanation


def _trend_above(catalogue: Catalogue, score: Score, trend: float) -> float:
    """The share of items with a lower trend, ties counting half, from evenly spaced rows."""
    rows = np.arange(0, catalogue.size, catalogue.size // _SAMPLE + 1)[None]
    (others,) = (parts["trend"] for term in score.others if "trend" in (parts := term.baseline(rows)))
    return float(np.sign(trend - others).mean() + 1) / 2
