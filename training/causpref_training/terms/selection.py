"""Which terms earn their place on visits that they were not fitted to, and their curves as served."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from causpref.arrays import Floats, Mask, prefixed
from causpref.data.schema import TermSpec
from causpref.explain.graph import Edge
from causpref.scoring.terms.kinds import TERMS
from causpref_training.backtest.intervals import standard_error
from causpref_training.engine.run import Run, to_numpy
from causpref_training.terms.curves import CurveModel, Signals, VisitLoss, fit_curves
from causpref_training.terms.examples import NEUMF_PARTS, WANTED, Examples

_NAMES = {"visited": "distance from places chosen before", "repeat": "repeats", "basket": "baskets"}
_CLEAR = {True: 2.5, False: 1.0}  # standard errors that a gain must exceed, by whether it makes an edge
_BEYOND = 8.0  # how far a count's curve goes on past the largest that was seen, in log units
_RESAMPLES = 200


@dataclass(frozen=True)
class FittedCurves:
    owners: list[str]  # the name of each signal's term
    knots: Floats  # [signals, knots]
    heights: Floats
    gains: Floats  # [signals, lengths]
    part_gains: Floats  # [NEUMF_PARTS, lengths]
    edges: list[Edge]
    notes: list[str]

    @property
    def kept(self) -> set[str]:
        return {self.owners[n] for n in np.flatnonzero(self.heights.any(1) & self.gains.any(1))}

    def weights(self, specs: Sequence[TermSpec]) -> dict[str, Floats]:
        weights = {"neumf.bias_gain": self.part_gains[0, :1], "neumf.gains": self.part_gains[1:]}
        for spec in specs:
            own = self._of(spec.name)
            curves = {"knots": self.knots[own], "heights": self.heights[own], "gains": self.gains[own]}
            weights |= prefixed(f"terms.{spec.name}", curves)
        return weights

    def as_baseline(self, group: str, figures: dict[str, Any]) -> "FittedCurves":
        """Serving this group of `validate` the baseline that beat it. Baskets stay, as it sent none."""
        knots, heights, gains, part_gains = (
            a.copy() for a in (self.knots, self.heights, self.gains, self.part_gains)
        )
        trend = self._of("trend")
        repeat = self._of("repeat")
        if (figures["most_rebought_ndcg"] or 0) > figures["recent_popularity_ndcg"]:
            heights[repeat] = 0  # items not yet chosen keep their order, as most requests ask only for those
            straight = {np.flatnonzero(repeat)[0]: 200.0}
        else:
            lengths = slice(1) if group == "newcomers" else slice(1, None)
            gains[~trend & ~self._of("basket"), lengths] = part_gains[1:, lengths] = 0
            part_gains[0] = heights[trend] = 0
            straight = {np.flatnonzero(trend)[figures["time_scale"]]: 1.0}
        for signal, slope in straight.items():
            knots[signal] = np.linspace(-2, 20, knots.shape[1])
            heights[signal] = slope * (knots[signal] + 2)
            gains[signal] = 1
        edges = self.edges if gains[~trend & ~self._of("basket") & ~repeat].any() else []
        return replace(self, knots=knots, heights=heights, gains=gains, part_gains=part_gains, edges=edges)

    def _of(self, name: str) -> Mask:
        own: Mask = np.array(self.owners) == name
        return own


def select(
    examples: Examples, specs: Sequence[TermSpec], checked: float, run: Run
) -> tuple[FittedCurves, FittedCurves]:
    """The curves as fitted without the last visits, which `checked` them, and as fitted to all."""
    owners = _owners(specs)
    slopes = np.array([slope for spec in specs for slope in TERMS[spec.kind].SLOPES.values()])
    shared = np.array(owners) == "trend"
    signals = Signals(slopes, shared, rising=slopes > 0)
    cut = int(len(examples) * (1 - checked))
    model = CurveModel(examples, signals, run)
    loss = VisitLoss(model, examples, run)
    support = {}
    dropped = []
    fit_curves(loss, cut, run.stage("fitting", 0, 0.5))

    losses = cache(loss.losses)  # of the model as it stands, from some visit on

    def gains_from(switches: torch.Tensor, own: Mask, start: int) -> Floats:
        """How much likelier the items of each visit from `start` on are with a part than without."""
        before = losses(start)
        switches[run.tensor(own)] = 0
        gains = loss.losses(start) - before
        switches[run.tensor(own)] = 1
        return gains

    def switch_off(switches: torch.Tensor, own: Mask) -> None:
        switches[run.tensor(own)] = 0
        losses.cache_clear()

    for spec in reversed(specs):
        own = np.array(owners) == spec.name
        is_real = spec.kind != "match" or model.heights()[run.tensor(own)].min() > 0
        # An edge is one curve, too few numbers to overfit, so all visits test it.
        is_edge = bool(spec.user_columns)
        gains = gains_from(model.on, own, 0 if is_edge else cut)
        if is_real and gains.mean() > _CLEAR[is_edge] * standard_error(gains):
            support[spec.name] = float((run.rng().choice(gains, (_RESAMPLES, len(gains))).mean(1) > 0).mean())
        else:
            switch_off(model.on, own)
    for n, part in enumerate(NEUMF_PARTS[1:], 1):
        own = np.arange(len(NEUMF_PARTS)) == n
        gains = gains_from(model.parts_on, own, cut)
        if not gains.mean() >= -2 * standard_error(gains):
            switch_off(model.parts_on, own)
            dropped.append(f"NeuMF's {part} part")
    fit_curves(loss, cut, run.stage("without what was dropped", 0.5, 0.6), share=0.2)
    first = _export(model, examples, specs, signals)
    fit_curves(loss, len(examples), run.stage("refitting", 0.6, 1), share=0.6)
    last = _export(model, examples, specs, signals)
    names = {
        on: [_NAMES.get(spec.name, spec.name) for spec in specs if (spec.name in support) == on]
        for on in (True, False)
    }
    verbs = {
        "Terms of the score, kept by validation": names[True],
        "Switched off, as they did not help": names[False] + dropped,
    }
    edges = [
        _edge(spec, support[spec.name], last, examples)
        for spec in specs
        if spec.user_columns and spec.name in support
    ]
    return first, replace(
        last, edges=edges, notes=[f"{verb}: {'; '.join(which)}." for verb, which in verbs.items() if which]
    )


def _owners(specs: Sequence[TermSpec]) -> list[str]:
    return [spec.name for spec in specs for _ in TERMS[spec.kind].SLOPES]


@torch.no_grad()
def _export(
    model: CurveModel, examples: Examples, specs: Sequence[TermSpec], signals: Signals
) -> FittedCurves:
    """Centred, so that a contribution is the logarithm of a lift, and with counts that go on rising."""
    knots = model.knots
    heights = to_numpy(model.heights()).astype(np.float64)
    weights = np.exp(examples.log_weights)
    kinds = [(TERMS[spec.kind], name) for spec in specs for name in TERMS[spec.kind].SLOPES]  # by signal
    for n in np.flatnonzero(heights.any(1)):
        values = np.interp(examples.signals[:, :, n], knots[n], heights[n])
        known = ~np.isnan(values)
        if signals.shared[n]:
            heights[n] -= np.average(np.nan_to_num(values[:, :WANTED]), weights=weights[:, :WANTED])
        elif kinds[n][0].IS_DENSE and known.any() and (known.all(1) == known.any(1)).all():
            heights[n] -= np.log(np.average(np.exp(values[known]), weights=weights[known]))
    counts = np.array([name in kind.COUNTS for kind, name in kinds])
    onward = _BEYOND * (counts & heights.any(1)) / max(counts.sum(), 1)
    knots = np.c_[knots, knots[:, -1] + _BEYOND]
    heights = np.c_[heights, heights[:, -1] + onward]
    part_gains, gains = map(to_numpy, model.gains())
    return FittedCurves(_owners(specs), knots, heights, gains, part_gains, [], [])


def _edge(spec: TermSpec, support: float, curves: FittedCurves, examples: Examples) -> Edge:
    """Its strength is the standard deviation of its part in a newcomer's scores, over the items weighed."""
    n = curves.owners.index(spec.name)
    values = np.interp(examples.signals[:, :, n], curves.knots[n], curves.heights[n]) * curves.gains[n, 0]
    strength = float(np.nan_to_num(values)[np.isfinite(examples.log_weights)].std())
    source, target = (
        [spec.settings["node"]] * 2 if spec.kind == "distance" else (*spec.user_columns, *spec.item_columns)
    )
    relation: Any = spec.kind
    return Edge(
        source=f"user.{source}",
        target=f"item.{target}",
        strength=round(strength, 6),
        support=support,
        relation=relation,
    )
