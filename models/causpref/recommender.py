"""The one object that answers HTTP, batches, evaluation and Python callers."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from causpref import arguments
from causpref.arrays import section
from causpref.attribution import Attributor
from causpref.catalogue import Catalogue, ItemChange, Segment
from causpref.checkpoint import Checkpoint
from causpref.columns import Column
from causpref.cursor import Served, fingerprint, read_cursor, write_cursor
from causpref.eligibility import Eligibility
from causpref.errors import UnknownItemError
from causpref.filters import Filter
from causpref.index import Index, flat_index, index_vectors
from causpref.item_tower import ItemTower
from causpref.profile import Profile, ProfileReader
from causpref.ranking import Ranker, Scored
from causpref.replies import (
    Explanation,
    GraphReply,
    Notice,
    Recommendations,
    SchemaReply,
    SimilarItems,
    WhatIf,
)
from causpref.scorer import Scorer
from causpref.similarity import most_similar
from causpref.stance import Stance, UserTower
from causpref.summary import summarise

Features = Mapping[str, object]
Ids = Iterable[str | int]
_QUICK_WORK = 4_000_000  # multiplications that take about a millisecond


class Recommender:
    """A trained model with its catalogue. It never changes, and threads may share it.

    Arguments and replies are those of the HTTP routes; docs/python.md has examples.
    """

    def __init__(self, checkpoint: Checkpoint, version: str) -> None:
        manifest, weights, arrays = checkpoint.manifest, checkpoint.weights, checkpoint.item_arrays
        self.version = version
        self.rule, self.metrics, self.settings = manifest.rule, manifest.metrics, manifest.settings
        self.user_columns, self.item_columns = manifest.user_columns, manifest.item_columns
        self._plan, self._schema, self._graph = manifest.index, checkpoint.schema, checkpoint.graph
        self._profiles = ProfileReader(self._schema)
        self._scorer = Scorer(section(weights, "neumf"))
        self._user_tower = UserTower(self._schema, self._graph, weights, self._scorer)
        self._item_tower = ItemTower(self._schema, self._scorer.item_tower, section(weights, "new_items"))
        trained = Segment(checkpoint.items, arrays["features"], arrays["vectors"], arrays["evidence"])
        self._indexes = self._open_indexes(checkpoint, trained)
        self._use(Catalogue(self.item_columns, trained, trained.emptied(), None))
        children = {edge.target.removeprefix("item.") for edge in self._graph.edges}
        for name in filter(None, {self._catalogue.label, *children}):
            trained.reader(name)  # now, so that no request pays for it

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
        history = arguments.item_ids("history", history)
        candidates = None if candidates is None else arguments.item_ids("candidates", candidates)
        query_key = fingerprint(
            features or {}, filter or {}, candidates, popularity == 1 or float(popularity)
        )
        served, served_ids = (
            read_cursor(cursor, self.version, query_key, self._catalogue) if cursor else ([], [])
        )
        eligible = self._eligible(filter, candidates, exclude, (history if exclude_seen else []) + served_ids)

        profile = self._profiles.read(features or {})
        stance = self._prefer(profile, history, popularity)
        rows = self._ranker.retrieve(stance.query, None if exhaustive else stance.kind, eligible, k + 1)
        best = self._ranker.score(stance.query, rows, k)
        parents = self._attributor.parents(stance, best)

        labels = self._catalogue.values(self._catalogue.label, best.rows)
        return {
            "model_version": self.version,
            "items": [
                {"item_id": item, "label": label, "score": score, "parents": its_parents}
                for item, label, score, its_parents in zip(
                    best.ids, labels, best.scores, parents, strict=True
                )
            ],
            "warnings": profile.warnings + self._unknown("candidates", candidates),
            "next_cursor": self._cursor(query_key, served, best) if len(rows) > k else None,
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
        rows = np.array([self._row(item_id)])
        history = arguments.item_ids("history", history)
        candidates = None if candidates is None else arguments.item_ids("candidates", candidates)
        eligible = self._eligible(filter, candidates, exclude, history if exclude_seen else [])

        def place(profile: Profile) -> tuple[Stance, Scored, WhatIf]:
            stance = self._prefer(profile, history, popularity)
            item = self._ranker.score(stance.query, rows, 1)
            return (
                stance,
                item,
                WhatIf(score=item.scores[0], rank=self._ranker.rank(stance.query, eligible, item)),
            )

        profile = self._profiles.read(features or {})
        stance, item, standing = place(profile)
        otherwise, warnings = None, profile.warnings + self._unknown("candidates", candidates)
        if what_if is not None:
            warnings += self._profiles.read(what_if, "what_if").warnings
            otherwise = place(self._profiles.read({**(features or {}), **what_if}))[2]
        (parents,) = self._attributor.parents(stance, item, every=True)
        (label,) = self._catalogue.values(self._catalogue.label, rows)
        baseline = self._attributor.baseline(stance, item)
        active = {cause.name for cause in stance.prior.mechanism.causes}
        named = zip(self._schema.items, self._schema.item_spans, strict=False)  # `taste` has no units
        return Explanation(
            model_version=self.version,
            item_id=item.ids[0],
            label=label,
            score=standing["score"],
            rank=standing["rank"],
            baseline=baseline,
            parents=parents,
            preference={
                encoding.name: encoding.describe(stance.query.preference[span]) for encoding, span in named
            },
            unused=[name for name in profile.values if name not in active],
            what_if=otherwise,
            summary=summarise(label or item.ids[0], standing["score"], baseline, parents),
            warnings=warnings,
        )

    def similar(self, item_id: str | int, *, k: int = 10, filter: Filter | None = None) -> SimilarItems:
        """The items most like this one; a score is a cosine."""
        arguments.check_k(k)
        row, eligible = self._row(item_id), self._eligible(filter, None, [item_id], [])
        return SimilarItems(model_version=self.version, items=most_similar(self._catalogue, row, eligible, k))

    def graph(self) -> GraphReply:
        return self._graph.describe(self._schema, self.version)

    def schema(self) -> SchemaReply:
        return SchemaReply(
            model_version=self.version,
            environment=self._schema.environment_name,
            user_features=self._schema.describe_users(),
            item_features=self._schema.describe_items(tuple(self._catalogue.columns.values())),
        )

    # The service's own: not part of the public API.

    def items(self) -> pl.DataFrame:
        """The catalogue that the model was trained on."""
        return self._catalogue.trained.table

    def with_items(self, changes: Sequence[ItemChange], *, columns: Sequence[Column] = ()) -> "Recommender":
        """This recommender after further changes to the catalogue. The two share the large arrays."""
        changed = copy.copy(self)
        changed._use(self._item_tower.apply(self._catalogue, changes, columns))
        return changed

    def accepting(self, user_feature_names: Iterable[str]) -> "Recommender":
        """This recommender, taking further feature names without an error and without an effect."""
        lenient = copy.copy(self)
        lenient._profiles = ProfileReader(self._schema, (*self._profiles.accepted, *user_feature_names))
        return lenient

    def is_quick(
        self, *, k: int, history_length: int, filtered: bool, listed_ids: int, exhaustive: bool
    ) -> bool:
        """Whether such a query takes so little time that handing it to a thread would cost more."""
        scanned = (
            self._catalogue.size
            if filtered or exhaustive or not self._plan.tuning
            else len(self._catalogue.posted)
        )
        work = scanned * self._scorer.item_tower.shape[1] * (30 if self._scorer.has_mlp else 1)
        return k <= 50 and history_length + listed_ids <= 500 and work <= _QUICK_WORK

    def _use(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._ranker = Ranker(catalogue, self._scorer, self._plan, self._indexes)
        self._attributor = Attributor(self._schema, self._scorer, catalogue)

    def _open_indexes(self, checkpoint: Checkpoint, items: Segment) -> dict[str, Index]:
        indexes = dict(checkpoint.indexes)
        if self._plan.type == "flat" and self._plan.tuning:
            usual = self._user_tower.preferences.in_environment(None)[1]
            offsets = self._scorer.mlp(usual, items.features) if self._scorer.has_mlp else None
            for name, evidence in (("main", None), ("niche", items.evidence)):
                indexes[name] = flat_index(index_vectors(items.vectors, offsets, evidence))
        return {name: Index(index) for name, index in indexes.items()}

    def _prefer(self, profile: Profile, history: list[str], popularity: float) -> Stance:
        arguments.check_popularity(popularity)
        rows = self._catalogue.rows(history) if history else []
        if len(rows) < len(history):
            profile.warnings += self._unknown("history", history)
        if rows and self._user_tower.history is None:
            message = (
                "This model does not learn from history, which only excludes. Train with the default preset."
            )
            profile.warnings.append(Notice(code="history_unused", field="history", message=message))
        return self._user_tower.prefer(profile, rows, self._catalogue, popularity)

    def _eligible(
        self, filter: Filter | None, candidates: list[str] | None, exclude: Ids, seen: list[str]
    ) -> Eligibility:
        return Eligibility.of(
            self._catalogue, filter, candidates, arguments.item_ids("exclude", exclude) + seen
        )

    def _row(self, item_id: str | int) -> int:
        row = self._catalogue.row(arguments.item_id("item_id", item_id))
        if row is None:
            raise UnknownItemError(
                "item_id", f"There is no item {item_id!r}. Use an id from a recommendation, or add the item."
            )
        return row

    def _unknown(self, field: str, ids: list[str] | None) -> list[Notice]:
        if not ids or not (absent := [item for item in ids if self._catalogue.row(item) is None]):
            return []
        message = f"{len(absent)} of these ids, such as {absent[0]!r}, are not in the catalogue and were passed over."
        return [Notice(code="unknown_item", field=field, message=message)]

    def _cursor(self, query_key: int, served: Served, page: Scored) -> str:
        split = self._catalogue.split
        now: Served = [
            row if row < split else item for row, item in zip(page.rows.tolist(), page.ids, strict=True)
        ]
        return write_cursor(self.version, query_key, served + now)
