"""V as the default model uses it, and the towers that turn a preference into a score."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from causpref.arrays import Floats, Rows
from causpref.data.encoding import spans
from causpref_training.default.weighting import WeightedInteractions, ridge

_SLIGHT = 0.02  # directions with under this share of a node's largest variance are not blown up


@dataclass(frozen=True)
class ItemFeatureSpace:
    """To first order, a preference moved by Δ multiplies an item's chance by exp(Δ Σ⁻¹ v).

    The towers take Σ⁻¹ apart along the graph: each node has its own factors, whitened given its parents,
    so that an edge into a node acts through the item's value of that node.
    """

    weighted: WeightedInteractions
    features: Floats  # [items, V], centred on the mean chosen item
    widths: list[int]
    item_weights: Floats  # [V, V]: the item → item edges

    @cached_property
    def _whiteners(self) -> list[Floats]:
        without_parents = np.eye(len(self.item_weights)) - self.item_weights
        covariance = without_parents.T @ self.weighted.covariance(self.features) @ without_parents
        whiteners = []
        for span in spans(self.widths):
            variances, directions = np.linalg.eigh(covariance[span, span])
            kept = variances > max(1e-6 * variances[-1], 1e-9)
            whiteners.append(
                directions[:, kept] / np.sqrt(variances[kept].clip(max(_SLIGHT * variances[-1], 1e-3)))
            )
        return whiteners

    @cached_property
    def factor_widths(self) -> list[int]:
        return [whitener.shape[1] for whitener in self._whiteners]

    @cached_property
    def node_of_factor(self) -> Rows:
        return np.repeat(np.arange(len(self.widths)), self.factor_widths)

    @cached_property
    def item_tower(self) -> Floats:
        """[V, factors]"""
        return block_diag(np.zeros((0, 0)), *self._whiteners)

    @cached_property
    def user_tower(self) -> Floats:
        tower: Floats = self.item_tower - self.item_weights @ self.item_tower
        return tower

    @cached_property
    def factors(self) -> Floats:
        """[items, factors]"""
        return self.features @ self.item_tower.astype(np.float32)

    @cached_property
    def covariance(self) -> Floats:
        return self.weighted.covariance(self.factors)

    def responses(self, standardised: bool = False) -> Floats:
        """[items, factors]: a regression of these on a user column gives its direct weight on each factor."""
        # Taste overlaps a named feature only to carry what has no edge to it, so each is taken alone.
        is_named = self.node_of_factor < len(self.weighted.data.schema.items)
        precision = ridge(self.covariance * (is_named[:, None] == is_named), np.eye(len(is_named)), 0.01)
        if standardised:  # so that sizes compare between nodes, however much the others explain of each
            for span in spans(self.factor_widths):
                values, directions = np.linalg.eigh(precision[span, span])
                precision[:, span] = precision[:, span] @ (directions / np.sqrt(values))
        responses: Floats = self.factors @ precision.astype(np.float32)
        return responses
