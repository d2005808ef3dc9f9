"""What every term is given, and what it must answer. One user is a batch of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from causpref.arrays import Floats, Rows
from causpref.data.columns import Value
from causpref.data.history import History
from causpref.query import Query
from causpref.responses import ParentKind
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates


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
    measured: Mapping[
        str, Callable[[], Floats]
    ] = {}  # for a `via` that is no column: the first user's values


class Feedback(NamedTuple):
    """A positive event of anyone's."""

    user_id: str
    item_id: str
    timestamp: float
    weight: float


class TermScores(ABC):
    """One term of some users' scores. For any item, baseline + the attribution's shares = value."""

    slack = 0.0  # how far the values of a slice, which only a scan asks for, may be from the exact ones

    @abstractmethod
    def values(self, rows: Rows | slice) -> Floats:
        """[users, items] for rows [users, items]. Rows [items], or a slice, are the same for every user."""

    @abstractmethod
    def candidates(self, depth: int) -> Candidates:
        """About `depth` items that this term puts first, and the most that it gives any other."""

    @abstractmethod
    def attribution(self, rows: Rows) -> Attribution:
        """What is owed to the users, by path."""

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        """What a user of whom nothing is known would get [users, items], by its name in `baseline_parts`."""
        return {}

    def events(self, kind: ParentKind, rows: Rows) -> tuple[Rows, Floats] | None:
        """For the first user: the rows of their events of this kind, and each one's share [items, events]."""
        return None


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

    @abstractmethod
    def scores(self, users: Users) -> TermScores | None:
        """None if it adds nothing for these users."""
