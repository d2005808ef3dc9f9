"""The one object that answers HTTP, batches, evaluation and Python callers."""

import copy
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from causpref.checkpoint import Checkpoint
from causpref.data.columns import Column
from causpref.data.encoding import Encoding
from causpref.data.profile import ProfileReader
from causpref.errors import UnknownItemError
from causpref.explain.attribution import Parents
from causpref.explain.explanation import explain_score
from causpref.pipeline import Pipeline
from causpref.query import Features, Filter, Ids, Query
from causpref.query import item_id as checked_id
from causpref.responses import Explanation, GraphReply, Recommendations, SchemaReply, SimilarItems
from causpref.retrieval.catalogue import ItemChange
from causpref.retrieval.cursor import BYTES_PER_ID, fingerprint, read_cursor, write_cursor
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.similarity import most_similar

_QUICK_WORK = 4_000_000  # multiplications that take about a millisecond


class Recommender:
    """A trained model with its catalogue. It never changes, and threads may share it.

    Arguments and replies are those of the HTTP routes; docs/python.md has examples.
    """

    def __init__(self, checkpoint: Checkpoint, version: str) -> None:
        manifest = checkpoint.manifest
        self.version = version
        self.rule, self.metrics, self.settings = manifest.rule, manifest.metrics, manifest.settings
        self.user_columns, self.item_columns = manifest.user_columns, manifest.item_columns
        self.pipeline, self._profiles = Pipeline(checkpoint), ProfileReader(checkpoint.schema)
        catalogue = self.pipeline.catalogue
        shown = {catalogue.label, *(edge.target.removeprefix("item.") for edge in checkpoint.graph.edges)}
        for name in filter(None, shown):
            catalogue.trained.reader(name)  # now, so that no request pays for it

    @classmethod
    def load(cls, path: str | Path, *, version: str | None = None) -> "Recommender":
        """Open a checkpoint folder. Raises CheckpointError if it is damaged or too new."""
        checkpoint = Checkpoint.load(Path(path))
        return cls(checkpoint, version or checkpoint.manifest.digest())

    def recommend(
        self,
        features: Features | None = None,
        *,
        history: Ids = (),
        k: int = 10,
        filter: Filter | None = None,
        candidates: Ids | None = None,
        exclude: Ids = (),
        exclude_seen: bool = True,
        popularity: float = 1.0,
        exhaustive: bool = False,
        cursor: str | None = None,
    ) -> Recommendations:
        """The best k eligible items, each with the parents that raised its score most."""
        options = {
            "filter": filter,
            "exclude_seen": exclude_seen,
            "popularity": popularity,
            "exhaustive": exhaustive,
        }
        return self.answer(Query.of(features, history, candidates, exclude, k=k, cursor=cursor, **options))

    def explain(
        self,
        item_id: str | int,
        features: Features | None = None,
        *,
        what_if: Features | None = None,
        history: Ids = (),
        filter: Filter | None = None,
        candidates: Ids | None = None,
        exclude: Ids = (),
        exclude_seen: bool = True,
        popularity: float = 1.0,
        exhaustive: bool = False,
    ) -> Explanation:
        """One item's score as a baseline and every parent's contribution. Ranks are always exhaustive."""
        options = {"filter": filter, "exclude_seen": exclude_seen, "popularity": popularity}
        return self.explanation(item_id, Query.of(features, history, candidates, exclude, **options), what_if)

    def similar(self, item_id: str | int, *, k: int = 10, filter: Filter | None = None) -> SimilarItems:
        """The items most like this one; a score is a cosine."""
        catalogue, query = self.pipeline.catalogue, Query(k=k, filter=filter)
        items = most_similar(catalogue, self._row(item_id), Eligibility.of(catalogue, query, ()), k)
        return SimilarItems(model_version=self.version, items=items)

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

    # The service's own: not part of the public API.

    def answer(self, query: Query) -> Recommendations:
        pipeline, catalogue, k = self.pipeline, self.pipeline.catalogue, query.k
        profile = self._profiles.read(query.features)
        asked = fingerprint(
            profile.values, profile.environment, query.filter or {}, query.candidates, float(query.popularity)
        )
        served = read_cursor(query.cursor, self.version, asked, catalogue) if query.cursor else []
        eligible = Eligibility.of(catalogue, query, [query.excluded + served])

        score = pipeline.score(pipeline.user(query, profile))
        tuning = pipeline.tuning(query, any(score.users.histories))
        ranking = pipeline.ranker.top(score, tuning, eligible, k + 1)
        scores = [value for value in ranking.scores[0].tolist() if value > -math.inf]
        rows = ranking.rows[:, : min(k, len(scores))]
        parents = Parents(score, rows).listed(profile.values, catalogue)

        ids, labels = catalogue.ids(rows[0]), catalogue.values(catalogue.label, rows[0])
        return {
            "model_version": self.version,
            "items": [
                {"item_id": item, "label": label, "score": value, "parents": its_parents}
                for item, label, value, its_parents in zip(ids, labels, scores, parents, strict=False)
            ],
            "warnings": profile.warnings,
            "next_cursor": write_cursor(self.version, asked, served + ids, catalogue)
            if len(scores) > k
            else None,
        }

    def explanation(self, item_id: str | int, query: Query, what_if: Features | None = None) -> Explanation:
        pipeline, row = self.pipeline, self._row(item_id)
        eligible = Eligibility.of(pipeline.catalogue, query, [query.excluded])

        def given(features: Features) -> Explanation:
            profile = self._profiles.read(features)
            score = pipeline.score(pipeline.user(query, profile))
            return explain_score(
                pipeline.schema, pipeline.ranker, profile, score, eligible, row, self.version
            )

        explanation = given(query.features)
        if what_if is not None:
            explanation["warnings"] += self._profiles.read(what_if, "what_if").warnings
            otherwise = given({**query.features, **what_if})
            explanation["what_if"] = {"score": otherwise["score"], "rank": otherwise["rank"]}
        return explanation

    def items(self) -> pl.DataFrame:
        """The catalogue that the model was trained on."""
        return self.pipeline.catalogue.trained.table

    def user_encodings(self) -> tuple[Encoding, ...]:
        """Each user feature that the model reads, the environment too, with its training shares."""
        return (*self.pipeline.schema.users, *filter(None, [self.pipeline.schema.environment]))

    def with_items(self, changes: Sequence[ItemChange], *, columns: Sequence[Column] = ()) -> "Recommender":
        """This recommender after further changes to the catalogue. The two share the large arrays."""
        changed = copy.copy(self)
        changed.pipeline = self.pipeline.over(
            self.pipeline.item_tower.apply(self.pipeline.catalogue, changes, columns)
        )
        return changed

    def accepting(self, user_feature_names: Iterable[str]) -> "Recommender":
        """This recommender, taking further feature names without an error and without an effect."""
        lenient = copy.copy(self)
        lenient._profiles = ProfileReader(
            self.pipeline.schema, (*self._profiles.accepted, *user_feature_names)
        )
        return lenient

    def is_quick(self, query: Query) -> bool:
        """Whether this query takes so little time that handing it to a thread would cost more."""
        pipeline, catalogue = self.pipeline, self.pipeline.catalogue
        if query.history and pipeline.neumf.user_tower.sequence is not None:
            return False
        all_tie = query.popularity == 0 and not (query.features or query.history)
        searched = not (query.filter or all_tie) and pipeline.tuning(query, bool(query.history)) is not None
        work = (len(catalogue.posted) if searched else catalogue.size) * pipeline.neumf.network.cost
        ids = len(query.history) + len(query.exclude) + len(query.candidates or ())
        return query.k <= 50 and ids + len(query.cursor or "") // BYTES_PER_ID <= 500 and work <= _QUICK_WORK

    def _row(self, item_id: str | int) -> int:
        row = self.pipeline.catalogue.row(checked_id("item_id", item_id))
        if row is None:
            raise UnknownItemError(
                "item_id", f"There is no item {item_id!r}. Use an id from a recommendation, or add the item."
            )
        return row
