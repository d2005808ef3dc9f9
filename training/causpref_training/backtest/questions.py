"""The questions of a backtest: who asks, when, knowing what, among which items, and what they then chose.

Each builder takes a log, a mask of the events that may be asked about, and the most questions wanted.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from causpref.arrays import Mask, Rows
from causpref.scoring.terms.situations import VISIT_PAUSE
from causpref.scoring.terms.trend_events import DAY
from causpref_training.data.interactions import Interactions

_MOST_IN_BASKET = 3  # of a basket's items that are given
_MOST_CLICKS_A_USER = 20
_LATEST_SHARE = 0.1  # of a user's events: without timestamps, only these are asked about as clicks
_ANONYMOUS_BASKETS = 0.2
_MOST_CUTS_A_USER = 20
_HORIZON = 40  # without timestamps, so many events stand for a returning user's next visit
LEAST_REPEAT_SHARE = 0.01  # of the events, for seen items to compete
_WEEK = 7 * DAY
_ENOUGH_SHOWN = 200  # questions, to do without the events from before impressions were logged


class Sort(StrEnum):
    """The values are keys of a model's stored metrics."""

    NEWCOMERS = "newcomers"  # at the start of a first visit
    RETURNING = "returning"  # at the start of a later one
    BETWEEN_CLICKS = "between_clicks"
    BASKETS = "baskets"  # with part of a basket given
    SHOWN = "shown"  # among the items that were shown


def _no_items() -> Rows:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, slots=True)
class Question:
    """Users, events and items are numbered as in the log's `Interactions`."""

    sort: Sort
    user: int
    event: int  # the first that is asked about, whose context the request has
    time: float  # NaN in a log without timestamps
    history: slice  # of the events
    targets: Rows  # the items that the user then chose
    basket: Rows = field(default_factory=_no_items)
    on_screen: Rows = field(default_factory=_no_items)  # items that the request excludes
    shown: Rows = field(default_factory=_no_items)  # impressions. If there are any, only their items compete


def seen_items_compete(log: Interactions) -> bool:
    """Whether a list may hold what the user has chosen before: it may, where users do choose items again."""
    return log.repeat_share >= LEAST_REPEAT_SHARE


def of_every_sort(log: Interactions, asked: Mask, most: int, rng: np.random.Generator) -> list[Question]:
    """Up to `most` of each sort that the log has, in time order or else user by user.

    A choice among shown items says nothing of the items that were not shown, so it is asked only among them.
    """
    questions = among_shown(log, asked, 2 * most, rng)  # more, as each compares only a few items
    self_found = asked & ~log.was_shown
    if len(questions) >= _ENOUGH_SHOWN:
        self_found &= ~log.was_unlogged
    questions += at_visit_starts(log, self_found, most, rng)
    if not log.is_timed:
        questions += after_some_events(log, self_found, most, rng)
    questions += between_clicks(log, self_found, most, rng)
    questions += with_baskets(log, self_found, most, rng, _ANONYMOUS_BASKETS)
    return in_order(log, questions)


def in_order(log: Interactions, questions: list[Question]) -> list[Question]:
    return sorted(questions, key=lambda question: question.time if log.is_timed else question.user)


