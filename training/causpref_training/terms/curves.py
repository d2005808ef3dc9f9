"""Fitting every term's curves, and the gains of NeuMF's parts, by a softmax over each question's items."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from causpref.arrays import Floats
from causpref.data.schema import TermSpec
from causpref.scoring.terms.base import Term
from causpref.scoring.terms.kinds import term_class
from causpref.scoring.terms.neumf import NEUMF_PARTS
from causpref.scoring.terms.situations import LENGTHS, PHASES, gains_by_situation
from causpref_training.backtest.questions import Sort
from causpref_training.engine.loop import Schedule, cosine, optimise
from causpref_training.engine.run import Run, to_numpy
from causpref_training.terms.examples import TARGETS, Examples

KNOTS = 8
_CELLS = 36  # from knot to knot: the fit looks a curve up in a table, by one byte
_MISSING = (KNOTS - 1) * _CELLS + 1  # the cell of a signal that is NaN
_QUANTILES = (0.03, 0.2, 0.4, 0.6, 0.8, 0.97)  # of the targets' signal: the inner knots
_STEPS = 600
_PASSES = 24
_BATCH = 128
_RATE = 0.05
# An item counts in the loss by its odds to this power, so that the curves fit the top of a list best.
# The few items that were shown all count alike.
_FOCUS = {
    Sort.NEWCOMERS: 0.6,
    Sort.RETURNING: 0.4,
    Sort.BETWEEN_CLICKS: 0.4,
    Sort.BASKETS: 0.5,
    Sort.SHOWN: 0,
}
# The logarithms of the least and the most that an item counts. Without a least, nothing would pull back a
# curve that has grown too steep.
_EMPHASIS = (-2.0, 2.0)
# How much each sort teaches the terms that are the same for everyone. They are all that a newcomer has, while
# in the middle of a visit they would learn to make up for the other terms, as for a new item's neighbours.
_TEACHES_SHARED = {
    Sort.NEWCOMERS: 2.0,
    Sort.RETURNING: 0.5,
    Sort.BETWEEN_CLICKS: 0.1,
    Sort.BASKETS: 0.1,
    Sort.SHOWN: 1.0,
}
# Priors, each in questions' worth.
_ON_BENDS = 1.0
_ON_GAINS = 1.0
_ON_SLOPES = 0.5
_LEAST_SHARPNESS = 0.3  # served scores are log odds divided by the sharpness, and should stay near them
LEAST_AS_IF_NEW = 0.03  # the share of any sort of question that is fitted without the neighbours
_WITHOUT_BIAS = 0.3  # the share of questions fitted without the item bias, where a shared term can stand in


class Signal(NamedTuple):
    spec: TermSpec
    term: type[Term]
    name: str

    @property
    def slope(self) -> float:
        return self.term.SLOPES[self.name]


def signals_of(specs: Sequence[TermSpec]) -> list[Signal]:
    """In the order of `Examples.signals`."""
    return [
        Signal(spec, term_class(spec.kind), name) for spec in specs for name in term_class(spec.kind).SLOPES
    ]


def reaches_newcomers(spec: TermSpec) -> bool:
    """Whether a term counts for a user with no history and no basket."""
    return term_class(spec.kind).IS_SHARED or bool(spec.user_columns)


class CurveModel(nn.Module):
    """score = sharpness × (item bias + shared terms + Σ gain × part), over the other terms and NeuMF's parts.

    A gain depends on the length of the history, and on the phase of the visit.

    The sharpness depends on that length and on the sort of question. It orders nothing and is not served.
    It lets a trend count for less with a regular, as against the rest, while staying the same for everyone.
    """

    def __init__(self, examples: Examples, signals: Sequence[Signal], run: Run) -> None:
        super().__init__()
        self.knots = np.array([_knots(examples, n) for n in range(len(signals))])
        slopes = np.array([[signal.slope] for signal in signals])
        self.widths = run.tensor(np.diff(self.knots))
        self.is_shared = run.tensor(np.array([[signal.term.IS_SHARED] for signal in signals]))
        self.is_rising = run.tensor(slopes > 0)
        self.never_lowers = run.tensor(np.array([[signal.term.NEVER_LOWERS] for signal in signals]))
        self.knows_new_items = run.tensor(np.array([[signal.term.KNOWS_NEW_ITEMS] for signal in signals]))
        spread = (self.knots[:, -2] - self.knots[:, 1]).clip(0.05)
        self.unit = run.tensor(2 / spread[:, None])  # of a slope, so that all signals learn alike
        self.slope = nn.Parameter(run.tensor(0.5 * slopes) / self.unit)
        self.bends = nn.Parameter(torch.zeros(len(signals), KNOTS - 1))
        self.level = nn.Parameter(torch.zeros(len(signals), 1))
        self.part_gains = nn.Parameter(torch.full((len(NEUMF_PARTS), 1), 0.5))
        # Moves of a gain: a column for each of LENGTHS, one for the middle of a visit, and one for a basket.
        self.signal_moves = nn.Parameter(torch.zeros(len(signals), len(LENGTHS) + PHASES - 1))
        self.part_moves = nn.Parameter(torch.zeros(len(NEUMF_PARTS) - 1, len(LENGTHS) + PHASES - 1))
        self.sharpness_by_length = nn.Parameter(torch.zeros(len(LENGTHS) - 1))
        self.sharpness_by_sort = nn.Parameter(torch.zeros(len(Sort) - 1))
        self.signals_on = run.tensor(np.ones((len(signals), 1)))
        self.parts_on = run.tensor(np.ones((len(NEUMF_PARTS), 1)))
        # NeuMF was tuned for newcomers' lists, so these stay as they are unless some term reaches newcomers.
        is_pinned = np.zeros((len(NEUMF_PARTS), PHASES * len(LENGTHS)), bool)
        if not any(reaches_newcomers(signal.spec) for signal in signals):
            is_pinned[0] = True
            is_pinned[:, 0] = True
        self.is_pinned = run.tensor(is_pinned)
        self.to(run.device)

    def heights(self) -> Tensor:
        """[signals, KNOTS]"""
        slopes = (self.slope + self.bends) * self.unit
        slopes = torch.where(self.is_rising, softplus(slopes / self.unit, 20) * self.unit, slopes)
        rises = pad((slopes * self.widths).cumsum(1), (1, 0))
        centred = rises - rises[:, KNOTS // 2, None] + self.level
        return torch.where(self.never_lowers, rises + softplus(self.level, 20), centred) * self.signals_on

    def gains(self) -> tuple[Tensor, Tensor]:
        """Of NeuMF's parts and of the signals. The columns are LENGTHS for each of the PHASES."""
        part_moves = pad(_by_situation(self.part_moves), (0, 0, 1, 0))  # the item bias is everyone's alike
        of_parts = softplus(self.part_gains + part_moves, 10) * self.parts_on
        of_signals = (_by_situation(self.signal_moves) * ~self.is_shared).exp()
        return torch.where(self.is_pinned, 1.0, of_parts), of_signals

    def sharpness(self, by_situation: Tensor, sorts: Tensor) -> Tensor:
        by_length = pad(self.sharpness_by_length, (1, 0)).exp().repeat(PHASES)
        free = by_situation @ by_length * pad(self.sharpness_by_sort, (1, 0)).exp()[sorts]
        return _LEAST_SHARPNESS + (1 - _LEAST_SHARPNESS) * free

    def penalty(self) -> Tensor:
        on_bends = self.bends.diff(dim=1).square().sum() + 0.1 * self.bends.square().sum()
        moves = torch.cat(
            [self.signal_moves, self.part_moves, pad(self.sharpness_by_length, (1, PHASES - 1))[None]]
        )
        sizes = moves.square().sum() + self.sharpness_by_sort.square().sum()
        on_gains = moves[:, : len(LENGTHS)].diff(dim=1).square().sum() + 0.3 * sizes
        on_slopes = self.slope.square().sum() + 0.1 * self.level.square().sum()
        return _ON_BENDS * on_bends + _ON_GAINS * on_gains + _ON_SLOPES * on_slopes


