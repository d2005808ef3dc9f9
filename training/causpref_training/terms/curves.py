"""Fitting every term's curves, and the weights of NeuMF's parts beside them, by a softmax over each visit."""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from causpref.arrays import Floats, Mask
from causpref.scoring.terms.curves import LENGTHS, gains_by_length
from causpref_training.engine.loop import Schedule, cosine, optimise
from causpref_training.engine.run import Run, to_numpy
from causpref_training.terms.examples import NEUMF_PARTS, WANTED, Examples

KNOTS = 8
_CELLS = 36  # from knot to knot: the fit looks a curve up in a table, by one byte
_QUANTILES = (0.03, 0.2, 0.4, 0.6, 0.8, 0.97)  # of the wanted items' signal: the inner knots
_STEPS = 400
_PASSES = 24
_BATCH = 128
_RATE = 0.05
_SMOOTH, _STEADY, _SMALL = 2.0, 2.0, 0.5  # priors on bends, gains and slopes, each in visits' worth
_WITHOUT_BIAS = 0.3  # the share of visits fitted without the item bias, where there is a trend


@dataclass(frozen=True)
class Signals:
    """What the fit knows of the signals, the terms' side by side."""

    slopes: Floats  # to start from
    shared: Mask  # the same for every user, so part of the baseline
    rising: Mask  # more never scores less


