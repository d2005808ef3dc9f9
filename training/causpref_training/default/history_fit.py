"""The history stage: first the rule alone, then with further taste factors if held-out users gain by them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from causpref.arrays import Floats
from causpref_training.default.history import FeatureModel, HistoryLoss, HistoryModel
from causpref_training.default.taste import shared_factors
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.loop import Schedule, constant, cosine, optimise
from causpref_training.engine.run import Run

RANK = 64
_LEAST_USERS = 3  # for an item to have factors of its own
_LEAST_TYPICAL_USERS = 10  # of the median event's item, for factors to be worth a try
_MOST_MEMBERS = 50_000
_LEAST_GAIN = 0.01  # in held-out log-likelihood, for the factors to be worth their cost in serving
_RULE = ("power", "patience", "fading", "node_mix")
_BATCH = 256
_EPOCHS = 6
_START = 0.15  # the size of the factors at first


@dataclass(frozen=True)
class Users:
    weighted: WeightedInteractions
    priors: Tensor  # [profiles, factors]: the queries from features alone


class HistoryStage:
    def __init__(self, base: FeatureModel, run: Run) -> None:
        self.model = HistoryModel(base, np.zeros(0, int), np.zeros((0, 0)), run)
        self._epochs = 1

    def select(self, base: FeatureModel, users: Users, held_out: Users | None, run: Run) -> None:
        data = users.weighted.data
        steps = int(np.clip(data.everyone.events // 4000, 15, 25))
        plain = self._fit(
            users, held_out, Schedule(2, steps, _BATCH, 0.1, mixed=True), run.stage("history", 0, 0.1)
        )
        needed = base.factors.shape[1] == 0  # nothing else could carry a history
        too_thin = run.from_leader(np.median(data.item_user_counts[data.item_indices]) < _LEAST_TYPICAL_USERS)
        simple = self.model
        if plain is None or (too_thin and not needed) or not self._add_factors(base, users, run):
            return
        richer = self._fit(
            users, held_out, self._schedule(users, _EPOCHS), run.stage("history's taste", 0.1, 1)
        )
        if not needed and (richer is None or richer < plain + _LEAST_GAIN):
            self.model = simple
            self._epochs = 1

    def follow(self, other: "HistoryStage", base: FeatureModel, users: Users, run: Run) -> None:
        """Start from `other`'s rule, which knows no single item, and train as it is refitted."""
        self._take_rule(other.model)
        if other.has_factors:
            self._add_factors(base, users, run)
        self._epochs = other._epochs
        self.refit(base, users, run)

    def _add_factors(self, base: FeatureModel, users: Users, run: Run) -> bool:
        """Whether there are items enough to have any."""
        counts = users.weighted.data.item_user_counts
        simple = self.model
        members = np.argsort(-counts, kind="stable")[: min((counts >= _LEAST_USERS).sum(), _MOST_MEMBERS)]
        if len(members) < 2:
            return False
        factors = shared_factors(users.weighted, RANK, run.rng())
        self.model = HistoryModel(base, members, _start(factors, users.weighted)[members], run)
        self._take_rule(simple)
        return True

    def _take_rule(self, other: HistoryModel) -> None:
        self.model.load_state_dict({name: other.get_parameter(name) for name in _RULE}, strict=False)

    @property
    def has_factors(self) -> bool:
        return self.model.taste.numel() > 0

    def refit(self, base: FeatureModel, users: Users, run: Run) -> None:
        """Go on with every user, on the refitted base, while the rate falls to zero."""
        self.model.use_base(base, run)
        self._fit(users, None, self._schedule(users, (self._epochs + 2) // 2, decay=cosine), run)

    def _schedule(self, users: Users, epochs: int, decay: Callable[[float], float] = constant) -> Schedule:
        steps = int(np.clip(users.weighted.data.everyone.events // 8000, 20, 250))
        rates = {"model.taste_mix": 0.05, "model.taste": 0.025, "model.terms": 0.025}
        return Schedule(epochs, steps, _BATCH, 0.1, patience=2, decay=decay, mixed=True, rates=rates)

    def _fit(self, users: Users, held_out: Users | None, schedule: Schedule, run: Run) -> float | None:
        """The best held-out log-likelihood; None if there was none to measure."""
        objective = HistoryLoss(self.model, users.weighted, users.priors, run)
        schedule = replace(schedule, l2=objective.l2)
        check = HistoryLoss(self.model, held_out.weighted, held_out.priors, run) if held_out else None
        if users.weighted.summed(objective.count == 0):
            return None
        if check is None or check.count == 0:
            optimise(objective, objective.count, schedule, run)
            return None
        check.sampler = objective.sampler
        check.hide_seen = objective.hide_seen
        rows = torch.arange(min(8 * check.count, 1536), device=run.device) % check.count

        def likelihood() -> float:
            with replace(run, name="held-out cuts").seeded():  # the same in every stage, so that they compare
                parts = [check.by_user(part) for part in torch.split(rows, 512)]
            losses, weights = (torch.cat(part) for part in zip(*parts, strict=True))
            return -float(losses @ weights / weights.sum())

        state = optimise(objective, objective.count, schedule, run, likelihood)
        self._epochs = state.best_epoch
        return state.best_score


def _start(factors: Floats, weighted: WeightedInteractions) -> Floats:
    centred = factors - (weighted.popularity @ factors).astype(np.float32)
    start: Floats = (
        _START * centred / np.sqrt(np.diag(weighted.covariance(centred))).clip(1e-12).astype(np.float32)
    )
    return start
