"""What a new item's words say of its popularity, its taste, and its likeness to a user's items."""

from dataclasses import dataclass, replace

import numpy as np

from causpref.arrays import Floats, Weights, pack_sparse, prefixed
from causpref.data.dataset import Dataset
from causpref.pipeline import Pipeline
from causpref.retrieval.resemblance import Traits
from causpref.scoring.terms.kinds import term_class
from causpref_training.backtest.splits import Split
from causpref_training.cosines import at_rows
from causpref_training.data.interactions import Interactions
from causpref_training.fitted import Fitted, assemble
from causpref_training.terms.fit import FittedTerms
from causpref_training.terms.word_gains import WordGains, fit_gains
from causpref_training.terms.word_placing import Placing

_FEW = 3  # users. An item with more is known by them, and not by its words
_MOST_NOVEL = 20_000  # trained items that the words term is for
_LEAST_ITEMS = 20


@dataclass(frozen=True)
class FittedWords:
    gains: WordGains
    feature_weights: Floats  # as in `resemblance`

    def join(self, fitted: Fitted, data: Interactions, dataset: Dataset) -> Fitted:
        """`fitted` has learned from `data`, and nothing that it learned is changed."""
        vocabulary = data.schema.vocabulary
        if vocabulary is None:
            return fitted
        gains = self.gains
        traits = Traits(data.schema.items, data.items, vocabulary.weigh(data.items))
        weights = dict(fitted.weights)
        if gains.bias or gains.taste:
            from_words = Placing(Pipeline(assemble(fitted, data, dataset)), data, traits.words).weights()
            from_words[:, :-1] *= gains.taste
            from_words[:, -1] *= gains.bias
            weights["new_items.from_words"] = from_words
        if gains.history.gain or gains.basket.gain:
            weights |= prefixed("words", self._term(data, traits))
        uses = {
            "popularity": gains.bias,
            "taste": gains.taste,
            "likeness to a history": gains.history.gain,
            "likeness to a basket": gains.basket.gain,
        }
        kept = [use for use, gain in uses.items() if gain]
        columns = ", ".join(vocabulary.columns)
        note = f"The words of {columns} tell nothing more of a new item, by validation."
        if kept:
            told = "; ".join("who would like it" if use == "taste" else use for use in kept)
            note = f"What the words of {columns} tell of a new item, by validation: {told}."
        return replace(
            fitted, weights=weights, notes=[*fitted.notes, note], choices=fitted.choices | {"words": kept}
        )

    def _term(self, data: Interactions, traits: Traits) -> Weights:
        users = data.item_user_counts
        rows = np.argsort(users, kind="stable")[:_MOST_NOVEL]
        rows = np.sort(rows[users[rows] <= _FEW])
        novelty = np.zeros(len(users))
        novelty[rows] = 1 / (1 + users[rows])
        novel = Traits(data.schema.items, data.items[rows], traits.words[rows])
        nearest = at_rows(traits.nearest(novel, rows, self.feature_weights), rows, len(users))
        arrays = {"curves": np.array([self.gains.history, self.gains.basket]), "novelty": novelty}
        return arrays | prefixed("nearest", pack_sparse(nearest))


def fit_words(
    neumf: Fitted,
    terms: FittedTerms,
    split: Split,
    dataset: Dataset,
    feature_weights: Floats,
    rng: np.random.Generator,
) -> FittedWords:
    """`neumf` has learned from the known users of a split by users.

    Terms that are the same for everyone are left aside, since they move as soon as a new item is chosen.
    """
    if split.log.schema.vocabulary is None or split.log.item_count < _LEAST_ITEMS:
        return FittedWords(WordGains(), feature_weights)
    personal = [trainer for trainer in terms.trainers if not term_class(trainer.spec.kind).IS_SHARED]
    model = replace(terms, trainers=personal, fallbacks={}).join(neumf, split.known)
    pipeline = Pipeline(assemble(model, split.known, dataset))
    return FittedWords(fit_gains(pipeline, split, feature_weights, rng), feature_weights)
