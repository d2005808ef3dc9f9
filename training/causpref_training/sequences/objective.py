"""Equation 21 on a batch of windows: the next event's log-likelihood, and the contexts' KL term."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Generator, Tensor
from torch.nn import functional

from causpref.networks.caseq import CaseQ, context_divergence
from causpref_training.sequences.histories import Flags, Histories, Ints, history_starts
from causpref_training.sequences.negatives import Negatives

DENSE_FEATURES = 128  # up to this many columns, a dense product is quicker than a sparse one
EXCLUDED = -1e4  # a score whose exponential is zero


@dataclass(frozen=True)
class Prediction:
    """What the network made of n events, against m negatives."""

    true_scores: Tensor  # [n]
    rival_scores: Tensor  # [n, m], each raised by the log of how many items it stands for
    log_posterior: Tensor  # [n, K^D]
    log_prior: Tensor | None  # [K^D]

    def surprise(self) -> Tensor:
        """−log P(Y | S, C) of each event, by sampled softmax."""
        # Any one entry of a log-softmax gives the log-sum, through a quicker kernel than logsumexp.
        best, where = self.rival_scores.max(1, keepdim=True)
        rivals = (best - self.rival_scores.log_softmax(1).gather(1, where))[:, 0]
        return functional.softplus(rivals - self.true_scores)

    def divergence(self) -> Tensor:
        if self.log_prior is None:
            return torch.zeros_like(self.true_scores)
        return context_divergence(self.log_posterior, self.log_prior)


@dataclass(frozen=True)
class Predictor:
    """Runs the network on windows of events, embedding only the items that they touch."""

    model: CaseQ
    features: "sp.csr_array[np.float32]"
    exclude_seen: bool
    item_dropout: float = 0

    def predict(
        self,
        histories: Histories,
        windows: Ints,
        negatives: Negatives,
        pseudo: Ints | None,
        *,
        scored: Flags | None = None,
        noise: Generator | None = None,
    ) -> Prediction:
        """Predict the successor of each event in `windows`, or of the `scored` ones."""
        following = windows.ravel() + 1 if scored is None else windows[scored] + 1
        targets = histories.items[following]
        groups = [histories.items[windows], targets, negatives.items] + ([] if pseudo is None else [pseudo])
        inputs, true, rivals, *made_up = self._embed_groups(groups, noise)
        states, log_posterior = self.model(inputs, self._tensor(history_starts(windows)), noise)
        states, log_posterior = states.flatten(0, 1), log_posterior.flatten(0, 1)
        if scored is not None:
            kept = self._tensor(scored.ravel())
            states, log_posterior = states[kept], log_posterior[kept]

        excluded = targets.astype(np.int32)[:, None] == negatives.items.astype(np.int32)
        if self.exclude_seen:
            excluded |= histories.seen_before(following, negatives.items)
        rival_scores = torch.addmm(self._tensor(np.log(negatives.stands_for)), states, rivals.T)
        rival_scores.add_(self._tensor(excluded.view(np.uint8)), alpha=EXCLUDED)
        log_prior = self.model.pseudo_prior(made_up[0], noise) if made_up else None
        return Prediction((states * true).sum(1), rival_scores, log_posterior, log_prior)

    def embed(self, rows: Ints, noise: Generator | None = None) -> Tensor:
        features = self.features[rows]
        if features.shape[1] <= DENSE_FEATURES:
            values = self._tensor(features.toarray())
        else:
            cells = features.tocoo()
            where = self._tensor(np.stack(cells.coords).astype(np.int64))
            values = torch.sparse_coo_tensor(
                where, self._tensor(cells.data), cells.shape, check_invariants=False
            )
        vectors: Tensor = self.model.items(self._tensor(rows), values, self.item_dropout, noise)
        return vectors

    def _embed_groups(self, groups: list[Ints], noise: Generator | None) -> list[Tensor]:
        """Embed each item once, so that it has the same vector in every role."""
        rows, inverse = np.unique(np.concatenate([group.ravel() for group in groups]), return_inverse=True)
        vectors = functional.embedding(self._tensor(inverse), self.embed(rows, noise))
        parts = torch.split(vectors, [group.size for group in groups])
        return [part.view(*group.shape, -1) for part, group in zip(parts, groups, strict=True)]

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.model.gain.device)
