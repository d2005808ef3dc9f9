"""What the time-gap evaluation found. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Any

from causpref.arrays import Floats
from causpref_training.backtest.intervals import Estimate

NEGLIGIBLE = 0.01  # of NDCG: many users make a far smaller difference significant


@dataclass(frozen=True)
class Curve:
    """One measure of one model."""

    by_gap: dict[int, Estimate]
    mean: Estimate  # over the gaps
    drop: Estimate | None  # the share lost from the first gap to the last

    @classmethod
    def of(cls, gaps: list[int], values: Floats) -> "Curve":
        """From values [gaps, users]."""
        by_gap = {gap: Estimate.mean(row) for gap, row in zip(gaps, values, strict=True)}
        return cls(by_gap, Estimate.mean(values.mean(0)), Estimate.drop(values[0], values[-1]))


@dataclass(frozen=True)
class ModelResult:
    name: str
    hit_rate: Curve
    ndcg: Curve
    training: list[dict[str, Any]]  # each seed's metrics, gate entropy among them; empty for a baseline


@dataclass(frozen=True)
class Contrast:
    """One model's NDCG less another's, user by user."""

    mean: Estimate  # over the gaps
    last_gap: Estimate
    reference: float  # the other model's own NDCG, over the gaps

    @classmethod
    def of(cls, ndcg: Floats, other: Floats) -> "Contrast":
        return cls(
            Estimate.mean((ndcg - other).mean(0)), Estimate.mean(ndcg[-1] - other[-1]), float(other.mean())
        )


@dataclass(frozen=True)
class TimeGapReport:
    """Plain values throughout: `dataclasses.asdict` gives JSON."""

    k: int
    gaps: list[int]
    seeds: list[int]
    users: int  # how many were asked about
    items: int
    excludes_seen: bool
    models: list[ModelResult]
    capacity: Contrast | None  # K units with α = 0 against one unit, if both were run
    causal_term: Contrast | None  # the full model against α = 0, likewise

    @property
    def verdict(self) -> str | None:
        """Whether the causal term helps, in a sentence."""
        if self.causal_term is None:
            return None
        gain = self.causal_term.mean
        reference = self.causal_term.reference
        if gain.sign == 0:
            finding = "makes no measurable difference"
        elif abs(gain.value) < NEGLIGIBLE * reference:
            finding = f"makes a negligible difference, under {NEGLIGIBLE:.0%}"
        else:
            finding = "helps" if gain.value > 0 else "hurts"
        return (
            f"The causal term {finding}: it changes NDCG@{self.k}, averaged over the gaps, "
            f"from {reference:.4f} by {gain.value:+.4f} "
            f"(95% interval {gain.low:+.4f} to {gain.high:+.4f}, over users but not seeds)."
        )
