"""The paper's term: popularity × item bias + NeuMF(preference, item), retrieved through FAISS.

The personal part of an item's score is linear in preference − baseline, with slopes that come from the item.
That difference is a sum over edges and past events, so each one's share of the score is an inner product.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.data.columns import TASTE
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.index import KINDS, IndexPlan, QueryKind, Searcher
from causpref.retrieval.ranker import Candidates, Search
from causpref.retrieval.segment import SMALL, Segment
from causpref.scoring.item_tower import ItemTower
from causpref.scoring.neumf import NeuMFReader
from causpref.scoring.products import add_byte_products, inner_products, write_products
from causpref.scoring.terms.base import HISTORY, Attribution, CausalPath, TermScores, Users, listed_rows
from causpref.scoring.user_tower import FEATURES_FACTOR, HISTORY_FACTOR, SEQUENCE_FACTOR, UserTower

NEUMF_PARTS = ("item bias", "features", "history", "sequence")  # that training weighs beside the terms


class SegmentIndex(NamedTuple):
    plan: IndexPlan
    indexes: Mapping[str, Searcher]


@dataclass(frozen=True)
class NeuMFTerm:
    """The first term of every score. It is not in the registry, since no model is without it."""

    user_tower: UserTower
    item_tower: ItemTower
    network: NeuMFReader
    catalogue: Catalogue
    trained_index: SegmentIndex
    posted_index: SegmentIndex | None = None  # of the catalogue's `indexed` segment

    def over(self, catalogue: Catalogue) -> "NeuMFTerm":
        return replace(self, catalogue=catalogue)

    def scores(self, users: Users) -> "NeuMFScores":
        return NeuMFScores(self, users)

    def search(self, kind: QueryKind) -> Search:
        """The segments that have an index for this kind of query."""
        segments = []
        overfetch = 1.0
        for segment, index in (
            (self.catalogue.trained, self.trained_index),
            (self.catalogue.indexed, self.posted_index),
        ):
            if segment and index and (tuning := index.plan.tuning.get(kind)):
                segments.append(segment)
                overfetch = tuning.overfetch
        return Search(segments, overfetch)

    def indexed(self, name: str, items: Segment) -> Floats:
        """What an index holds: the vectors and, in the niche index, their damped copies beside them.

        An inner product cannot see the MLP branch, so its score for the baseline joins the item bias.
        """
        held = np.array(items.vectors, np.float32)
        if self.network.has_mlp:
            _, baseline = self.user_tower.preferences.in_environment(None)
            held[:, -1] += self.network.mlp(baseline, items.features)
        if name == "niche":
            return np.hstack([held, items.vectors * items.confidence[:, None]], dtype=np.float32)
        return held


def query_kind(popularity: float, with_history: bool) -> QueryKind:
    return "niche" if popularity < 1 else "history" if with_history else "features"


class NeuMFScores(TermScores):
    """value = popularity × general · vector + damping × personal · vector, and likewise the MLP branch."""

    def __init__(self, term: NeuMFTerm, users: Users) -> None:
        self.state = term.user_tower.state(users, term.catalogue)
        self._term = term
        self._popularity = users.query.popularity
        self._kind = query_kind(self._popularity, any(users.histories))
        self._network = term.network
        self._catalogue = term.catalogue
        self.queries = self._popularity * self.state.general + self.state.personal
        self.is_product = self._popularity >= 1 and not self._network.has_mlp  # of `queries` and the vectors

    def add(self, total: Floats, rows: Rows) -> None:
        total += self.values(rows)

    def values(self, rows: Rows | slice) -> Floats:
        """[users, items], in a new array, to which the caller may add the other terms."""
        if self.is_product and isinstance(rows, slice):
            return self._scanned(rows)
        if self.is_product:
            rows = listed_rows(rows)
            values = np.zeros((len(self.queries), rows.shape[1]))
            for first, stored in self._catalogue.stored_vectors.parts:
                write_products(values, rows, first, stored, self.queries)
            return values
        state = self.state
        popularity = self._popularity
        vectors = self._catalogue.vectors(rows)
        general = vectors @ state.general.astype(vectors.dtype)
        personal = inner_products(state.personal, vectors)
        if self._network.has_mlp:
            features = self._catalogue.features(rows)
            baseline = self._network.mlp(state.baseline, features)
            general = general + baseline
            personal += state.preference_share * (
                self._network.mlp(state.weighed_preference, features) - baseline
            )
        return popularity * general + personal * self._damping(rows)

    def _scanned(self, rows: slice) -> Floats:
        """One user's scan is limited by the speed of memory, so it reads small segments' vectors as bytes."""
        segments = [s for s in self._catalogue.segments if s.start < rows.stop and rows.start < s.stop]
        if len(self.queries) > 1 or max(map(len, segments), default=0) > SMALL:
            return inner_products(self.queries, self._catalogue.vectors(rows))
        values = np.zeros((1, rows.stop - rows.start), np.float32)
        for segment in segments:
            error = add_byte_products(values, rows.start - segment.start, *segment.quantised, self.queries)
            self.error_bound = max(self.error_bound, error)
        return values

    def search_vectors(self) -> Floats:
        """The query side of `NeuMFTerm.indexed`."""
        general = self.state.general
        personal = self.state.personal
        popularity = self._popularity
        if popularity >= 1:
            return self.queries.astype(np.float32)
        return np.hstack([popularity * (general + personal), (1 - popularity) * personal], dtype=np.float32)

    def candidates(self, depth: int, segment: Segment, *, bound_only: bool = False) -> Candidates:
        """With `bound_only` it looks only for the best item, whose score bounds all the others'."""
        kind = self._kind
        queries = self.search_vectors()
        index = self._term.posted_index if segment.start else self._term.trained_index
        assert index is not None
        tuning = index.plan.tuning[kind]
        if bound_only:
            depth = 1
            tuning = tuning.for_bound_only
        scores, rows = index.indexes[KINDS[kind]].search(queries, depth, tuning)
        # With the MLP branch the order is only rough, and the last item stands for those after it.
        upper_bound = (self.values(rows[:, -1:]) if self._network.has_mlp else scores)[:, -1]
        if -1 in rows[:, -1].tolist():  # the cells that were visited hold too few
            upper_bound = np.where(rows[:, -1] < 0, np.inf, upper_bound)
        return Candidates(rows, upper_bound)

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        tower = self._term.user_tower

        def general(preference: Floats) -> Floats:
            value = self._catalogue.vectors(rows) @ self._network.general(preference) * tower.bias_gain
            if self._network.has_mlp:
                value += self._network.mlp(preference, self._catalogue.features(rows))
            return self._popularity * value

        anywhere = general(tower.preferences.in_environment(None)[1])
        return {"item": anywhere, "environment": general(self.state.baseline) - anywhere}

    def attribution(self, rows: Rows) -> Attribution:
        """A feature's whole effect, with what follows along item → item edges, goes to its first edge."""
        state = self.state
        catalogue = self._catalogue
        shares = catalogue.vectors(rows) @ state.by_path.swapaxes(1, 2)
        if self._network.has_mlp:
            shares += self._through_mlp(rows)
        if self._popularity < 1:
            shares *= np.atleast_3d(self._damping(rows))

        def words(item: int) -> list[str] | None:
            row = rows.item(0, item)
            return self._term.item_tower.placing_words(catalogue, row, state.personal)

        if not catalogue.posted or max(rows[0].tolist(), default=0) < catalogue.split:
            return Attribution(state.paths, shares)
        return Attribution(
            state.paths, shares, [words if path.via == TASTE else None for path in state.paths]
        )

    def parts(self, rows: Rows) -> Floats:
        """[items, NEUMF_PARTS]: the first user's values, part by part."""
        state = self.state
        edges = len(state.mechanism.paths)
        (by_path,) = state.by_path
        history = state.histories.get(0)
        by_sequence = np.zeros(len(state.general))
        if history is not None and history.sequence is not None:
            by_sequence = state.factors[0, SEQUENCE_FACTOR] * history.sequence.pull
        queries = [state.general, by_path[:edges].sum(0), by_path[edges:].sum(0) - by_sequence, by_sequence]
        parts = self._catalogue.vectors(rows) @ np.array(queries).T
        if self._network.has_mlp:
            (through_mlp,) = self._through_mlp(rows[None])
            parts[:, 0] += self._network.mlp(state.baseline, self._catalogue.features(rows))
            parts[:, 1] += through_mlp[:, :edges].sum(1)
            parts[:, 2] += through_mlp[:, edges:].sum(1)
        return parts

    def by_column(self, path: CausalPath, row: int) -> tuple[Floats, Floats] | None:
        """For the first user, a path's share of one item's score [V] and its change to the preference [V]."""
        state = self.state
        if path not in state.paths:
            return None
        (slopes,) = self._slopes(np.array([row]))
        if path.kind == HISTORY.kind:
            evidence = state.evidence[0] * state.factors[0, HISTORY_FACTOR]
            return slopes * evidence, evidence
        edge = state.mechanism.paths.index(path)
        effect = state.mechanism.by_edge(state.effects)[0, edge] * state.factors[0, FEATURES_FACTOR]
        return slopes @ state.mechanism.propagation.T * effect, effect

    def events(self, kind: str, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != HISTORY.kind or (history := self.state.histories.get(0)) is None:
            return None
        _, of_history, of_sequence = self.state.factors[0].tolist()
        shares = self._slopes(rows[0]) @ history.by_event.T * of_history
        if history.sequence is None:
            return history.rows, shares
        vectors = self._catalogue.vectors(rows) * np.atleast_3d(self._damping(rows))
        pulls = vectors[0] @ history.sequence.by_event.T * of_sequence
        return np.r_[history.rows, history.sequence.rows], np.hstack([shares, pulls])

    def _through_mlp(self, rows: Rows) -> Floats:
        """[users, items, paths]"""
        state = self.state
        slopes = self._network.mlp_slopes(
            state.baseline, state.weighed_preference, self._catalogue.features(rows)
        )
        effects = state.mechanism.by_edge(state.effects) * state.factors[:, FEATURES_FACTOR, None, None]
        shares = [slopes @ state.mechanism.propagation.T @ effects.swapaxes(1, 2)]
        if state.histories:
            by_column = slopes * (state.evidence * state.factors[:, HISTORY_FACTOR, None])[:, None]
            spans = pairwise(self._term.user_tower.node_starts.tolist())
            shares += [by_column[:, :, start:stop].sum(2, keepdims=True) for start, stop in spans]
        return np.concatenate(shares, axis=2)

    def _slopes(self, rows: Rows) -> Floats:
        """[items, V]: what each column of the first user's preference is worth to each item."""
        state = self.state
        slopes = self._catalogue.vectors(rows) @ self._network.user_tower.T
        if self._network.has_mlp:
            slopes += self._network.mlp_slopes(
                state.baseline, state.weighed_preference[0], self._catalogue.features(rows)
            )
        return slopes * np.c_[self._damping(rows)] if self._popularity < 1 else slopes

    def _damping(self, rows: Rows | slice) -> Floats | float:
        """How much of an item's personal score counts: all at popularity 1, its confidence at 0."""
        if self._popularity >= 1:
            return 1.0
        confidence = self._catalogue.confidence(rows)
        return confidence + (1 - confidence) * self._popularity


class MutedNeuMFScores(NeuMFScores):
    """Zero for every item, for users who are served a baseline instead."""

    def __init__(self, term: NeuMFTerm, users: Users) -> None:
        super().__init__(term, users)
        self._users = len(users)
        self.is_product = False

    def values(self, rows: Rows | slice) -> Floats:
        return np.zeros((self._users, listed_rows(rows).shape[1]))

    def candidates(self, depth: int, segment: Segment, *, bound_only: bool = False) -> Candidates:
        return Candidates(np.zeros((self._users, 0), np.int64), np.zeros(self._users))

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        return {"item": self.values(rows), "environment": self.values(rows)}

    def attribution(self, rows: Rows) -> Attribution:
        return Attribution((), np.zeros((self._users, rows.shape[1], 0)))

    def by_column(self, path: CausalPath, row: int) -> None:
        return None

    def events(self, kind: str, rows: Rows) -> None:
        return None
