"""Which terms earn their place, and their curves as served."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from causpref.arrays import Floats, Mask, prefixed
from causpref.data.schema import TermSpec
from causpref.explain.graph import Edge
from causpref.scoring.terms.kinds import term_class
from causpref.scoring.terms.neumf import NEUMF_PARTS
from causpref.scoring.terms.situations import LENGTHS, MID_VISIT
from causpref_training.backtest.comparison import clearly_positive
from causpref_training.engine.run import Run, to_numpy
from causpref_training.terms.curves import CurveModel, QuestionLoss, Signal, fit_curves, signals_of
from causpref_training.terms.examples import TARGETS, Examples

_EDGE_TESTS = 4  # widens the interval of a term with an edge, which is a claim about causes
_LEAST_CARRIED_OVER = 0.25  # of a term's gain, to the questions that it was not fitted to
_BEYOND = 8.0  # how far a count's curve goes on past the largest that was seen, in log units
_RESAMPLES = 200
_DECIMALS = 2  # of a height, so that a stretch that is nearly flat is flat, and costs a request nothing


@dataclass(frozen=True)
class FittedCurves:
    signals: list[Signal]
    knots: Floats  # [signals, knots]
    heights: Floats  # [signals, knots]
    gains: Floats  # [signals, situations]
    part_gains: Floats  # [NEUMF_PARTS, situations]

    def weights(self, specs: Sequence[TermSpec]) -> dict[str, Floats]:
        """As a checkpoint holds them: for NeuMF, and for those of these terms that have curves."""
        weights = {"neumf.bias_gain": self.part_gains[0, :1], "neumf.gains": self.part_gains[1:]}
        for spec in specs:
            if (its := _signals_named(self.signals, spec)).any():
                curves = {"knots": self.knots[its], "heights": self.heights[its], "gains": self.gains[its]}
                weights |= prefixed(f"terms.{spec.name}", curves)
        return weights


class Selected(NamedTuple):
    kept: list[TermSpec]
    sequence_helps: bool  # whether there is a sequence model, and it adds to the rest
    edges: list[Edge]
    before_check: FittedCurves  # fitted without the questions that checked the terms
    final: FittedCurves  # fitted to all


def select(
    examples: Examples, specs: Sequence[TermSpec], first_checked: int, as_if_new: float, run: Run
) -> Selected:
    """Fit to the questions before `first_checked`, drop the terms that do not help, and fit to all.

    A term must help clearly over all the questions, and still help on those that it was not fitted to.
    Those alone are too few to show a gain of several percent clearly.
    """
    signals = signals_of(specs)
    model = CurveModel(examples, signals, run)
    loss = QuestionLoss(model, examples, as_if_new, run)
    fit_curves(loss, first_checked, run.stage("fitting", 0, 0.5))

    kept: list[TermSpec] = []
    support = {}
    for spec in reversed(specs):
        has_edge = term_class(spec.kind).edge(spec) is not None
        switches = run.tensor(_signals_named(signals, spec))
        gains = loss.gains_from(model.signals_on, switches)
        is_clear = clearly_positive(gains, examples.users, tests=_EDGE_TESTS if has_edge else 1)
        if is_clear and gains[first_checked:].mean() > _LEAST_CARRIED_OVER * gains.mean():
            kept.insert(0, spec)
            if has_edge:
                resampled = run.rng().choice(gains, (_RESAMPLES, len(gains))).mean(1)
                support[spec.name] = float((resampled > 0).mean())
        else:
            model.signals_on[switches] = 0
    # NeuMF's other parts are not tested, however small their gains, because new items have little else.
    gains = loss.gains_from(model.parts_on, run.tensor(np.array(NEUMF_PARTS) == "sequence"))
    sequence_helps = clearly_positive(gains[first_checked:], examples.users[first_checked:])

    if 0 < len(kept) < len(specs):
        fit_curves(loss, first_checked, run.stage("without what was dropped", 0.5, 0.6), effort=0.3)
    before_check = _export(model, examples, signals)
    if kept:
        fit_curves(loss, len(examples), run.stage("refitting", 0.6, 1), effort=0.6)
    final = _export(model, examples, signals)
    edges = [_edge(spec, support[spec.name], final, examples) for spec in kept if spec.name in support]
    return Selected(kept, sequence_helps, edges, before_check, final)


def _signals_named(signals: Sequence[Signal], spec: TermSpec) -> Mask:
    return np.array([signal.spec.name == spec.name for signal in signals])


@torch.no_grad()
def _export(model: CurveModel, examples: Examples, signals: list[Signal]) -> FittedCurves:
    """Centred, so that a contribution is the logarithm of a lift, and with counts that go on rising."""
    knots = model.knots
    heights = to_numpy(model.heights()).astype(np.float64)
    weights = np.exp(examples.log_weights)
    for n, signal in enumerate(signals):
        if not heights[n].any() or not (signal.term.IS_SHARED or signal.term.IS_DENSE):
            continue
        values = np.interp(examples.signals[:, :, n], knots[n], heights[n])
        known = ~np.isnan(values)
        if signal.term.IS_SHARED:
            heights[n] -= np.average(np.nan_to_num(values[:, :TARGETS]), weights=weights[:, :TARGETS])
        elif known.any() and (known.all(1) == known.any(1)).all():
            heights[n] -= np.log(np.average(np.exp(values[known]), weights=weights[known]))
    heights = heights.round(_DECIMALS)
    is_count = np.array([signal.name in signal.term.COUNTS for signal in signals])
    further_rise = _BEYOND * (is_count & heights.any(1)) / max(is_count.sum(), 1)
    knots = np.c_[knots, knots[:, -1] + _BEYOND]
    heights = np.c_[heights, heights[:, -1] + further_rise]
    part_gains, gains = (_for_every_situation(to_numpy(fitted), examples) for fitted in model.gains())
    return FittedCurves(signals, knots, heights, gains, part_gains)


def _for_every_situation(gains: Floats, examples: Examples) -> Floats:
    """Without timestamps every history is of the present visit, so those gains serve for the rest too."""
    situations = examples.situations
    if not ((situations > 0) & (situations < MID_VISIT)).any():
        gains[:, 1 : len(LENGTHS)] = gains[:, len(LENGTHS) + 1 : 2 * len(LENGTHS)]
    return gains


def _edge(spec: TermSpec, support: float, curves: FittedCurves, examples: Examples) -> Edge:
    """Its strength is the standard deviation of its part in a newcomer's scores, over the items weighed."""
    values = np.zeros(examples.log_weights.shape)
    for n in np.flatnonzero(_signals_named(curves.signals, spec)):
        heights = np.interp(examples.signals[:, :, n], curves.knots[n], curves.heights[n])
        values += np.nan_to_num(heights) * curves.gains[n, 0]
    strength = float(values[np.isfinite(examples.log_weights)].std())
    edge = term_class(spec.kind).edge(spec)
    assert edge is not None
    return Edge(
        source=edge.source,
        target=edge.target,
        relation=edge.relation,
        strength=round(strength, 6),
        support=support,
    )
