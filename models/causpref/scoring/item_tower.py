"""Vectors for items posted or changed since training."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy import sparse

from causpref.arrays import Floats, Rows, Weights
from causpref.data.columns import DTYPES, Column
from causpref.data.encoding import encode
from causpref.data.schema import Schema
from causpref.retrieval.catalogue import Catalogue, ItemChange
from causpref.retrieval.resemblance import Traits
from causpref.retrieval.segment import Segment

_ITEMS_AT_ONCE = 4096


def kernel_features(encoded: Floats, landmarks: Floats) -> Floats:
    """A constant, and a Gaussian bump around each landmark. Both sides come already scaled."""
    distances = (encoded**2).sum(1)[:, None] - 2 * encoded @ landmarks.T + (landmarks**2).sum(1)
    return np.hstack([np.ones((len(encoded), 1), encoded.dtype), np.exp(-np.maximum(distances, 0))])


class ItemTower:
    """A new item gets the terms that its features and words predict; a changed one keeps its own."""

    def __init__(self, schema: Schema, tower: Floats, prior: Weights) -> None:
        self._schema = schema
        self._tower = tower.astype(np.float32)
        self._prior = prior

    def apply(
        self, catalogue: Catalogue, changes: Sequence[ItemChange], columns: Sequence[Column]
    ) -> Catalogue:
        """The catalogue after `changes`, the later of two for one id winning."""
        columns = list({**catalogue.columns, **{column.name: column for column in columns}}.values())
        latest = {change.item_id: change.values for change in changes}
        present = {item: values for item in sorted(latest) if (values := latest[item]) is not None}
        cells = {
            c.name: pl.Series([v.get(c.name) for v in present.values()], dtype=DTYPES[c.type])
            for c in columns
        }
        table = pl.DataFrame({"item_id": pl.Series(list(present), dtype=pl.String)} | cells)
        return catalogue.with_changes(list(latest), self._embed(table, catalogue.trained), columns)

    def predict(self, table: pl.DataFrame) -> tuple[Floats, Floats]:
        """V and the vectors of these items, were they new and without words."""
        starts = range(0, max(table.height, 1), _ITEMS_AT_ONCE)
        predicted = np.vstack([self._predict(table.slice(start, _ITEMS_AT_ONCE)) for start in starts])
        taste, offsets = np.split(predicted, [self._schema.taste_width], axis=1)
        features = np.hstack([encode(self._schema.items, table, self._schema.named_widths), taste])
        return features, features @ self._tower + offsets

    def placing_words(self, catalogue: Catalogue, row: int, queries: Floats) -> list[str] | None:
        """For a new item, the words that do most for its inner product with the first query."""
        vocabulary = self._schema.vocabulary
        if row < catalogue.split or vocabulary is None or "from_words" not in self._prior:
            return None
        if (segment := catalogue.segment_of(row)).serials[row - segment.start] < catalogue.split:
            return None
        words = catalogue.words(row)
        pulls = (self._prior["from_words"].take(list(words), 0)[:, -queries.shape[1] :] @ queries[0]).tolist()
        return (
            vocabulary.weightiest({code: words[code] * pull for code, pull in zip(words, pulls, strict=True)})
            or None
        )

    def _embed(self, table: pl.DataFrame, trained: Segment) -> Segment:
        schema = self._schema
        features, vectors = self.predict(table)
        rows = np.array([trained.row_of.get(item, -1) for item in table["item_id"]], np.int64)
        traits = Traits(schema.items, table, self._words(table, trained, rows))
        taste = slice(sum(schema.named_widths), None)
        if "from_words" in self._prior:
            moves = np.asarray(traits.words @ self._prior["from_words"])
            features[:, taste] += moves[:, : schema.taste_width]
            vectors += moves[:, schema.taste_width :]
        confidence = np.full(table.height, self._prior["evidence"][0], np.float32)
        old = rows >= 0
        rows = rows[rows >= 0]
        features[old, taste] = trained.features[rows, taste]
        vectors[old] = trained.vectors[rows] + (features[old] - trained.features[rows]) @ self._tower
        confidence[old] = trained.confidence[rows]
        return Segment(table, features, vectors, confidence, traits)

    def _words(self, table: pl.DataFrame, trained: Segment, rows: Rows) -> sparse.csr_array | None:
        """Texts are not read again if all are as in training, as when only prices or stock have changed."""
        vocabulary = self._schema.vocabulary
        if vocabulary is None:
            return None
        if (rows >= 0).all() and all(
            table[name].equals(trained.table[name].gather(rows)) for name in vocabulary.columns
        ):
            return trained.traits.words[rows]
        return vocabulary.weigh(table)

    def _predict(self, table: pl.DataFrame) -> Floats:
        """[items, taste + vector]"""
        prior = self._prior
        encoded = encode(self._schema.items, table)
        bumps = kernel_features(encoded * prior["scale"], prior["landmarks"]).astype(np.float64)
        predicted: Floats = bumps @ prior["from_bumps"] + encoded @ prior["from_columns"]
        return predicted.astype(np.float32)
