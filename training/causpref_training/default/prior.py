"""How strongly to hold each edge's weights toward zero: empirical Bayes on the first-order problem."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Mask, Rows
from causpref.data.encoding import spans
from causpref_training.default.inputs import Inputs
from causpref_training.default.space import ItemFeatureSpace
from causpref_training.default.weighting import ridge

_POOLING = 2.0  # pseudo-observations that draw a node's edges toward a common penalty
_MOST_USERS = 50_000


@dataclass(frozen=True)
class Regression:
    """The first-order problem: users' mean responses on their centred inputs, under the graph's mask."""

    inputs: Inputs
    space: ItemFeatureSpace
    allowed: Mask  # [input blocks, item nodes]
    mean: Floats
    spread: Floats  # [columns, columns]
    moments: Floats  # [columns, factors]
    responses: Floats

    @classmethod
    def of(cls, inputs: Inputs, space: ItemFeatureSpace, allowed: Mask) -> "Regression":
        weighted = space.weighted
        columns = inputs.of(space.weighted.data)
        responses = space.responses()
        weights = weighted.profile_weights
        key = (inputs.with_environment, *inputs.unstable)
        if key not in weighted.input_moments:
            mean: Floats = weighted.summed(columns.total(weights)) / weighted.total_weight
            squares = weighted.summed(columns.gram(weights))
            weighted.input_moments[key] = mean, squares - weighted.total_weight * np.outer(mean, mean)
        mean, spread = weighted.input_moments[key]
        by_slot = columns.slots.T @ sparse.diags_array(weights.astype(np.float32))
        moments = columns.basis.T @ weighted.product(by_slot, weighted.profile_means(responses))  # centred
        return cls(inputs, space, allowed, mean, spread, weighted.summed(moments), responses)

    def parents(self, node: int) -> Rows:
        return np.flatnonzero(np.repeat(self.allowed[:, node], self.inputs.widths))

    def penalties(self) -> Floats:
        """[columns, nodes]: the ridge penalties under which the data are likeliest."""
        weighted = self.space.weighted
        groups = self.inputs.groups()
        users = np.arange(0, weighted.data.user_count, weighted.data.everyone.users // _MOST_USERS + 1)
        chosen = weighted.product(weighted.net_shares(users), self.responses)
        weights = weighted.weights[users]
        noise = weighted.summed(weighted.gram(chosen, weights**2)) / weighted.summed(weights.sum())
        penalties = np.ones((len(self.mean), len(self.space.widths)))
        for node, span in enumerate(spans(self.space.factor_widths)):
            if len(rows := self.parents(node)) and span.stop > span.start:
                variances, directions = np.linalg.eigh(noise[span, span])
                whitened = self.moments[rows, span] @ (
                    directions / np.sqrt(variances.clip(0) + 1e-3 * variances[-1] + 1e-12)
                )
                penalties[rows, node] = _likeliest_penalties(
                    self.spread[np.ix_(rows, rows)], whitened, groups[rows]
                )
        return penalties

    def solve(self, penalties: Floats) -> Floats:
        """[columns, factors] from penalties of the same shape, which take one or two forms within a node."""
        solution = np.zeros_like(self.moments)
        for node, span in enumerate(spans(self.space.factor_widths)):
            rows = self.parents(node)
            factors = np.arange(span.start, span.stop)
            if len(rows) and len(factors):
                forms, form_of_factor = np.unique(
                    penalties[np.ix_(rows, factors)], axis=1, return_inverse=True
                )
                for n, form in enumerate(forms.T):
                    block = np.ix_(rows, factors[form_of_factor == n])
                    solution[block] = ridge(self.spread[np.ix_(rows, rows)], self.moments[block], form)
        return solution


def _likeliest_penalties(spread: Floats, moments: Floats, groups: Rows) -> Floats:
    """MacKay's fixed point for one prior variance a group, where the noise has unit variance."""
    _, groups = np.unique(groups, return_inverse=True)
    variances = np.full(groups.max() + 1, 1e-2)
    for _ in range(15):
        posterior = ridge(spread, np.eye(len(spread)), 1 / variances[groups])
        squares = np.bincount(groups, ((posterior @ moments) ** 2).sum(1))
        determined = np.bincount(groups, 1 - np.diag(posterior) / variances[groups]) * moments.shape[1]
        pooled = np.exp(np.log(variances).mean())
        variances = ((squares + _POOLING * pooled) / (determined.clip(0) + _POOLING)).clip(1e-8, 1e3)
    penalties: Floats = 1 / variances[groups]
    return penalties
