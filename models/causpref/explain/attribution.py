"""Causal parents: a score, less its baseline, split exactly among what is known of the user."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from causpref.arrays import DECIMALS, Floats, Rows, distinct
from causpref.data.columns import TASTE, Value
from causpref.responses import Parent, ParentKind, PastEvent, Via
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.score import Score
from causpref.scoring.terms.base import Attribution, CausalPath

SHOWN = 3  # parents of a recommended item, item features behind each, and past events named


class Source(NamedTuple):
    """A parent, and where its paths lie among an attribution's."""

    kind: ParentKind
    feature: str
    paths: list[int]


class _Vias(dict[int, list[list[Via]]]):
    """By path, what each of some items shows under `via`; fetched when first needed."""

    def __init__(self, attribution: Attribution, rows: Rows, catalogue: Catalogue) -> None:
        self._attribution, self._rows, self._catalogue = attribution, rows, catalogue

    def __missing__(self, path: int) -> list[list[Via]]:
        name, measured = self._attribution.paths[path].via, self._attribution.measured
        if name is None:
            self[path] = [[] for _ in self._rows]
        elif name in measured:  # NaN for an item that the term does not apply to
            values = measured[name]().tolist()
            self[path] = [[{"feature": name, "value": value}] if value == value else [] for value in values]
        else:
            is_shown = name != TASTE and name not in self._catalogue.vector_columns
            values = self._catalogue.values(name if is_shown else None, self._rows)
            self[path] = [[{"feature": name, "value": value}] for value in values]
            if is_shown and None in values:
                for (via,) in self[path]:
                    if via["value"] is None:
                        via["missing"] = True
        return self[path]


class Parents:
    """Each item's contributions by source, and the sources in order from the largest."""

    def __init__(self, score: Score, rows: Rows) -> None:
        self._score, self._rows = score, rows
        self._attribution = score.attribution(rows)
        self.paths, self.shares, _ = self._attribution
        self.sources, membership = _sources(self.paths)
        totals = self.shares @ membership
        self.order: Rows = (-totals).argsort(kind="stable")  # [users, items, sources]
        self.contributions: Floats = totals.round(DECIMALS)

    def listed(
        self, features: Mapping[str, Value], catalogue: Catalogue, every: bool = False
    ) -> list[list[Parent]]:
        """For one user's items: the few parents that raised each, or `every` one."""
        most, vias = None if every else SHOWN, _Vias(self._attribution, self._rows[0], catalogue)
        users, events = self._score.users, {}
        lengths = {
            "history": users.histories[0].length,
            "basket": len(set(users.query.basket)),
            "boost": None,
        }
        values = [lengths[kind] if kind in lengths else features.get(name) for kind, name, _ in self.sources]
        result = []
        orders, contributions = self.order[0, :, :most].tolist(), self.contributions[0].tolist()
        for item, (order, totals) in enumerate(zip(orders, contributions, strict=True)):
            parents: list[Parent] = []
            for source in order:
                (kind, name, through), total = self.sources[source], totals[source]
                if total <= 0 and not every:
                    break
                if len(through) == 1:
                    via = vias[through[0]][item]
                else:
                    strongest = _strongest(through, self.shares[0, item], total)[:most]
                    # A match and an effect can act through one feature.
                    via = [*{one["feature"]: one for path in strongest for one in vias[path][item]}.values()]
                parents.append(
                    {
                        "kind": kind,
                        "feature": name,
                        "value": values[source],
                        "contribution": total,
                        "via": via,
                    }
                )
                if kind in ("history", "basket"):
                    if kind not in events:
                        events[kind] = past_events(self._score, kind, self._rows, catalogue)
                    parents[-1]["events"] = events[kind][item]
            result.append(parents)
        return result

    def strongest_paths(self) -> Rows:
        """[users, items, sources]: the path that does most to raise each score."""
        strongest = np.zeros(self.order.shape, np.int64)
        for n, source in enumerate(self.sources):
            strongest[:, :, n] = np.take(source.paths, self.shares[:, :, source.paths].argmax(2))
        return strongest


def past_events(score: Score, kind: ParentKind, items: Rows, catalogue: Catalogue) -> list[list[PastEvent]]:
    """For each of one user's items, the items of their events that moved its score most, either way."""
    rows, shares = score.events(kind, items)
    rows, which = distinct(rows)
    cells = (np.arange(len(shares))[:, None] * len(rows) + which).ravel()
    effects = (
        np.bincount(cells, shares.ravel(), len(shares) * len(rows)).reshape(len(shares), -1).round(DECIMALS)
    )
    if catalogue.listed is not None:  # a withdrawn item counts, and is named nowhere
        effects *= catalogue.listed[rows]
    top = (-np.abs(effects)).argsort(kind="stable")[:, :SHOWN]
    named = rows.take(top.ravel())
    ids, labels = catalogue.ids(named), catalogue.values(catalogue.label, named)
    names = zip(ids, labels, strict=True)
    events: list[list[PastEvent]] = [
        [
            {"item_id": item_id, "label": label, "contribution": effect}
            for effect, (item_id, label) in zip(own, names, strict=False)
            if effect
        ]
        for own in effects[np.arange(len(top))[:, None], top].tolist()
    ]
    if kind == "history" and (rejected := set(score.users.histories[0].rejected)):
        for event in chain.from_iterable(events):
            if event["item_id"] in rejected:
                event["negative"] = True
    return events


@lru_cache(1024)
def _sources(paths: tuple[CausalPath, ...]) -> tuple[list[Source], Floats]:
    """The distinct parents, and which paths are whose [paths, sources]."""
    parents = list(dict.fromkeys((path.kind, path.feature) for path in paths))
    membership = np.eye(len(parents))[[parents.index((path.kind, path.feature)) for path in paths]]
    own = [np.flatnonzero(column).tolist() for column in membership.T]
    return [Source(*parent, its) for parent, its in zip(parents, own, strict=True)], membership


def _strongest(paths: list[int], shares: Floats, total: float) -> list[int]:
    """The paths that pull the same way as the total, hardest first."""
    pulls = (shares if total >= 0 else -shares).tolist()
    ranked = sorted(paths, key=pulls.__getitem__, reverse=True)
    return ranked[:1] + [path for path in ranked[1:] if pulls[path] > 0]
