"""Appendix G of the CaseQ paper: how prediction fares as events pass between training and the question."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from causpref.data.dataset import Dataset
from causpref.errors import DataError, suggestion
from causpref_training.evaluation.time_gap import scorers
from causpref_training.evaluation.time_gap.findings import Contrast, Curve, ModelResult, TimeGapReport
from causpref_training.sequences.histories import Flags, Histories, Ints
from causpref_training.sequences.settings import SequenceTraining
from causpref_training.sequences.trainer import fit_sequences

BASELINES = {"popular": scorers.popularity, "markov": scorers.markov_chain}
MODELS = (*BASELINES, "backbone", "no-adjustment", "caseq")
GAPS = (0, 5, 10, 15, 20, 25, 30)
TRAINING_SHARE = 0.8  # of a network's time, roughly; scoring takes the rest

Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class GapSplit:
    """Equations 23 and 24, for a largest gap G. A history of G + 3 events or fewer is all for training."""

    histories: Histories
    largest_gap: int

    @property
    def tested(self) -> Ints:
        return np.flatnonzero(self.histories.lengths > self.largest_gap + 3)

    def training(self) -> Histories:
        lengths = self.histories.lengths.copy()
        lengths[self.tested] -= self.largest_gap + 2
        return self.histories.select(np.arange(len(lengths)), lengths)

    def with_validation(self) -> tuple[Histories, Flags]:
        """The training histories, then the tested ones again, held out, up to their validation event."""
        lengths = self.training().lengths
        users = np.concatenate([np.arange(len(lengths)), self.tested])
        both = self.histories.select(users, np.concatenate([lengths, lengths[self.tested] + 1]))
        return both, np.arange(len(users)) >= len(lengths)

    def questions(self, users: Ints, gap: int) -> Ints:
        return self.histories.indptr[users + 1] - 1 - self.largest_gap + gap


def evaluate_time_gap(
    dataset: Dataset,
    *,
    models: Sequence[str] = MODELS,
    gaps: Sequence[int] = GAPS,
    k: int = 10,
    seeds: Sequence[int] = (0,),
    max_users: int = 5000,
    item_features: "sp.csr_array[Any] | None" = None,
    settings: SequenceTraining | None = None,
    device: str = "cpu",
    progress: Progress | None = None,
    resume: Path | None = None,
) -> TimeGapReport:
    """Train each model once a seed, and ask it about the same users at every gap, against all items.

    Each user's figures are averaged over the seeds. Items met before are left out of the ranking
    unless the data has repeats. With a `resume` folder, no finished epoch is trained twice.
    """
    models, gaps, seeds = list(dict.fromkeys(models)), sorted(set(gaps)), list(dict.fromkeys(seeds))
    _check(models, gaps, k, seeds)
    split = GapSplit(Histories.of(dataset), gaps[-1])
    users = _askers(split, max_users)
    features = sp.csr_array((dataset.items.height, 0)) if item_features is None else item_features
    trial = _Trial(split, features, settings or SequenceTraining(), device, resume)
    exclude_seen = not split.training().repeats

    results, ndcg = [], {}
    runs = sum(1 if name in BASELINES else len(seeds) for name in models)
    reporters = _reporters(progress, runs)
    for name in models:
        places, training = [], []
        for seed in seeds[:1] if name in BASELINES else seeds:
            report = next(reporters)
            scorer, metrics = trial.fit(name, seed, report)
            training += [metrics] if metrics else []
            for done, gap in enumerate(gaps, 1):
                events = split.questions(users, gap)
                places.append(scorers.ranks(scorer, split.histories, events, exclude_seen=exclude_seen))
                report(f"Scoring {name}", TRAINING_SHARE + (1 - TRAINING_SHARE) * done / len(gaps))
        ranks = np.reshape(places, (-1, len(gaps), len(users)))
        ndcg[name] = ((ranks < k) / np.log2(ranks + 2)).mean(0)
        results.append(
            ModelResult(name, Curve.of(gaps, (ranks < k).mean(0)), Curve.of(gaps, ndcg[name]), training)
        )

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


@dataclass(frozen=True)
class _Trial:
    split: GapSplit
    features: "sp.csr_array[Any]"
    settings: SequenceTraining
    device: str
    resume: Path | None

    def fit(self, name: str, seed: int, report: Progress) -> tuple[scorers.Scorer, dict[str, Any] | None]:
        if name in BASELINES:
            return BASELINES[name](self.split.training()), None
        histories, held_out = self.split.with_validation()
        fit = fit_sequences(
            histories.indptr,
            histories.items,
            self.features,
            held_out=held_out,
            settings=self._variant(name),
            device=self.device,
            seed=seed,
            progress=lambda _, share: report(f"Training {name}", TRAINING_SHARE * share),
            resume=self.resume / f"{name}-{seed}" if self.resume else None,
        )
        return scorers.served(fit.reader, fit.item_vectors), fit.metrics

    def _variant(self, name: str) -> SequenceTraining:
        one_unit = self.settings.network.model_copy(update={"units": 1})
        changes: dict[str, dict[str, Any]] = {
            "backbone": {"network": one_unit},
            "no-adjustment": {"alpha": 0.0},
        }
        # The protocol has one validation event a user, so it takes more users to tell epochs apart.
        validation = {"validation_events": 1, "validation_users": 2 * self.settings.validation_users}
        return self.settings.model_copy(update=changes.get(name, {}) | validation)


def _check(models: list[str], gaps: list[int], k: int, seeds: list[int]) -> None:
    for name in models:
        if name not in MODELS:
            raise DataError(f"The time-gap evaluation has no model {name!r}. {suggestion(name, MODELS)}")
    if not (models and seeds and gaps) or gaps[0] < 0 or k < 1:
        raise DataError(
            "Give at least one model, one seed and one gap, with no gap below 0 and k of 1 or more."
        )


def _askers(split: GapSplit, max_users: int) -> Ints:
    users = np.sort(np.random.default_rng(0).permutation(split.tested)[:max_users])
    if len(users) < 2:
        raise DataError(
            f"A gap of {split.largest_gap} needs at least two users with {split.largest_gap + 4} or more "
            f"positive events, and this data has {len(users)}. Use longer histories, or another shift."
        )
    return users


def _reporters(progress: Progress | None, runs: int) -> Iterator[Progress]:
    """One callback a run, each mapping its own share onto the whole."""
    for run in range(runs):

        def report(stage: str, share: float, run: int = run) -> None:
            if progress:
                progress(stage, (run + share) / runs)

        yield report
