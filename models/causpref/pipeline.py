"""A checkpoint opened for work: its catalogue, and the terms that score it."""

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from causpref.arrays import Floats, section, unpack_sparse
from causpref.checkpoint import Checkpoint
from causpref.data.clock import clock_at
from causpref.data.columns import Value, place_columns
from causpref.data.history import History, StoredEvents
from causpref.data.places import points_of
from causpref.data.profile import Profile
from causpref.data.schema import Fallback, UserGroup
from causpref.errors import QueryError
from causpref.posted_index import index_of
from causpref.query import Event, Query
from causpref.responses import Notice
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.exploration import ExplorationPool
from causpref.retrieval.index import KINDS, Index, flat_index, stored_index
from causpref.retrieval.page import Page, page_of
from causpref.retrieval.ranker import Ranker, Search
from causpref.retrieval.resemblance import Traits
from causpref.retrieval.segment import Segment
from causpref.retrieval.similarity import Similarity
from causpref.scoring.dial import Dial
from causpref.scoring.item_tower import ItemTower
from causpref.scoring.levelling import LevellingScores
from causpref.scoring.neumf import NeuMFReader
from causpref.scoring.score import Score
from causpref.scoring.terms.base import HISTORY, Feedback, Term, Users
from causpref.scoring.terms.kinds import implicit_terms, learned_terms
from causpref.scoring.terms.neumf import MutedNeuMFScores, NeuMFTerm, SegmentIndex, query_kind
from causpref.scoring.terms.situations import is_mid_visit
from causpref.scoring.user_tower import UserTower

_NO_HISTORY = History.liking([])
MOST_UNINDEXED = 1000  # posted items, which cost little to scan
_TERM_COST = 40  # as multiplications, for a term to score one item
_TERM_BREADTH = 32  # about how many candidates a term offers for each unit of a search's depth


