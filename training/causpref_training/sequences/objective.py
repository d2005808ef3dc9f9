"""Equation 21 on a batch of windows: the next event's log-likelihood, and the contexts' KL term."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Generator, Tensor
from torch.nn import functional

from causpref.arrays import Mask, Rows
from causpref.networks.caseq import CaseQ, context_divergence
from causpref_training.engine.loop import HostObjective
from causpref_training.engine.run import Run
from causpref_training.engine.sampling import NegativeSampler
from causpref_training.sequences.histories import Histories, history_starts
from causpref_training.sequences.settings import SequenceTraining

DENSE_FEATURES = 128  # up to this many columns, a dense product is quicker than a sparse one
EXCLUDED = -1e4  # a score whose exponential is zero
POPULARITY_POWER = 0.75


@dataclass(frozen=True)
class Prediction:
    """What the network made of n events, against m negatives."""

    positive: Tensor  # [n]
    negatives: Tensor  # [n, m], each less the log of how often it is expected to be drawn
    log_posterior: Tensor  # [n, K^D]
    divergence: Tensor  # [n]: of the posterior from the prior

    def nll(self) -> Tensor:
        """−log P(Y | S, C) of each event, by sampled softmax."""
        # Any one entry of a log-softmax gives the log-sum, through a quicker kernel than logsumexp.
        best, where = self.negatives.max(1, keepdim=True)
        log_sum = (best - self.negatives.log_softmax(1).gather(1, where))[:, 0]
        return functional.softplus(log_sum - self.positive)


class SequenceLoss(HostObjective):
    """Runs the network on windows of events, embedding only the items that they touch."""

    def __init__(
        self, model: CaseQ, features: sp.csr_array, training: Histories, settings: SequenceTraining, run: Run
    ) -> None:
        super().__init__()
        self.model = model
        self.features = features
        self.histories = training
        self.settings = settings
        self.run = run
        self.sampler = self.negative_sampler(settings.negatives)

    def negative_sampler(self, count: int) -> NegativeSampler:
        """Popular items are drawn more often. A catalogue no larger than `count` is drawn whole."""
        counts = self.histories.item_counts
        weights = (counts + 1.0) ** (POPULARITY_POWER if count < len(counts) else 0)
        return NegativeSampler(torch.from_numpy(weights), min(count, len(counts)))

    def forward(self, windows: Tensor) -> Tensor:
        alpha = self.settings.alpha
        noise = Generator(self.run.device)
        noise.manual_seed(int(torch.randint(2**62, ())))
        pseudo = self.pseudo_sequences() if alpha > 0 and self.settings.network.units > 1 else None
        prediction = self.predict(self.histories, windows.numpy(), self.sampler.draw(), pseudo, noise=noise)
        return (prediction.nll() + alpha * prediction.divergence).mean()

    def pseudo_sequences(self) -> Rows:
        shape = (self.settings.pseudo_sequences, self.settings.network.window)
        return torch.randint(self.histories.catalogue, shape).numpy()

    def predict(
        self,
        histories: Histories,
        windows: Rows,
        sample: tuple[Tensor, Tensor],
        pseudo: Rows | None,
        *,
        scored: Mask | None = None,
        noise: Generator | None = None,
    ) -> Prediction:
        """Predict the successor of each event in `windows`, or of the `scored` ones."""
        following = windows.ravel() + 1 if scored is None else windows[scored] + 1
        targets = histories.items[following]
        drawn = sample[0].numpy()
        groups = [histories.items[windows], targets, drawn] + ([] if pseudo is None else [pseudo])
        inputs, positives, negatives, *pseudo_vectors = self._embed_groups(groups, noise)
        states, log_posterior = self.model(inputs, self.run.tensor(history_starts(windows)), noise)
        states = states.flatten(0, 1)
        log_posterior = log_posterior.flatten(0, 1)
        if scored is not None:
            kept = self.run.tensor(scored.ravel())
            states = states[kept]
            log_posterior = log_posterior[kept]

        excluded = targets.astype(np.int32)[:, None] == drawn.astype(np.int32)
        if not self.histories.repeats:
            excluded |= histories.seen_before(following, drawn)
        scores = torch.addmm(-sample[1].to(states), states, negatives.T)
        scores.add_(self.run.tensor(excluded).view(torch.uint8), alpha=EXCLUDED)
        divergence = states.new_zeros(len(states))
        if pseudo_vectors:
            divergence = context_divergence(log_posterior, self.model.pseudo_prior(pseudo_vectors[0], noise))
        return Prediction((states * positives).sum(1), scores, log_posterior, divergence)

    def embed(self, rows: Rows, noise: Generator | None = None) -> Tensor:
        features = self.features[rows]
        tensor = self.run.tensor
        if features.shape[1] <= DENSE_FEATURES:
            values = tensor(features.toarray())
        else:
            cells = features.tocoo()
            where = tensor(np.stack(cells.coords))
            values = torch.sparse_coo_tensor(where, tensor(cells.data), cells.shape, check_invariants=False)
        vectors: Tensor = self.model.items(tensor(rows), values, self.settings.item_dropout, noise)
        return vectors

    def _embed_groups(self, groups: list[Rows], noise: Generator | None) -> list[Tensor]:
        """Embed each item once, so that it has the same vector in every role."""
        rows, inverse = np.unique(np.concatenate([group.ravel() for group in groups]), return_inverse=True)
        vectors = functional.embedding(self.run.tensor(inverse), self.embed(rows, noise))
        parts = torch.split(vectors, [group.size for group in groups])
        return [part.view(*group.shape, -1) for part, group in zip(parts, groups, strict=True)]
