"""One training run of CaseQ, an epoch at a time."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from causpref.errors import TrainingError
from causpref.networks.caseq import CaseQ
from causpref_training.sequences.histories import Histories
from causpref_training.sequences.negatives import NegativeSampler
from causpref_training.sequences.objective import Predictor
from causpref_training.sequences.optimizer import Optimizer, Schedule
from causpref_training.sequences.settings import SequenceTraining
from causpref_training.sequences.snapshot import Standing
from causpref_training.sequences.validation import Validation

MIN_BATCHES = 8  # an epoch over little data takes smaller batches rather than fewer steps
REFIT_SHARE = 0.15  # of the epochs
REFIT_HEIGHT = 0.4  # of the learning rates


class Run:
    """Each epoch draws from generators of its own, so a run that is resumed equals one never stopped."""

    def __init__(
        self,
        model: CaseQ,
        features: "sp.csr_array[np.float32]",
        training: Histories,
        held_out: Histories,
        settings: SequenceTraining,
        seed: int,
        *,
        refit: bool,
    ) -> None:
        self._model, self._training, self._settings, self._seed = model, training, settings, seed
        self._counts = np.bincount(training.items, minlength=training.catalogue)
        self._optimizer = Optimizer(model, settings)
        self.predictor = Predictor(model, features, not training.repeats, settings.item_dropout)
        self.validation = Validation(held_out, self._counts, settings, self._rng(0))
        self._best = {
            name: value.clone() for name, value in model.state_dict().items() if self.validation.users
        }

        window = settings.network.window
        windows = math.ceil(training.transitions / window)
        self._batches = max(
            math.ceil(windows / max(settings.batch_events // window, 1)), min(MIN_BATCHES, windows)
        )
        epochs = math.ceil(settings.epochs(training.transitions) * (REFIT_SHARE if refit else 1))
        self.standing = Standing(schedule=Schedule.over(epochs * self._batches, REFIT_HEIGHT if refit else 1))

    @property
    def finished(self) -> bool:
        return self.standing.step >= self.standing.schedule.end

    def tensors(self) -> dict[str, Tensor]:
        """Everything but `standing` that a later epoch depends on. These are the live tensors, not copies."""
        groups = {"model": self._model.state_dict(), "best": self._best, "optimizer": self._optimizer.state}
        return {f"{group}.{name}": value for group, named in groups.items() for name, value in named.items()}

    def epoch(self) -> Iterator[float]:
        """Train on every event once, then validate. Yields the share of the run done after each step."""
        settings, standing = self._settings, self.standing
        rng = self._rng(standing.epoch + 1)
        noise = torch.Generator(self._model.gain.device).manual_seed(int(rng.integers(2**63)))
        sampler = NegativeSampler(self._counts, settings.negatives, rng)
        adjusts = settings.alpha > 0 and settings.network.units > 1
        pseudo_shape = (settings.pseudo_sequences, settings.network.window)
        for windows in np.array_split(
            self._training.packed_windows(settings.network.window, rng), self._batches
        ):
            pseudo = rng.integers(self._training.catalogue, size=pseudo_shape) if adjusts else None
            prediction = self.predictor.predict(
                self._training, windows, sampler.draw(rng), pseudo, noise=noise
            )
            loss = (prediction.surprise() + settings.alpha * prediction.divergence()).mean()
            self._require_finite(loss)
            torch.autograd.backward(loss)
            self._optimizer.step(standing.step, standing.schedule.at(standing.step))
            standing.step += 1
            yield standing.step / standing.schedule.end
        self._require_finite(*self._model.parameters())
        standing.epoch += 1
        self._validate()

    def keep_best(self) -> None:
        if self._best:
            self._model.load_state_dict(self._best)

    def _validate(self) -> None:
        """Remember the best epoch. Once patience runs out, let the rate fall to nothing in one last epoch."""
        standing = self.standing
        if not self.validation.users:
            standing.best_epoch = standing.epoch
            return
        figures = self.validation.measure(self.predictor)
        self._require_finite(torch.tensor(figures["loss"]))
        if standing.best is None or figures["loss"] < standing.best["loss"]:
            standing.best, standing.best_epoch = figures, standing.epoch
            for name, value in self._model.state_dict().items():
                self._best[name].copy_(value)
        elif standing.epoch - standing.best_epoch >= self._settings.patience and not self.finished:
            standing.schedule = standing.schedule.cut_short(standing.step, standing.step + self._batches)

    def _require_finite(self, *values: Tensor) -> None:
        if not all(value.isfinite().all() for value in values):
            raise TrainingError(
                f"The sequence model diverged at step {self.standing.step + 1}: its numbers are no longer "
                "finite. Look for extreme values among the item features, or try another seed."
            )

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, stream])
