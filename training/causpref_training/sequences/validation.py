"""How well the network predicts the latest events of users it does not train on."""

import numpy as np
import torch
from torch import Tensor

from causpref_training.sequences.histories import Histories, Ints
from causpref_training.sequences.negatives import Negatives, NegativeSampler
from causpref_training.sequences.objective import Prediction, Predictor
from causpref_training.sequences.settings import SequenceTraining

K = 20
RIVALS = 4096  # in a larger catalogue, losses and ranks are estimated from a sample of this size
WINDOWS_AT_ONCE = 16


class Validation:
    """A fixed set of questions, so that epochs compare."""

    def __init__(
        self, histories: Histories, counts: Ints, settings: SequenceTraining, rng: np.random.Generator
    ) -> None:
        users = rng.permutation(np.flatnonzero(histories.lengths > 1))[: settings.validation_users]
        window = settings.network.window
        self.users = len(users)
        self._histories = histories.select(users)
        self._windows = self._histories.windows_before(self._histories.indptr[1:] - 1, window)
        scored = np.minimum(self._histories.lengths - 1, settings.validation_events)
        self._scored = np.arange(window) >= window - scored[:, None]
        self._negatives = NegativeSampler(counts, RIVALS, rng).draw(rng)
        self._pseudo = rng.integers(histories.catalogue, size=(settings.pseudo_sequences, window))

    @torch.no_grad()
    def measure(self, predictor: Predictor) -> dict[str, float]:
        """Means over events. Entropies and divergences are of the K^D paths, in nats."""
        batches = []
        for start in range(0, self.users, WINDOWS_AT_ONCE):
            part = slice(start, start + WINDOWS_AT_ONCE)
            windows, scored = self._windows[part], self._scored[part]
            prediction = predictor.predict(
                self._histories, windows, self._negatives, self._pseudo, scored=scored
            )
            gains = _gains(prediction, self._negatives)
            batches.append(
                (prediction.surprise(), gains, prediction.divergence(), prediction.log_posterior.exp())
            )
        loss, gains, divergence, posterior = (
            torch.cat(column).double() for column in zip(*batches, strict=True)
        )
        entropy = _entropy(posterior).mean()
        return {
            "loss": float(loss.mean()),
            "ndcg": float(gains.mean()),
            "kl": max(float(divergence.mean()), 0),
            "gate_entropy": float(entropy),
            # Zero for a gate that ignores the history, whatever its entropy.
            "gate_information": max(float(_entropy(posterior.mean(0)) - entropy), 0),
        }


def _gains(prediction: Prediction, negatives: Negatives) -> Tensor:
    """NDCG@K of each event."""
    stands_for = torch.from_numpy(negatives.stands_for).to(prediction.true_scores.device)
    ahead = (prediction.rival_scores - stands_for.log()).gt_(prediction.true_scores[:, None]) @ stands_for
    return (ahead < K) / (ahead + 2).log2()


def _entropy(probabilities: Tensor) -> Tensor:
    entropy: Tensor = torch.special.entr(probabilities).sum(-1)
    return entropy
