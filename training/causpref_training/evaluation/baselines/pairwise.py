"""NeuMF and its regularised forms, and the training that all the neural baselines share.

As in the paper, they read features and no ids. They get CausPref's network, batches and schedule.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from causpref.arrays import Floats
from causpref.errors import DataError
from causpref.networks.neumf import NeuMF
from causpref_training.data.interactions import Interactions
from causpref_training.engine import losses
from causpref_training.engine.loop import optimise
from causpref_training.engine.run import Run, to_numpy
from causpref_training.evaluation.rankers import Encoded, Hyperparameters, MatrixRanker
from causpref_training.evaluation.task import TrainSet
from causpref_training.paper import PaperSettings, schedule_for, settling

Regulariser = Literal["l1", "l2", "dropout"]
SHARED = PaperSettings()


class Pairwise(nn.Module):
    """BPR against uniform negatives. A baseline overrides `forward`, its loss, or `score`."""

    def __init__(self, data: Interactions, run: Run) -> None:
        super().__init__()
        self.run = run
        self.users = run.tensor(data.profiles[data.profile_of_user].dense())
        self.items = run.tensor(data.named)
        self.item_user_counts = run.tensor(data.item_user_counts)
        self.user_of_event = run.tensor(data.user_of_event)
        self.item_indices = run.tensor(data.item_indices)

    def new_network(self, layers: tuple[int, ...] = SHARED.mlp, dropout: float = 0.0) -> NeuMF:
        return NeuMF(self.users.shape[1], self.items.shape[1], SHARED.factors, layers, dropout)

    def pairs(self, events: Tensor, negatives: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The users [n], and the rows of a chosen and another item [n, 2]."""
        if negatives is None:
            negatives = torch.randint(len(self.items), events.shape, device=events.device)
        return self.user_of_event[events], torch.stack([self.item_indices[events], negatives], 1)

    def bpr(self, network: NeuMF, events: Tensor) -> Tensor:
        users, items = self.pairs(events)
        return losses.bpr(*network(self.users[users], self.items[items]).unbind(1))

    def score(self, users: Tensor, user_rows: Tensor, items: Tensor, item_rows: Tensor) -> Tensor:
        """[users, items], from features and from rows in training, which are -1 for the new."""
        scores: Tensor = self.get_submodule("network")(users, items)
        return scores


class PlainNeuMF(Pairwise):
    def __init__(
        self,
        data: Interactions,
        run: Run,
        layers: tuple[int, ...],
        regulariser: Regulariser | None,
        strength: float,
    ) -> None:
        super().__init__(data, run)
        self.network = self.new_network(layers, strength if regulariser == "dropout" else 0.0)
        self.power = {"l1": 1, "l2": 2}.get(regulariser or "")
        self.strength = strength

    def forward(self, events: Tensor) -> Tensor:
        loss = self.bpr(self.network, events)
        if self.power is None:
            return loss
        weights = torch.cat([weight.flatten() for weight in self.network.parameters() if weight.dim() == 2])
        return loss + self.strength * weights.abs().pow(self.power).sum()


def fit_neumf(
    training: TrainSet,
    setting: Hyperparameters,
    run: Run,
    *,
    layers: tuple[int, ...],
    regulariser: Regulariser | None,
) -> MatrixRanker:
    """The setting is the regulariser's strength; without one, the learning rate."""
    return fit_pairwise(
        training,
        setting,
        run,
        build=lambda data, run, strength: PlainNeuMF(data, run, layers, regulariser, strength),
        rate=SHARED.rate if regulariser else setting.value,
    )


def fit_pairwise(
    training: TrainSet,
    setting: Hyperparameters,
    run: Run,
    *,
    build: Callable[[Interactions, Run, float], Pairwise],
    rate: float = SHARED.rate,
) -> MatrixRanker:
    data, held_out = training.data()
    if not data.schema.items:
        raise DataError(
            "It tells items apart by their features, and none varies. Add one to the items table."
        )
    with run.seeded():
        model = build(data, run, setting.value).to(run.device)

    def score_new_users(users: Tensor, rows: Tensor) -> Tensor:
        return model.score(users, rows.new_full((len(users),), -1), model.items[rows], rows)

    examples = len(data.item_indices)
    schedule = schedule_for(data, replace(SHARED, epochs=setting.epochs, rate=rate))
    optimise(
        model, examples, schedule, run.stage("fitting", 0, 0.85), lambda: held_out.ndcg(score_new_users, run)
    )
    optimise(model, examples, settling(schedule), run.stage("settling", 0.85, 1))

    def scorer(items: Encoded) -> Callable[[Encoded], Floats]:
        catalogue = run.tensor(items.features), run.tensor(items.rows)

        @torch.no_grad()
        def score(users: Encoded) -> Floats:
            return to_numpy(model.score(run.tensor(users.features), run.tensor(users.rows), *catalogue))

        return score

    return MatrixRanker(data, scorer)
