"""Causal parents: a score, less its baseline, split exactly among a user's features and history.

The personal part of a score is slope · (preference − usual), where the slope comes from the item.
The preference's move is a sum over edges and past events, so each one's share is one more product.
"""

from typing import Any

import numpy as np

from causpref.arrays import Floats
from causpref.catalogue import Catalogue
from causpref.columns import TASTE
from causpref.ranking import Scored
from causpref.replies import Parent, PastEvent, Via
from causpref.schema import Schema
from causpref.scorer import DECIMALS, Scorer, damping
from causpref.stance import Past, Stance

SHOWN = 3  # parents of a recommended item, item features behind a history, and past events named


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
        self._nodes, self._scorer, self._catalogue = schema.item_nodes, scorer, catalogue
        self._by_node = np.repeat(np.eye(len(self._nodes)), schema.item_widths, axis=0)  # [V, nodes]

    def parents(self, stance: Stance, items: Scored, every: bool = False) -> list[list[Parent]]:
        """Each item's parents, largest first: the few that raised it, or `every` one."""
        causes, past, values = stance.prior.causes, stance.past, stance.profile.values
        if not (causes or past) or not items.ids:
            return [[] for _ in items.ids]
        slopes = self._slopes(stance, items)
        shares = self._shares(stance, slopes)  # [items, sources, nodes]
        totals = shares.sum(2)
        orders = (-totals).argsort(1, kind="stable")[:, : None if every else SHOWN].tolist()
        nodes, cells = self._nodes, _ItemValues(self._nodes, self._catalogue, items)
        result = []
        for item, (order, total) in enumerate(zip(orders, totals.round(DECIMALS).tolist(), strict=True)):
            parents: list[Parent] = []
            for source in order:
                contribution = total[source]
                if contribution <= 0 and not every:
                    break
                if source == len(causes):
                    assert past is not None
                    through = _strongest(range(len(nodes)), shares[item, source], contribution)[:SHOWN]
                    via: list[Via] = [{"feature": nodes[n], "value": cells[n][item]} for n in through]
                    parents.append(self._history(past, contribution, via, slopes[item] if every else None))
                    continue
                cause = causes[source]
                through = cause.children
                if len(through) > 1:
                    through = _strongest(through, shares[item, source], contribution)
                parents.append(
                    {
                        "kind": "feature",
                        "feature": cause.name,
                        "value": values[cause.name],
                        "contribution": contribution,
                        "via": [{"feature": nodes[n], "value": cells[n][item]} for n in through],
                    }
                )
            result.append(parents)
        return result

    def baseline(self, stance: Stance, item: Scored) -> float:
        features = self._catalogue.features(item.rows) if self._scorer.has_mlp else None
        general, _ = self._scorer.parts(stance.query, item.vectors, features)
        return round(stance.query.popularity * float(general[0]), DECIMALS) + 0.0

    def _slopes(self, stance: Stance, items: Scored) -> Floats:
        """[items, V]: what each column of the preference is worth to each item."""
        query = stance.query
        slopes = items.vectors @ self._scorer.user_tower.T
        if self._scorer.has_mlp:
            slopes += self._scorer.mlp_slopes(
                query.usual, query.preference, self._catalogue.features(items.rows)
            )
        if query.popularity < 1:
            slopes *= damping(self._catalogue.evidence(items.rows), query.popularity)[:, None]
        return slopes

    def _shares(self, stance: Stance, slopes: Floats) -> Floats:
        """A feature's share is booked to the edge that it leaves by, with all that lies downstream."""
        prior, past = stance.prior, stance.past
        terms = (slopes @ prior.mechanism.propagation.T)[:, None, :] * prior.effects
        if past is not None:
            terms = np.concatenate([past.keep * terms, (slopes * past.evidence.sum(0))[:, None, :]], axis=1)
        shares: Floats = terms @ self._by_node
        return shares

    def _history(self, past: Past, contribution: float, via: list[Via], slope: Floats | None) -> Parent:
        parent = Parent(
            kind="history", feature="history", value=past.length, contribution=contribution, via=via
        )
        if slope is not None:
            rows, which = np.unique(past.rows, return_inverse=True)
            effects = np.bincount(which, past.evidence @ slope)
            top = np.argsort(-np.abs(effects), kind="stable")[:SHOWN]
            ids, labels = (
                self._catalogue.ids(rows[top]),
                self._catalogue.values(self._catalogue.label, rows[top]),
            )
            parent["events"] = [
                PastEvent(item_id=item, label=label, contribution=round(float(effect), DECIMALS))
                for item, label, effect in zip(ids, labels, effects[top], strict=True)
            ]
        return parent


def _strongest(nodes: range | list[int], shares: Floats, total: float) -> list[int]:
    """The nodes that pull the same way as the total, hardest first."""
    pulls = (shares if total >= 0 else -shares).tolist()
    ranked = sorted(nodes, key=pulls.__getitem__, reverse=True)
    return ranked[:1] + [node for node in ranked[1:] if pulls[node] > 0]
