"""Item biases, and what features predict of an item that nobody has chosen yet.

An item's count is Poisson around exposure × rate, and its rate is gamma around what a kernel regression on
its features predicts. So a much-chosen item has a bias of its own, and a new one that of items like it, on
the same scale. The rest of a new item's vector comes from the same kernel.

Likings that came of showings give a second bias, the log-odds of being taken when shown, which is shrunk
toward a regression on the same kernel. The served bias mixes the two by their shares of the likings.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from torch import Tensor

from causpref.arrays import Floats, Rows
from causpref.data.encoding import NumberEncoding, encode, spans
from causpref.scoring.item_tower import kernel_features
from causpref_training.data.click_model import ClickModel
from causpref_training.default.link import logistic_shares
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.algebra import gram, on
from causpref_training.engine.run import to_numpy

_LANDMARKS = 256
_MOST_COLUMNS = 768  # read by the linear part: the commonest values
_MOST_CELLS = 1.6e7  # of the design matrix
_WIDTHS = (0.1, 0.4, 1.2)  # of the kernel, as the exponent at the mean squared distance between two items
_CONSTANT = 30.0  # so large that the penalty hardly touches the intercept
_LINEAR = 2.0  # the linear part's size beside the kernel's
_EXCESS = 10.0  # so large that the penalty hardly touches this one column
_NUMBER = 3.0  # a number's weight beside a category's
_SCORES_AT_ONCE = 2e6
_PENALTIES = np.geomspace(0.03, 1000, 10)
_VARIANCES = np.geomspace(0.003, 3, 19)  # of an item's log-odds, about the regression
_SHAPES = np.geomspace(0.2, 200, 19)


def exposure(
    weighted: WeightedInteractions,
    queries: Floats,
    factors: Floats,
    item_bias: Floats,
    rng: np.random.Generator,
) -> Floats:
    """[items]: the share of choices that each would be found for, given these queries and a bias of 0."""
    weights = weighted.profile_weights * weighted.profile_found_parts.clip(1e-9)
    total_weight = weights.sum()
    most = int(np.clip(3e8 / len(factors), 300, 4000))
    counts = weighted.profile_counts
    if len(queries) > most:  # an even draw along the main direction of the queries
        main = np.linalg.eigh(weighted.gram(queries, weights))[1][:, -1:].sum(1)
        order = np.argsort(queries @ main.astype(np.float32), kind="stable")
        points = (np.arange(most) + rng.random(most)) / most * weights.sum()
        drawn = order[np.searchsorted(weights[order].cumsum(), points).clip(max=len(order) - 1)]
        queries = queries[drawn]
        counts = counts[drawn]
        weights = np.ones(most)
    device = weighted.device
    step = int(_SCORES_AT_ONCE / len(factors)) + 1
    vectors = on(device, factors, np.float32)
    biases = on(device, item_bias, np.float32)
    total = torch.zeros(len(factors), dtype=torch.float64, device=device)
    blocks = (torch.split(on(device, array, np.float32), step) for array in (queries, counts, weights))
    for block_queries, block_counts, block_weights in zip(*blocks, strict=True):
        scores = torch.addmm(biases, block_queries, vectors.T)
        probabilities = logistic_shares(scores, block_counts) if weighted.saturated else scores.softmax(1)
        total += block_weights @ probabilities
    expected = to_numpy(total) / weights.sum() * total_weight
    shares: Floats = (weighted.summed(expected) / weighted.total_weight).clip(1e-30) * np.exp(-item_bias)
    return shares


@dataclass(frozen=True)
class _Design:
    """[1 | bumps, whitened | columns] for some items, and the way back to the arrays that serving reads."""

    scale: Floats
    landmarks: Floats
    whitener: Floats
    linear: Floats  # [encoded columns]: 0 for those left out

    def of(self, encoded: Floats) -> Floats:
        bumps = kernel_features(encoded * self.scale, self.landmarks)
        return np.hstack(
            [
                _CONSTANT * bumps[:, :1],
                bumps[:, 1:] @ self.whitener,
                (encoded * self.linear)[:, self.linear > 0],
            ]
        )

    def export(self, weights: Floats) -> dict[str, Floats]:
        constant, bumps, columns = np.split(weights, [1, 1 + self.whitener.shape[1]])
        from_columns = np.zeros((len(self.linear), weights.shape[1]))
        from_columns[self.linear > 0] = columns * self.linear[self.linear > 0, None]
        from_bumps = np.vstack([_CONSTANT * constant, self.whitener @ bumps])
        return {
            "scale": self.scale,
            "landmarks": self.landmarks,
            "from_bumps": from_bumps,
            "from_columns": from_columns,
        }


class ItemPrior:
    """The kernel regression. Its width and penalties best predict each item from the others."""

    def __init__(
        self, weighted: WeightedInteractions, rng: np.random.Generator, widths: Sequence[float] = _WIDTHS
    ) -> None:
        data = weighted.data
        self.widths = widths if data.schema.items else widths[:1]  # those still in the running
        self._encodings = data.schema.items
        self._items = data.items
        self._device = weighted.device
        width = _LANDMARKS + sum(encoding.width for encoding in self._encodings)
        self._rows: Rows = np.sort(rng.permutation(data.item_count)[: int(_MOST_CELLS / width)])
        self._encoded = encode(self._encodings, data.items[self._rows])
        self._landmarks = rng.permutation(len(self._rows))[:_LANDMARKS]
        self._chosen: _Design | None = None
        self._found_weights: Floats | None = None  # of the regression for the rate of being found
        self._bias_weights: Floats = np.zeros(0)  # and for the served bias

    def item_bias(self, weighted: WeightedInteractions, exposures: Floats) -> Floats:
        """[items]: each one's log rate of being found, shrunk toward what its features predict."""
        weighted = weighted.counted
        counts = weighted.found_popularity * weighted.effective_events
        exposures = exposures * weighted.effective_events
        sample_counts, sample_exposures = (
            on(self._device, array[self._rows]) for array in (counts, exposures)
        )
        designs = [self._chosen] if self._chosen else list(map(self._design, self.widths))
        fits = [_fit_rates(self._matrix(design), sample_counts, sample_exposures) for design in designs]
        best = int(np.argmax([likelihood for likelihood, _, _ in fits]))
        _, weights, shape = fits[best]
        self._chosen = designs[best]
        self.widths = [self.widths[best]]
        rates = np.exp(self._predict(self._chosen, weights, self._items))
        item_bias: Floats = np.log(rates * (counts + shape) / (rates * exposures + shape))
        self._found_weights = self._bias_weights = weights
        return _centred(item_bias, weights, weighted)

    def with_click_rates(
        self, weighted: WeightedInteractions, found_bias: Floats, clicks: ClickModel
    ) -> Floats:
        """[items]: the served bias. `found_bias` is the last result of `item_bias`, or else zero.

        An item that is found more often than its features predict may be taken more often too. So that excess
        is one more column of the regression, which is 0 for a new item.
        """
        excess = np.zeros(len(found_bias))
        if self._chosen and self._found_weights is not None:
            excess = found_bias - self._predict(self._chosen, self._found_weights, self._items)
        sample_excess, estimates, precisions = (
            on(self._device, array[self._rows]) for array in (excess, clicks.estimates, clicks.precisions)
        )
        column = _EXCESS * sample_excess[:, None].float()
        designs = [self._chosen] if self._chosen else list(map(self._design, self.widths))
        fits = [
            _fit_log_odds(torch.hstack([self._matrix(design), column]), estimates, precisions)
            for design in designs
        ]
        best = int(np.argmax([likelihood for likelihood, _, _ in fits]))
        _, weights, variance = fits[best]
        self._chosen = designs[best]
        self.widths = [self.widths[best]]
        predicted = self._predict(self._chosen, weights[:-1], self._items) + _EXCESS * weights[-1] * excess
        trust = clicks.precisions / (clicks.precisions + 1 / variance)
        log_odds = predicted + trust * (clicks.estimates - predicted)
        share = weighted.shown_share
        self._bias_weights = share * weights[:-1]
        if self._found_weights is not None:
            self._bias_weights += (1 - share) * self._found_weights
        return _centred(share * log_odds + (1 - share) * found_bias, self._bias_weights, weighted)

    def export(self, weighted: WeightedInteractions, terms: Floats) -> dict[str, Floats]:
        """Arrays that predict `terms` [items, columns] and, in one more column, the item bias."""
        assert self._chosen is not None
        user_counts = weighted.data.item_user_counts[self._rows]
        confidence = user_counts / (user_counts + 3 * max(user_counts.mean(), 5))
        weights, _ = _ridge_by_leaving_out(
            self._matrix(self._chosen),
            on(self._device, terms[self._rows], np.float32),
            on(self._device, confidence / max(confidence.mean(), 1e-9)),
        )
        return self._chosen.export(np.column_stack([to_numpy(weights), self._bias_weights]))

    def _matrix(self, design: _Design) -> Tensor:
        return on(self._device, design.of(self._encoded), np.float32)

    def _design(self, width: float) -> _Design:
        """A feature's weight in the distance between items does not grow with its number of columns."""
        variances = self._encoded.var(0)
        scale = np.ones(self._encoded.shape[1], np.float32)
        for encoding, span in zip(self._encodings, spans([e.width for e in self._encodings]), strict=True):
            is_number = isinstance(encoding, NumberEncoding)
            if is_number:  # its bends count as much as its line, or the dense end of a skewed number blurs
                scale[span] = (variances[span] + 1e-4) ** -0.5
            total = max(float(scale[span] ** 2 @ variances[span]) * len(self._encodings), 1e-6)
            scale[span] *= (_NUMBER if is_number else 1) / total**0.5
        linear = np.where(
            np.argsort(np.argsort(-variances, kind="stable")) < _MOST_COLUMNS, _LINEAR * scale, 0
        )
        scale = scale * np.float32((width / 2) ** 0.5)
        landmarks = (
            np.unique(self._encoded[self._landmarks] * scale, axis=0)
            if len(scale)
            else np.zeros((1, 0), np.float32)
        )
        values, directions = np.linalg.eigh(kernel_features(landmarks, landmarks)[:, 1:].astype(np.float64))
        kept = values > 1e-2
        return _Design(
            scale, landmarks, (directions[:, kept] / np.sqrt(values[kept])).astype(np.float32), linear
        )

    def _predict(self, design: _Design, weights: Floats, items: pl.DataFrame) -> Floats:
        arrays = {name: array.astype(np.float32) for name, array in design.export(weights[:, None]).items()}
        parts = (encode(self._encodings, part) for part in items.iter_slices(10_000))
        rates = [
            kernel_features(x * design.scale, design.landmarks) @ arrays["from_bumps"]
            + x @ arrays["from_columns"]
            for x in parts
        ]
        return np.concatenate(rates)[:, 0].astype(np.float64).clip(-30, 30)


