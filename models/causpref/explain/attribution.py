"""Causal parents: a score, less its baseline, split exactly among a user's features and history.

The personal part of a score is slope · (preference − usual), where the slope comes from the item.
The preference's move is a sum over edges and past events, so each one's share is one more product.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causpref.arrays import Floats
from causpref.data.columns import TASTE, Value
from causpref.data.schema import Schema
from causpref.responses import Parent, PastEvent, Via
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Scored
from causpref.scoring.neumf import DECIMALS, Scorer, damping
from causpref.scoring.user_tower import Stance

SHOWN = 3  # parents of a recommended item, item features behind each, and past events named


class _ItemValues(dict[int, list[Any]]):
    """Some items' values by item node, each column fetched when first needed."""

    def __init__(self, nodes: list[str], catalogue: Catalogue, items: Scored) -> None:
        self._nodes, self._catalogue, self._rows = nodes, catalogue, items.rows

    def __missing__(self, node: int) -> list[Any]:
        name = self._nodes[node]
        self[node] = values = self._catalogue.values(None if name == TASTE else name, self._rows)
        return values


class Attributor:
    def __init__(self, schema: Schema, scorer: Scorer, catalogue: Catalogue) -> None:
        self._scorer, self._catalogue = scorer, catalogue
        self._nodes = schema.via_nodes
        self._by_node = np.repeat(np.eye(len(self._nodes))[: len(schema.item_widths)], schema.item_widths, 0)

    def parents(self, stance: Stance, items: Scored, every: bool = False) -> list[list[Parent]]:
        """Each item's parents, largest first: the few that raised it, or `every` one."""
        causes, past = stance.prior.causes, stance.past
        if not (causes or past) or not items.ids:
            return [[] for _ in items.ids]
        slopes, trust = self._slopes(stance, items)
        shares = self._shares(stance, items, slopes, trust)  # [items, sources, nodes]
        totals = shares.sum(2)
        orders = (-totals).argsort(1, kind="stable")[:, : None if every else SHOWN].tolist()
        nodes, values, cells = (
            self._nodes,
            stance.profile.values,
            _ItemValues(self._nodes, self._catalogue, items),
        )
        sources: list[tuple[Any, str, Value, Sequence[int]]] = [
            ("feature", cause.name, values[cause.name], cause.children) for cause in causes
        ]
        if past is not None:
            sources.append(("history", "history", past.length, range(len(nodes))))
        result = []
        for item, (order, total) in enumerate(zip(orders, totals.round(DECIMALS).tolist(), strict=True)):
            parents: list[Parent] = []
            for source in order:
                contribution = total[source]
                if contribution <= 0 and not every:
                    break
                kind, name, value, through = sources[source]
                via: list[Via]
                if len(through) == 1:
                    via = [{"feature": nodes[through[0]], "value": cells[through[0]][item]}]
                else:
                    through = _strongest(through, shares[item, source], contribution)[
                        : None if every else SHOWN
                    ]
                    via = [{"feature": nodes[node], "value": cells[node][item]} for node in through]
                parents.append(
                    {"kind": kind, "feature": name, "value": value, "contribution": contribution, "via": via}
                )
            result.append(parents)
        return result

    def baseline(self, stance: Stance, item: Scored) -> float:
        features = self._catalogue.features(item.rows) if self._scorer.has_mlp else None
        general, _ = self._scorer.parts(stance.query, item.vectors, features)
        return round(stance.query.popularity * float(general[0]), DECIMALS) + 0.0

    def past_events(self, stance: Stance, item: Scored) -> list[PastEvent]:
        """The items of the history that moved one item's score most, either way."""
        assert stance.past is not None
        slopes, trust = self._slopes(stance, item)
        rows, effects = stance.past.rows, stance.past.evidence @ slopes[0]
        if stance.sequel is not None:
            rows = np.r_[rows, stance.sequel.rows]
            effects = np.r_[effects, stance.sequel.by_event @ item.vectors[0] * trust]
        rows, which = np.unique(rows, return_inverse=True)
        effects = np.bincount(which, effects)
        top = np.argsort(-np.abs(effects), kind="stable")
        listed = self._catalogue.listed  # a withdrawn item counts, and is named nowhere
        top = (top if listed is None else top[listed[rows[top]]])[:SHOWN]
        ids, labels = self._catalogue.ids(rows[top]), self._catalogue.values(self._catalogue.label, rows[top])
        return [
            PastEvent(item_id=item_id, label=label, contribution=effect)
            for item_id, label, effect in zip(ids, labels, effects[top].round(DECIMALS).tolist(), strict=True)
        ]

    def _slopes(self, stance: Stance, items: Scored) -> tuple[Floats, Floats | float]:
        """What each column of the preference is worth to each item [items, V], and the items' damping."""
        query = stance.query
        slopes = items.vectors @ self._scorer.user_tower.T
        if self._scorer.has_mlp:
            slopes += self._scorer.mlp_slopes(
                query.usual, query.preference, self._catalogue.features(items.rows)
            )
        if query.own_share != 1:
            slopes *= query.own_share
        if query.popularity >= 1:
            return slopes, 1.0
        trust = damping(self._catalogue.evidence(items.rows), query.popularity)
        return slopes * trust[:, None], trust

    def _shares(self, stance: Stance, items: Scored, slopes: Floats, trust: Floats | float) -> Floats:
        """A feature's share is booked to the edge that it leaves by, with all that lies downstream."""
        prior, past = stance.prior, stance.past
        terms = (slopes @ prior.mechanism.propagation.T)[:, None, :] * prior.effects
        if past is not None:
            terms = np.concatenate([past.keep * terms, (slopes * past.evidence.sum(0))[:, None, :]], axis=1)
        shares: Floats = terms @ self._by_node
        if stance.sequel is not None:
            shares[:, -1, -1] += items.vectors @ stance.sequel.pull * trust
        return shares


def _strongest(nodes: Sequence[int], shares: Floats, total: float) -> list[int]:
    """The nodes that pull the same way as the total, hardest first."""
    pulls = (shares if total >= 0 else -shares).tolist()
    ranked = sorted(nodes, key=pulls.__getitem__, reverse=True)
    return ranked[:1] + [node for node in ranked[1:] if pulls[node] > 0]
