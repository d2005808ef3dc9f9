"""The backtests that the gate gives to two models: on new events, and on events learned from."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np
import polars as pl

from causpref import Recommender
from causpref.arrays import Mask
from causpref.data.dataset import Dataset
from causpref.retrieval.catalogue import ItemChange
from causpref_training.backtest import splits
from causpref_training.backtest.baselines import HALF_LIVES
from causpref_training.backtest.comparison import LEAST_USERS
from causpref_training.backtest.questions import Question, Sort, at_visit_starts, of_every_sort
from causpref_training.backtest.splits import MOST_REPLAYED, Split
from causpref_training.backtest.validation import Findings, K, validate
from causpref_training.data.interactions import Interactions, rows_of

MOST_QUESTIONS = 500  # of each sort
_LEAST_QUESTIONS = 100  # however large the catalogue
_MOST_SCORES = 5e7  # questions of one sort × items


@dataclass(frozen=True)
class Backtest:
    split: Split
    questions: Sequence[Question]

    @classmethod
    def on_new_events(cls, log: Interactions, is_new: Mask, held_out: Mask) -> "Backtest":
        """The held-out users' new events, which neither the live model nor the trial has learned from."""
        by_users = splits.by_users(log, held_out)
        asked = by_users.asked & is_new
        if log.is_timed:
            asked &= log.timestamps >= _start_of_latest(log, MOST_REPLAYED)
        return cls._of(log, by_users.known, asked)

    @classmethod
    def on_known_events(cls, log: Interactions) -> "Backtest":
        """Anyone's events; of a timed log, the latest."""
        asked = splits.by_time(log).asked if log.is_timed else np.ones(len(log.item_indices), bool)
        return cls._of(log, log, asked)

    @classmethod
    def as_newcomers(cls, log: Interactions, asked: Mask) -> "Backtest":
        """One visit of each of some users, without their history and with no feedback."""
        starts = at_visit_starts(log, asked, _most_questions(log), np.random.default_rng(0))
        by_user = {question.user: question for question in starts if question.sort is Sort.NEWCOMERS}
        return cls(Split(log, log, asked), list(by_user.values()))

    @classmethod
    def _of(cls, log: Interactions, known: Interactions, asked: Mask) -> "Backtest":
        # Feedback begins well before the first question, so that the trend has counts by then.
        feedback_from = _start_of_latest(log, 2 * MOST_REPLAYED) if log.is_timed else None
        questions = of_every_sort(log, asked, _most_questions(log), np.random.default_rng(0))
        return cls(Split(log, known, asked, feedback_from), questions)

    def of_sorts(self, sorts: Set[Sort]) -> "Backtest":
        return Backtest(self.split, [question for question in self.questions if question.sort in sorts])

    def users_by_sort(self) -> dict[Sort, int]:
        return {
            sort: len({question.user for question in self.questions if question.sort is sort})
            for sort in Sort
        }

    def findings(self, model: Recommender, k: int = K) -> dict[Sort, Findings]:
        """For each sort on which enough users were asked.

        A trend has counted the events that are asked about, so it counts again from the feedback alone.
        """
        pipeline = model.pipeline
        if self.split.moment is not None:
            pipeline = pipeline.with_terms([term.rewound() for term in pipeline.terms])
        findings = validate(self.split, pipeline, self.questions, HALF_LIVES, k)
        return {sort: found for sort, found in findings.items() if len(np.unique(found.users)) >= LEAST_USERS}


def new_events(log: Interactions, dataset: Dataset, arrived_later: pl.Series) -> Mask:
    """[the log's events]: which of them are among the data set's rows that `arrived_later`.

    The log does not number its rows. Where a user chose an item several times, the later choices are new.
    """
    rule = dataset.rule.resolved(dataset.events)
    later = dataset.events.filter(arrived_later)
    later = later.filter(rule.mask(later))
    users = rows_of(later["user_id"], log.users["user_id"])
    items = rows_of(later["item_id"], log.items["item_id"])
    counts = pl.Series("pair", users * log.item_count + items).value_counts()

    events = pl.DataFrame({"pair": log.user_of_event * log.item_count + log.item_indices}).with_row_index()
    events = events.join(counts, on="pair", maintain_order="left")
    is_among_last = pl.int_range(pl.len(), 0, -1).over("pair") <= pl.col("count")
    is_new = np.zeros(len(log.item_indices), bool)
    is_new[events.filter(is_among_last)["index"].to_numpy()] = True
    return is_new


def hidden_items(live: Recommender, log: Interactions, withdrawn: Set[str]) -> set[str]:
    """The `withdrawn` items, and any that were hidden while the new model was being trained."""
    catalogue = live.pipeline.catalogue
    absent = catalogue.absent(log.items["item_id"].to_list())
    rows = catalogue.remembered(absent)
    return {*withdrawn, *(item for item, row in zip(absent, rows, strict=True) if row is not None)}


def with_same_items(model: Recommender, log: Interactions, hidden: Set[str]) -> Recommender:
    """Offering exactly the log's items that are not hidden, so that all models get the same questions.

    A live version lacks those that only feedback has named, which join the catalogue with the next version.
    """
    absent = model.pipeline.catalogue.absent(log.items["item_id"].to_list())
    posted = [ItemChange(item, {}) for item in absent if item not in hidden]
    return model.with_items([*posted, *(ItemChange(item, None) for item in sorted(hidden))])


def _most_questions(log: Interactions) -> int:
    return min(max(int(_MOST_SCORES / log.item_count), _LEAST_QUESTIONS), MOST_QUESTIONS)


def _start_of_latest(log: Interactions, count: int) -> float:
    """The time from which everyone's latest `count` events run."""
    times = log.counted.timestamps[np.isfinite(log.counted.timestamps)]
    first = max(len(times) - count, 0)
    return float(np.partition(times, first)[first])