def _centred(item_bias: Floats, weights: Floats, weighted: WeightedInteractions) -> Floats:
    """Less its mean, so that scores centre on zero. The regression's `weights` lose as much, in place."""
    level = float(weighted.popularity @ item_bias)
    weights[0] -= level / _CONSTANT
    return item_bias - level


def _fit_log_odds(design: Tensor, estimates: Tensor, precisions: Tensor) -> tuple[float, Floats, float]:
    """The left-out likelihood, the weights and the variance of items about the regression."""
    variances = on(design.device, _VARIANCES[:, None])
    best = len(_VARIANCES) // 2
    for _ in range(2):
        weights = precisions / (1 + precisions * variances[best])
        solution, left_out = _ridge_by_leaving_out(design, estimates[:, None], weights)
        spreads = 1 + precisions * variances
        misses = precisions * (estimates - left_out[:, 0]).square()
        likelihoods = to_numpy(-(spreads.log() + misses / spreads).sum(1) / 2)
        best = int(likelihoods.argmax())
    return float(likelihoods[best]), to_numpy(solution[:, 0]), float(_VARIANCES[best])


def _fit_rates(design: Tensor, counts: Tensor, exposures: Tensor) -> tuple[float, Floats, float]:
    """The left-out likelihood, the weights and the gamma's shape.

    The regression is Poisson, which cares most for the popular items that head a list.
    """
    level = float(((counts.sum() + 1) / exposures.sum()).log())
    fitted = left_out = torch.full_like(counts, level)
    for _ in range(4):
        shape, _ = _likeliest_shape(counts, exposures * left_out.exp())
        means = exposures * fitted.exp()
        working = fitted + (counts / means - 1).clamp(max=15)
        solution, left_out = _ridge_by_leaving_out(
            design, working[:, None], means / (1 + means.mean() / shape)
        )
        left_out = left_out[:, 0].clamp(level - 12, level + 12)
        fitted = (design @ solution[:, 0].float()).double().clamp(level - 12, level + 12)
    shape, likelihood = _likeliest_shape(counts, exposures * left_out.exp())
    return likelihood, to_numpy(solution[:, 0]), shape


