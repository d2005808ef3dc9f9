"""The gate's checks in order: is the data sound, and does the model lose to popularity or the live one?"""

from collections.abc import Set
from dataclasses import dataclass, replace
from math import hypot
from typing import NamedTuple

import numpy as np
import polars as pl

from causpref import Recommender
from causpref.data.dataset import Dataset
from causpref_training.backtest.comparison import LEAST_USERS, PairedComparison
from causpref_training.backtest.questions import Sort
from causpref_training.backtest.validation import Findings, K
from causpref_training.evaluation.gate.backtests import Backtest, hidden_items, new_events, with_same_items
from causpref_training.evaluation.gate.damage import features_on_wrong_rows, taken_over
from causpref_training.evaluation.gate.stored import Validation, against_best_baseline, against_popularity
from causpref_training.evaluation.sorts import ASKED
from causpref_training.trained import TrainedModel

_KNOWN_EVENTS_TOLERANCE = 0.05  # two sound fits differ more on their own events than on new ones
_REPEATS_TOLERANCE = 0.1  # a sound fit may give up a few repeats for new items
_SETTINGS = ("preset", "environment", "sequences", "max_users")
_CHECK_THE_DATA = "Check the data that arrived lately with `causpref export` and `causpref inspect`."


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    refused_ids: tuple[str, ...] = ()  # they should stay out of the catalogue


@dataclass(frozen=True)
class Incumbent:
    recommender: Recommender
    unseen: pl.Series  # for each event of the data set, whether it arrived after this model's snapshot


class _Check(NamedTuple):
    passed: bool
    reason: str
    won: Set[Sort] = frozenset()  # where the new model is clearly better than the live one


def judge_first(validation: Validation | None) -> Verdict:
    """A first model always passes."""
    if validation is None:
        return Verdict(True, "The first model. Warning: there are too few users to validate it.")
    popularity = against_popularity(validation)
    if popularity.clearly_worse:
        return Verdict(True, f"The first model. Warning: it is weak, {popularity}.")
    return Verdict(True, f"The first model; it is {popularity}.")


def judge(
    candidate: TrainedModel, dataset: Dataset, live: Incumbent | None, withdrawn: Set[str] = frozenset()
) -> Verdict:
    """`live` is None if the live model would not load. `withdrawn` items can be recommended by nobody."""
    validation = candidate.metrics["validation"]
    trial = candidate.trial
    if live is None:
        return _by_popularity_alone(validation, "The live version would not load")
    if trial is None:
        return _by_popularity_alone(validation, "No users could be held out")
    log = trial.log
    hidden = hidden_items(live.recommender, log, withdrawn)
    model = with_same_items(Recommender(candidate.checkpoint.without_index(), "new"), log, hidden)
    rival = with_same_items(live.recommender, log, hidden)
    is_new = new_events(log, dataset, live.unseen)

    damage = taken_over(model, live.recommender, dataset)
    damage = damage or features_on_wrong_rows(model, rival, Backtest.as_newcomers(log, ~is_new))
    if damage:
        return Verdict(False, damage.reason, damage.refused_ids)

    backtest = Backtest.on_new_events(log, is_new, trial.held_out)
    check = None
    if max(backtest.users_by_sort().values()) >= LEAST_USERS:
        before_refit = with_same_items(Recommender(trial.checkpoint(), "trial"), log, hidden)
        check = _on_new_events(before_refit, rival, backtest)
    check = check or _in_validation(validation, rival)
    reasons = [check.reason]
    if check.passed:
        check = _on_known_events(model, rival, Backtest.on_known_events(log).of_sorts(set(Sort) - check.won))
        reasons.append(check.reason)
    if not check.passed:
        reasons.append(_remedy(model, rival))
    return Verdict(check.passed, " ".join(filter(None, reasons)))


def _on_new_events(trial: Recommender, rival: Recommender, backtest: Backtest) -> _Check | None:
    """None if too few users are left with a question that the models can answer."""
    ours = backtest.findings(trial)
    theirs = backtest.findings(rival)
    if not ours:
        return None
    tests = 2 * len(ours)
    passed = True
    won = set()
    clauses = []
    for sort, found in ours.items():
        name = f"version {rival.version}"
        comparison = PairedComparison.of(name, found.served, theirs[sort].served, found.users, tests=tests)
        clause = f"{ASKED[sort]}, it is {comparison}"
        passed &= not comparison.clearly_worse
        if comparison.clearly_better:
            won.add(sort)
        if lost := _lost_repeats(found, theirs[sort], name, tests):
            passed = False
            clause += f" and, {lost}"
        if sort is not Sort.SHOWN:
            floor = PairedComparison.of(
                "popularity", found.served, found.popularity[-1], found.users, tests=tests
            )
            if floor.clearly_worse:
                passed = False
                clause += f" and {floor}"
        clauses.append(clause)
    measures = f"NDCG@{K} and, among the items shown, AUC" if Sort.SHOWN in ours else f"NDCG@{K}"
    return _Check(passed, f"On the new events of held-out users, by {measures}: {'; '.join(clauses)}.", won)


