"""Words: an item that few have chosen rises with its likeness to the basket or, without one, the history."""

import copy
import math
from collections.abc import Sequence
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
from causpref.distinct import numbered
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.resemblance import Traits
from causpref.retrieval.segment import Segment, Stacked
from causpref.scoring.terms.base import Attribution, CausalPath, Term, Users, add_scaled
from causpref.scoring.terms.links import ALL, Links
from causpref.scoring.terms.resemblances import Resemblances
from causpref.scoring.terms.sparse import OFFERED, OwnItems, SparseScores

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
    gain: float
    level: float  # what an item that is like none of theirs loses, so that new items as a whole gain nothing

    def lifts(self, rows: Rows, sums: Floats, first: int, novelty: Floats) -> Floats:
        """Of items with these sums of likeness. `novelty` begins at row `first`."""
        return _lifts(sums, len(self.sources), self.gain, rows, first, novelty)


class WordsTerm(Term):
    """value = novelty × (gain × lift − level). Novelty is 1 for a new item, and 0 for a well-known one."""

    def __init__(self, schema: Schema, weights: Weights, catalogue: Catalogue) -> None:
        self._schema = schema
        self._feature_weights = weights["similar.weights"]
        own = section(weights, "words")
        trained = catalogue.trained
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
        self.catalogue = catalogue
        known = self._of_segment
        self._of_segment = {s: known.get(s) or self._resemblances(s) for s in catalogue.segments}
        parts = list(self._of_segment.values())
        self.novelty = Stacked([own.novelty for own in parts])
        self.crowded: list[Resemblances] = []
        if len(self.novelty.parts) < len(parts):  # so few that they are read as one
            inverse = sparse.csr_array(sparse.hstack([own.inverse for own in parts]))
            linked = [(Links.of(inverse), *self.novelty.parts[0])]
        else:
            self.crowded = [own for own in parts if own.is_crowded]
            linked = [(own.links, own.segment.start, own.novelty) for own in parts if not own.is_crowded]
        self.linked = [part for part in linked if len(part[0].targets)]

    def prepare(self, segments: Sequence[Segment]) -> None:
        for own in self.crowded:
            if own.segment in segments:
                own.ordered_links, own.own_lists  # noqa: B018

    def _resemblances(self, segment: Segment) -> Resemblances:
        """Only the items that have changed since the last view are searched for."""
        digests = segment.table.hash_rows().to_list()
        trained = self.catalogue.trained
        novelty = self._novelty.take(segment.serials, mode="clip")
        lists = list[sparse.csr_array]()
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
        if not (self.linked or self.crowded):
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
        sources, signs, liked = _latest_signs(self.catalogue.as_trained(rows), weights, self.catalogue.split)
        level = max(curve.level + curve.rise * math.log(liked), 0) if liked else 0
        return Likeness(sources, signs, curve.gain, level)


@kernel
def _latest_signs(serials: Ints, weights: Doubles, split: int) -> tuple[Rows, Floats, int]:
    """The events' trained items, each one's latest weight held to ±1, and how many are liked."""
    _, items, item_of_event = numbered(serials)
    signs = np.empty(len(items))
    count = 0
    liked = 0
    for event in range(len(weights)):
        signs[item_of_event[event]] = min(max(weights[event], -1.0), 1.0)
    for item in range(len(items)):
        if items[item] < split:
            items[count] = items[item]
            signs[count] = signs[item]
            count = count + 1
            liked = liked + (signs[item] > 0)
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


def _spread(user: int, own: Likeness, links: Links, first: int, novelty: Floats, most: int = ALL) -> OwnItems:
    items, (sums,) = links.spread(own.sources, own.signs, most)
    return OwnItems(user, items, own.lifts(items.rows, sums, first, novelty))


class WordScores(SparseScores):
    """The lifts are the sparse part. The level only lowers, so it leaves their ceiling true."""

    def __init__(self, term: WordsTerm, kind: ParentKind, own: dict[int, Likeness], users: int) -> None:
        super().__init__(
            [_spread(user, its, *part) for user, its in own.items() for part in term.linked], users
        )
        self._term = term
        self._kind = kind
        self._likeness = own
        self._shared: tuple[Rows, Floats] | None = None

    def add(self, total: Floats, rows: Rows) -> None:
        super().add(total, rows)
        for user, own in self._likeness.items():
            for first, novelty in self._term.novelty.parts:
                _lower(total, user, rows, first, novelty, own.level)
            for crowd in self._term.crowded:
                listed = rows[user % len(rows)]
                items, sources, likeness = crowd.pairs(listed, own.sources)
                sums = np.bincount(items, likeness * own.signs[sources]).astype(np.float64)
                (alike,) = sums.nonzero()
                total[user, alike] += own.lifts(
                    listed[alike], sums[alike], crowd.segment.start, crowd.novelty
                )

    def add_rough(self, total: Floats, rows: slice) -> None:
        super().add_rough(total, rows)
        novelty = self._term.novelty[rows]
        for user, own in self._likeness.items():
            add_scaled(total, user, novelty, -own.level)
        for crowd in self._term.crowded:
            if crowd.segment.start < rows.stop and rows.start < crowd.segment.stop:
                self._through(crowd, crowd.links, self._likeness).add_rough(total, rows)

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        """In a crowded segment they are approximate, as an index's are, and dislikes are left aside."""
        for crowd in self._term.crowded:
            if crowd.segment is segment:
                liking = {user: own._replace(signs=own.signs.clip(0)) for user, own in self._likeness.items()}
                heaviest = self._through(crowd, crowd.ordered_links, liking, OFFERED * depth + 1)
                return heaviest.candidates(depth, segment)
        return super().candidates(depth, segment)

    def _through(
        self, crowd: Resemblances, links: Links, likeness: dict[int, Likeness], most: int = ALL
    ) -> SparseScores:
        part = links, crowd.segment.start, crowd.novelty, most
        return SparseScores([_spread(user, own, *part) for user, own in likeness.items()], self._users)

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
            sources, signs, *_ = self._likeness[0]
            values = np.abs(self.values(rows)[0])
            self._shared = rows, np.zeros((rows.shape[1], len(sources)))
            for links, *_ in self._term.linked:
                links.add_shares(self._shared[1], rows[0], sources, signs, values)
            for crowd in self._term.crowded:
                items, places, likeness = crowd.pairs(rows[0], sources)
                pulls = likeness * signs[places]
                sizes = np.bincount(items, np.abs(pulls)).clip(1e-30)
                self._shared[1][items, places] = pulls * values[items] / sizes[items]
        return self._shared[1]

    def _shared_words(self, rows: Rows, item: int) -> list[str] | None:
        """The words that an item shares with the first user's, weightiest first."""
        catalogue = self._term.catalogue
        sources = self._likeness[0].sources
        vocabulary = self._term.vocabulary
        assert vocabulary is not None
        strengths = sorted(zip(map(abs, self._shares(rows)[item].tolist()), sources.tolist(), strict=True))
        words = catalogue.words(rows.item(0, item))
        pulls = dict.fromkeys(words, 0.0)
        for strength, source in strengths[-_NAMING:]:
            for code in words.keys() & catalogue.words(source) if strength else ():
                pulls[code] += strength * words[code]
        return vocabulary.weightiest(pulls) or None
