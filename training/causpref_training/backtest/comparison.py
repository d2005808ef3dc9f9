"""The one paired test, and with it the one meaning of "clearly"."""

from dataclasses import dataclass

from causpref.arrays import Floats, Rows
from causpref_training.backtest.intervals import margin

LEAST_USERS = 30  # with fewer, a difference is mostly noise
TOLERANCE = 0.02  # with enough users any loss is significant; one this small, as a share, is not clear


def clearly_positive(gains: Floats, users: Rows | None = None, *, tests: int = 1) -> bool:
    """Whether the 95% interval of the mean gain lies above zero.

    `users` says whose each gain is, where one user has several. `tests` is the number of chances that luck
    has had, such as the number of columns tried, and widens the interval to match.
    """
    count = len(gains) if users is None else len(set(users.tolist()))
    return bool(count > 1 and gains.mean() > margin(gains, users, tests=tests))


@dataclass(frozen=True)
class PairedComparison:
    """One model's mean figure beside a rival's, on the same questions."""

    rival: str
    ours: float
    theirs: float
    margin: float  # of the difference, at 95%
    tolerance: float = TOLERANCE

    @classmethod
    def of(
        cls,
        rival: str,
        ours: Floats,
        theirs: Floats,
        users: Rows | None = None,
        *,
        tests: int = 1,
        tolerance: float = TOLERANCE,
    ) -> "PairedComparison":
        """`users` and `tests` are as in `clearly_positive`."""
        half_width = margin(ours - theirs, users, tests=tests)
        return cls(rival, float(ours.mean()), float(theirs.mean()), half_width, tolerance)

    @property
    def difference(self) -> float:
        return self.ours - self.theirs

    @property
    def clearly_better(self) -> bool:
        return self.difference > self.margin

    @property
    def clearly_worse(self) -> bool:
        return -self.difference > max(self.margin, self.tolerance * self.theirs)

    def __str__(self) -> str:
        if self.clearly_worse:
            verdict = "clearly worse"
        elif self.clearly_better:
            verdict = "better"
        else:
            verdict = "not clearly worse"
        return f"{verdict} than {self.rival} ({self.ours:.4f} against {self.theirs:.4f} ± {self.margin:.4f})"
