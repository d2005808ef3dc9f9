"""What every term is given, and what it must answer. One user is a batch of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl

from causpref.arrays import Floats, Mask, Rows, Weights
from causpref.compiled import Doubles, Ints2, Singles, WrittenDoubles2, WrittenSingles2, kernel
from causpref.data.columns import Value
from causpref.data.history import History
from causpref.data.live_events import LiveEvents
from causpref.data.schema import Schema, TermSpec
from causpref.errors import CheckpointError
from causpref.query import Query
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.exploration import Uncertainty
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.situations import situation_of
from causpref.wording import ParentWording, RelationWording, ViaWording


@dataclass(slots=True)
class Users:
    """Those who ask one query, all from one environment."""

    query: Query
    features: Mapping[str, Value] | pl.DataFrame  # cleaned: one user's, or a row for each
    environment: int | None
    histories: Sequence[History]  # one for each user
    situations: list[int] = field(init=False)  # one for each user, as `situations.py` defines them
    memo: dict[object, Any] = field(init=False, default_factory=dict)  # what several terms would work out

    def __post_init__(self) -> None:
        self.situations = [situation_of(history, self.query) for history in self.histories]

    def __len__(self) -> int:
        return len(self.histories)


@dataclass(frozen=True)
class ParentType:
    """A kind of parent. Several terms may have the same one, and their contributions then add up."""

    kind: str
    wording: ParentWording
    # The `value` of the first user's parent. If this is None, that is the value of the feature that it names.
    value: Callable[[Users], Value] | None = lambda users: None
    names_events: bool = False  # whether the parent has `events`, which come from `TermScores.events`


BY_CHANCE = "by_chance"  # a tie between two items that too few users made for a reason to rest on it
FEATURE = ParentType("feature", {"subject": "Their {feature}"}, value=None)
HISTORY = ParentType(
    "history",
    {"subject": "Their history", "unit": "item"},
    value=lambda users: users.histories[0].length,
    names_events=True,
)
BASKET = ParentType(
    "basket",
    {
        "subject": "Their basket",
        "unit": "item",
        "raising": ": it has been chosen with {items}",
        "lowering": ": it is seldom chosen with {items}",
    },
    value=lambda users: len(set(users.query.basket)),
    names_events=True,
)


class CausalPath(NamedTuple):
    """A parent, and the item feature that it acts through, if any."""

    kind: str  # that of a ParentType
    feature: str
    via: str | None  # an item column, or one of the term's `VIAS`


# The value of a path's `via` for the first user's nth item, or None to leave the via out.
Measure = Callable[[int], Value]


class Attribution(NamedTuple):
    paths: tuple[CausalPath, ...]
    shares: Floats  # [users, items, paths]
    measures: Sequence[Measure | None] = ()  # none at all, or one for each path. A column needs none


class TermEdge(NamedTuple):
    source: str  # a node's id, such as "user.language"
    target: str
    relation: str


class Feedback(NamedTuple):
    """A liking or an impression of anyone's, in a backtest."""

    user_id: str
    item_id: str
    timestamp: float
    weight: float  # 0 for an impression
    slot: int = 0
    has_weight: bool = False  # whether the event gave a weight of its own, such as a label


def listed_rows(rows: Rows | slice) -> Rows:
    """[users, items], or [1, items] if they are the same for every user."""
    rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    return rows if rows.ndim == 2 else rows[None]


@kernel
def add_scaled(total: WrittenSingles2, user: int, values: Singles, factor: float) -> None:
    for n in range(len(values)):
        total[user, n] += np.float32(factor) * values[n]


@kernel
def add_gathered(total: WrittenDoubles2, rows: Ints2, values: Doubles, factor: float) -> None:
    for user in range(len(total)):
        user_rows = rows[user % len(rows)]
        for n in range(len(user_rows)):
            total[user, n] += factor * values[user_rows[n]]


def diagonal(values: Floats) -> Floats:
    """For `events`, where each item owes all to one event. It is `np.diag` at a third of the cost."""
    shares = np.zeros((len(values), len(values)))
    shares.ravel()[:: len(values) + 1] = values
    return shares


class TermScores(ABC):
    """One term of some users' scores. For any item, baseline + the attribution's shares = value."""

    error_bound = 0.0  # how far what `add_rough` has added may be from the exact values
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

    def unnamed(self, rows: Rows) -> dict[CausalPath, Mask]:
        """[users, items]: where a path has a share and yet its via is left out. A batch has no measures."""
        return {}

    def baseline(self, rows: Rows) -> dict[str, Floats]:
        """What a user of whom nothing is known would get [users, items], under the term's `KIND`."""
        return {}

    def is_rising(self, rows: Rows) -> Mask | None:
        """[items]: whether each is chosen clearly more than it used to be; None if the term cannot tell."""
        return None

    def events(self, kind: str, rows: Rows) -> tuple[Rows, Floats] | None:
        """For the first user's parent of this kind: its events' current rows, and shares [items, events].

        The shares of an item's events add up over all the terms, and the largest few are named.
        """
        return None

    def tie(self, rows: Rows, item: int, event_row: int) -> str | None:
        """For a reason: the via by which one of those events raises `rows[0, item]`, or `BY_CHANCE`."""
        return None


