"""Causal parents: a score, less its baseline, split exactly among what is known of the user."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

from causpref.arrays import SCALE, Floats, Rows
from causpref.compiled import Doubles2, Doubles3, Ints, kernel
from causpref.data.cleaning import shown_value
from causpref.data.columns import TASTE, Value
from causpref.distinct import numbered
from causpref.responses import Parent, PastEvent, Via
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.score import Score
from causpref.scoring.terms.base import HISTORY, CausalPath
from causpref.scoring.terms.kinds import PARENT_TYPES

SHOWN = 3  # parents of a recommended item, item features behind each, and past events named


class Parents:
    """Each item's largest contributions by source, and the paths behind each: a few, or `every` one."""

    def __init__(self, score: Score, rows: Rows, every: bool = False) -> None:
        self._score = score
        self._rows = rows
        self._every = every
        self.paths, shares, self._measures = score.attribution(rows)
        self._source_count, self._source_of_path = _sources(self.paths)
        most = len(self.paths) if every else SHOWN
        # [users, items, parents] and, padded with -1, [users, items, parents, paths]
        self.contributions, self.strongest = _largest(shares, self._source_of_path, self._source_count, most)

    def listed(self, features: Mapping[str, Value], catalogue: Catalogue) -> list[list[Parent]]:
        """For one user's items. Unless `every` parent is wanted, only those that raised the score."""
        rows = self._rows[0].tolist()
        strongest_by_item = self.strongest[0].tolist()
        source_of_path = self._source_of_path.tolist()
        # Each of these is made when it is first needed.
        sources: list[_Source | None] = [None] * self._source_count
        vias: list[Callable[[int], Via | None] | None] = [None] * len(self.paths)
        result = []
        for item, totals in enumerate(self.contributions[0].tolist()):
            parents: list[Parent] = []
            for rank, total in enumerate(totals):
                if total <= 0 and not self._every:
                    break
                strongest = strongest_by_item[item][rank]
                shown: dict[str, Via] = {}
                for path in strongest:
                    if path < 0:
                        break
                    if (via_of := vias[path]) is None:
                        via_of = vias[path] = self._via(path, rows, catalogue)
                    if via := via_of(item):
                        shown.setdefault(via["feature"], via)  # a match and an effect may have the same
                index = source_of_path[strongest[0]]
                if (source := sources[index]) is None:
                    source = sources[index] = self._source(strongest[0], features, catalogue)
                kind, name, value, events = source
                parent: Parent = {
                    "kind": kind,
                    "feature": name,
                    "value": value,
                    "contribution": total,
                    "via": [*shown.values()],
                }
                if events is not None:
                    parent["events"] = events.of(item)
                parents.append(parent)
            result.append(parents)
        return result

    def _source(self, path: int, features: Mapping[str, Value], catalogue: Catalogue) -> "_Source":
        kind, name, _ = self.paths[path]
        parent_type = PARENT_TYPES[kind]
        value = features.get(name) if parent_type.value is None else parent_type.value(self._score.users)
        events = _PastEvents(self._score, kind, self._rows, catalogue) if parent_type.names_events else None
        return kind, name, value, events

    def _via(self, path: int, rows: list[int], catalogue: Catalogue) -> Callable[[int], Via | None]:
        """What an item, by its index in the list, shows of a path."""
        name = self.paths[path].via
        if name is None:
            return lambda item: None
        measure = self._measures[path]
        has_values = name in catalogue.columns and name not in catalogue.vector_columns
        if name == TASTE or (measure is None and not has_values):
            return lambda item: {"feature": name, "value": None if measure is None else measure(item)}
        if measure is not None:
            return lambda item: (
                None if (value := measure(item)) is None else {"feature": name, "value": value}
            )
        read = catalogue.reader(name)
        column = catalogue.columns[name]
        is_date = column.format == "date"

        def of_column(item: int) -> Via:
            if (value := read(rows[item])) is None:
                return {"feature": name, "value": None, "missing": True}
            return {"feature": name, "value": shown_value(column, value) if is_date else value}

        return of_column


