"""One item's score for one user, in full and in a plain sentence."""

import numpy as np

from causpref.data.columns import TASTE, Value
from causpref.pipeline import Pipeline
from causpref.responses import Explanation, Parent
from causpref.retrieval.eligibility import Eligibility
from causpref.scoring.user_tower import Stance


def explain_score(
    pipeline: Pipeline, stance: Stance, row: int, eligible: Eligibility, version: str
) -> Explanation:
    catalogue, attributor, schema = pipeline.catalogue, pipeline.attributor, pipeline.schema
    item = pipeline.ranker.score(stance.query, np.array([row]), 1)
    (parents,), (label,) = (
        attributor.parents(stance, item, every=True),
        catalogue.values(catalogue.label, item.rows),
    )
    for parent in parents:
        if parent["kind"] == "history":
            parent["events"] = attributor.past_events(stance, item)
    baseline, active = (
        attributor.baseline(stance, item),
        {cause.name for cause in stance.prior.mechanism.causes},
    )
    named = zip(schema.items, schema.item_spans, strict=False)  # `taste` has no units to show it in
    explanation = Explanation(
        model_version=version,
        item_id=item.ids[0],
        label=label,
        score=item.scores[0],
        rank=pipeline.ranker.rank(stance.query, eligible, item),
        baseline=baseline,
        parents=parents,
        preference={
            encoding.name: encoding.describe(stance.query.preference[span]) for encoding, span in named
        },
        unused=[name for name in stance.profile.values if name not in active],
        what_if=None,
        summary=summarise(label or item.ids[0], item.scores[0], baseline, parents),
        warnings=stance.profile.warnings,
    )
    if stance.sequel is not None and pipeline.user_tower.sequence is not None:
        explanation["context_path"] = pipeline.user_tower.sequence.context_path(stance.sequel, catalogue)
    return explanation


def summarise(name: str, score: float, baseline: float, parents: list[Parent]) -> str:
    """`parents` are all of them, largest first."""
    opening = f"{name} scores {score:.2f}"
    if not any(parent["contribution"] for parent in parents):
        return (
            f"{opening} on its general appeal alone, since nothing known about this user changes its score."
        )
    opening += f" against {baseline:.2f} for a user of whom nothing is known"
    if parents[0]["contribution"] <= 0:
        return f"{opening}; nothing about this user raises it, and {_clause(parents[-1], 'lowers')}."
    return f"{opening}; {_clause(parents[0], 'raises')}."


def _clause(parent: Parent, verb: str) -> str:
    cause = (
        "their history" if parent["kind"] == "history" else f"{parent['feature']} {_shown(parent['value'])}"
    )
    clause = f"{cause} {verb} it most ({parent['contribution']:+.2f})"
    if not parent["via"]:
        return clause
    via = parent["via"][0]
    if via["feature"] == TASTE:
        return f"{clause}, through the taste that its audience shares"
    return f"{clause}, through its {via['feature']} ({_shown(via['value'])})"


def _shown(value: Value) -> str:
    if value is None:
        return "not known"
    if isinstance(value, list):
        return ", ".join(value)
    return value if isinstance(value, str) else f"{value:.10g}"
