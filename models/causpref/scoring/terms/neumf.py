"""CausPref's own term: popularity × item bias + NeuMF(preference, item), retrieved through FAISS.

What is owed to the user is slope · (preference − baseline), where the slope comes from the item. That
delta is a sum over edges and past events, so each one's share is one more product.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.data.columns import TASTE
from causpref.responses import ParentKind
from causpref.retrieval.bulk_search import bulk_search
from causpref.retrieval.catalogue import Catalogue, Segment
from causpref.retrieval.index import KINDS, IndexPlan, QueryKind, Searcher, Tuning
from causpref.retrieval.ranker import Candidates
from causpref.scoring.item_tower import ItemTower
from causpref.scoring.neumf import NeuMFReader
from causpref.scoring.terms.base import Attribution, CausalPath, Term, TermScores, Users
from causpref.scoring.user_tower import UserTower


@dataclass(frozen=True)
class NeuMFTerm(Term):
    user_tower: UserTower
    item_tower: ItemTower
    network: NeuMFReader
    catalogue: Catalogue
    plan: IndexPlan
    indexes: Mapping[str, Searcher]

    def over(self, catalogue: Catalogue) -> "NeuMFTerm":
        return replace(self, catalogue=catalogue)

    def scores(self, users: Users) -> "NeuMFScores":
        return NeuMFScores(self, users)

    def tuning(self, popularity: float, with_history: bool) -> Tuning | None:
        """How to search for such a query; None if every item must be scored."""
        return self.plan.tuning.get(query_kind(popularity, with_history))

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
        self._term, self._popularity = term, users.query.popularity
        self._kind = query_kind(self._popularity, any(users.histories))
        self._network, self._catalogue = term.network, term.catalogue

    def values(self, rows: Rows | slice) -> Floats:
        if isinstance(rows, slice) and rows.start < (split := self._catalogue.split) < rows.stop:
            return np.hstack([self.values(slice(rows.start, split)), self.values(slice(split, rows.stop))])
        state, popularity, vectors = self.state, self._popularity, self._catalogue.vectors(rows)
        if popularity >= 1 and not self._network.has_mlp:
            return inner_products(popularity * state.general + state.personal, vectors)
        general, personal = (
            vectors @ state.general.astype(vectors.dtype),
            inner_products(state.personal, vectors),
        )
        if self._network.has_mlp:
            features = self._catalogue.features(rows)
            baseline = self._network.mlp(state.baseline, features)
            general = general + baseline
            personal += state.own_share * (self._network.mlp(state.preference, features) - baseline)
        return popularity * general + personal * self._damping(rows)

    def search_vectors(self) -> Floats:
        """The query side of `NeuMFTerm.indexed`."""
        general, personal, popularity = self.state.general, self.state.personal, self._popularity
        if popularity >= 1:
            return (popularity * general + personal).astype(np.float32)
        return np.hstack([popularity * (general + personal), (1 - popularity) * personal], dtype=np.float32)

    def candidates(self, depth: int) -> Candidates:
        kind, queries = self._kind, self.search_vectors()
        search = partial(
            self._term.indexes[KINDS[kind]].search, depth=depth, tuning=self._term.plan.tuning[kind]
        )
        if kind == "features" and not self._network.has_mlp:
            scores, rows = bulk_search(queries, self._catalogue.trained.vectors, depth, search)
        else:
            scores, rows = search(queries)
        # With the MLP branch the order is only rough, and the last item stands for those after it.
        last = self.values(rows[:, -1:]) if self._network.has_mlp else scores
        return Candidates(rows, np.where(rows[:, -1] < 0, np.inf, last[:, -1]))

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
        """A feature's share is booked to the edge that it leaves by, with all that lies downstream."""
        state, slopes, tower = self.state, self._slopes(rows), self._term.user_tower
        paths, effects = state.mechanism.paths, state.mechanism.by_edge(state.effects)
        shares = slopes @ state.mechanism.propagation.T @ effects.swapaxes(1, 2)
        if state.histories or tower.gains is not None:
            shares *= state.keep[:, :, None]
        if state.histories:
            by_node = (slopes * state.evidence[:, None]) @ tower.node_of_column
            paths += tuple(CausalPath("history", "history", node) for node in tower.nodes)
            shares = np.concatenate([shares, by_node], axis=2)
            if tower.sequence is not None:
                pull = inner_products(state.pull, self._catalogue.vectors(rows)) * self._damping(rows)
                shares[:, :, tower.nodes.index(TASTE) - len(tower.nodes)] += pull
        words = partial(self._term.item_tower.placing_words, self._catalogue, rows[0], state.personal[0])
        return Attribution(paths, shares, {TASTE: words} if len(self._catalogue.posted) else {})

    def by_column(self, path: CausalPath, row: int) -> tuple[Floats, Floats] | None:
        """For the first user, a path's share of one item's score [V] and its change to the preference [V]."""
        state, slopes = self.state, self._slopes(np.array([[row]]))[0, 0]
        if path.kind == "history":
            return slopes * state.evidence[0], state.evidence[0]
        if path not in state.mechanism.paths:
            return None
        effect = state.mechanism.by_edge(state.effects)[0, state.mechanism.paths.index(path)] * state.keep[0]
        return slopes @ state.mechanism.propagation.T * effect, effect

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != "history" or (history := self.state.histories.get(0)) is None:
            return None
        shares = self._slopes(rows)[0] @ history.evidence.T
        if history.sequence is None:
            return history.rows, shares
        vectors = self._catalogue.vectors(rows) * np.atleast_3d(self._damping(rows))
        return np.r_[history.rows, history.sequence.rows], np.hstack(
            [shares, vectors[0] @ history.sequence.by_event.T]
        )

    def _slopes(self, rows: Rows) -> Floats:
        """[users, items, V]: what each column of the preference is worth to each item."""
        state, slopes = self.state, self._catalogue.vectors(rows) @ self._network.user_tower.T
        if self._network.has_mlp:
            slopes += self._network.mlp_slopes(
                state.baseline, state.preference, self._catalogue.features(rows)
            )
        if state.histories or self._popularity < 1:
            slopes *= (state.own_share * self._damping(rows))[:, :, None]
        return slopes

    def _damping(self, rows: Rows | slice) -> Floats | float:
        """How much of an item's personal score counts: all at popularity 1, its confidence at 0."""
        if self._popularity >= 1:
            return 1.0
        confidence = self._catalogue.confidence(rows)
        return confidence + (1 - confidence) * self._popularity


def inner_products(queries: Floats, vectors: Floats) -> Floats:
    """[users, items] from queries [users, d], and vectors [items, d] or [users, items, d]."""
    if vectors.ndim == 2:
        return queries.astype(vectors.dtype) @ vectors.T
    return (vectors @ queries[:, :, None])[:, :, 0]
