"""Putting questions to a model through the serving code, with every signal as it stood at that moment."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Mask, Rows
from causpref.checkpoint import Checkpoint
from causpref.data.cleaning import readable_features
from causpref.data.history import History
from causpref.data.profile import ProfileReader
from causpref.pipeline import Pipeline
from causpref.query import Query
from causpref.retrieval.catalogue import ItemChange
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.ranker import Search
from causpref.scoring.terms.base import Feedback, Users
from causpref_training.backtest.questions import Question, Sort, seen_items_compete
from causpref_training.backtest.splits import MOST_REPLAYED
from causpref_training.data.interactions import Interactions

MOST_UPDATES = 3000  # times that feedback is sent. Beyond that, neighbouring questions share one state
_MOST_RECOUNTED = 3e7  # updates × items, since an update may cost something for every item


class Posed(NamedTuple):
    """A question as the model meets it. Items are rows of the pipeline's catalogue."""

    question: Question
    pipeline: Pipeline  # it has had the feedback from before `known_until`
    known_until: float
    users: Users  # the one who asks
    eligible: Mask
    targets: Rows  # those that are eligible; never none
    shown: Rows  # the item of each of the question's impressions; -1 if it is not eligible

    def ranking(self, k: int) -> Rows:
        """The best eligible items by their served scores."""
        size = self.pipeline.catalogue.size
        eligible = Eligibility(size, self.eligible, None, {})
        rows = self.pipeline.ranker.top(self.pipeline.score(self.users), Search(), eligible, k).rows[0]
        ranked: Rows = rows[rows >= 0]
        return ranked


