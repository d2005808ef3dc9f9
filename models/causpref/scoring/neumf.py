"""NeuMF in NumPy: a query from a preference, scores for items, and what each score is made of."""

from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Weights, layers, rescale

DECIMALS = 6  # scores are rounded, so that equal items tie whatever order the sums were taken in


@dataclass(slots=True)
class Query:
    """score = popularity × general·vector + damping × personal·vector, and likewise the MLP branch."""

    usual: Floats  # [V]: the preference of a user of whom nothing is known
    preference: Floats  # [V]
    general: Floats  # [vector]: `usual` through the user tower, with 1 against the item's offset
    personal: Floats  # [vector]: what is known of this user adds this
    popularity: float
    own_share: float = 1.0  # of the preference's effect; a sequence model has the rest


def damping(evidence: Floats, popularity: float | Floats) -> Floats:
    """How much of an item's personal score counts: all at popularity 1, its `evidence` at 0."""
    kept: Floats = evidence + (1 - evidence) * np.minimum(popularity, 1)
    return kept


class Scorer:
    """The trained NeuMF. Item vectors are its item tower's output, with the item's offset last."""

    def __init__(self, weights: Weights) -> None:
        weights = {name: array.astype(np.float64) for name, array in weights.items()}
        self.user_tower = weights["user_tower"]  # [V, vector]
        self.user_bias = weights["user_bias"]  # [vector]
        self.item_tower = weights["item_tower"]  # [V, vector]
        self._mlp = layers(weights, "mlp")  # reads [preference | V]; the last layer has no ReLU

    @property
    def has_mlp(self) -> bool:
        return bool(self._mlp)

    def query(self, usual: Floats, move: Floats, popularity: float) -> Query:
        general = usual @ self.user_tower + self.user_bias
        return Query(usual, usual + move, general, move @ self.user_tower, popularity)

    def parts(self, query: Query, vectors: Floats, features: Floats | None) -> tuple[Floats, Floats]:
        """Each item's general appeal, and how much more this user likes it. The MLP needs `features`."""
        general = vectors @ query.general.astype(vectors.dtype, copy=False)
        personal = vectors @ query.personal.astype(vectors.dtype, copy=False)
        if features is not None:
            usual = self.mlp(query.usual, features)
            general = general + usual
            personal = personal + query.own_share * (self.mlp(query.preference, features) - usual)
        return general, personal

    def mlp(self, preference: Floats, features: Floats) -> Floats:
        """The MLP branch for items' features [..., items, V] and preferences [..., V]."""
        signal = self._first_layer(preference, features)
        for weight, bias in self._mlp[1:]:
            signal = np.maximum(signal, 0) @ weight.astype(signal.dtype) + bias.astype(signal.dtype)
        return signal[..., 0]

    def mlp_slopes(self, usual: Floats, preference: Floats, features: Floats) -> Floats:
        """[..., items, V]: by the rescale rule, slopes @ (preference − usual) is exactly the MLP's move."""
        before, after = self._first_layer(usual, features), self._first_layer(preference, features)
        chords = []
        for weight, bias in self._mlp[1:]:
            chords.append((rescale(before, after), weight))
            before, after = np.maximum(before, 0) @ weight + bias, np.maximum(after, 0) @ weight + bias
        slopes: Floats = np.ones_like(after)
        for chord, weight in reversed(chords):
            slopes = (slopes @ weight.T) * chord
        return slopes @ self._mlp[0][0][: usual.shape[-1]].T

    def _first_layer(self, preference: Floats, features: Floats) -> Floats:
        (weight, bias), width = self._mlp[0], preference.shape[-1]
        from_user = (preference @ weight[:width] + bias)[..., None, :].astype(features.dtype)
        signal: Floats = features @ weight[width:].astype(features.dtype) + from_user
        return signal
