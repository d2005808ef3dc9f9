"""CausPref as the paper has it: the joint loss of equation 10."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from causpref.arrays import prefixed
from causpref.errors import DataError
from causpref.explain.graph import Edge, Graph
from causpref.networks.dag_learner import DagLearner
from causpref.networks.neumf import NeuMF
from causpref_training.backtest.held_out import HeldOut
from causpref_training.data.interactions import Interactions
from causpref_training.engine import losses
from causpref_training.engine.algebra import SparseRows
from causpref_training.engine.loop import Schedule, cosine, optimise
from causpref_training.engine.run import Run, to_numpy
from causpref_training.engine.sampling import Sampler, anti_preference_sample
from causpref_training.fitted import Fitted, arrays, uncentre
from causpref_training.pruning import prune_to_dag


@dataclass(frozen=True)
class PaperSettings:
    """The Greek names are the paper's. It gives no values; docs/method.md says why these."""

    mlp: tuple[int, ...] = (32, 16)  # none: CausPref-Linear
    terms: Literal["all", "generic", "reconstruction"] = "all"  # the others are CausPref(-) and (--)
    sampler: Sampler = "euclidean"
    candidates: int = 5  # K of Algorithm 1
    hidden: int = 16
    factors: int = 32
    alpha: float = 10.0  # acyclicity
    beta: float = 5e-2  # sparsity
    chi: float = 1e-4  # weight decay
    xi: float = 10.0  # no item → user edge
    lambda_: float = 1e-2  # no root
    zeta: float = 0.1  # all of those and reconstruction, against BPR
    rate: float = 3e-2
    batch: int = 1024
    epochs: int = 30
    weakest: float = 0.1  # pruned: an edge under this share of the strongest into the same node