def _likeliest_shape(counts: Tensor, means: Tensor) -> tuple[float, float]:
    shapes = on(counts.device, _SHAPES[:, None])
    terms = (counts + shapes).lgamma() - shapes.lgamma() + shapes * shapes.log() + counts * means.log()
    likelihoods = to_numpy((terms - (counts + shapes) * (means + shapes).log()).sum(1))
    return float(_SHAPES[likelihoods.argmax()]), float(likelihoods.max())


def _ridge_by_leaving_out(design: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The ridge solution with the least leave-one-out error, and each row's left-out prediction."""
    variances, directions = torch.linalg.eigh(gram(design, weights))
    rotated = design @ directions.float()
    moments = gram(targets, weights, rotated).T
    shrinks = 1 / (variances.clamp(min=0) + on(design.device, _PENALTIES[:, None]))
    leverages = (weights * (shrinks.float() @ rotated.square().T)).clamp(max=0.99)

    def misses(penalty: int) -> Tensor:
        predicted = rotated @ (shrinks[penalty, :, None] * moments).float()
        left_out: Tensor = (targets - predicted) / (1 - leverages[penalty, :, None])
        return left_out

    best = int(torch.stack([weights @ misses(n).square().sum(1) for n in range(len(shrinks))]).argmin())
    return directions @ (shrinks[best, :, None] * moments), targets - misses(best)
