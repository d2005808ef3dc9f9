"""Fit CaseQ to users' histories."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray

from causpref.errors import TrainingError
from causpref.networks.caseq import CaseQ
from causpref.scoring.sequence import Floats, SequenceReader, SequenceSettings
from causpref_training.sequences.epochs import Run
from causpref_training.sequences.histories import Flags, Histories
from causpref_training.sequences.settings import SequenceTraining
from causpref_training.sequences.snapshot import Snapshot, fingerprint
from causpref_training.sequences.validation import K

STAGE = "Learning sequences"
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
    indptr: NDArray[np.integer],
    item_rows: NDArray[np.integer],
    item_features: "sp.csr_array[Any] | sp.csr_matrix[Any]",
    *,
    held_out: Flags | None = None,
    settings: SequenceTraining | None = None,
    device: str | torch.device = "cpu",
    seed: int = 0,
    progress: Callable[[str, float], None] | None = None,
    resume: Path | None = None,
    start: SequenceFit | None = None,
) -> SequenceFit:
    """Train on the histories `item_rows[indptr[u]:indptr[u + 1]]`, each oldest first.

    Users that are `held_out` are never trained on: they choose the epoch and may end the run early.
    `start` makes this a short, gentle refit of an earlier fit to the same catalogue, such as one that
    takes the held-out users in. `progress` is called after every step and may raise to cancel. With a
    `resume` folder, the same call goes on from the last finished epoch.
    """
    settings, seed = settings or SequenceTraining(), seed % 2**63
    features = sp.csr_array(item_features).astype(np.float32)
    histories = Histories(np.asarray(indptr, np.int64), np.asarray(item_rows, np.int64), features.shape[0])
    held = np.zeros(len(histories.lengths), bool) if held_out is None else np.asarray(held_out, bool)
    training, validation = _split(histories, held)
    model = _network(settings, features, seed, start).to(device)
    run = Run(model, features, training, validation, settings, seed, refit=start is not None)

    snapshot = None
    if resume is not None:
        arrays = [histories.indptr, histories.items, held, features.indptr, features.indices, features.data]
        arrays += [value.cpu().numpy() for value in model.state_dict().values()]
        name = "sequences.safetensors" if start is None else "sequences-refit.safetensors"
        snapshot = Snapshot(resume / name, fingerprint(f"{seed} {settings.model_dump_json()}", arrays))
        run.standing = snapshot.restore(run.tensors()) or run.standing
    while not run.finished:
        for share in run.epoch():
            if progress:
                progress(STAGE, share)
        if snapshot:
            snapshot.save(run.standing, run.tensors())
    run.keep_best()
    return SequenceFit(_item_vectors(run), model.reader_weights(), settings.network, _metrics(run, training))


def _split(histories: Histories, held_out: Flags) -> tuple[Histories, Histories]:
    if held_out.shape != histories.lengths.shape:
        raise ValueError(f"held_out has {len(held_out)} entries for {len(histories.lengths)} users")
    training = histories.select(np.flatnonzero(~held_out))
    if not training.transitions:
        raise TrainingError(
            "No training user has two positive events, so there is no sequence to learn from. "
            "Add events, or train without --sequences."
        )
    return training, histories.select(np.flatnonzero(held_out))


def _network(
    settings: SequenceTraining, features: "sp.csr_array[np.float32]", seed: int, start: SequenceFit | None
) -> CaseQ:
    init, (items, columns) = torch.Generator().manual_seed(seed), features.shape
    temperature = settings.gumbel_temperature
    model = CaseQ(settings.network, items, columns, init, dropout=settings.dropout, temperature=temperature)
    if start is not None:
        own = (
            start.item_vectors
            - features @ start.weights["items.from_features"]
            - start.weights["items.common"]
        )
        weights = start.weights | {"items.own": own}
        model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return model


@torch.no_grad()
def _item_vectors(run: Run) -> Floats:
    rows = np.arange(run.predictor.features.shape[0])
    parts = np.split(rows, rows[ITEMS_AT_ONCE::ITEMS_AT_ONCE])
    return np.concatenate([run.predictor.embed(part).cpu().numpy() for part in parts])


def _metrics(run: Run, training: Histories) -> dict[str, Any]:
    standing = run.standing
    return {
        "events": training.transitions,
        "repeats": training.repeats,
        "steps": standing.step,
        "epochs": standing.epoch,
        "best_epoch": standing.best_epoch,
        "validation": standing.best and {"k": K, "users": run.validation.users, **standing.best},
    }