class ScreeningScores(TermScores):
    """A term with many candidates, which it can screen cheaply together with NeuMF's inner product."""

    @abstractmethod
    def candidates_with(
        self, queries: Floats, upper_bound: Floats, depth: int, segment: Segment, others: int
    ) -> Candidates:
        """The best by both, given NeuMF's `queries` and `upper_bound`. The result bounds the sum of both.

        Each of the `others`, the terms beside these two, may reorder the items, so more are kept for each.
        """


class Term(ABC):
    """A fitted term, over one view of the catalogue. It never changes.

    The class describes the term to everything else, once it has been given to `kinds.register_term`.
    """

    KIND: ClassVar[str]  # in a checkpoint, and also the `relation` of its edge
    TITLE: ClassVar[str]  # for notes and summaries, in lower case
    PARENTS: ClassVar[tuple[ParentType, ...]] = ()  # those that its attribution names
    VIAS: ClassVar[dict[str, ViaWording]] = {}  # those of its paths that are no item columns
    RELATION: ClassVar[RelationWording | None] = None  # None if it has no edge in the graph
    IS_SHARED: ClassVar[bool] = False  # whether it is the same for everyone, and so a part of the baseline
    IS_IMPLICIT: ClassVar[bool] = False  # whether every model has it, with or without training
    READS_BASKET: ClassVar[bool] = False

    # For training, which fits a curve to each signal. A curve that starts rising stays so.
    SLOPES: ClassVar[dict[str, float]] = {}  # by signal: the straight line that its curve starts as
    IS_DENSE: ClassVar[bool] = False  # whether a user who has a signal for one item has it for all
    NEVER_LOWERS: ClassVar[bool] = False  # whether its curves start at zero or above, as evidence should
    KNOWS_NEW_ITEMS: ClassVar[bool] = True  # false if it has nothing for an item that training never saw
    COUNTS: ClassVar[tuple[str, ...]] = ()  # the signals that can outgrow all that training saw

    spec: TermSpec

    # For a live term, which feedback moves. `live.LiveTerm` has all that one needs.
    since: float | None = None  # the time after which events count; None if the term is not live

    @classmethod
    @abstractmethod
    def open(cls, spec: TermSpec, schema: Schema, weights: Weights, catalogue: Catalogue) -> Self:
        """From a checkpoint. `weights` are the whole model's, and empty for a term that is only implicit."""

    @classmethod
    def is_stored_in(cls, weights: Weights) -> bool:
        """Whether a model has learned this term, although its schema does not list it."""
        return False

    @classmethod
    def title(cls, spec: TermSpec) -> str:
        """Its `TITLE`, with whatever tells it from other terms of its kind."""
        return cls.TITLE + spec.name.removeprefix(spec.kind)

    @classmethod
    def edge(cls, spec: TermSpec) -> TermEdge | None:
        """Its edge in the graph, if it has a `RELATION`: from its user column to its item column."""
        if cls.RELATION is None:
            return None
        return TermEdge(f"user.{spec.user_columns[0]}", f"item.{spec.item_columns[0]}", cls.KIND)

    @abstractmethod
    def scores(self, users: Users) -> TermScores | None:
        """None if it adds nothing for these users."""

    @abstractmethod
    def over(self, catalogue: Catalogue) -> Self:
        """This term after a change to the catalogue."""

    def prepare(self, segments: Sequence[Segment]) -> None:  # noqa: B027
        """Work out now what a search of these segments needs, so that no request pays."""

    def as_fallback(self, signal: str) -> Self:
        """The baseline that ranks by this one of its signals."""
        raise CheckpointError(f"The term {self.spec.name!r} cannot be served as a baseline. Train again.")

    @property
    def is_full(self) -> bool:
        """Whether it holds all the events that it can, so that older ones change nothing."""
        return True

    def with_events(self, events: LiveEvents) -> Self:
        """This term after further feedback."""
        return self

    def without_users(self, users: Rows) -> Self:
        """Without the feedback of those who have these `user_keys`."""
        return self

    def without_events(self) -> Self:
        return self

    def live_counts(self) -> Floats | None:
        """[items]: how often feedback has chosen each since training; None if it does not count that."""
        return None

    def uncertainty(self) -> Uncertainty | None:
        """For exploration: how well showings have settled each item's rate. None if it counts none."""
        return None

    def rewound(self) -> Self:
        """For a backtest on events that it was trained on: this term without its counts of them."""
        return self

    def replay(self, events: Sequence[Feedback], moments: Iterable[float]) -> Iterator[Self]:
        """For a backtest: this term at each of some ascending moments, having had the events before it.

        `events` are in time order.
        """
        return (self for _ in moments)
