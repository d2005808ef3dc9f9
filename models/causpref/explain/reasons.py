"""A reason for a shopper: what did most to lift an item above the rest of the catalogue.

No text quotes the value of a user feature, or names one.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from causpref.arrays import Rows
from causpref.data.columns import SHARED_WORDS
from causpref.data.purchases import action_of
from causpref.data.schema import Schema
from causpref.explain.attribution import Parents
from causpref.explain.details import matched_columns
from causpref.explain.lifts import lifts_of
from causpref.explain.ties import Ties
from causpref.query import Event
from causpref.responses import Parent, PastEvent, Reason
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.score import Score
from causpref.scoring.terms.base import BASKET, BY_CHANCE, FEATURE, HISTORY
from causpref.scoring.terms.kinds import wording_for

GeneralKind = Literal["popular", "trending", "new"]
GENERAL: Mapping[str, str] = {"popular": "A popular choice", "trending": "Trending now", "new": "New"}
NEUTRAL = "You may also like"  # where nothing lifts the item, or nothing that can be told
PINNED = Reason(kind="pinned", text="Featured")
_PEOPLE_LIKE_YOU = "Popular with people like you"
_VERBS = {"bought": "bought", "viewed": "viewed", "saved": "were interested in", "other": "chose"}
_LEAST_LIFT = 0.005
_LEAST_POPULAR = 0.8  # the share of the catalogue that an item must beat, to be called popular
_LONGEST_LABEL = 60


def reasons_for(
    schema: Schema, catalogue: Catalogue, score: Score, rows: Rows, pinned: Sequence[int] = ()
) -> list[Reason]:
    """One for each of the first user's items. `pinned` are indices of `rows`."""
    if not len(rows):
        return []
    lifts = lifts_of(score, catalogue, rows)
    parents = Parents(score, rows[None], every=True).listed({}, catalogue)
    general_kinds = _general_kinds(catalogue, score, rows)
    writer = _Writer(schema, catalogue, score, rows)
    reasons = []
    for item, general_kind in enumerate(general_kinds):
        by_parent = np.where(lifts.is_active[0, item], lifts.by_parent[0, item], -np.inf)
        most_by_parent = by_parent.max(initial=-np.inf)
        general = lifts.general[0, item]
        environment = lifts.environment[0, item]
        if item in pinned:
            reasons.append(PINNED.copy())
        elif most_by_parent > max(general, environment, _LEAST_LIFT):
            source = lifts.parents[int(by_parent.argmax())]
            parent = next(parent for parent in parents[item] if (parent["kind"], parent["feature"]) == source)
            reasons.append(writer.reason(parent, item))
        elif environment > max(general, _LEAST_LIFT):
            reasons.append(Reason(kind=FEATURE.kind, text=_PEOPLE_LIKE_YOU))
        else:
            is_popular = general > _LEAST_LIFT and lifts.general_rank[0, item] >= _LEAST_POPULAR
            is_true = is_popular or general_kind != "popular"
            reasons.append(Reason(kind=general_kind, text=GENERAL[general_kind] if is_true else NEUTRAL))
    return reasons


def _general_kinds(catalogue: Catalogue, score: Score, rows: Rows) -> list[GeneralKind]:
    """What each item's general appeal comes of."""
    is_rising = np.zeros(len(rows), bool)
    for term in score.others:
        if (rising := term.is_rising(rows)) is not None:
            is_rising |= rising
    is_new = catalogue.serials(rows) >= catalogue.split
    if score.users.query.every_candidate:  # one that was never posted is only unknown
        is_new &= np.array([label is not None for label in catalogue.values(catalogue.label, rows)])
    return [
        "trending" if rising else "new" if new else "popular"
        for rising, new in zip(is_rising.tolist(), is_new.tolist(), strict=True)
    ]


class _Writer:
    """Puts one user's parents in words."""

    def __init__(self, schema: Schema, catalogue: Catalogue, score: Score, rows: Rows) -> None:
        self._wording = wording_for(schema)
        self._context = {column.name for column in schema.context_columns} | set(schema.clock)
        self._matched = matched_columns(schema)
        self._item_traits = {SHARED_WORDS, *(column.name for column in schema.item_columns)}
        self._query = score.users.query
        self._catalogue = catalogue
        self._rows = rows
        self._ties = {kind: Ties(score, kind, rows[None]) for kind in (HISTORY.kind, BASKET.kind)}

    def reason(self, parent: Parent, item: int) -> Reason:
        """`item` is an index of the rows."""
        kind = parent["kind"]
        if kind == FEATURE.kind:
            return Reason(kind=kind, text=self._of_feature(parent))
        if kind not in (HISTORY.kind, BASKET.kind):
            return Reason(kind=kind, text=self._wording["parents"][kind].get("reason", NEUTRAL))
        for event in parent["events"]:
            if event["contribution"] <= 0 or event.get("negative"):
                continue
            ties = self._ties_to(event, kind, item)
            if kind == BASKET.kind:
                return Reason(kind=kind, item_id=event["item_id"], text=self._of_basket(event, ties))
            if ties[:1] != [BY_CHANCE]:
                return Reason(kind=kind, item_id=event["item_id"], text=self._of_history(event, ties, item))
        return Reason(kind=kind, text=f"Based on your {'basket' if kind == BASKET.kind else 'activity'}")

    def _ties_to(self, event: PastEvent, kind: str, item: int) -> list[str | None]:
        (event_row,) = self._catalogue.remembered([event["item_id"]])
        assert event_row is not None
        return self._ties[kind].between(item, event_row)

    def _of_feature(self, parent: Parent) -> str:
        if any(self._is_distance(via["feature"]) for via in parent["via"][:1]):
            return "Near you"
        if any((parent["feature"], via["feature"]) in self._matched for via in parent["via"][:1]):
            return "Matches your profile"
        return "A good choice right now" if parent["feature"] in self._context else _PEOPLE_LIKE_YOU

    def _of_history(self, event: PastEvent, ties: list[str | None], item: int) -> str:
        verb = "bought" if self._query.only_purchases else _verb(self._query.history, event["item_id"])
        if event["item_id"] == self._catalogue.reader("item_id")(int(self._rows[item])):
            return f"You {verb} this before"
        if ties and self._is_distance(ties[0]):
            return f"Near {_label(event) or f'a place you {verb}'}"
        return f"Because you {verb} {_label(event) or 'a related item'}"

    def _of_basket(self, event: PastEvent, ties: list[str | None]) -> str:
        label = _label(event) or "your selection"
        via = next((tie for tie in ties if tie not in (None, BY_CHANCE)), None)
        if via is None:
            return f"May go with {label}"
        return f"Similar to {label}" if via in self._item_traits else f"Often chosen with {label}"

    def _is_distance(self, via: str | None) -> bool:
        measure = self._wording["vias"].get(via) if via else None
        return measure is not None and measure.get("unit") == "km"


def _verb(history: Sequence[str | Event], item_id: str) -> str:
    """The most that the user did with an item."""
    actions = {action_of(e.event) for e in history if isinstance(e, Event) and e.item_id == item_id}
    return next((_VERBS[action] for action in ("bought", "saved", "viewed") if action in actions), "chose")


def _label(event: PastEvent) -> str:
    label = " ".join(str(event["label"] or "").split())
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1].rstrip() + "…"
