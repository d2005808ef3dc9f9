"""What `/explain` adds to a `via`: the values that counted or matched, and items that typify a taste."""

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.data.cleaning import category_key
from causpref.data.columns import TASTE, Value
from causpref.data.encoding import CategoryEncoding
from causpref.data.schema import Schema
from causpref.explain.attribution import SHOWN
from causpref.responses import NamedItem, Parent, Via
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.score import Score
from causpref.scoring.terms.base import CausalPath
from causpref.scoring.terms.kinds import TERMS

_SMALLEST = 0.2  # a list's value is named if it does this share of what the strongest does


def matched_columns(schema: Schema) -> set[tuple[str, ...]]:
    """The pairs of a user column and an item column whose shared values a term rewards."""
    return {
        (*spec.user_columns, *spec.item_columns)
        for spec in schema.terms
        if (relation := TERMS[spec.kind].RELATION) and relation.get("same_value")
    }


def add_details(parents: list[Parent], schema: Schema, catalogue: Catalogue, score: Score, row: int) -> None:
    matches = matched_columns(schema)
    lists = {
        encoding.name: (encoding, span)
        for encoding, span in zip(schema.items, schema.item_spans, strict=False)
        if isinstance(encoding, CategoryEncoding) and encoding.kind == "list"
    }
    for parent in parents:
        for via in parent["via"] if parent["contribution"] else ():
            path = CausalPath(parent["kind"], parent["feature"], via["feature"])
            if via["feature"] == TASTE:
                via["examples"] = _examples(path, catalogue, score, row)
            elif (path.feature, path.via) in matches and (shared := _shared(via["value"], parent["value"])):
                via["matched"] = shared
            elif via["feature"] in lists and via["value"] and (parts := score.neumf.by_column(path, row)):
                encoding, span = lists[via["feature"]]
                sign = np.sign(parent["contribution"])
                _name_values(via, encoding, sign * parts[0][span], sign * parts[1][span])


def _name_values(via: Via, encoding: CategoryEncoding, pulls: Floats, leanings: Floats) -> None:
    """Name the list's values that pulled the parent's way, by being there or by being absent.

    `pulls` are each value's share, and `leanings` the user's liking for it, both with the parent's sign.
    """
    held = {encoding.code(value) for value in _parts(via["value"])}
    consistent = [n for n in np.argsort(-pulls).tolist() if pulls[n] > 0 and (n in held) == (leanings[n] > 0)]
    named = [n for n in consistent if pulls[n] >= _SMALLEST * pulls[consistent[0]]]
    via["counted"] = [encoding.values[n] for n in named if n in held][:SHOWN]
    via["lacking"] = [encoding.values[n] for n in named if n not in held][:SHOWN]


def _examples(path: CausalPath, catalogue: Catalogue, score: Score, row: int) -> list[NamedItem]:
    """Well-known items that this path raises most, but for this item, the user's and any withdrawn."""
    known: Rows = catalogue.current_rows(catalogue.trained.best_known)
    known = known[~np.isin(known, [row, *score.users.histories[0].rows])]
    if catalogue.listed is not None:
        known = known[catalogue.listed[known]]
    paths, shares, _ = score.neumf.attribution(known[None])
    lifts = shares[0, :, paths.index(path)]
    best = np.argsort(-lifts, kind="stable")[:SHOWN]
    rows = known[best[lifts[best] > 0]]
    names = zip(catalogue.ids(rows), catalogue.values(catalogue.label, rows), strict=True)
    return [{"item_id": item_id, "label": label} for item_id, label in names]


def _shared(items: Value, users: Value) -> list[str]:
    keys = set(map(category_key, _parts(users)))
    return [value for value in _parts(items) if category_key(value) in keys]


def _parts(value: Value) -> list[str]:
    return [] if value is None else list(map(str, value if isinstance(value, list) else [value]))
