"""Fit CaseQ to users' histories."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from causpref.arrays import Floats
from causpref.data.schema import SequenceSettings
from causpref.errors import TrainingError
from causpref.networks.caseq import CaseQ
from causpref.scoring.sequence import SequenceReader
from causpref_training.engine.loop import Schedule, optimise
from causpref_training.engine.run import Run, to_numpy
from causpref_training.sequences.histories import Histories
from causpref_training.sequences.objective import SequenceLoss
from causpref_training.sequences.optimisers import optimisers_for
from causpref_training.sequences.settings import SequenceTraining
from causpref_training.sequences.validation import measure

MIN_STEPS = 8  # an epoch over little data takes smaller batches rather than fewer steps
WARM_UP_STEPS = 30
DECAYING_SHARE = 0.7  # of the steps
REFIT_SHARE = 0.15  # of the epochs
REFIT_HEIGHT = 0.4  # of the learning rates
ITEMS_AT_ONCE = 16_384


@dataclass(frozen=True)
class SequenceFit:
    item_vectors: Floats  # [items, d]
    weights: dict[str, Floats]
    settings: SequenceSettings
    metrics: dict[str, Any]

    @property
    def reader(self) -> SequenceReader:
        return SequenceReader(self.weights, self.settings)


def fit_sequences(
    training: Histories,
    held_out: Histories | None,
    features: sp.csr_array,
    settings: SequenceTraining,
    run: Run,
    start: SequenceFit | None = None,
) -> SequenceFit:
    """The `held_out` users choose the epoch, and may end the run early.

    `start` makes this a short, gentle refit of an earlier fit to the same catalogue.
    """
    if not training.transitions:
        raise TrainingError(
            "No training user has two positive events, so there is no sequence to learn from. "
            "Add events, or train without --sequences."
        )
    model = _network(settings, features, run.seed, start).to(run.device)
    objective = SequenceLoss(model, features, training, settings, run)
    schedule = _schedule(training, settings, refit=start is not None)
    unseen = held_out if held_out and held_out.transitions else None
    state = optimise(
        objective,
        lambda rng: training.packed_windows(settings.network.window, rng),
        schedule,
        run,
        (lambda: -measure(objective, unseen)["loss"]) if unseen else None,
        optimisers_for(model, settings),
    )
    rows = np.arange(training.catalogue)
    vectors = [to_numpy(objective.embed(part)) for part in np.split(rows, rows[ITEMS_AT_ONCE::ITEMS_AT_ONCE])]
    metrics = {
        "events": training.transitions,
        "repeats": training.repeats,
        "steps": state.epochs_done * schedule.steps,
        "epochs": state.epochs_done,
        "best_epoch": state.best_epoch,
        "validation": unseen and measure(objective, unseen),
    }
    return SequenceFit(np.concatenate(vectors), model.reader_weights(), settings.network, metrics)


def _schedule(training: Histories, settings: SequenceTraining, refit: bool) -> Schedule:
    """An epoch is one pass. The rate has a short rise, a plateau, then a straight fall to nothing."""
    windows = math.ceil(training.transitions / settings.network.window)
    steps = math.ceil(windows / max(settings.batch_events // settings.network.window, 1))
    steps = max(steps, min(MIN_STEPS, windows))
    epochs = math.ceil(settings.epochs(training.transitions) * (REFIT_SHARE if refit else 1))
    warm_up = min(WARM_UP_STEPS, epochs * steps * (1 - DECAYING_SHARE) + 1)

    def decay(done: float) -> float:
        rise = (done * epochs * steps + 1) / warm_up
        return (REFIT_HEIGHT if refit else 1) * min(rise, 1, (1 - done) / DECAYING_SHARE)

    batch = math.ceil(windows / steps)
    return Schedule(epochs, steps, batch, settings.learning_rate, settings.patience, decay, cool_down=True)


def _network(
    settings: SequenceTraining, features: sp.csr_array, seed: int, start: SequenceFit | None
) -> CaseQ:
    init = torch.Generator().manual_seed(seed)
    items, columns = features.shape
    temperature = settings.gumbel_temperature
    model = CaseQ(settings.network, items, columns, init, dropout=settings.dropout, temperature=temperature)
    if start is not None:
        shared = features @ start.weights["items.from_features"] + start.weights["items.common"]
        weights = start.weights | {"items.own": start.item_vectors - shared}
        model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return model
