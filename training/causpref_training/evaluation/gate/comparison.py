"""One model's NDCG beside a rival's, on the same users."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from causpref.arrays import Floats
from causpref_training.backtest.intervals import margin

MIN_USERS = 30  # with fewer, a difference is mostly noise
TOLERANCE = 0.02  # with enough users any loss is significant; one this small, as a share, is not "clear"

Validation = Mapping[str, Any]  # a version's stored `metrics["validation"]`


@dataclass(frozen=True)
class PairedComparison:
    other: str
    ours: float
    theirs: float
    margin: float  # of the difference, at 95%
    tolerance: float = TOLERANCE

    @classmethod
    def of(cls, other: str, ours: Floats, theirs: Floats, tolerance: float = TOLERANCE) -> "PairedComparison":
        return cls(other, float(ours.mean()), float(theirs.mean()), margin(ours - theirs), tolerance)

    @classmethod
    def stored(cls, validation: Validation) -> "PairedComparison":
        """From the keys that every release has stored."""
        other = "recent popularity" if "by_time" in validation else "popularity"
        return cls(other, validation["ndcg"], validation["popularity_ndcg"], validation["margin"])

    @property
    def lift(self) -> float:
        return self.ours - self.theirs

    @property
    def clearly_better(self) -> bool:
        return self.lift > self.margin

    @property
    def clearly_worse(self) -> bool:
        return -self.lift > max(self.margin, self.tolerance * self.theirs)

    def __str__(self) -> str:
        verdict = "better" if self.clearly_better else "not clearly worse"
        verdict = "clearly worse" if self.clearly_worse else verdict
        return f"{verdict} than {self.other} ({self.ours:.4f} against {self.theirs:.4f} ± {self.margin:.4f})"
