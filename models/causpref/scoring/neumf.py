"""NeuMF in NumPy: its towers, its MLP branch, and that branch's exact attribution."""

import numpy as np

from causpref.arrays import Floats, Weights, layers, rescale


class NeuMFReader:
    """The trained NeuMF. Item vectors are its item tower's output, with the item bias last."""

    def __init__(self, weights: Weights) -> None:
        weights = {name: array.astype(np.float64) for name, array in weights.items()}
        self.user_tower = weights["user_tower"]  # [V, vector]
        self.user_bias = weights["user_bias"]  # [vector]
        self.item_tower = weights["item_tower"]  # [V, vector]
        self._mlp = layers(weights, "mlp")  # reads [preference | V]; the last layer has no ReLU
        self.has_mlp = bool(self._mlp)
        self.cost = self.item_tower.shape[1] * (30 if self.has_mlp else 1)  # multiplications for one item

    def general(self, baseline: Floats) -> Floats:
        """[vector]: the query of a user of whom nothing is known."""
        return baseline @ self.user_tower + self.user_bias

    def mlp(self, preference: Floats, features: Floats) -> Floats:
        """The MLP branch for features [..., items, V] and preferences [..., V]."""
        signal = self._first_layer(preference, features)
        for weight, bias in self._mlp[1:]:
            signal = np.maximum(signal, 0) @ weight.astype(signal.dtype) + bias.astype(signal.dtype)
        return signal[..., 0]

    def mlp_slopes(self, baseline: Floats, preference: Floats, features: Floats) -> Floats:
        """[..., items, V]: by the rescale rule, slopes @ (preference − baseline) is the MLP's delta."""
        before = self._first_layer(baseline, features)
        after = self._first_layer(preference, features)
        chords = []
        for weight, bias in self._mlp[1:]:
            chords.append((rescale(before, after), weight))
            before = np.maximum(before, 0) @ weight + bias
            after = np.maximum(after, 0) @ weight + bias
        slopes: Floats = np.ones_like(after)
        for chord, weight in reversed(chords):
            slopes = (slopes @ weight.T) * chord
        return slopes @ self._mlp[0][0][: baseline.shape[-1]].T

    def _first_layer(self, preference: Floats, features: Floats) -> Floats:
        weight, bias = self._mlp[0]
        width = preference.shape[-1]
        from_user = (preference @ weight[:width] + bias)[..., None, :].astype(features.dtype)
        signal: Floats = features @ weight[width:].astype(features.dtype) + from_user
        return signal