def schedule_for(data: Interactions, settings: PaperSettings) -> Schedule:
    steps = int(np.clip(data.everyone.events // settings.batch, 25, 400))
    return Schedule(settings.epochs, steps, settings.batch, settings.rate, patience=4, mixed=True)


def settling(schedule: Schedule) -> Schedule:
    """The last few epochs, in which the rate falls to zero."""
    return replace(schedule, epochs=3, decay=cosine)


def dag_loss(learner: DagLearner, x: Tensor, settings: PaperSettings) -> Tensor:
    """L_dag of equation 7 and, with all terms, L_dag^rs of equation 8."""
    loss = losses.reconstruction(x, learner(x))
    if settings.terms == "reconstruction":
        return loss
    loss = loss + settings.alpha * losses.acyclicity(learner.squared_adjacency())
    loss = loss + settings.beta * losses.sparsity(learner.input_weights())
    loss = loss + settings.chi * losses.weight_decay(learner.later_weights())
    if settings.terms == "generic":
        return loss
    adjacency = learner.adjacency()
    loss = loss + settings.xi * losses.no_item_to_user(adjacency, learner.user_nodes)
    return loss + settings.lambda_ * losses.no_root(adjacency, learner.user_nodes)


class JointLoss(nn.Module):
    """Equation 10 over a batch of events. Nothing is detached, so BPR's gradient reaches the learner."""

    def __init__(
        self,
        learner: DagLearner,
        neumf: NeuMF,
        items: Tensor,
        data: Interactions,
        settings: PaperSettings,
        run: Run,
    ) -> None:
        super().__init__()
        self.learner = learner
        self.neumf = neumf
        self.settings = settings
        self.items = items
        self.slots = SparseRows(data.profiles.slots, run.device)
        self.basis = run.tensor(data.profiles.basis)
        self.item_indices = run.tensor(data.item_indices)
        self.profile_of_event = run.tensor(data.profile_of_user[data.user_of_event])

    def forward(self, events: Tensor) -> Tensor:
        settings = self.settings
        users = self.slots.rows_times(self.profile_of_event[events], self.basis)
        liked = self.items[self.item_indices[events]]
        preferences = self.learner.expected_preference(users)
        negatives = anti_preference_sample(preferences, self.items, settings.candidates, settings.sampler)
        positive, negative = self.neumf(preferences, torch.stack([liked, self.items[negatives]], 1)).unbind(1)
        return losses.bpr(positive, negative) + settings.zeta * dag_loss(
            self.learner, torch.cat([users, liked], 1), settings
        )


class PaperTrainer:
    def __init__(self, data: Interactions, settings: PaperSettings, run: Run) -> None:
        schema = data.schema
        if not schema.users or not schema.items:
            raise DataError(
                f"The paper's model needs {'an item' if schema.users else 'a user'} feature that varies. "
                "Add one, or use the default preset, which needs none."
            )
        self._settings = settings
        self._schema = schema
        self._named = data.named
        self._centre = data.item_user_counts @ data.named / data.item_user_counts.sum()  # the mean choice
        self.items = run.tensor(data.named - self._centre)
        with run.seeded():
            self.learner = DagLearner(schema.user_widths, schema.item_widths, settings.hidden).to(run.device)
            self.neumf = NeuMF(len(self._centre), len(self._centre), settings.factors, settings.mlp).to(
                run.device
            )

    def select(self, data: Interactions, held_out: HeldOut | None, run: Run) -> Fitted:
        """Learn the graph, stopping early on held-out users; prune it to a DAG; settle under that mask."""
        objective, schedule = self._plan(data, run)

        def validate() -> float:
            assert held_out is not None
            return held_out.ndcg(
                lambda users, rows: self.neumf(self.learner.expected_preference(users), self.items[rows]),
                run,
            )

        optimise(
            objective,
            len(data.item_indices),
            schedule,
            run.stage("graph", 0, 0.85),
            validate if held_out else None,
        )
        self._prune()
        self.refit(data, run.stage("pruned graph", 0.85, 1))
        self._prune()  # at full rate the L1 term keeps weights jittering; only now have idle edges faded
        return self._export()

    def refit(self, data: Interactions, run: Run) -> Fitted:
        objective, schedule = self._plan(data, run)
        optimise(objective, len(data.item_indices), settling(schedule), run)
        return self._export()

    def _prune(self) -> None:
        weakest = self._settings.weakest if self._settings.terms != "reconstruction" else 0.0
        mask = prune_to_dag(to_numpy(self.learner.adjacency()), self.learner.user_nodes, weakest)
        self.learner.mask.copy_(torch.from_numpy(mask))

    def _plan(self, data: Interactions, run: Run) -> tuple[JointLoss, Schedule]:
        objective = JointLoss(self.learner, self.neumf, self.items, data, self._settings, run)
        return objective, schedule_for(data, self._settings)

    def _export(self) -> Fitted:
        nodes = self._schema.node_ids
        adjacency = to_numpy(self.learner.adjacency())
        edges = [
            Edge(source=nodes[a], target=nodes[b], strength=round(float(adjacency[a, b]), 6))
            for a, b in np.argwhere(adjacency > 0)
            if b >= self.learner.user_nodes  # user → user edges are learned, and never served
        ]
        learner = arrays(self.learner.export())
        neumf = uncentre(arrays(self.neumf.export()), self._centre)
        learner["usual"] = learner["usual"] + self._centre
        weights = prefixed("learner.stable", learner) | prefixed("neumf", neumf)
        width = len(self._centre)
        shift = -self._centre @ neumf["item_tower"]
        constant = {"scale": np.ones(width), "landmarks": np.zeros((0, width)), "from_bumps": shift[None]}
        weights |= prefixed("new_items", constant | {"from_columns": np.zeros((width, len(shift)))})
        graph = Graph(edges=tuple(sorted(edges, key=lambda edge: -edge.strength)))
        return Fitted(self._schema, graph, weights, self._named, self._named @ neumf["item_tower"] + shift)
