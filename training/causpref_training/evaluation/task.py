"""A split as the models meet it. A model is fitted to a `TrainSet`, which holds nothing of the test."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from causpref.arrays import Mask, Rows
from causpref.data.dataset import Dataset
from causpref_training.backtest.held_out import HeldOut
from causpref_training.data.interactions import Interactions
from causpref_training.evaluation.events import Events
from causpref_training.evaluation.splits import TEST, TRAINING, VALIDATION, ShiftSplit

MOST_ASKED = 2000  # users; more would cost time and hardly narrow an interval


@dataclass(frozen=True)
class TrainSet:
    """The training and validation events, with only the users and items that they name."""

    dataset: Dataset
    validation_users: pl.Series
    has_returning_users: bool  # whether a model will be asked about users that it knows
    _encoded: dict[tuple[bool, str | None], tuple[Interactions, HeldOut]] = field(default_factory=dict)

    def data(self, curves: bool = False, environment: str | None = None) -> tuple[Interactions, HeldOut]:
        if (curves, environment) not in self._encoded:
            whole = Interactions.of(self.dataset, environment, curves)
            held = whole.users["user_id"].is_in(self.validation_users.implode()).to_numpy()
            self._encoded[curves, environment] = whole.among(~held), HeldOut(whole.among(held))
        return self._encoded[curves, environment]


@dataclass(frozen=True)
class EvalQueries:
    users: pl.DataFrame
    histories: list[list[str]]  # each user's training events, oldest first
    catalogue: pl.DataFrame  # in the order of the ids
    exclude_seen: bool


@dataclass(frozen=True)
class EvalSet:
    queries: EvalQueries
    answers: list[set[str]]
    user_rows: Rows  # in the whole data set, which pairs a user across models and seeds


@dataclass(frozen=True)
class Task:
    training: TrainSet
    validation: EvalSet
    test: EvalSet

    @classmethod
    def of(cls, events: Events, split: ShiftSplit, seed: int) -> "Task":
        whole = events.dataset
        parts = split.parts
        rng = np.random.default_rng(seed)
        seen = parts <= VALIDATION
        dataset = replace(
            whole,
            users=whole.users[np.unique(events.users[seen])],
            items=whole.items[np.unique(events.items[seen])],
            events=whole.events.filter(pl.Series(seen)),
        )
        past = _items_by_user(events, parts == TRAINING)
        test = _eval_set(events, parts == TEST, past, whole.items, rng)
        held = whole.users["user_id"].gather(np.unique(events.users[parts == VALIDATION]))
        training = TrainSet(dataset, held, any(test.queries.histories))
        return cls(training, _eval_set(events, parts == VALIDATION, past, dataset.items, rng), test)


def _eval_set(
    events: Events, asked: Mask, past: dict[int, list[str]], catalogue: pl.DataFrame, rng: np.random.Generator
) -> EvalSet:
    answers = _items_by_user(events, asked)
    rows = np.sort(rng.permutation(sorted(answers))[:MOST_ASKED])
    histories = [past.get(row, []) for row in rows.tolist()]
    queries = EvalQueries(events.dataset.users[rows], histories, catalogue, not events.seen_items_compete)
    return EvalSet(queries, [set(answers[row]) for row in rows.tolist()], rows)


def _items_by_user(events: Events, among: Mask) -> dict[int, list[str]]:
    pairs = pl.DataFrame({"user": events.users, "item": events.dataset.events["item_id"]}).filter(among)
    return dict(pairs.group_by("user").agg("item").iter_rows())
