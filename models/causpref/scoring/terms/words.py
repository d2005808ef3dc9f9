"""Words: an item that few have chosen rises with its likeness to the basket or, without one, the history."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows, Weights, section
from causpref.data.columns import SHARED_WORDS
from causpref.data.schema import Schema
from causpref.data.words import unpacked
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.resemblance import Traits
from causpref.scoring.terms.base import Attribution, CausalPath, Term, TermScores, Users
from causpref.scoring.terms.curves import locate

LATEST = 256  # events that are read
_FAINT = 0.01  # a likeness well under this counts for nothing


def lift(likeness: Floats | Rows, events: int | Floats) -> Floats:
    """Of the summed likeness to so many events. It is negative for an item like those turned down."""
    lifted: Floats = np.arcsinh(likeness / (2 * _FAINT * np.maximum(events, 1) ** 0.5))
    return lifted


class Curve(NamedTuple):
    gain: float = 0.0
    level: float = 0.0  # after one event
    rise: float = 0.0  # of the level, with the logarithm of the events


class Likeness(NamedTuple):
    """For one user. Each link joins one of their items to an item that is like it."""

    rows: Rows  # ascending
    lifts: Floats
    level: float  # what an item that is like none of theirs loses, so that new items as a whole gain nothing
    sources: Rows  # [links]: trained rows
    targets: Rows
    strengths: Floats


class WordsTerm(Term):
    """value = novelty × (gain × lift − level). Novelty is 1 for a new item, and 0 for a well-known one."""

    def __init__(self, schema: Schema, weights: Weights, catalogue: Catalogue) -> None:
        self._schema, self._feature_weights = schema, weights["similar.weights"]
        own = section(weights, "words")
        self._for_history, self._for_basket = (Curve(*curve) for curve in own["curves"].tolist())
        self._trained_novelty = own["novelty"]
        self._trained = unpacked(section(own, "nearest"), catalogue.split)
        self._posted, self._digests = self._trained[:0], dict[int, int]()
        self._follow(catalogue)

    def over(self, catalogue: Catalogue) -> "WordsTerm":
        changed = copy.copy(self)
        changed._follow(catalogue)
        return changed

    def _follow(self, catalogue: Catalogue) -> None:
        """Only the items that have changed since the last view are searched for."""
        posted, before = catalogue.posted, catalogue.trained_rows(np.arange(catalogue.split, catalogue.size))
        novelty = np.where(before < 0, 1, self._trained_novelty[before])
        if len(posted):
            digests = posted.table.hash_rows().to_list()
            places = np.array([self._digests.get(digest, -1) for digest in digests])
            fresh = np.flatnonzero(places < 0)
            words = sparse.csr_array(sparse.diags_array(np.sign(novelty[fresh])) @ posted.traits.words[fresh])
            traits = Traits(self._schema.items, posted.table[fresh], words)
            found = catalogue.trained.traits.nearest(traits, before[fresh], self._feature_weights)
            places[fresh] = self._posted.shape[0] + np.arange(len(fresh))
            self._posted = sparse.csr_array(sparse.vstack([self._posted, found]))[places]
            self._digests = {digest: place for place, digest in enumerate(digests)}
        lists = sparse.csr_array(sparse.vstack([self._trained, self._posted[: len(posted)]]))
        self.novelty = np.r_[self._trained_novelty, novelty] * (np.diff(lists.indptr) > 0)
        self.catalogue, self.vocabulary = catalogue, self._schema.vocabulary
        self._links = sparse.csr_array(lists.T)

    def scores(self, users: Users) -> "WordScores | None":
        if not self._links.nnz:
            return None
        basket = [row for row in self.catalogue.remembered(users.query.basket) if row is not None]
        own = {}
        if by_basket := bool(basket and self._for_basket.gain):
            own = dict.fromkeys(
                range(len(users)), self._likeness(basket, [1.0] * len(basket), self._for_basket)
            )
        elif self._for_history.gain:
            own = {
                user: self._likeness(history.rows[-LATEST:], history.weights[-LATEST:], self._for_history)
                for user, history in enumerate(users.histories)
                if history
            }
        return WordScores(self, "basket" if by_basket else "history", own, len(users)) if own else None

    def _likeness(self, rows: Sequence[int], weights: Sequence[float], curve: Curve) -> Likeness:
        latest, links = dict(zip(rows, weights, strict=True)), self._links
        sources = self.catalogue.trained_rows(np.fromiter(latest, np.int64))
        sources, signs = sources[sources >= 0], np.fromiter(latest.values(), float)[sources >= 0].clip(-1, 1)
        stops = links.indptr[sources + 1]
        counts = stops - links.indptr[sources]
        entries = np.arange(counts.sum()) + (stops - counts.cumsum()).repeat(counts)
        targets, strengths = links.indices[entries], links.data[entries] * signs.repeat(counts)
        if links.shape[1] < 16 * len(targets):  # quicker than sorting
            sums = np.bincount(targets, strengths)
            found = sums.nonzero()[0]
            sums = sums[found]
        else:
            found, item = np.unique(targets, return_inverse=True)
            sums = np.bincount(item, strengths)
        liked = np.count_nonzero(signs > 0)
        level = max(curve.level + curve.rise * float(np.log(liked)), 0) if liked else 0
        lifts = curve.gain * lift(sums, len(sources)) * self.novelty[found]
        return Likeness(found, lifts, level, sources.repeat(counts), targets, strengths)


class WordScores(TermScores):
    def __init__(self, term: WordsTerm, kind: ParentKind, own: dict[int, Likeness], users: int) -> None:
        self._term, self._kind, self._own, self._users = term, kind, own, users

    def values(self, rows: Rows | slice) -> Floats:
        novelty = self._term.novelty[rows]
        values, each = np.zeros((self._users, novelty.shape[-1])), novelty.ndim == 2
        for user, own in self._own.items():
            values[user] -= own.level * (novelty[user] if each else novelty)
            if len(own.rows):
                places, found = locate(own.rows, rows[user] if each else rows)  # type: ignore[index]
                values[user, places] += own.lifts[found]
        return values

    def candidates(self, depth: int) -> Candidates:
        rows, ceiling = np.full((self._users, depth), -1), np.zeros(self._users)
        for user, own in self._own.items():
            trained = own.rows[: own.rows.searchsorted(self._term.catalogue.split)]
            values = own.lifts[: len(trained)] - own.level * self._term.novelty[trained]
            best = (values > 0).nonzero()[0]
            if len(best) > depth:
                best = np.argpartition(-values, depth)
                best, ceiling[user] = best[:depth], values[best[depth]]
            rows[user, : len(best)] = trained[best]
        return Candidates(rows, ceiling)

    def attribution(self, rows: Rows) -> Attribution:
        path = CausalPath(self._kind, self._kind, SHARED_WORDS)
        return Attribution(
            (path,), self.values(rows)[:, :, None], {SHARED_WORDS: lambda: self._words(rows[0])}
        )

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != self._kind:
            return None
        if not self._term.novelty[rows].any():
            return rows[0, :0], np.zeros((rows.shape[1], 0))
        own = self._own[0]
        items, links = np.nonzero(rows[0, :, None] == own.targets)
        shares = np.zeros((rows.shape[1], len(links)))
        sizes = np.bincount(items, np.abs(own.strengths[links]), len(shares))
        shares[items, np.arange(len(links))] = own.strengths[links] / sizes[items]
        return self._term.catalogue.current_rows(own.sources[links]), shares * np.abs(self.values(rows).T)

    def _words(self, rows: Rows) -> Floats:
        """For each item, the words that it shares with the first user's, weightiest first; or NaN."""
        catalogue, own, named = self._term.catalogue, self._own[0], np.full(len(rows), np.nan, object)
        assert self._term.vocabulary is not None
        for place in self._term.novelty[rows].nonzero()[0]:
            links, (codes, weights) = own.targets == rows[place], catalogue.words(rows[place])
            pulls = dict.fromkeys(codes.tolist(), 0.0)
            strengths = np.abs(own.strengths[links])
            for link in np.argsort(-strengths)[:3]:
                for code in pulls.keys() & catalogue.words(own.sources[links][link])[0].tolist():
                    pulls[code] += strengths[link]
            if words := self._term.vocabulary.weightiest(codes, weights * list(pulls.values())):
                named[place] = words
        return named