def at_visit_starts(log: Interactions, asked: Mask, most: int, rng: np.random.Generator) -> list[Question]:
    """Of newcomers and of returning users. A visit is a user's day or, without timestamps, all their events.

    Newcomers are often few, so one visit of each returning user may also be asked about without the history.
    """
    events = np.flatnonzero(asked)
    if not len(events):
        return []
    users = log.user_of_event[events]
    opens_visit = np.r_[True, users[1:] != users[:-1]]
    if log.is_timed:
        opens_visit[1:] |= np.diff(log.timestamps[events] // DAY) != 0
    bounds = np.r_[np.flatnonzero(opens_visit), len(events)]
    visitors = users[bounds[:-1]]
    is_first = events[bounds[:-1]] == log.starts[visitors]

    def question(sort: Sort, visit: int) -> Question:
        chosen = events[bounds[visit] : bounds[visit + 1]]
        if not log.is_timed:  # a request has one context, and these events may lie years apart
            chosen = chosen[log.profile_of_event[chosen] == log.profile_of_event[chosen[0]]]
        return _question(log, sort, chosen[0], log.item_indices[chosen])

    first_visits = rng.permutation(np.flatnonzero(is_first))[:most]
    later_visits = rng.permutation(np.flatnonzero(~is_first))
    one_for_each_user = later_visits[_turns(visitors[later_visits]) == 0]
    as_if_first = rng.permutation(one_for_each_user)[: most - len(first_visits)]
    return [
        *(question(Sort.NEWCOMERS, visit) for visit in first_visits),
        *(replace(question(Sort.NEWCOMERS, visit), history=slice(0, 0)) for visit in as_if_first),
        *(question(Sort.RETURNING, visit) for visit in later_visits[:most]),
    ]


def for_whole_histories(
    log: Interactions, asked: Mask, most: int, rng: np.random.Generator
) -> list[Question]:
    """Users before their first event, with everything that they ever chose as the targets."""
    users = rng.permutation(np.unique(log.user_of_event[asked]))[:most]
    return [_question(log, Sort.NEWCOMERS, log.starts[user], log.events_of(user)) for user in users.tolist()]


def after_some_events(log: Interactions, asked: Mask, most: int, rng: np.random.Generator) -> list[Question]:
    """For a log without visits: users after a random part of their events, and asked for the next few.

    Short histories are commonest, and where users are few each is asked several times.
    """
    users = np.unique(log.user_of_event[asked])
    users = users.repeat(np.minimum(log.lengths[users] - 1, _MOST_CUTS_A_USER))
    in_turns = np.argsort(_turns(users) + rng.random(len(users)))
    questions = []
    for user in users[in_turns[:most]].tolist():
        start, stop = log.starts[user : user + 2]
        length = int((stop - start) ** rng.random())
        chosen = start + length + np.flatnonzero(asked[start + length : stop])[:_HORIZON]
        if len(chosen):
            questions.append(_question(log, Sort.RETURNING, chosen[0], log.item_indices[chosen]))
    return questions


def between_clicks(log: Interactions, asked: Mask, most: int, rng: np.random.Generator) -> list[Question]:
    """The very next item, where it follows another within a visit. Users take turns, so none dominates."""
    events = np.flatnonzero(asked)
    events = events[events != log.starts[log.user_of_event[events]]]
    after_pause = log.timestamps[events] - log.timestamps[events - 1] > VISIT_PAUSE
    is_other_item = log.item_indices[events] != log.item_indices[events - 1]
    events = events[is_other_item & ~after_pause]
    if log.is_timed:
        events = rng.permutation(events)
    else:
        # A request then cannot say whether it is for the next click or for long after. Each user's latest
        # events are the nearest thing to the present, and their earlier ones are left to `after_some_events`.
        users = log.user_of_event[events]
        events_after = log.starts[users + 1] - 1 - events
        events = events[events_after < _LATEST_SHARE * log.lengths[users]][::-1]
    turns = _turns(log.user_of_event[events])
    count = min(most, np.count_nonzero(turns < _MOST_CLICKS_A_USER))
    picked = np.argsort(turns + rng.random(len(turns)))[:count]
    return [
        replace(
            _question(log, Sort.BETWEEN_CLICKS, event, log.item_indices[[event]]),
            on_screen=log.item_indices[[event - 1]],
        )
        for event in events[picked]
    ]


def with_baskets(
    log: Interactions, asked: Mask, most: int, rng: np.random.Generator, anonymous: float = 0.0
) -> list[Question]:
    """A few of a basket's items are given, and the rest are the targets.

    The share `anonymous` is asked without the history, as a product page is for a visitor who is not known.
    """
    events = np.flatnonzero(asked & (log.baskets >= 0))
    events = events[np.argsort(log.baskets[events], kind="stable")]
    _, firsts, sizes = np.unique(log.baskets[events], return_index=True, return_counts=True)
    questions = []
    for basket in rng.permutation(np.flatnonzero(sizes > 1))[:most].tolist():
        members = events[firsts[basket] : firsts[basket] + sizes[basket]]
        items = rng.permutation(np.unique(log.item_indices[members]))
        given = min(int(rng.integers(_MOST_IN_BASKET)) + 1, len(items) - 1)
        if given:
            question = _question(log, Sort.BASKETS, members[0], items[given:])
            history = slice(0, 0) if rng.random() < anonymous else question.history
            questions.append(replace(question, basket=items[:given], history=history))
    return questions


def among_shown(log: Interactions, asked: Mask, most: int, rng: np.random.Generator) -> list[Question]:
    """What a user was shown in one week, if they took some of it and passed over the rest.

    Without timestamps there are no weeks. Half of the users are then asked about all their impressions with
    no history, and the others about the later half.
    """
    impressions = log.impressions
    if not impressions.size:
        return []
    asked_from = np.fmin.reduce(log.timestamps[asked], initial=np.inf)
    is_unseen = ~(impressions.timestamps < asked_from) & (~impressions.taken | asked[impressions.outcomes])
    (unseen,) = is_unseen.nonzero()
    opens_set = np.diff(impressions.viewers[unseen], prepend=-1) != 0
    if log.is_timed:
        opens_set[1:] |= np.diff(np.nan_to_num(impressions.timestamps[unseen] // _WEEK)) != 0
    bounds = np.r_[np.flatnonzero(opens_set), len(unseen)]
    with_a_choice = np.unique((opens_set.cumsum() - 1)[impressions.taken[unseen]])
    questions: list[Question] = []
    for number in rng.permutation(with_a_choice).tolist():
        shown = unseen[bounds[number] : bounds[number + 1]]
        as_newcomer = not log.is_timed and rng.random() < 0.5
        if not log.is_timed and not as_newcomer:
            shown = shown[len(shown) // 2 :]
        if question := _among(log, shown):
            questions.append(replace(question, history=slice(0, 0)) if as_newcomer else question)
        if len(questions) == most:
            break
    return questions


def _among(log: Interactions, shown: Rows) -> Question | None:
    """Asked before the first of one user's impressions. An item that was shown twice counts once."""
    impressions = log.impressions
    outcomes = impressions.outcomes[shown[impressions.taken[shown]]]
    taken_first = shown[np.argsort(~impressions.taken[shown], kind="stable")]
    items, firsts = np.unique(impressions.items[taken_first], return_index=True)
    if not 0 < len(np.unique(log.item_indices[outcomes])) < len(items):
        return None
    question = _question(log, Sort.SHOWN, outcomes.min(), log.item_indices[outcomes])
    time = float(np.fmin.reduce(impressions.timestamps[shown], initial=question.time))
    too_late = np.count_nonzero(log.timestamps[question.history] > time)
    history = slice(question.history.start, question.history.stop - too_late)
    return replace(question, time=time, history=history, shown=taken_first[firsts])


def _question(log: Interactions, sort: Sort, event: int, chosen: Rows) -> Question:
    """Asked just before this event."""
    user = int(log.user_of_event[event])
    history = slice(int(log.starts[user]), int(event))
    return Question(sort, user, int(event), float(log.timestamps[event]), history, np.unique(chosen))


def _turns(users: Rows) -> Rows:
    """For each entry, how many entries of the same user come before it."""
    order = np.argsort(users, kind="stable")
    turns = np.empty(len(users), np.int64)
    turns[order] = np.arange(len(users)) - np.searchsorted(users[order], users[order])
    return turns
