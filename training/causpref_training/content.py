"""What `/similar` needs: which items the same users choose, and what each feature says of that."""

from dataclasses import replace

import numpy as np

from causpref.arrays import pack_sparse, prefixed
from causpref.retrieval.resemblance import Traits
from causpref_training.data.interactions import Interactions
from causpref_training.fitted import Fitted
from causpref_training.similar import CoChoices, feature_weights


class ItemContent:
    def __init__(self, data: Interactions, rng: np.random.Generator) -> None:
        vocabulary = data.schema.vocabulary
        traits = Traits(data.schema.items, data.items, vocabulary.weigh(data.items) if vocabulary else None)
        chosen = CoChoices(data.counted, rng)
        self.feature_weights = feature_weights(data, traits, chosen, rng)
        self.weights = {"similar.weights": self.feature_weights}
        self.weights |= prefixed("similar.together", pack_sparse(chosen.neighbours()))

    def join(self, fitted: Fitted) -> Fitted:
        return replace(fitted, weights=fitted.weights | self.weights)
