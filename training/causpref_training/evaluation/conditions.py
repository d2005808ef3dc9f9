"""What to test under: a shift, and how new the test's users and items are. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causpref.errors import DataError, suggestion

TIME_GAP = "time-gap"
REPLAY = "replay"
LEAVE_ONE_OUT = "leave-one-out"
PROTOCOLS = (REPLAY, LEAVE_ONE_OUT, TIME_GAP)  # each has its own split and models, and runs alone
SHIFTS = ("none", "user-feature", "item-feature", "user-degree", "item-degree", "region", "time", "sweep")
SPLITS = ("inductive", "transductive", "mixed", "all-new")
SWEEP_POINTS = 4


@dataclass(frozen=True)
class ShiftCondition:
    shift: str
    split: str = "inductive"
    ratio: float = 0.8  # the first group's share of training, and the second's of the test
    region: str | None = None  # COLUMN, or COLUMN=VALUE
    strength: float = 1.0  # in a sweep: 0 trains on the test's mixture, 1 on its opposite

    @property
    def training_share(self) -> float:
        """Of the first cluster, under a feature shift."""
        return 1 - self.ratio + self.strength * (2 * self.ratio - 1)

    @property
    def mixture(self) -> str:
        return f"{10 * self.training_share:.2g}:{10 - 10 * self.training_share:.2g}"

    @property
    def name(self) -> str:
        name = self.shift if self.split == "inductive" else f"{self.shift}:{self.split}"
        return f"{name} {self.mixture}" if self.shift == "sweep" else name

    @property
    def unshifted(self) -> "ShiftCondition":
        """What this condition's drop is measured from."""
        return replace(self, strength=0.0) if self.shift == "sweep" else ShiftCondition("none", self.split)


def parse_conditions(
    names: Sequence[str], ratio: float = 0.8, region: str | None = None
) -> list[ShiftCondition]:
    """From names such as `item-degree:transductive`. The first one's unshifted twin is put before them."""
    if not 0.5 < ratio < 1:
        raise DataError(f"--ratio is {ratio:g}. Give a share above 0.5 and below 1, such as 0.8 for 8:2.")
    conditions = [condition for name in names for condition in _parse(name, ratio, region)]
    if not conditions:
        raise DataError(f"--shift names no shift. Use one of: {', '.join((*SHIFTS, *PROTOCOLS))}.")
    if region is not None and not any(condition.shift == "region" for condition in conditions):
        raise DataError("--region has no effect without --shift region. Add that, or leave --region out.")
    return list(dict.fromkeys([conditions[0].unshifted, *conditions]))


def _parse(name: str, ratio: float, region: str | None) -> list[ShiftCondition]:
    shift, _, split = name.partition(":")
    split = split or "inductive"
    if shift in PROTOCOLS:
        raise DataError(f"{shift} has its own models and split. Run it alone, as --shift {shift}.")
    if shift not in SHIFTS:
        raise DataError(f"There is no shift {shift!r}. {suggestion(shift, [*SHIFTS, *PROTOCOLS])}")
    if split not in SPLITS:
        raise DataError(f"There is no split {split!r}. {suggestion(split, SPLITS)}")
    if shift == "region" and not region:
        raise DataError("--shift region needs a column to split by. Add --region COLUMN.")
    if shift == "sweep":
        return [
            ShiftCondition(shift, split, ratio, strength=s) for s in np.linspace(0, 1, SWEEP_POINTS).tolist()
        ]
    if shift in ("none", "time"):
        return [ShiftCondition(shift, split)]
    return [
        ShiftCondition(shift, split, region=region)
        if shift == "region"
        else ShiftCondition(shift, split, ratio)
    ]
