"""The one object that answers HTTP, batches, evaluation and Python callers."""

import copy
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from causpref.answer import Answer, scored_items
from causpref.arrays import Rows, section
from causpref.checkpoint import Checkpoint
from causpref.compiled import load_kernels
from causpref.data.columns import Column
from causpref.data.dataset import MAX_SLOT
from causpref.data.encoding import ScalarEncoding, VectorEncoding
from causpref.data.live_events import LiveEvents
from causpref.data.profile import ProfileReader
from causpref.data.purchases import purchases
from causpref.errors import QueryError, UnknownItemError
from causpref.explain.explanation import explain_score
from causpref.pipeline import MOST_UNINDEXED, Pipeline
from causpref.query import Features, Ids, Past, Query, Time, checked_event, from_python
from causpref.query import item_id as checked_id
from causpref.recipes import Layer, layered, tuned_recipes
from causpref.responses import (
    Explanation,
    GraphReply,
    Recommendations,
    SchemaReply,
    SimilarItems,
)
from causpref.retrieval.catalogue import ItemChange
from causpref.retrieval.cursor import BYTES_PER_ID
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.filters import comparable_column, filter_size
from causpref.retrieval.page import page_of
from causpref.retrieval.ranker import LongSearchError, Search
from causpref.retrieval.similarity import NOTHING_KNOWN, KnownScores
from causpref.scoring.terms.base import Term, Users
from causpref.scoring.terms.boost import BoostScores
from causpref.steering import Boosts, Filter, Pins

QUICK_WORK = 4_000_000  # multiplications that take about a millisecond
_QUICK_VALUES = 500  # ids, or values in filters, that take about as long to read
_MOST_SIMILAR_BOOST = 20.0


