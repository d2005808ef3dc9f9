"""How well the network predicts the latest events of users it does not train on."""

import numpy as np
import torch
from torch.special import entr

from causpref_training.backtest.held_out import K
from causpref_training.backtest.metrics import ndcg_at_ranks
from causpref_training.engine.run import to_numpy
from causpref_training.sequences.histories import Histories
from causpref_training.sequences.objective import SequenceLoss

NEGATIVES = 4096  # in a larger catalogue, losses and ranks are estimated from a sample of this size
WINDOWS_AT_ONCE = 16


@torch.no_grad()
def measure(objective: SequenceLoss, held_out: Histories) -> dict[str, float]:
    """Means over events, the same ones each time. Entropies and divergences are of the K^D paths, in nats."""
    settings = objective.settings
    run = objective.run
    window = objective.settings.network.window
    users = run.rng().permutation(np.flatnonzero(held_out.lengths > 1))[: settings.validation_users]
    histories = held_out.select(users)
    windows = histories.windows_before(histories.indptr[1:] - 1, window)
    scored = np.arange(window) >= window - (histories.lengths[:, None] - 1).clip(
        max=settings.validation_events
    )
    with run.seeded():
        sample = objective.negative_sampler(NEGATIVES).draw()
        pseudo = objective.pseudo_sequences()
    log_expected = sample[1].to(run.device)
    batches = []
    for start in range(0, len(users), WINDOWS_AT_ONCE):
        part = slice(start, start + WINDOWS_AT_ONCE)
        found = objective.predict(histories, windows[part], sample, pseudo, scored=scored[part])
        ranks = (found.negatives + log_expected).gt_(found.positive[:, None]) @ (-log_expected).exp()
        batches.append((found.nll(), ranks, found.divergence, found.log_posterior.exp()))
    nll, ranks, divergence, posterior = (torch.cat(column).double() for column in zip(*batches, strict=True))
    entropy = entr(posterior).sum(1).mean()
    return {
        "k": K,
        "users": len(users),
        "loss": float(nll.mean()),
        "ndcg": float(ndcg_at_ranks(to_numpy(ranks), K).mean()),
        "kl": max(float(divergence.mean()), 0),
        "gate_entropy": float(entropy),
        # Zero for a gate that ignores the history, whatever its entropy.
        "gate_information": max(float(entr(posterior.mean(0)).sum() - entropy), 0),
    }