class Replay:
    """The log's events from `since` on are sent as feedback. With None, the model gets none.

    The model may have been trained on another log, with other items and columns.
    """

    def __init__(self, log: Interactions, since: float | None = None) -> None:
        self.log = log
        self.since = since
        self.seen_items_compete = seen_items_compete(log)
        self._item_ids: list[str] = log.items["item_id"].to_list()

    def open(self, checkpoint: Checkpoint) -> Pipeline:
        """The model with the log's other items posted, as they would have been."""
        pipeline = Pipeline(checkpoint)
        later = self.log.items.join(checkpoint.items.select("item_id"), on="item_id", how="anti")
        changes = [ItemChange(row["item_id"], row) for row in later.iter_rows(named=True)]
        if not changes:
            return pipeline
        return pipeline.over(pipeline.item_tower.apply(pipeline.catalogue, changes, ()))

    def rows_in(self, pipeline: Pipeline) -> Rows:
        """[the log's items]: each one's row in the catalogue; -1 if it has none."""
        rows = pipeline.catalogue.remembered(self._item_ids)
        return np.array([-1 if row is None else row for row in rows], np.int64)

    def pose(self, pipeline: Pipeline, questions: Sequence[Question]) -> Iterator[Posed]:
        """The questions are in time order. One that leaves the model no real choice is passed over."""
        log = self.log
        row_of = self.rows_in(pipeline)
        listed_from = self._listed_from(pipeline, row_of)
        reader = ProfileReader(pipeline.schema)
        for question, (known_until, current) in zip(
            questions, self._states(pipeline, questions), strict=True
        ):
            history = self._history(question, row_of)
            shown = row_of[log.impressions.items[question.shown]]
            if len(shown):
                eligible = np.zeros(len(listed_from), bool)
                eligible[shown] = listed_from[shown] < np.inf
                shown = np.where(eligible[shown], shown, -1)
            else:
                eligible = listed_from < known_until
                eligible[row_of[question.basket]] = False
                eligible[row_of[question.on_screen]] = False
                eligible[history.rows] &= self.seen_items_compete
                eligible[history.rows[history.weights < 0]] = False
            targets = row_of[question.targets]
            targets = targets[eligible[targets]]
            if 0 < len(targets) < np.count_nonzero(eligible):
                users = self._users(question, history, pipeline, reader)
                yield Posed(question, current, known_until, users, eligible[:-1], targets, shown)

    def _history(self, question: Question, row_of: Rows) -> History:
        """The user's likings and dislikes before the question, oldest first."""
        log = self.log
        items = log.item_indices[question.history]
        weights = log.weights[question.history]
        times = log.timestamps[question.history]
        if len(dislikes := self._dislikes(question)):
            # A dislike without a time has no known position among the likings, and goes first.
            dislike_times = log.rejections.timestamps[dislikes]
            positions = np.count_nonzero(times < dislike_times[:, None], axis=1)
            items = np.insert(items, positions, log.rejections.items[dislikes])
            weights = np.insert(weights, positions, -log.rejections.weights[dislikes])
            times = np.insert(times, positions, dislike_times)
        rows = row_of[items]
        known = rows >= 0
        return History.liking(rows[known].tolist(), weights[known].tolist(), times[known].tolist())

    def _dislikes(self, question: Question) -> Rows:
        """Indices into the log's rejections. A question that has no history has no dislikes either."""
        order, starts = self._rejections_by_user
        theirs = order[starts[question.user] : starts[question.user + 1]]
        if question.sort is Sort.NEWCOMERS or question.history.start == question.history.stop:
            return theirs[:0]
        earlier: Rows = theirs[~(self.log.rejections.timestamps[theirs] >= question.time)]
        return earlier

    @cached_property
    def _rejections_by_user(self) -> tuple[Rows, Rows]:
        """An order of the rejections, by user and then time, and where each user's begin in it."""
        rejections = self.log.rejections
        order = np.lexsort((rejections.timestamps, rejections.users))
        return order, rejections.users[order].searchsorted(np.arange(self.log.user_count + 1))

    def _users(
        self, question: Question, history: History, pipeline: Pipeline, reader: ProfileReader
    ) -> Users:
        """A feature that the model does not know, or knows as another type, is missing to it."""
        log = self.log
        query = Query(
            timestamp=None if np.isnan(question.time) else question.time,
            basket=[self._item_ids[item] for item in question.basket],
            exclude_seen=not self.seen_items_compete,
        )
        features = log.users.row(question.user, named=True)
        if log.context.width:
            features |= log.context.row(question.event, named=True)
        profile = reader.read(readable_features(pipeline.schema.request_columns, features))
        clock = {} if query.timestamp is None else pipeline.clock(query)
        return Users(query, clock | profile.values, profile.environment, [history])

    def _listed_from(self, pipeline: Pipeline, row_of: Rows) -> Floats:
        """[rows + 1]: when each item could first be recommended. The extra entry, for row -1, is never.

        A log does not say when an item was listed, and listing it just before its first event would give the
        answer away. So it is listed from that event on.
        """
        catalogue = pipeline.catalogue
        whole = self.log.counted
        listed_from = np.full(catalogue.size + 1, np.inf)
        if self.since is None:
            listed_from[row_of] = -np.inf
        for items, times in (
            (whole.item_indices, whole.timestamps),
            (self.log.impressions.items, self.log.impressions.timestamps),
        ):
            np.minimum.at(listed_from, row_of[items], np.nan_to_num(times, nan=-np.inf))
        if catalogue.listed is not None:
            listed_from[:-1][~catalogue.listed] = np.inf
        listed_from[-1] = np.inf
        return listed_from

    def _states(self, pipeline: Pipeline, questions: Sequence[Question]) -> Iterator[tuple[float, Pipeline]]:
        """For each question: a moment no later than it, and the pipeline after the feedback before that."""
        if self.since is None:
            yield from [(np.inf, pipeline)] * len(questions)
            return
        updates = np.clip(_MOST_RECOUNTED / pipeline.catalogue.size, 50, MOST_UPDATES)
        sharing = int(len(questions) / updates) + 1
        moments = [question.time for question in questions[::sharing]]
        states = zip(moments, pipeline.replay(self._feedback, moments), strict=True)
        yield from islice((state for state in states for _ in range(sharing)), len(questions))

    @cached_property
    def _feedback(self) -> list[Feedback]:
        """Everyone's impressions and likings from `since` on, in time order."""
        assert self.since is not None
        whole = self.log.counted
        both = _impressions_since(whole, self.since) + _likings_since(whole, self.since)
        return sorted(both, key=attrgetter("timestamp"))


def _likings_since(log: Interactions, moment: float) -> list[Feedback]:
    events = np.flatnonzero(log.timestamps >= moment)
    user_ids = log.users["user_id"].gather(log.user_of_event[events]).to_list()
    item_ids = log.items["item_id"].gather(log.item_indices[events]).to_list()
    times = log.timestamps[events].tolist()
    return list(map(Feedback, user_ids, item_ids, times, log.weights[events].tolist()))


def _impressions_since(log: Interactions, moment: float) -> list[Feedback]:
    """The latest `MOST_REPLAYED`. The log has no id for a viewer who liked nothing, so one is made up."""
    times = log.impressions.timestamps
    later = np.flatnonzero(times >= moment)
    shown = log.impressions.at(later[np.argsort(times[later], kind="stable")][-MOST_REPLAYED:])
    user_ids = log.users["user_id"].gather(shown.users).to_list()
    for n in np.flatnonzero(shown.users < 0).tolist():
        user_ids[n] = f"\0viewer {shown.viewers[n]}"
    item_ids = log.items["item_id"].gather(shown.items).to_list()
    no_weights = [0.0] * shown.size
    return list(
        map(Feedback, user_ids, item_ids, shown.timestamps.tolist(), no_weights, shown.slots.tolist())
    )