class Pipeline:
    def __init__(self, checkpoint: Checkpoint) -> None:
        weights = checkpoint.weights
        arrays = checkpoint.item_arrays
        self.schema = checkpoint.schema
        self.graph = checkpoint.graph
        self.plan = checkpoint.manifest.index
        vocabulary = self.schema.vocabulary
        words = unpack_sparse(section(weights, "words.items"), len(vocabulary.words)) if vocabulary else None
        items = Segment(
            checkpoint.items,
            arrays["features"],
            arrays["vectors"],
            arrays["evidence"],
            Traits(self.schema.items, checkpoint.items, words),
            place_columns(self.schema.item_columns),
        )
        self.catalogue = Catalogue({column.name: column for column in self.schema.item_columns}, items)
        self.ranker = Ranker(self.catalogue)
        network = NeuMFReader(section(weights, "neumf"))
        self.item_tower = ItemTower(self.schema, network.item_tower, section(weights, "new_items"))
        indexes = {name: Index(stored_index(source)) for name, source in checkpoint.indexes.items()}
        user_tower = UserTower(self.schema, self.graph.stability, weights, network)
        self.neumf = NeuMFTerm(
            user_tower, self.item_tower, network, self.catalogue, SegmentIndex(self.plan, indexes)
        )
        if self.plan.type == "flat" and self.plan.tuning:
            indexes |= {
                name: Index(flat_index(self.neumf.indexed(name, items))) for name in ("main", "niche")
            }
        sources = {edge.source for edge in self.graph.edges}
        self._clock = [name for name in self.schema.clock if f"user.{name}" in sources]
        self.rule = checkpoint.manifest.rule
        self.terms = learned_terms(self.schema, weights, self.catalogue)  # beside NeuMF
        self.implicit_terms = implicit_terms(self.schema, self.catalogue)
        self._with_fallback: dict[UserGroup, tuple[bool, list[Term]]] = {}  # made when first needed
        self._reads_baskets = any(term.READS_BASKET for term in self.terms)
        self._reads_histories = user_tower.history is not None or any(
            HISTORY in term.PARENTS for term in self.terms
        )
        self.similarity = Similarity(section(weights, "similar"), len(items))
        self._dial = Dial(section(weights, "dial"))
        self.cost = network.cost + _TERM_COST * len(self.terms)  # the most that one item takes to score
        self._confidence_when_new = float(weights["new_items.evidence"][0])
        self._pool: ExplorationPool | None = None  # made when first needed
        self._view = object()  # stands for this model with this catalogue

    def over(self, catalogue: Catalogue) -> "Pipeline":
        """The same model with another view of its catalogue."""
        changed = copy.copy(self)
        changed.catalogue = catalogue
        changed.ranker = replace(self.ranker, catalogue=catalogue)
        changed.neumf = self.neumf.over(catalogue)
        changed._pool = None
        changed._view = object()
        changed.terms = [term.over(catalogue) for term in self.terms]
        changed.implicit_terms = [term.over(catalogue) for term in self.implicit_terms]
        changed._with_fallback = {}
        return changed

    def with_posted_indexed(self) -> "Pipeline":
        """The same model and items, with an index over all that were posted. It takes a second or so."""
        changed = self.over(self.catalogue.merged())
        indexed = changed.catalogue.indexed
        changed.neumf = replace(changed.neumf, posted_index=None)
        # An inner product cannot see the MLP branch, and only training can tune a search to make up for that.
        if indexed and len(indexed) >= MOST_UNINDEXED and not self.neumf.network.has_mlp:
            changed.neumf = replace(changed.neumf, posted_index=index_of(indexed, changed.neumf, self.schema))
        return changed

    def prepare(self) -> None:
        """Work out now what searching needs."""
        searched = {segment: None for kind in KINDS for segment in self.neumf.search(kind).segments}
        fallbacks = [term for group in self.schema.fallbacks for term in self._serving_fallback(group)[1]]
        for term in (*self.terms, *self.implicit_terms, *fallbacks):
            term.prepare(list(searched))

    def with_terms(self, terms: list[Term]) -> "Pipeline":
        changed = copy.copy(self)
        changed.terms = terms
        changed._with_fallback = {}
        changed._pool = None
        return changed

    def with_fallbacks(self, fallbacks: Mapping[UserGroup, Fallback]) -> "Pipeline":
        """The same model, serving these baselines and no others."""
        changed = copy.copy(self)
        changed.schema = self.schema.model_copy(update={"fallbacks": dict(fallbacks)})
        changed._with_fallback = {}
        return changed

    def replay(self, events: Sequence[Feedback], moments: Sequence[float]) -> Iterator["Pipeline"]:
        """For a backtest: this model at each of some ascending moments, having had the events before it."""
        replays = [term.replay(events, moments) for term in self.terms]
        for _ in moments:
            yield self.with_terms([next(replay) for replay in replays])

    @property
    def live_since(self) -> float | None:
        """The time after which feedback moves the model; None if it has no live term."""
        return min((term.since for term in self.terms if term.since is not None), default=None)

    @property
    def is_full(self) -> bool:
        """Whether the live terms hold all the events that they can, so that older ones change nothing."""
        return all(term.is_full for term in self.terms)

    def live_counts(self) -> Floats | None:
        """[items]: how often feedback has chosen each since training; None if no term counts that."""
        return next((counts for term in self.terms if (counts := term.live_counts()) is not None), None)

    def history(self, entries: Sequence[str | Event]) -> History:
        if not entries:
            return _NO_HISTORY
        if (known := self.history_as_read(entries)) is not None:
            return known
        history = History.of(entries, self.rule, self.catalogue.remembered)
        if isinstance(entries, StoredEvents):
            entries.read = self._view, history
        return history

    def history_as_read(self, entries: Sequence[str | Event]) -> History | None:
        read = entries.read if isinstance(entries, StoredEvents) else None
        return read[1] if read and read[0] is self._view else None

    def clock(self, query: Query) -> dict[str, Value]:
        """The hour and the weekday at which the query is asked, where they have edges."""
        return clock_at(time.time() if query.timestamp is None else query.timestamp, self._clock)

    def user(self, query: Query, profile: Profile) -> Users:
        """The one who asks. What could not be used of the query is added to the profile's warnings."""
        history = self.history(query.history)
        warnings = profile.warnings
        if self._clock:
            profile.values = self.clock(query) | profile.values
        if len(history.rows) < len(history.seen):
            warnings += self._unknown("history", history.seen)
        if history and not self._reads_histories:
            message = (
                "The paper's model reads no history, which only excludes. The default preset learns from it."
            )
            warnings.append(Notice(code="history_unused", field="history", message=message))
        if query.basket:
            warnings += self._unknown("basket", query.basket)
            if not self._reads_baskets:
                message = "This model learned nothing from baskets, so the basket's items are only left out."
                warnings.append(Notice(code="basket_unused", field="basket", message=message))
        if query.candidates:
            warnings += self._unknown("candidates", query.candidates)
        if query.pin:
            warnings += self._unknown("pin", [str(pin["item_id"]) for pin in query.pin])
        return Users(query, profile.values, profile.environment, [history])

    def eligible(self, users: Users, served: Sequence[str] = ()) -> Eligibility:
        """`only_seen`, and `near` without a location of its own, are for one user at a time."""
        query = users.query
        always = [*query.exclude, *(() if query.every_candidate else query.basket), *served]
        hides_seen = query.exclude_seen and not query.only_seen
        excluded = [
            [*always, *history.left_out(exclude_seen=hides_seen, fatigue=query.fatigue)]
            for history in users.histories
        ]
        if query.every_candidate and not hides_seen:  # even what was rejected
            excluded = [always] * len(users)
        eligible = Eligibility.of(
            self.catalogue, query, excluded, self._centre(users) if query.near else None
        )
        if query.only_seen:
            liked = set(users.histories[0].liked(0))
            eligible.candidates = list(
                liked if eligible.candidates is None else liked & {*eligible.candidates}
            )
        return eligible

    def score(self, users: Users) -> Score:
        if users.query.latest_events is not None or 0 < users.query.popularity < 1:
            users = self._as_steered(users)
        has_neumf = True
        terms = self.terms
        query = users.query
        if self.schema.fallbacks and (group := self._falling_back(users)):
            has_neumf, terms = self._serving_fallback(group)
        scored = [(term, term.scores(users)) for term in (*terms, *self.implicit_terms)]
        others = [scores for _, scores in scored if scores is not None]
        neumf = self.neumf.scores(users) if has_neumf else MutedNeuMFScores(self.neumf, users)
        if query.levelled and query.popularity:
            shared = [scores for term, scores in scored if term.IS_SHARED and scores is not None]
            others.append(LevellingScores(self.catalogue, query.levelled, neumf, shared, len(users)))
        return Score(users, neumf, others)

    def _as_steered(self, users: Users) -> Users:
        """With the part of each history that the query reads, and the dial's weight as its `popularity`."""
        latest = users.query.latest_events
        if latest is not None and not users.query.only_seen:
            users = replace(users, histories=[_latest_events(history, latest) for history in users.histories])
        return replace(users, query=replace(users.query, popularity=self._dial.weight(users)))

    def _falling_back(self, users: Users) -> UserGroup | None:
        """The users' group, if a baseline is served to them.

        The baselines know nothing of baskets, nor of turning popularity down, so they never stand in there.
        """
        group: UserGroup = "returning" if any(users.histories) else "newcomers"
        fallback = self.schema.fallbacks.get(group)
        if fallback is None or users.query.popularity < 1 or (users.query.basket and self._reads_baskets):
            return None
        return group if fallback.mid_visit or not is_mid_visit(users.histories[0], users.query) else None

    def _serving_fallback(self, group: UserGroup) -> tuple[bool, list[Term]]:
        """Whether NeuMF counts for a group that has a fallback, and which terms do."""
        fallback = self.schema.fallbacks[group]
        if group not in self._with_fallback:
            (replaced,) = (term for term in self.terms if term.spec.name == fallback.term)
            kept = [term for term in self.terms if term is not replaced]
            if replaced.IS_SHARED:
                kept = [term for term in kept if term.IS_IMPLICIT]
            self._with_fallback[group] = (
                not replaced.IS_SHARED,
                [replaced.as_fallback(fallback.signal), *kept],
            )
        return self._with_fallback[group]

    def page(self, score: Score, served: Sequence[str] = (), most_work: float | None = None) -> Page:
        """One user's list, without the ids that earlier pages have `served`.

        It raises LongSearchError rather than make an attempt of over `most_work` multiplications.
        """
        users = score.users
        query = score.users.query
        ranker = self.ranker
        if query.explore and self._pool is None:
            uncertainty = next(filter(None, (term.uncertainty() for term in self.terms)), None)
            self._pool = ExplorationPool(
                self.catalogue, self._confidence_when_new, self.live_counts(), uncertainty
            )
        if most_work is not None:
            cost = self.neumf.network.cost + _TERM_COST * len(score.others)
            ranker = Ranker(self.catalogue, most_work / cost)
        search = self.search(score)
        eligible = self.eligible(users, served)
        return page_of(ranker, score, search, eligible, query, self._pool if query.explore else None)

    def search(self, score: Score) -> Search:
        """Which segments are searched for these users. The others are scanned."""
        query = score.users.query
        if query.exhaustive:
            return Search()
        search = self.neumf.search(query_kind(query.popularity, any(score.users.histories)))
        if not score.others:
            return search
        segments = search.segments
        if self.plan.type == "flat":  # scanning so few items is quicker than gathering each term's candidates
            segments = [segment for segment in segments if segment is not self.catalogue.trained]
        return Search(segments, search.overfetch, 1 + _TERM_BREADTH * len(score.others))

    def _centre(self, users: Users) -> Floats:
        near = users.query.near or {}
        columns = place_columns(self.schema.user_columns)
        if self.catalogue.trained.location_columns is None:
            raise QueryError(
                "near", "Items have no place. Give them a latitude and a longitude, and train again."
            )
        centre: Floats = points_of(
            {name: float(value) for name, value in near.items()}, ("latitude", "longitude")
        )[0]
        if "latitude" not in near and columns:
            centre = points_of(users.features, columns)[0]
        if np.isnan(centre).any():
            raise QueryError("near", "The user's place is not known. Give latitude and longitude beside km.")
        return centre

    def _unknown(self, field: str, ids: Sequence[str]) -> list[Notice]:
        if not (absent := self.catalogue.absent(ids)):
            return []
        message = f"Ids not in the catalogue were passed over: {len(absent)}, such as {absent[0]!r}."
        return [Notice(code="unknown_item", field=field, message=message)]


def _latest_events(history: History, count: int) -> History:
    """What was seen or rejected earlier is still known, and stays out of a list."""
    kept = slice(max(len(history.rows) - count, 0), None)
    return replace(
        history,
        rows=history.rows[kept],
        weights=history.weights[kept],
        timestamps=history.timestamps[kept],
        repeats=history.repeats[kept],
        length=int(history.repeats[kept].sum()),
    )