def _by_situation(moves: Tensor) -> Tensor:
    """A basket's move adds to that of the middle of a visit, which serves where a log has no baskets."""
    at_start = moves[:, : len(LENGTHS)]
    mid_visit = at_start + moves[:, -2:-1]
    return torch.cat([at_start, mid_visit, mid_visit + moves[:, -1:]], 1)


class QuestionLoss(nn.Module):
    """How unlikely each target is, by a softmax against the other items of its question."""

    def __init__(self, model: CurveModel, examples: Examples, as_if_new: float, run: Run) -> None:
        """`as_if_new` is the share of returning users' questions that go without trained items' terms."""
        super().__init__()
        self.model = model
        is_returning = examples.sorts == list(Sort).index(Sort.RETURNING)
        self.as_if_new = run.tensor(np.where(is_returning, as_if_new, LEAST_AS_IF_NEW))
        cell_of_knot = np.arange(KNOTS) * _CELLS
        cells = np.empty((len(model.knots), *examples.log_weights.shape), np.uint8)
        for n, knots in enumerate(model.knots):
            cells[n] = np.fmin(np.interp(examples.signals[:, :, n], knots, cell_of_knot).round(), _MISSING)
        self.cells = torch.from_numpy(cells).to(run.device)  # [signals, questions, items]
        every_cell = np.arange(_MISSING + 1)
        self.from_knots = run.tensor(
            np.array([np.interp(every_cell, cell_of_knot, one_knot, right=0) for one_knot in np.eye(KNOTS)])
        )
        self.parts = run.tensor(examples.parts)
        self.log_weights = run.tensor(examples.log_weights)
        self.offsets = run.tensor(examples.offsets)
        self.by_situation = run.tensor(gains_by_situation(np.eye(PHASES * len(LENGTHS)))[examples.situations])
        self.sorts = run.tensor(examples.sorts)
        self.focus = run.tensor(np.array([float(_FOCUS[question.sort]) for question in examples.questions]))
        self.teaches_shared = run.tensor(
            np.array([_TEACHES_SHARED[question.sort] for question in examples.questions])
        )
        weights = np.exp(examples.log_weights[:, :TARGETS])
        self.target_shares = run.tensor(weights / weights.sum(1, keepdims=True))

    def of_first(self, count: int, run: Run) -> Self:
        """For fitting. Some questions go without what only trained items have, so that the rest can stand in.

        In a new city live counts must do without the item bias, and features without the neighbours.
        """
        first = copy.copy(self)
        first.target_shares = self.target_shares[:count]
        draws = run.tensor(run.rng().random(count))
        if self.model.is_shared.any():
            first.parts = self.parts[:count].clone()
            first.parts[:, :, 0] *= draws[:, None] >= _WITHOUT_BIAS
        is_hidden = ~self.model.knows_new_items & (draws < self.as_if_new[:count])
        first.cells = self.cells[:, :count].masked_fill(is_hidden[:, :, None], _MISSING)
        return first

    def forward(self, questions: Tensor) -> Tensor:
        scores = self.scores(questions)
        losses = self._losses(scores, self._emphasis(scores.detach(), questions), questions)
        return losses.mean() + self.model.penalty() / len(self.target_shares)

    @torch.no_grad()
    def gains_from(self, switched_on: Tensor, switches: Tensor) -> Floats:
        """How much lower the loss of each question is with these switches on than off.

        The items weigh the same in both losses, so that the two can be compared.
        """
        gains = []
        for questions in torch.split(torch.arange(len(self.target_shares), device=self.sorts.device), 256):
            with_them = self.scores(questions)
            switched_on[switches] = 0
            without_them = self.scores(questions)
            switched_on[switches] = 1
            emphasis = self._emphasis(with_them, questions)
            loss_without_them = self._losses(without_them, emphasis, questions)
            gains.append(loss_without_them - self._losses(with_them, emphasis, questions))
        return to_numpy(torch.cat(gains))

    def scores(self, questions: Tensor) -> Tensor:
        model = self.model
        by_situation = self.by_situation[questions]
        cells = self.cells.index_select(1, questions)
        part_gains, signal_gains = model.gains()
        heights = (model.heights() @ self.from_knots).gather(1, cells.flatten(1).long()).view(cells.shape)
        if heights.requires_grad:
            lessons = torch.where(model.is_shared, self.teaches_shared[questions], 1.0)
            heights.register_hook(lambda gradient: gradient * lessons[:, :, None])  # type: ignore[no-untyped-call]
        by_terms = (heights * (signal_gains @ by_situation.T)[:, :, None]).sum(0)
        by_neumf = (self.parts[questions] @ (by_situation @ part_gains.T)[:, :, None])[:, :, 0]
        sharpness = model.sharpness(by_situation, self.sorts[questions])
        return (by_terms + by_neumf) * sharpness[:, None] + self.offsets[questions]

    def _emphasis(self, scores: Tensor, questions: Tensor) -> Tensor:
        """[questions, items]: the logarithm of each item's weight. The model expects a target to weigh 1."""
        tilt = self.focus[questions, None] * scores
        log_chances = (scores + self.log_weights[questions]).log_softmax(1)
        return (tilt - (tilt + log_chances).logsumexp(1, keepdim=True)).clamp(*_EMPHASIS)

    def _losses(self, scores: Tensor, emphasis: Tensor, questions: Tensor) -> Tensor:
        """Each question's cross-entropy, with more weight on the items that the model puts first.

        Targets and other items are thinned by the same weights, so the best scores are still log odds.
        """
        scores = scores + emphasis
        others = (scores + self.log_weights[questions])[:, TARGETS:].logsumexp(1, keepdim=True)
        by_target = softplus(others - scores[:, :TARGETS]) * emphasis[:, :TARGETS].exp()
        return (by_target * self.target_shares[questions]).sum(1)


def fit_curves(loss: QuestionLoss, count: int, run: Run, effort: float = 1.0) -> None:
    """To the first `count` questions. Going on from a fitted model takes less `effort`, in steps and rate."""
    steps = np.clip(_PASSES * count / _BATCH, _STEPS / 3, _STEPS)
    schedule = Schedule(1, int(steps * effort), _BATCH, _RATE * effort, decay=cosine)
    optimise(loss.of_first(count, run), count, schedule, run)


def _knots(examples: Examples, signal: int) -> Floats:
    """Quantiles of the targets' signal, between the ends of everything seen."""
    values = examples.signals[:, :, signal]
    present = np.isfinite(examples.log_weights) & ~np.isnan(values)
    of_targets = values[:, :TARGETS][present[:, :TARGETS]]
    if not len(of_targets):
        return np.arange(KNOTS, dtype=np.float64)
    knots = np.r_[values[present].min(), np.quantile(of_targets, _QUANTILES), values[present].max()]
    apart: Floats = knots + 1e-3 * (np.arange(KNOTS) - KNOTS + 1)  # where values tie
    return apart
