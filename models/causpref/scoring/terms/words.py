"""Words: an item that few have chosen rises with its likeness to the basket or, without one, the history."""

import copy
import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows, Weights, section
from causpref.compiled import (
    Doubles,
    Ints,
    Ints2,
    Singles,
    WrittenDoubles2,
    kernel,
    subroutine,
)
from causpref.data.columns import SHARED_WORDS
from causpref.data.schema import Schema
from causpref.data.words import unpacked
from causpref.distinct import Distinct, numbered
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.resemblance import Traits
from causpref.retrieval.segment import Segment, Stacked
from causpref.scoring.terms.base import Attribution, CausalPath, Term, Users, add_scaled
from causpref.scoring.terms.links import Links
from causpref.scoring.terms.sparse import OwnItems, SparseScores

LATEST = 256  # events that are read
_FAINT = 0.01  # a likeness well under this counts for nothing
_NAMING = 3  # of the user's items, whose words an explanation may name


@subroutine
def lift(likeness: Floats | Rows, events: int | Floats) -> Floats:
    """Of the summed likeness to so many events. It is negative for an item like those turned down."""
    lifted: Floats = np.arcsinh(likeness / (2 * _FAINT * np.maximum(events, 1) ** 0.5))
    return lifted


class Curve(NamedTuple):
    gain: float = 0.0
    level: float = 0.0  # after one event
    rise: float = 0.0  # of the level, with the logarithm of the events


class Likeness(NamedTuple):
    """For one user."""

    sources: Rows  # their items, as trained rows
    signs: Floats
    lifts: list[tuple[Distinct, Floats]]
    level: float  # what an item that is like none of theirs loses, so that new items as a whole gain nothing


class Resemblances:
    """The trained items that each item of one segment is most like, and the same the other way round."""

    def __init__(
        self, segment: Segment, lists: sparse.csr_array, novelty: Floats, digests: list[int]
    ) -> None:
        self.lists, self.place_of_digest = lists, dict(zip(digests, range(len(digests)), strict=True))
        self.novelty = (novelty * (np.diff(lists.indptr) > 0)).astype(np.float32)
        self.inverse = sparse.csr_array(lists.T)
        self.links = _links(self.inverse, segment.start)


def _links(inverse: sparse.csr_array, start: int) -> Links:
    weights = inverse.data.astype(np.float32)[:, None]
    return Links(inverse.indptr.astype(np.int64), inverse.indices.astype(np.int64) + start, weights)


class WordsTerm(Term):
    """value = novelty × (gain × lift − level). Novelty is 1 for a new item, and 0 for a well-known one."""

    def __init__(self, schema: Schema, weights: Weights, catalogue: Catalogue) -> None:
        self._schema, self._feature_weights = schema, weights["similar.weights"]
        own, trained = section(weights, "words"), catalogue.trained
        self._for_history, self._for_basket = (Curve(*curve) for curve in own["curves"].tolist())
        self._novelty = np.r_[own["novelty"], 1]  # by serial; the last is any new item's
        lists = unpacked(section(own, "nearest"), catalogue.split)
        self._of_segment = {trained: Resemblances(trained, lists, own["novelty"], [])}
        self.vocabulary = schema.vocabulary
        self._follow(catalogue)

    def over(self, catalogue: Catalogue) -> "WordsTerm":
        changed = copy.copy(self)
        changed._follow(catalogue)
        return changed

    def _follow(self, catalogue: Catalogue) -> None:
        self.catalogue, known = catalogue, self._of_segment
        self._of_segment = {s: known.get(s) or self._resemblances(s) for s in catalogue.segments}
        parts = list(self._of_segment.values())
        self.novelty, links = Stacked([own.novelty for own in parts]), [own.links for own in parts]
        if len(self.novelty.parts) < len(parts):
            links = [_links(sparse.csr_array(sparse.hstack([own.inverse for own in parts])), 0)]
        self.linked = [pair for pair in zip(links, self.novelty.parts, strict=True) if len(pair[0].targets)]

    def _resemblances(self, segment: Segment) -> Resemblances:
        """Only the items that have changed since the last view are searched for."""
        digests, trained = segment.table.hash_rows().to_list(), self.catalogue.trained
        novelty, lists = self._novelty.take(segment.serials, mode="clip"), list[sparse.csr_array]()
        places = np.full(len(segment), -1)  # among the rows of `lists`
        for earlier in list(self._of_segment.values())[1:]:
            theirs = np.array([earlier.place_of_digest.get(digest, -1) for digest in digests])
            (found,) = (theirs >= 0).nonzero()
            places[found] = sum(part.shape[0] for part in lists) + np.arange(len(found))
            lists.append(earlier.lists[theirs[found]])
        (unseen,) = (places < 0).nonzero()
        places[unseen] = sum(part.shape[0] for part in lists) + np.arange(len(unseen))
        words = sparse.csr_array(sparse.diags_array(np.sign(novelty[unseen])) @ segment.traits.words[unseen])
        before = self.catalogue.trained_rows(unseen + segment.start)
        traits = Traits(self._schema.items, segment.table[unseen], words)
        lists.append(trained.traits.nearest(traits, before, self._feature_weights))
        return Resemblances(segment, sparse.csr_array(sparse.vstack(lists))[places], novelty, digests)

    def scores(self, users: Users) -> "WordScores | None":
        if not self.linked:
            return None
        basket = [row for row in self.catalogue.remembered(users.query.basket) if row is not None]
        own = {}
        if by_basket := bool(basket and self._for_basket.gain):
            likeness = self._likeness(np.array(basket), np.ones(len(basket)), self._for_basket)
            own = dict.fromkeys(range(len(users)), likeness)
        elif self._for_history.gain:
            own = {
                user: self._likeness(history.rows[-LATEST:], history.weights[-LATEST:], self._for_history)
                for user, history in enumerate(users.histories)
                if history
            }
        return WordScores(self, "basket" if by_basket else "history", own, len(users)) if own else None

    def _likeness(self, rows: Rows, weights: Floats, curve: Curve) -> Likeness:
        serials = self.catalogue.as_trained(rows)
        (sources, signs, liked), lifts = _latest_signs(serials, weights, self.catalogue.split), []
        for links, (first, novelty) in self.linked:
            items, sums = links.spread(sources, signs)
            lifts.append((items, _lifts(sums[0], len(sources), curve.gain, items.rows, first, novelty)))
        level = max(curve.level + curve.rise * math.log(liked), 0) if liked else 0
        return Likeness(sources, signs, lifts, level)


