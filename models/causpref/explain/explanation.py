"""One item's score for one user, in full."""

from typing import cast

import numpy as np

from causpref.arrays import DECIMALS
from causpref.data.blanks import LEFT_BLANK
from causpref.data.profile import Profile
from causpref.data.schema import Schema
from causpref.explain.attribution import Parents
from causpref.explain.details import add_details
from causpref.explain.lifts import catalogue_sample
from causpref.explain.reasons import GENERAL, PINNED, reasons_for
from causpref.explain.summary import VISIBLE, Standing, summarise
from causpref.responses import BaselineParts, Explanation, Parent
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.page import eligible_pins
from causpref.retrieval.ranker import Ranker
from causpref.scoring.levelling import LEVELLING
from causpref.scoring.score import Score
from causpref.scoring.terms.base import FEATURE
from causpref.scoring.terms.kinds import PARENT_TYPES, TERMS, wording_for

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
    parts = {name: 0.0 for name in BaselineParts.__annotations__ if name in BaselineParts.__required_keys__}
    parts |= {name: part.item() for name, part in score.baseline(rows).items()}
    baseline = round(sum(parts.values()), DECIMALS) + 0.0
    (parents,) = Parents(score, rows, every=True).listed(schema.shown(profile.values), catalogue)
    causes = zip(state.mechanism.causes, state.effects[0], strict=True)
    active = {cause.name: effect.any() for cause, effect in causes}  # false for a missing or unseen value
    by_terms = {name for term in schema.terms for name in term.user_columns}
    parents = [parent for parent in parents if parent["contribution"] or _is_listed_at_zero(parent, active)]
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
    (reason,) = reasons_for(schema, catalogue, score, rows[0])
    lead = None
    if reason["text"] == GENERAL.get(reason["kind"]):
        lead = _general_standing(reason["kind"], catalogue, score, baseline - parts["environment"])
    standings = _standings(catalogue, score, parts)
    explanation["summary"] = summarise(explanation, wording_for(schema), environment, standings, lead)
    if score.users.query.reasons:
        pins = eligible_pins(catalogue, eligible, score.users.query)
        explanation["reason"] = PINNED.copy() if row in pins.values() else reason
    if state.histories and (sequence := state.histories[0].sequence) is not None:
        explanation["context_path"] = sequence.context_path()
    return explanation


def _general_standing(kind: str, catalogue: Catalogue, score: Score, appeal: float) -> Standing | None:
    """An item's general appeal above the average item's; None unless it beats most of the items."""
    parts = score.baseline(catalogue_sample(catalogue, _SAMPLE)[None])
    others = np.sum([part.ravel() for name, part in parts.items() if name != "environment"], axis=0)
    above = float(np.mean(appeal > others + VISIBLE))
    return Standing(kind, appeal - float(others.mean()), above) if above > 0.5 else None


def _is_listed_at_zero(parent: Parent, active: dict[str, bool]) -> bool:
    """What is known of the user is listed even if it does nothing, but a rule that misses the item is not."""
    if parent["kind"] == FEATURE.kind:
        return active.get(parent["feature"], True)
    return PARENT_TYPES[parent["kind"]].names_events


def _standings(catalogue: Catalogue, score: Score, parts: dict[str, float]) -> list[Standing]:
    """The item's standing by each term that is the same for everyone, among evenly spaced rows."""
    rows = np.arange(0, catalogue.size, catalogue.size // _SAMPLE + 1)[None]
    standings = []
    for term in score.others:
        for kind, others in term.baseline(rows).items():
            if kind == LEVELLING:
                continue
            above = float(np.sign(parts[kind] - others).mean() + 1) / 2  # ties count half
            standings.append(Standing(TERMS[kind].TITLE, parts[kind], above))
    return standings
