"""What every term is given, and what it must answer. One user is a batch of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from causpref.arrays import Floats, Rows
from causpref.compiled import Singles, WrittenSingles2, kernel
from causpref.data.columns import Value
from causpref.data.history import History
from causpref.query import Query
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment


@dataclass(slots=True)
class Users:
    """Those who ask one query, all from one environment."""

    query: Query
    features: Mapping[str, Value] | pl.DataFrame  # cleaned: one user's, or a row for each
    environment: int | None
    histories: Sequence[History]  # one for each user

    def __len__(self) -> int:
        return len(self.histories)


class CausalPath(NamedTuple):
    """A parent, and the item feature that it acts through, if any."""

    kind: ParentKind
    feature: str
    via: str | None


class Attribution(NamedTuple):
    paths: tuple[CausalPath, ...]
    shares: Floats  # [users, items, paths]
    # For a `via` that is no column: its value, if any, for the first user's item at a place.
    measured: Mapping[str, Callable[[int], Value]] = {}


class Feedback(NamedTuple):
    """A positive event of anyone's."""

    user_id: str
    item_id: str
    timestamp: float
    weight: float


def listed_rows(rows: Rows | slice) -> Rows:
    """[users, items], or [1, items] if they are the same for every user."""
    rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    return rows if rows.ndim == 2 else rows[None]


@kernel
def add_scaled(total: WrittenSingles2, user: int, values: Singles, factor: float) -> None:
    for n in range(len(values)):
        total[user, n] += np.float32(factor) * values[n]


def diagonal(values: Floats) -> Floats:
    """For `events`, where each item owes all to one event. It is `np.diag` at a third of the cost."""
    shares = np.zeros((len(values), len(values)))
    shares.ravel()[:: len(values) + 1] = values
    return shares


class TermScores(ABC):
    """One term of some users' scores. For any item, baseline + the attribution's shares = value."""

    slack = 0.0  # how far what `add_rough` has added may be from the exact values
    _valued: tuple[Rows | slice, Floats] | None = None

    def __init__(self, users: int) -> None:
        self._users = users

    @abstractmethod
    def add(self, total: Floats, rows: Rows) -> None:
        """Add the values of rows [users or 1, items] to totals [users, items]. Row -1 may get anything."""

    def add_rough(self, total: Floats, rows: slice) -> None:
        """For a scan: the same, to single-precision totals."""
        total += self.values(rows)

    def values(self, rows: Rows | slice) -> Floats:
        """[users, items], not to be changed. Rows [items], or a slice, are the same for every user."""
        if self._valued is None or self._valued[0] is not rows:
            listed = listed_rows(rows)
            self._valued = rows, np.zeros((self._users, listed.shape[1]))
            self.add(self._valued[1], listed)
        return self._valued[1]

    @abstractmethod
    def candidates(self, depth: int, segment: Segment) -> Candidates:
        """Of a segment: the items that this term puts first, and the most that it gives any other."""

    def attribution(self, rows: Rows) -> Attribution | None:
        """What is owed to the users, by path; None if it is all baseline."""
        return None

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        """What a user of whom nothing is known would get [users, items], by its name in `baseline_parts`."""
        return {}

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats] | None:
        """For the first user: the rows of their events of this kind, and each one's share [items, events]."""
        return None


class ScreeningScores(TermScores):
    """A term with many candidates, which it can screen cheaply together with NeuMF's inner product."""

    @abstractmethod
    def candidates_with(
        self, queries: Floats, ceiling: Floats, depth: int, segment: Segment, others: int
    ) -> Candidates:
        """The best by both, given NeuMF's `queries` and `ceiling`. The result's ceiling bounds their sum.

        Each of the `others`, the terms beside these two, may reorder the items, so more are kept for each.
        """


class Term(ABC):
    """A fitted term, over one view of the catalogue. It never changes."""

    @abstractmethod
    def over(self, catalogue: Catalogue) -> "Term":
        """This term after a change to the catalogue."""

    def with_events(self, events: Sequence[Feedback]) -> "Term":
        """This term after further feedback."""
        return self

    def without_events(self) -> "Term":
        return self

    def prepare(self, segments: Sequence[Segment]) -> None:  # noqa: B027
        """Work out now what a search of these segments needs, so that no request pays."""

    @abstractmethod
    def scores(self, users: Users) -> TermScores | None:
        """None if it adds nothing for these users."""