@kernel
def _latest_signs(serials: Ints, weights: Doubles, split: int) -> tuple[Rows, Floats, int]:
    """The events' trained items, each one's latest weight held to ±1, and how many are liked."""
    _, items, item_of_event = numbered(serials)
    signs, count, liked = np.empty(len(items)), 0, 0
    for event in range(len(weights)):
        signs[item_of_event[event]] = min(max(weights[event], -1.0), 1.0)
    for item in range(len(items)):
        if items[item] < split:
            items[count], signs[count] = items[item], signs[item]
            count, liked = count + 1, liked + (signs[item] > 0)
    return items[:count], signs[:count], liked


@kernel
def _lifts(likeness: Doubles, events: int, gain: float, rows: Ints, first: int, novelty: Singles) -> Floats:
    lifts = np.empty(len(rows))
    for n in range(len(rows)):
        lifts[n] = gain * lift(likeness[n], events) * novelty[rows[n] - first]
    return lifts


@kernel
def _lower(
    total: WrittenDoubles2, user: int, rows: Ints2, first: int, novelty: Singles, level: float
) -> None:
    own = rows[user % len(rows)]
    for n in range(len(own)):
        if 0 <= own[n] - first < len(novelty):
            total[user, n] -= level * novelty[own[n] - first]


class WordScores(SparseScores):
    """The lifts are the sparse part. The level only lowers, so it leaves their ceiling true."""

    def __init__(self, term: WordsTerm, kind: ParentKind, own: dict[int, Likeness], users: int) -> None:
        super().__init__([OwnItems(user, *part) for user, its in own.items() for part in its.lifts], users)
        self._term, self._kind, self._likeness = term, kind, own
        self._shared: tuple[Rows, Floats] | None = None

    def add(self, total: Floats, rows: Rows) -> None:
        super().add(total, rows)
        for user, own in self._likeness.items():
            for first, novelty in self._term.novelty.parts:
                _lower(total, user, rows, first, novelty, own.level)

    def add_rough(self, total: Floats, rows: slice) -> None:
        super().add_rough(total, rows)
        novelty = self._term.novelty[rows]
        for user, own in self._likeness.items():
            add_scaled(total, user, novelty, -own.level)

    def attribution(self, rows: Rows) -> Attribution:
        path = CausalPath(self._kind, self._kind, SHARED_WORDS)
        return Attribution(
            (path,), self.values(rows)[:, :, None], {SHARED_WORDS: partial(self._shared_words, rows)}
        )

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != self._kind:
            return None
        return self._term.catalogue.as_current(self._likeness[0].sources), self._shares(rows)

    def _shares(self, rows: Rows) -> Floats:
        """[items, the first user's sources]"""
        if self._shared is None or self._shared[0] is not rows:
            (sources, signs, *_), values = self._likeness[0], np.abs(self.values(rows)[0])
            self._shared = rows, np.zeros((rows.shape[1], len(sources)))
            for links, _ in self._term.linked:
                links.add_shares(self._shared[1], rows[0], sources, signs, values)
        return self._shared[1]

    def _shared_words(self, rows: Rows, item: int) -> list[str] | None:
        """The words that an item shares with the first user's, weightiest first."""
        catalogue, sources, vocabulary = (
            self._term.catalogue,
            self._likeness[0].sources,
            self._term.vocabulary,
        )
        assert vocabulary is not None
        strengths = sorted(zip(map(abs, self._shares(rows)[item].tolist()), sources.tolist(), strict=True))
        words = catalogue.words(rows.item(0, item))
        pulls = dict.fromkeys(words, 0.0)
        for strength, source in strengths[-_NAMING:]:
            for code in words.keys() & catalogue.words(source) if strength else ():
                pulls[code] += strength * words[code]
        return vocabulary.weightiest(pulls) or None
