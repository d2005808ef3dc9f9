"""Adding words and similar items to a fitted model. Neither changes what it had learned."""

from dataclasses import replace

import numpy as np

from causpref.arrays import Floats, prefixed
from causpref.data.dataset import Dataset
from causpref.data.words import packed
from causpref.pipeline import Pipeline
from causpref.retrieval.resemblance import Traits
from causpref_training.data.features import fit_vocabulary
from causpref_training.data.interactions import Interactions
from causpref_training.engine.run import Run
from causpref_training.fitted import Fitted, assemble
from causpref_training.similar import CoChoices, at_rows, feature_weights
from causpref_training.terms.word_gains import WordGains, fit_gains
from causpref_training.terms.word_placing import Placing

_FEW = 3  # users; an item with more is known by them, and not by its words
_MOST_NOVEL = 20_000  # trained items that the words term is for
_LEAST_ITEMS = 20


class ContentStage:
    def __init__(self, data: Interactions, dataset: Dataset, run: Run) -> None:
        self._data = data
        self._dataset = dataset
        self._rng = run.rng()
        self._vocabulary = fit_vocabulary(data.items, dataset.item_columns)
        words = self._vocabulary.weigh(data.items) if self._vocabulary else None
        self._traits = Traits(data.schema.items, data.items, words)
        self._chosen = CoChoices(data.counted, self._rng)
        self._weights = feature_weights(data, self._traits, self._chosen, self._rng)
        self._gains = WordGains()

    def select(self, fitted: Fitted, known: Interactions, asked: Interactions) -> None:
        """Settle which uses of words help a model that has learned from `known`."""
        if self._vocabulary and known.item_count >= _LEAST_ITEMS:
            pipeline = self._open(fitted, known)
            self._gains = fit_gains(pipeline, known, asked, self._traits, self._weights, self._rng)

    def join(self, fitted: Fitted) -> Fitted:
        """`fitted` has learned from all the data."""
        together = prefixed("similar.together", packed(self._chosen.neighbours()))
        weights = fitted.weights | together | {"similar.weights": self._weights}
        if self._vocabulary is None:
            return replace(fitted, weights=weights)
        gains = self._gains
        weights |= prefixed("words.items", packed(self._traits.words))
        if gains.bias or gains.taste:
            placing = Placing(self._open(fitted, self._data), self._data, self._traits.words).weights()
            weights["new_items.from_words"] = placing * [*[gains.taste] * (placing.shape[1] - 1), gains.bias]
        if gains.history.gain or gains.basket.gain:
            weights |= prefixed("words", self._term())
        uses = {
            "popularity": gains.bias,
            "taste": gains.taste,
            "likeness to a history": gains.history.gain,
            "likeness to a basket": gains.basket.gain,
        }
        kept = [use for use, gain in uses.items() if gain]
        columns = ", ".join(self._vocabulary.columns)
        note = (
            f"What the words of {columns} tell of a new item, by validation: {'; '.join(kept)}."
            if kept
            else f"The words of {columns} did not help to place new items, so they only serve /similar."
        )
        return replace(
            fitted,
            schema=fitted.schema.model_copy(update={"vocabulary": self._vocabulary}),
            weights=weights,
            notes=[*fitted.notes, note],
            choices=fitted.choices | {"words": kept},
        )

    def _term(self) -> dict[str, Floats]:
        data = self._data
        traits = self._traits
        users = self._data.item_user_counts
        rows = np.argsort(users, kind="stable")[:_MOST_NOVEL]
        rows = np.sort(rows[users[rows] <= _FEW])
        novelty = np.zeros(len(users))
        novelty[rows] = 1 / (1 + users[rows])
        lists = traits.nearest(
            Traits(data.schema.items, data.items[rows], traits.words[rows]), rows, self._weights
        )
        arrays = {"curves": np.array([self._gains.history, self._gains.basket]), "novelty": novelty}
        return arrays | prefixed("nearest", packed(at_rows(lists, rows, len(users))))

    def _open(self, fitted: Fitted, data: Interactions) -> Pipeline:
        return Pipeline(assemble(fitted, data, self._dataset, {}, {}))