def _in_validation(validation: Validation | None, rival: Recommender) -> _Check:
    reason = f"Fewer than {LEAST_USERS} held-out users have events newer than version {rival.version}."
    if validation is None:
        return _Check(True, reason)
    popularity = against_popularity(validation)
    return _Check(not popularity.clearly_worse, f"{reason} In validation it is {popularity}.")


def _on_known_events(model: Recommender, rival: Recommender, backtest: Backtest) -> _Check:
    """A model fitted to all the events should fit them as well as one fitted to some, whatever has changed.

    Either may have learned them by heart, so a lead here proves nothing and is never reported.
    """
    ours = backtest.findings(model)
    theirs = backtest.findings(rival)
    name = f"version {rival.version}"
    losses = []
    for sort, found in ours.items():
        comparison = PairedComparison.of(
            name,
            found.served,
            theirs[sort].served,
            found.users,
            tests=len(ours),
            tolerance=_KNOWN_EVENTS_TOLERANCE,
        )
        validated = against_best_baseline(rival.metrics.get("validation"), sort)
        if comparison.clearly_worse and not _may_be_memory(found, validated):
            losses.append(f"{ASKED[sort]}, it is {comparison}")
        elif lost := _lost_repeats(found, theirs[sort], name, len(ours)):
            losses.append(f"{ASKED[sort]}, {lost}")
    if losses:
        return _Check(False, f"On events that it has learned from: {'; '.join(losses)}.")
    return _Check(True, "It also passes on events that it has learned from." if ours else "")


def _lost_repeats(ours: Findings, theirs: Findings, rival: str, tests: int) -> str | None:
    """A clause, if the new model is clearly worse on what users choose again, and gains too little elsewhere.

    Those targets vary far less than the rest, so this sees a fault that other terms partly make up for.
    """
    has_repeats = ~np.isnan(ours.on_repeats + theirs.on_repeats)
    users = ours.users[has_repeats]
    if len(np.unique(users)) < LEAST_USERS or ours.served.mean() >= theirs.served.mean():
        return None
    comparison = PairedComparison.of(
        rival,
        ours.on_repeats[has_repeats],
        theirs.on_repeats[has_repeats],
        users,
        tests=tests,
        tolerance=_REPEATS_TOLERANCE,
    )
    return f"on what they chose again, it is {comparison}" if comparison.clearly_worse else None


def _may_be_memory(ours: Findings, validated: PairedComparison | None) -> bool:
    """Whether the live model's lead may come of knowing the answers: it did not know those of its validation.

    So the new model must also fall clearly short of the lift over the baseline that the live one had there.
    """
    if validated is None or not validated.theirs:
        return False
    _, baseline = ours.best_baseline
    lift = validated.ours / validated.theirs
    expected = PairedComparison.of("its validated lift", ours.served, lift * baseline, ours.users)
    margin_of_lift = validated.margin / validated.theirs * float(baseline.mean())
    return not replace(expected, margin=hypot(expected.margin, margin_of_lift)).clearly_worse


def _remedy(model: Recommender, rival: Recommender) -> str:
    changed = [
        f"{name} {rival.settings[name] or 'off'}"
        for name in _SETTINGS
        if name in rival.settings and rival.settings[name] != model.settings.get(name)
    ]
    if changed:
        return f"Its settings differ. Train again with version {rival.version}'s: {', '.join(changed)}."
    return f"{_CHECK_THE_DATA} If it is sound, train again with another --seed."


def _by_popularity_alone(validation: Validation | None, why: str) -> Verdict:
    if validation is None:
        return Verdict(True, f"{why}, and there are too few users to compare it with popularity.")
    popularity = against_popularity(validation)
    reason = f"{why}, so it was compared with popularity alone: it is {popularity}."
    if popularity.clearly_worse:
        return Verdict(False, f"{reason} {_CHECK_THE_DATA}")
    return Verdict(True, reason)
