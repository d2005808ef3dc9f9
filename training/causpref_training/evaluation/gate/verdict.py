"""The gate's checks in order: is the data sound, and does the model lose to popularity or the live one?"""

from collections.abc import Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from causpref import Recommender
from causpref.data.dataset import Dataset
from causpref.retrieval.catalogue import ItemChange
from causpref_training.evaluation.gate.comparison import MIN_USERS, PairedComparison, Validation
from causpref_training.evaluation.gate.damage import features_astray, taken_over
from causpref_training.evaluation.gate.visits import EvalLog, K, user_count

if TYPE_CHECKING:
    from causpref_training.fitting import TrainedModel

_IN_SAMPLE_TOLERANCE = 0.05  # two sound fits differ more on their own events than on new ones
_SETTINGS = ("preset", "environment", "sequences", "max_users")
_CHECK_THE_DATA = "Check the data that arrived lately with `causpref export` and `causpref inspect`."


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    strays: tuple[str, ...] = ()  # ids that should stay out of the catalogue


@dataclass(frozen=True)
class Incumbent:
    recommender: Recommender
    unseen: pl.Series  # for each event of the data set, whether it arrived after this model's snapshot


def judge_first(validation: Validation | None) -> Verdict:
    """A first model always passes."""
    if validation is None:
        return Verdict(True, "The first model. Warning: there are too few users to validate it.")
    popularity = PairedComparison.stored(validation)
    if popularity.clearly_worse:
        return Verdict(True, f"The first model. Warning: it is weak, {popularity}.")
    return Verdict(True, f"The first model; it is {popularity}.")


def judge(
    candidate: "TrainedModel", dataset: Dataset, live: Incumbent | None, withdrawn: Set[str] = frozenset()
) -> Verdict:
    """`live` is None if the live model would not load. `withdrawn` items can be recommended by nobody."""
    validation = candidate.metrics["validation"]
    trial = candidate.trial
    if live is None:
        return _by_popularity_alone(validation, "The live version would not load")
    if trial is None:
        return _by_popularity_alone(validation, "No users could be held out")
    removals = [ItemChange(item_id, None) for item_id in withdrawn]
    model = Recommender(candidate.checkpoint.without_index(), "new").with_items(removals)
    log = EvalLog(dataset, trial.data, live.unseen, withdrawn)
    rival = live.recommender
    if damage := taken_over(model, rival, log) or features_astray(
        model, validation, rival, log, trial.popular
    ):
        return Verdict(False, damage.reason, damage.strays)

    name = f"version {rival.version}"
    visits = log.new_visits(trial.user_ids)
    if (users := user_count(visits)) >= MIN_USERS:  # neither model has met these answers
        ours = log.ndcg(trial.recommender().with_items(removals), visits)
        comparisons = [
            PairedComparison.of(name, ours, log.ndcg(rival, visits)),
            PairedComparison.of("popularity", ours, log.popularity_ndcg(trial.popular, visits)),
        ]
        reason = f"By NDCG@{K} on the new events of {users:,} held-out users, it is "
        reason += f"{' and '.join(map(str, comparisons))}."
        is_settled = comparisons[0].clearly_better
    else:
        comparisons = [PairedComparison.stored(validation)]
        is_settled = False
        reason = f"Too few held-out users ({users} of {MIN_USERS}) have events newer than {name}. "
        reason += f"In validation it is {comparisons[0]}."
    passed = not any(comparison.clearly_worse for comparison in comparisons)
    if passed and not is_settled:
        passed, further = _on_known_events(model, rival, log)
        reason += further
    return Verdict(passed, reason if passed else f"{reason} {_remedy(model, rival)}")


def _on_known_events(model: Recommender, rival: Recommender, log: EvalLog) -> tuple[bool, str]:
    """A model fitted to all the events should fit them as well as one fitted to some, whatever has changed.

    The live one might fit them better only by learning them by heart, which its validation would have shown.
    """
    visits = log.as_newcomers()
    if (users := user_count(visits)) < MIN_USERS:
        return True, ""
    ours = log.ndcg(model, visits)
    theirs = log.ndcg(rival, visits)
    known = PairedComparison.of(f"version {rival.version}", ours, theirs, _IN_SAMPLE_TOLERANCE)
    reason = f" By NDCG@{K} on {users:,} known users, asked about as if new, it is {known}"
    if known.clearly_worse and _validates_better(
        model.metrics["validation"], rival.metrics.get("validation")
    ):
        return True, f"{reason}, but its lift in validation is the greater."
    return not known.clearly_worse, f"{reason}."


def _validates_better(ours: Validation, theirs: Validation | None) -> bool:
    """By lift as a ratio. One over popularity cannot beat one over recent popularity, which is harder."""
    if theirs is None or ("by_time" in theirs and "by_time" not in ours):
        return False
    return bool(ours["ndcg"] * theirs["popularity_ndcg"] > theirs["ndcg"] * ours["popularity_ndcg"])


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
    popularity = PairedComparison.stored(validation)
    reason = f"{why}, so it was compared with popularity alone: it is {popularity}."
    return (
        Verdict(False, f"{reason} {_CHECK_THE_DATA}") if popularity.clearly_worse else Verdict(True, reason)
    )