class Recommender:
    """A trained model with its catalogue. It never changes, and threads may share it.

    Arguments and replies are those of the HTTP routes; docs/python.md has examples.
    """

    def __init__(self, checkpoint: Checkpoint, version: str) -> None:
        manifest = checkpoint.manifest
        self.version = version
        self.rule = manifest.rule
        self.metrics = manifest.metrics
        self.settings = manifest.settings
        self.user_columns = manifest.user_columns
        self.item_columns = manifest.item_columns
        self.request_columns = checkpoint.schema.request_columns  # the user columns, and the context
        self.pipeline = Pipeline(checkpoint)
        self.recipes = tuned_recipes(section(checkpoint.weights, "recipes"))
        self._profiles = ProfileReader(checkpoint.schema)

    @classmethod
    def load(cls, path: str | Path, *, version: str | None = None) -> "Recommender":
        """Open a checkpoint folder. Raises CheckpointError if it is damaged or too new."""
        checkpoint = Checkpoint.load(Path(path))
        return cls(checkpoint, version or checkpoint.manifest.digest()).prepared()

    def recommend(
        self,
        features: Features | None = None,
        *,
        history: Past = (),
        k: int | None = None,
        filter: Filter | None = None,
        candidates: Ids | None = None,
        exclude: Ids = (),
        exclude_seen: bool | None = None,
        popularity: float | None = None,
        exhaustive: bool = False,
        cursor: str | None = None,
        timestamp: Time | None = None,
        basket: Ids = (),
        only_seen: bool | None = None,
        near: Mapping[str, float] | None = None,
        boost: Boosts | None = None,
        max_per: Mapping[str, int] | None = None,
        explore: float | None = None,
        fields: Sequence[str] | None = None,
        recipe: str | None = None,
        fatigue: bool | None = None,
        pin: Pins | None = None,
        relevance: Mapping[str, float] | None = None,
        reasons: bool = False,
    ) -> Recommendations:
        """The best k eligible items, each with the parents that raised its score most.

        An argument that is None has the recipe's value, or else the default of `POST /recommend`.
        """
        request = from_python(
            features=features,
            history=history,
            k=k,
            filter=filter,
            candidates=candidates,
            exclude=exclude,
            exclude_seen=exclude_seen,
            popularity=popularity,
            exhaustive=exhaustive,
            cursor=cursor,
            timestamp=timestamp,
            basket=basket,
            only_seen=only_seen,
            near=near,
            boost=boost,
            max_per=max_per,
            explore=explore,
            fields=fields,
            recipe=recipe,
            fatigue=fatigue,
            pin=pin,
            relevance=relevance,
            reasons=reasons,
        )
        return self.answer(self.query(request))

    def explain(
        self,
        item_id: str | int,
        features: Features | None = None,
        *,
        what_if: Features | None = None,
        history: Past = (),
        filter: Filter | None = None,
        candidates: Ids | None = None,
        exclude: Ids = (),
        exclude_seen: bool | None = None,
        popularity: float | None = None,
        exhaustive: bool = False,
        timestamp: Time | None = None,
        basket: Ids = (),
        only_seen: bool | None = None,
        near: Mapping[str, float] | None = None,
        boost: Boosts | None = None,
        max_per: Mapping[str, int] | None = None,
        explore: float | None = None,
        fields: Sequence[str] | None = None,
        recipe: str | None = None,
        fatigue: bool | None = None,
        pin: Pins | None = None,
        relevance: Mapping[str, float] | None = None,
        reasons: bool = False,
    ) -> Explanation:
        """One item's score as a baseline and every parent's contribution. Ranks are always exhaustive."""
        request = from_python(
            features=features,
            history=history,
            filter=filter,
            candidates=candidates,
            exclude=exclude,
            exclude_seen=exclude_seen,
            popularity=popularity,
            timestamp=timestamp,
            basket=basket,
            only_seen=only_seen,
            near=near,
            boost=boost,
            max_per=max_per,
            explore=explore,
            fields=fields,
            recipe=recipe,
            fatigue=fatigue,
            pin=pin,
            relevance=relevance,
            reasons=reasons,
        )
        return self.explanation(item_id, self.query(request), what_if)

    def similar(
        self,
        item_id: str | int,
        *,
        k: int = 10,
        filter: Filter | None = None,
        fields: Sequence[str] | None = None,
        exclude: Ids = (),
    ) -> SimilarItems:
        """The items most like this one; a score is at most 1."""
        return self.similar_to(
            item_id, Query(**from_python(k=k, filter=filter, fields=fields, exclude=exclude))
        )

    def graph(self) -> GraphReply:
        return self.pipeline.graph.describe(self.pipeline.schema, self.version)

    def schema(self) -> SchemaReply:
        return SchemaReply(
            model_version=self.version,
            environment=self.pipeline.schema.environment_name,
            user_features=self.pipeline.schema.describe_users(),
            item_features=self.pipeline.schema.describe_items(
                tuple(self.pipeline.catalogue.columns.values())
            ),
        )

    def with_events(self, events: pl.DataFrame | Iterable[Mapping[str, Any]]) -> "Recommender":
        """A recommender whose trend has seen these events too, each as in `POST /feedback`.

        Neither their order nor a repeat matters, and those no newer than the training data are passed over.
        """
        rows = []
        now = time.time()
        for entry in events.iter_rows(named=True) if isinstance(events, pl.DataFrame) else events:
            if not isinstance(entry, Mapping):
                raise QueryError(
                    "events", 'Give a table, or events such as {"user_id": "u1", "item_id": "r17"}.'
                )
            event = checked_event("events", entry)
            user = checked_id("events.user_id", entry.get("user_id"))
            moment = now if event.timestamp is None else min(event.timestamp, now)
            slot = entry.get("slot")
            if slot is not None and not (isinstance(slot, Integral) and 1 <= int(slot) <= MAX_SLOT):
                raise QueryError("events.slot", f"Give a whole number from 1 to {MAX_SLOT:,}, or none.")
            rows.append((user, event.item_id, moment, event.event, event.rating, event.weight, slot))
        return self.with_live_events(LiveEvents.of(rows, self.rule))

    # For the service and training: not part of the public API.

    def query(self, request: Layer, placement: Sequence[Layer] = (), *, exclude_seen: bool = True) -> Query:
        """`causpref.recipes.layered`, with this model's recipes."""
        return layered(request, placement, recipes=self.recipes, exclude_seen=exclude_seen)

    def similar_to(self, item_id: str | int, query: Query) -> SimilarItems:
        """Takes the query's filters, boosts, pins, caps and exclusions, and what its history rejects."""
        pipeline = self.pipeline
        catalogue = pipeline.catalogue
        row = self.row_of(item_id)
        scores = pipeline.similarity.scores(catalogue, row)
        history = pipeline.history(query.history)
        eligible = Eligibility.of(catalogue, query, [[*query.exclude, *history.rejected]]).without([row])
        if scores is None:
            return SimilarItems(model_version=self.version, items=[], warnings=[NOTHING_KNOWN.copy()])
        if query.boost:  # a boost is a logarithm of odds, which these scores are not
            (boosts,) = BoostScores(catalogue, Users(query, {}, None, [history])).values(
                slice(0, len(scores))
            )
            scores = scores * np.exp(boosts.clip(-_MOST_SIMILAR_BOOST, _MOST_SIMILAR_BOOST))
        page = page_of(pipeline.ranker, KnownScores(scores), Search(), eligible, query, None)
        items = scored_items(self.pipeline.catalogue, page, query)
        return SimilarItems(model_version=self.version, items=items, warnings=[])

    def row_of(self, item_id: str | int) -> int:
        row = self.pipeline.catalogue.row(checked_id("item_id", item_id))
        if row is None:
            raise UnknownItemError(
                "item_id", f"There is no item {item_id!r}. Use an id from a recommendation, or add the item."
            )
        return row

    @property
    def trend_since(self) -> float | None:
        """The time after which events count toward the trend; None if the model has no trend."""
        return self.pipeline.live_since

    @property
    def trend_is_full(self) -> bool:
        """Whether the trend holds all the events that it can, so that older ones would change nothing."""
        return self.pipeline.is_full

    @property
    def full_terms(self) -> int:
        """How many terms would take no older events."""
        return sum(term.is_full for term in self.pipeline.terms)

    def with_live_events(self, events: LiveEvents) -> "Recommender":
        return self._with_terms([term.with_events(events) for term in self.pipeline.terms])

    def without_users(self, users: Rows) -> "Recommender":
        return self._with_terms([term.without_users(users) for term in self.pipeline.terms])

    def without_events(self) -> "Recommender":
        return self._with_terms([term.without_events() for term in self.pipeline.terms])

    def prepared(self) -> "Recommender":
        """This recommender, having done now whatever its first request would otherwise wait for."""
        load_kernels()
        self.pipeline.prepare()
        catalogue = self.pipeline.catalogue
        shown = {catalogue.label, *(edge.target.removeprefix("item.") for edge in self.pipeline.graph.edges)}
        for name in shown - catalogue.vector_columns:
            catalogue.reader(name)
        return self

    @property
    def needs_indexing(self) -> bool:
        return self.pipeline.catalogue.unmerged >= MOST_UNINDEXED

    def with_posted_indexed(self) -> "Recommender":
        return self._using(self.pipeline.with_posted_indexed()).prepared()

    def quick_answer(self, query: Query) -> Recommendations | None:
        """None if the query needs so much time that it is worth handing to a thread."""
        try:
            return self.answer(query, QUICK_WORK) if self.is_quick(query) else None
        except LongSearchError:
            return None

    def answer(self, query: Query, most_work: float | None = None) -> Recommendations:
        answer = self.begin_answer(query)
        return answer.reply(answer.page(most_work))

    def begin_answer(self, query: Query) -> Answer:
        if unposted := self._unposted_candidates(query):
            return self.with_items(unposted).begin_answer(query)
        if query.only_purchases:
            query = replace(query, history=purchases(query.history, self.rule))
        return Answer(self.pipeline, self.version, query, self._profiles.read(query.features))

    def explanation(self, item_id: str | int, query: Query, what_if: Features | None = None) -> Explanation:
        if unposted := self._unposted_candidates(query):
            return self.with_items(unposted).explanation(item_id, query, what_if)
        if query.only_purchases:
            query = replace(query, history=purchases(query.history, self.rule))
        if query.timestamp is None:  # so that a what-if differs in nothing else
            query = replace(query, timestamp=time.time())
        pipeline = self.pipeline
        row = self.row_of(item_id)

        def given(features: Features) -> Explanation:
            profile = self._profiles.read(features)
            users = pipeline.user(query, profile)
            score = pipeline.score(users)
            eligible = pipeline.eligible(users)
            return explain_score(
                pipeline.schema, pipeline.ranker, profile, score, eligible, row, self.version
            )

        explanation = given(query.features)
        for name in query.max_per or ():  # it arranges a page, so changes no score or rank
            comparable_column(pipeline.catalogue.columns, name, f"max_per.{name}")
        if query.fields:
            (explanation["fields"],) = pipeline.catalogue.fields(query.fields, np.array([row]))
        if what_if is not None:
            explanation["warnings"] += self._profiles.read(what_if, "what_if").warnings
            otherwise = given({**query.features, **what_if})
            explanation["what_if"] = {"score": otherwise["score"], "rank": otherwise["rank"]}
        return explanation

    def items(self) -> pl.DataFrame:
        """The catalogue that the model was trained on."""
        return self.pipeline.catalogue.trained.table

    def user_encodings(self) -> tuple[ScalarEncoding, ...]:
        """Each user feature that the model reads, environment and context too, unless it is a vector."""
        return tuple(e for e in self.pipeline.schema.user_encodings if not isinstance(e, VectorEncoding))

    def with_items(self, changes: Sequence[ItemChange], *, columns: Sequence[Column] = ()) -> "Recommender":
        """This recommender after further changes to the catalogue. The two share the large arrays."""
        return self._using(
            self.pipeline.over(self.pipeline.item_tower.apply(self.pipeline.catalogue, changes, columns))
        )

    def accepting(self, user_feature_names: Iterable[str]) -> "Recommender":
        """This recommender, taking further feature names without an error and without an effect."""
        lenient = copy.copy(self)
        lenient._profiles = ProfileReader(
            self.pipeline.schema, (*self._profiles.accepted, *user_feature_names)
        )
        return lenient

    def is_quick(self, query: Query) -> bool:
        """Whether this query takes about a millisecond at most, unless its search goes deep."""
        pipeline = self.pipeline
        catalogue = pipeline.catalogue
        if query.k > 50 or (query.history and pipeline.neumf.user_tower.sequence is not None):
            return False
        filters = [*query.placement_filters, *(boost["filter"] for boost in query.boost or ())]
        if query.filter:
            filters.append(query.filter)
        reads_all = query.exhaustive or filters or query.near or query.max_per or query.explore
        if catalogue.size * pipeline.cost > QUICK_WORK and (
            reads_all or (query.fields and not catalogue.trained.has_read(query.fields))
        ):
            return False
        is_read = pipeline.history_as_read(query.history) is not None and not query.only_purchases
        values = len(query.history) // (4 if is_read else 1) + len(query.cursor or "") // BYTES_PER_ID
        values += len(query.exclude) + len(query.basket) + len(query.candidates or ())
        values += len(query.relevance or ())
        for filter in filters:
            values += filter_size(filter, _QUICK_VALUES - values + 1)
        return values <= _QUICK_VALUES and not self._unposted_candidates(query)

    def _with_terms(self, terms: list[Term]) -> "Recommender":
        return self if terms == self.pipeline.terms else self._using(self.pipeline.with_terms(terms))

    def _using(self, pipeline: Pipeline) -> "Recommender":
        changed = copy.copy(self)
        changed.pipeline = pipeline
        return changed

    def _unposted_candidates(self, query: Query) -> list[ItemChange]:
        """For `rerank`: the candidates that the catalogue lacks, as items of which nothing is known."""
        if not (query.every_candidate and query.candidates):
            return []
        absent = set(self.pipeline.catalogue.absent(query.candidates)).difference(query.exclude)
        return [ItemChange(item_id, {}) for item_id in sorted(absent)]