class _PastEvents:
    """For each of one user's items, the items of their events that moved its score most, either way."""

    def __init__(self, score: Score, kind: str, items: Rows, catalogue: Catalogue) -> None:
        rows, shares = score.events(kind, items)
        if catalogue.listed is not None:  # a withdrawn item counts, and is named nowhere
            shares = shares * catalogue.listed[rows]
        named, effects = _weightiest(shares, rows)
        self._rows = named.tolist()
        self._effects = effects.tolist()
        self._id = catalogue.reader("item_id")
        self._label = catalogue.reader(catalogue.label)
        self._rejected = set(score.users.histories[0].rejected if kind == HISTORY.kind else ())

    def of(self, item: int) -> list[PastEvent]:
        events: list[PastEvent] = []
        effects = self._effects[item]
        id_of = self._id
        label_of = self._label
        for index, row in enumerate(self._rows[item]):
            if effects[index]:
                events.append({"item_id": id_of(row), "label": label_of(row), "contribution": effects[index]})
        for event in events if self._rejected else ():
            if event["item_id"] in self._rejected:
                event["negative"] = True
        return events


# What a parent has for all the items: its kind, its name, its value and its events.
_Source = tuple[str, str, Value, _PastEvents | None]


@lru_cache(1024)
def _sources(paths: tuple[CausalPath, ...]) -> tuple[int, Rows]:
    """How many distinct parents there are, and the index among them of each path's."""
    source_of_path = [(path.kind, path.feature) for path in paths]
    sources = list(dict.fromkeys(source_of_path))
    return len(sources), np.array([sources.index(source) for source in source_of_path], np.int64)


@kernel
def _largest(shares: Doubles3, source_of_path: Ints, sources: int, most: int) -> tuple[Floats, Rows]:
    """Each item's `most` largest totals by source, and the paths that pull each one's way, hardest first."""
    users, items, paths = shares.shape
    contributions = np.empty((users, items, min(most, sources)))
    strongest = np.full((users, items, min(most, sources), most), -1, np.int64)
    totals = np.empty(sources)
    pulls = np.empty(paths)
    for user in range(users):
        for item in range(items):
            totals[:] = 0
            for path in range(paths):
                totals[source_of_path[path]] += shares[user, item, path]
            for parent in range(min(most, sources)):
                source = totals.argmax()
                total = np.rint(totals[source] * SCALE) / SCALE
                contributions[user, item, parent] = total
                totals[source] = -np.inf
                sign = 1 if total >= 0 else -1
                for path in range(paths):
                    pulls[path] = (
                        sign * shares[user, item, path] if source_of_path[path] == source else -np.inf
                    )
                for rank in range(most):
                    best = pulls.argmax()
                    if rank and pulls[best] <= 0:
                        break
                    strongest[user, item, parent, rank] = best
                    pulls[best] = -np.inf
    return contributions, strongest


@kernel
def _weightiest(shares: Doubles2, events: Ints) -> tuple[Rows, Floats]:
    """[items, SHOWN]: the items whose events' shares add up to most either way, and those sums."""
    named = np.zeros((len(shares), SHOWN), np.int64)
    effects = np.zeros((len(shares), SHOWN))
    _, rows, index_of_event = numbered(events)
    sums = np.empty(len(rows))
    for item in range(len(shares)):
        sums[:] = 0
        for event in range(len(events)):
            sums[index_of_event[event]] += shares[item, event]
        for index in range(len(rows)):
            sums[index] = np.rint(sums[index] * SCALE)
        for rank in range(min(SHOWN, len(rows))):
            best = 0
            for index in range(len(rows)):
                lead = abs(sums[index]) - abs(sums[best])
                if lead > 0 or (lead == 0 and rows[index] < rows[best]):
                    best = index
            named[item, rank] = rows[best]
            effects[item, rank] = sums[best] / SCALE
            sums[best] = 0
    return named, effects
