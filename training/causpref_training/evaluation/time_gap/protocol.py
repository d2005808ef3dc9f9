"""Appendix G of the CaseQ paper: how prediction fares as events pass between training and the question."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from causpref.arrays import Rows
from causpref.data.dataset import Dataset
from causpref.data.encoding import encode
from causpref.errors import DataError, suggestion
from causpref_training.backtest.metrics import ndcg_at_ranks
from causpref_training.backtest.questions import seen_items_compete
from causpref_training.data.features import fit_encodings
from causpref_training.data.interactions import MOST_NAMED_VALUES
from causpref_training.data.user_sample import without_features
from causpref_training.engine.run import Progress, Run, choose_device
from causpref_training.evaluation.journal import fingerprint, key_of
from causpref_training.evaluation.time_gap import scorers
from causpref_training.evaluation.time_gap.findings import Contrast, Curve, ModelResult, TimeGapReport
from causpref_training.options import Device
from causpref_training.sequences.histories import Histories
from causpref_training.sequences.settings import SequenceTraining
from causpref_training.sequences.trainer import fit_sequences

BASELINES = {"popular": scorers.popularity, "markov": scorers.markov_chain}
MODELS = (*BASELINES, "backbone", "no-adjustment", "caseq")
GAPS = (0, 5, 10, 15, 20, 25, 30)
TRAINING_SHARE = 0.8  # of a network's time, roughly; scoring takes the rest


@dataclass(frozen=True)
class GapSplit:
    """Equations 23 and 24, for a largest gap G. A history of G + 3 events or fewer is all for training."""

    histories: Histories
    largest_gap: int

    @property
    def tested(self) -> Rows:
        return np.flatnonzero(self.histories.lengths > self.largest_gap + 3)

    def training(self) -> Histories:
        lengths = self.histories.lengths.copy()
        lengths[self.tested] -= self.largest_gap + 2
        return self.histories.select(np.arange(len(lengths)), lengths)

    def validation(self) -> Histories:
        """The tested histories, up to their validation event."""
        return self.histories.select(self.tested, self.histories.lengths[self.tested] - self.largest_gap - 1)

    def questions(self, users: Rows, gap: int) -> Rows:
        return self.histories.indptr[users + 1] - 1 - self.largest_gap + gap


def evaluate_time_gap(
    dataset: Dataset,
    *,
    models: Sequence[str] = MODELS,
    gaps: Sequence[int] = GAPS,
    k: int = 10,
    seeds: Sequence[int] = (0,),
    max_users: int = 5000,
    settings: SequenceTraining | None = None,
    device: Device = "cpu",
    progress: Progress | None = None,
    resume: Path | None = None,
) -> TimeGapReport:
    """Train each model once a seed, and ask it about the same users at every gap, against all items.

    Each user's figures are averaged over the seeds. Items met before are left out of the ranking
    unless the data has repeats. With a `resume` folder, no finished epoch is trained twice.
    """
    models = list(dict.fromkeys(models))
    gaps = sorted(set(gaps))
    seeds = list(dict.fromkeys(seeds))
    _check(models, gaps, k, seeds)
    split = GapSplit(Histories.of(dataset), gaps[-1])
    users = _test_users(split, max_users)
    training = split.training()
    encodings = fit_encodings(dataset.items, dataset.item_columns, MOST_NAMED_VALUES, curves=True)
    features = sp.csr_array(encode(encodings, dataset.items))  # the protocol has no new items
    settings = settings or SequenceTraining()
    exclude_seen = not seen_items_compete(without_features(dataset))
    resume = resume and resume / key_of(fingerprint(dataset), settings, gaps[-1])
    whole = Run(choose_device(device), 0, progress, resume)

    results = []
    ndcg = {}
    fits = [(name, seed) for name in models for seed in (seeds[:1] if name in BASELINES else seeds)]
    for name in models:
        gap_ranks = []
        metrics = []
        for seed in seeds[:1] if name in BASELINES else seeds:
            number = fits.index((name, seed))
            run = replace(whole, seed=seed).within(number / len(fits), (number + 1) / len(fits))
            if name in BASELINES:
                scorer = BASELINES[name](training)
            else:
                stage = replace(run.within(0, TRAINING_SHARE), name=f"Training {name}, seed {seed}")
                fit = fit_sequences(training, split.validation(), features, _variant(settings, name), stage)
                scorer = scorers.served(fit.reader, fit.item_vectors)
                metrics.append(fit.metrics)
            scoring = run.stage(f"Scoring {name}", TRAINING_SHARE, 1)
            for done, gap in enumerate(gaps, 1):
                events = split.questions(users, gap)
                gap_ranks.append(scorers.ranks(scorer, split.histories, events, exclude_seen=exclude_seen))
                scoring.report(done / len(gaps))
        ranks = np.reshape(gap_ranks, (-1, len(gaps), len(users)))
        hit_rate = (ranks < k).mean(0)
        ndcg[name] = ndcg_at_ranks(ranks, k).mean(0)
        results.append(ModelResult(name, Curve.of(gaps, hit_rate), Curve.of(gaps, ndcg[name]), metrics))

    def contrast(name: str, other: str) -> Contrast | None:
        return Contrast.of(ndcg[name], ndcg[other]) if {name, other} <= ndcg.keys() else None

    return TimeGapReport(
        k=k,
        gaps=gaps,
        seeds=seeds,
        users=len(users),
        items=dataset.items.height,
        excludes_seen=exclude_seen,
        models=results,
        capacity=contrast("no-adjustment", "backbone"),
        causal_term=contrast("caseq", "no-adjustment"),
    )


def _variant(settings: SequenceTraining, name: str) -> SequenceTraining:
    # The protocol has one validation event a user, so it takes more users to tell epochs apart.
    changes: dict[str, object] = {"validation_events": 1, "validation_users": 2 * settings.validation_users}
    if name == "backbone":
        changes["network"] = settings.network.model_copy(update={"units": 1})
    if name == "no-adjustment":
        changes["alpha"] = 0.0
    return settings.model_copy(update=changes)


def _check(models: list[str], gaps: list[int], k: int, seeds: list[int]) -> None:
    for name in models:
        if name not in MODELS:
            raise DataError(f"The time-gap evaluation has no model {name!r}. {suggestion(name, MODELS)}")
    if not (models and seeds and gaps) or gaps[0] < 0 or k < 1:
        raise DataError(
            "Give at least one model, one seed and one gap, with no gap below 0 and k of 1 or more."
        )


def _test_users(split: GapSplit, max_users: int) -> Rows:
    users = np.sort(np.random.default_rng(0).permutation(split.tested)[:max_users])
    if len(users) < 2:
        raise DataError(
            f"A gap of {split.largest_gap} needs at least two users with {split.largest_gap + 4} or more "
            f"positive events, and this data has {len(users)}. Use longer histories, or another shift."
        )
    return users
