"""The registry of the terms' trainers."""

from typing import TypeVar

import numpy as np

from causpref_training.data.interactions import Interactions
from causpref_training.terms.affinity import AffinityTrainer
from causpref_training.terms.base import TermTrainer
from causpref_training.terms.basket import BasketTrainer
from causpref_training.terms.click_rate import ClickRateTrainer
from causpref_training.terms.distance import DistanceTrainer, VisitedTrainer
from causpref_training.terms.fatigue import FatigueTrainer
from causpref_training.terms.match import MatchTrainer
from causpref_training.terms.neighbours import NeighboursTrainer
from causpref_training.terms.repeat import RepeatTrainer, SeenTrainer
from causpref_training.terms.trend import TrendTrainer

TrainerClass = TypeVar("TrainerClass", bound=type[TermTrainer])

# Validation tries the last first, so of two terms that say the same it keeps the earlier.
TRAINERS: list[type[TermTrainer]] = [
    TrendTrainer,
    DistanceTrainer,
    MatchTrainer,
    RepeatTrainer,
    SeenTrainer,
    VisitedTrainer,
    BasketTrainer,
    NeighboursTrainer,
    AffinityTrainer,
    ClickRateTrainer,
    FatigueTrainer,
]


def register_trainer(trainer: TrainerClass) -> TrainerClass:
    """Let every later training propose this term. Its serving class needs `register_term` too."""
    if trainer not in TRAINERS:
        TRAINERS.append(trainer)
    return trainer


def propose_terms(data: Interactions, rng: np.random.Generator) -> list[TermTrainer]:
    generators = rng.spawn(len(TRAINERS))  # one each, so that a further kind changes no other's draws
    return [
        trainer
        for kind, generator in zip(TRAINERS, generators, strict=True)
        for trainer in kind.propose(data, generator)
    ]
