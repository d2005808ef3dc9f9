"""The one object that answers HTTP, batches, evaluation and Python callers."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import polars as pl

from causpref import arguments
from causpref.checkpoint import Checkpoint
from causpref.data.columns import Column
from causpref.data.encoding import Encoding
from causpref.data.profile import ProfileReader
from causpref.errors import UnknownItemError
from causpref.explain.summary import explain_score
from causpref.pipeline import Pipeline
from causpref.responses import Explanation, GraphReply, Recommendations, SchemaReply, SimilarItems
from causpref.retrieval.catalogue import ItemChange
from causpref.retrieval.cursor import fingerprint, read_cursor, write_cursor
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.filters import Filter
from causpref.retrieval.index import KINDS
from causpref.retrieval.similarity import most_similar

Features = Mapping[str, object]
Ids = Iterable[str | int]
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
        arguments.check_k(k)
        pipeline, catalogue = self.pipeline, self.pipeline.catalogue
        history = arguments.item_ids("history", history)
        candidates = None if candidates is None else arguments.item_ids("candidates", candidates)
        arguments.check_popularity(popularity)
        profile = self._profiles.read(features or {})
        asked = fingerprint(profile.values, profile.environment, filter or {}, candidates, float(popularity))
        served = read_cursor(cursor, self.version, asked, catalogue) if cursor else []
        eligible = self._eligible(filter, candidates, exclude, history + served if exclude_seen else served)

        stance = pipeline.prefer(profile, history, popularity)
        rows = pipeline.ranker.retrieve(stance.query, None if exhaustive else stance.kind, eligible, k + 1)
        best = pipeline.ranker.score(stance.query, rows, k)
        parents = pipeline.attributor.parents(stance, best)

        labels = catalogue.values(catalogue.label, best.rows)
        return {
            "model_version": self.version,
            "items": [
                {"item_id": item, "label": label, "score": score, "parents": its_parents}
                for item, label, score, its_parents in zip(
                    best.ids, labels, best.scores, parents, strict=True
                )
            ],
            "warnings": profile.warnings + pipeline.unknown("candidates", candidates),
            "next_cursor": write_cursor(self.version, asked, served + best.ids, catalogue)
            if len(rows) > k
            else None,
        }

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
        row, history = self._row(item_id), arguments.item_ids("history", history)
        candidates = None if candidates is None else arguments.item_ids("candidates", candidates)
        eligible = self._eligible(filter, candidates, exclude, history if exclude_seen else [])
        arguments.check_popularity(popularity)

        def given(values: Features) -> Explanation:
            stance = self.pipeline.prefer(self._profiles.read(values), history, popularity)
            return explain_score(self.pipeline, stance, row, eligible, self.version)

        explanation = given(features or {})
        explanation["warnings"] += self.pipeline.unknown("candidates", candidates)
        if what_if is not None:
            explanation["warnings"] += self._profiles.read(what_if, "what_if").warnings
            otherwise = given({**(features or {}), **what_if})
            explanation["what_if"] = {"score": otherwise["score"], "rank": otherwise["rank"]}
        return explanation

    def similar(self, item_id: str | int, *, k: int = 10, filter: Filter | None = None) -> SimilarItems:
        """The items most like this one; a score is a cosine."""
        arguments.check_k(k)
        row, eligible = self._row(item_id), self._eligible(filter, None, [item_id], [])
        return SimilarItems(
            model_version=self.version, items=most_similar(self.pipeline.catalogue, row, eligible, k)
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

    # The service's own: not part of the public API.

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

    def is_quick(
        self, *, k: int, history_length: int, filtered: bool, listed_ids: int, exhaustive: bool
    ) -> bool:
        """Whether such a query takes so little time that handing it to a thread would cost more."""
        pipeline, catalogue = self.pipeline, self.pipeline.catalogue
        if history_length and pipeline.user_tower.sequence is not None:
            return False
        searched = not (filtered or exhaustive) and len(pipeline.plan.tuning) == len(KINDS)
        scanned = len(catalogue.posted) if searched else catalogue.size
        work = scanned * pipeline.scorer.item_tower.shape[1] * (30 if pipeline.scorer.has_mlp else 1)
        return k <= 50 and history_length + listed_ids <= 500 and work <= _QUICK_WORK

    def _eligible(
        self, filter: Filter | None, candidates: list[str] | None, exclude: Ids, seen: list[str]
    ) -> Eligibility:
        return Eligibility.of(
            self.pipeline.catalogue, filter, candidates, arguments.item_ids("exclude", exclude) + seen
        )

    def _row(self, item_id: str | int) -> int:
        row = self.pipeline.catalogue.row(arguments.item_id("item_id", item_id))
        if row is None:
            raise UnknownItemError(
                "item_id", f"There is no item {item_id!r}. Use an id from a recommendation, or add the item."
            )
        return row