class CurveModel(nn.Module):
    """score = sharpness(n) × (item bias + trend + Σ gain(n) × part), after a history of n events.

    The sharpness orders nothing and is not served. It lets trend count for less with a regular, as against
    the rest, while trend stays the same for every user.
    """

    def __init__(self, examples: Examples, signals: Signals, run: Run) -> None:
        super().__init__()
        self.knots = np.array([_knots(examples, n) for n in range(len(signals.slopes))])
        self.widths = run.tensor(np.diff(self.knots))
        self.shared = run.tensor(signals.shared)
        self.rising = run.tensor(signals.rising)
        spread = (self.knots[:, -2] - self.knots[:, 1]).clip(0.5)
        self.unit = run.tensor(2 / spread[:, None])
        self.slope = nn.Parameter(run.tensor(0.5 * signals.slopes[:, None]) / self.unit)
        self.bends = nn.Parameter(torch.zeros(len(spread), KNOTS - 1))
        self.level = nn.Parameter(torch.zeros(len(spread), 1))
        self.log_gains = nn.Parameter(torch.zeros(len(spread), len(LENGTHS)))
        self.part_gains = nn.Parameter(torch.full((len(NEUMF_PARTS), 1), 0.5))
        self.part_moves = nn.Parameter(torch.zeros(len(NEUMF_PARTS) - 1, len(LENGTHS)))
        self.log_sharpness = nn.Parameter(torch.zeros(len(LENGTHS) - 1))
        self.on, self.parts_on = (
            run.tensor(np.ones((count, 1))) for count in (len(spread), len(NEUMF_PARTS))
        )
        self.to(run.device)

    def heights(self) -> Tensor:
        slopes = (self.slope + self.bends) * self.unit
        slopes = torch.where(self.rising[:, None], softplus(slopes, 20), slopes)
        heights = pad((slopes * self.widths).cumsum(1), (1, 0))
        return (heights - heights[:, KNOTS // 2, None] + self.level) * self.on

    def gains(self) -> tuple[Tensor, Tensor]:
        """Of NeuMF's parts and of the signals, each [.., LENGTHS]."""
        moves = pad(self.part_moves, (0, 0, 1, 0))  # the item bias is the same for every user
        parts = softplus(self.part_gains + moves, 10) * self.parts_on
        return parts, (self.log_gains * ~self.shared[:, None]).exp()

    def penalty(self) -> Tensor:
        rough = self.bends.diff(dim=1).square().sum() + 0.1 * self.bends.square().sum()
        moves = torch.cat([self.log_gains, self.part_moves, pad(self.log_sharpness, (1, 0))[None]])
        return (
            _SMOOTH * rough
            + _STEADY * (moves.diff(dim=1).square().sum() + 0.3 * moves.square().sum())
            + _SMALL * (self.slope.square().sum() + 0.1 * self.level.square().sum())
        )


class VisitLoss(nn.Module):
    def __init__(self, model: CurveModel, examples: Examples, run: Run) -> None:
        super().__init__()
        self.model = model
        places = np.arange(KNOTS) * _CELLS
        # [signals, visits, items]
        cells = np.empty((len(model.knots), *examples.log_weights.shape), np.uint8)
        for n, knots in enumerate(model.knots):
            cells[n] = np.fmin(np.interp(examples.signals[:, :, n], knots, places).round(), places[-1] + 1)
        self.cells = torch.from_numpy(cells).to(run.device)
        every = np.arange(places[-1] + 2)  # the last is for a signal that is missing
        self.from_knots = run.tensor(
            np.array([np.interp(every, places, own, right=0) for own in np.eye(KNOTS)])
        )
        self.parts = run.tensor(examples.parts)
        self.log_weights = run.tensor(examples.log_weights)
        self.by_length = run.tensor(
            gains_by_length(np.eye(len(LENGTHS))).take(examples.lengths, 0, mode="clip")
        )
        hits = np.exp(examples.log_weights[:, :WANTED])
        self.hits = run.tensor(hits / hits.sum(1, keepdims=True))

    def to_fit(self, count: int, run: Run) -> Self:
        """The first visits, some without the item bias: in a new city live counts must do alone."""
        part = copy.copy(self)
        part.hits = self.hits[:count]
        if self.model.shared.any():
            part.parts = self.parts[:count].clone()
            part.parts[:, :, 0] *= run.tensor(run.rng().random((count, 1)) >= _WITHOUT_BIAS)
        return part

    def forward(self, visits: Tensor) -> Tensor:
        return self.by_visit(visits).mean() + self.model.penalty() / len(self.hits)

    @torch.no_grad()
    def losses(self, start: int) -> Floats:
        visits = torch.arange(start, len(self.hits), device=self.hits.device)
        return to_numpy(torch.cat([self.by_visit(part) for part in torch.split(visits, 256)]))

    def scores(self, visits: Tensor) -> Tensor:
        model = self.model
        by_length = self.by_length[visits]
        cells = self.cells.index_select(1, visits)
        part_gains, gains = model.gains()
        heights = (model.heights() @ self.from_knots).gather(1, cells.flatten(1).long()).view(cells.shape)
        curves = (heights * (gains @ by_length.T)[:, :, None]).sum(0)
        total = curves + (self.parts[visits] @ (by_length @ part_gains.T)[:, :, None])[:, :, 0]
        return total * (by_length @ pad(model.log_sharpness, (1, 0)).exp())[:, None]

    def by_visit(self, visits: Tensor) -> Tensor:
        scores = self.scores(visits)
        negatives = (scores + self.log_weights[visits])[:, WANTED:].logsumexp(1, keepdim=True)
        return (softplus(negatives - scores[:, :WANTED]) * self.hits[visits]).sum(1)


def fit_curves(loss: VisitLoss, count: int, run: Run, share: float = 1.0) -> None:
    """To the first visits. Going on from a fitted model takes only a `share` of the steps and the rate."""
    steps = np.clip(_PASSES * count / _BATCH, _STEPS / 2, _STEPS)
    schedule = Schedule(1, int(steps * share), _BATCH, _RATE * share, decay=cosine)
    optimise(loss.to_fit(count, run), count, schedule, run)


def _knots(examples: Examples, signal: int) -> Floats:
    """Quantiles of the wanted items' signal, between the ends of everything seen."""
    values = examples.signals[:, :, signal]
    present = np.isfinite(examples.log_weights) & ~np.isnan(values)
    wanted = values[:, :WANTED][present[:, :WANTED]]
    if not len(wanted):
        return np.arange(KNOTS, dtype=np.float64)
    inner = np.quantile(wanted, _QUANTILES)
    ends = np.r_[values[present].min(), inner, values[present].max()]
    knots: Floats = ends + 1e-3 * (np.arange(KNOTS) - KNOTS + 1)  # apart, where values tie
    return knots
