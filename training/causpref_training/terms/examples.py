"""Each visit as a short list: its wanted items and a weighted sample of the others, with their signals."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from causpref.arrays import Floats, Mask, Rows
from causpref.pipeline import Pipeline
from causpref.scoring.terms.curves import CurveScores, CurveTerm
from causpref.scoring.terms.neumf import NeuMFScores
from causpref.scoring.terms.trend import PRIOR, TrendTerm
from causpref_training.backtest.replay import Question
from causpref_training.engine.run import Run, to_numpy

WANTED, OTHERS = 12, 116  # columns of a list
NEUMF_PARTS = ("item bias", "features", "history", "sequence")
_MOST_SCANNED = 10_000  # items; of a larger catalogue, the terms' candidates and a sample
_DEPTH = 4
_SAMPLED = 1500
_REUSED = 16
_POPULAR = 1 / 1000  # an item with this share of one of the trend's counts is a candidate
_CELLS_AT_ONCE = 2**18  # visits × items

Scored = list[tuple[CurveTerm, CurveScores | None]]


@dataclass(frozen=True)
class Examples:
    parts: Floats  # [visits, items, NEUMF_PARTS]
    signals: Floats  # [visits, items, signals]: the terms' side by side
    log_weights: Floats  # [visits, items]: how many items each stands for; −∞ for padding
    lengths: Rows  # [visits]: of the history

    def __len__(self) -> int:
        return len(self.lengths)

    def at(self, visits: Mask | slice) -> "Examples":
        return Examples(*(getattr(self, field.name)[visits] for field in fields(self)))


class _Pool(NamedTuple):
    """One visit, with the items that its others are drawn from."""

    scored: Scored
    queries: Floats  # [NEUMF_PARTS, vector]
    wanted: Rows
    length: int
    rows: Rows | slice
    table: Floats  # [3, rows]: how many eligible items each stands for; the terms' sum; its known signals


def collect(pipeline: Pipeline, questions: Iterable[Question], run: Run) -> Examples | None:
    """The terms are as drafted, with straight lines for curves."""
    catalogue = pipeline.catalogue
    rng = run.rng()
    batches = []
    vectors = run.tensor(np.vstack([segment.vectors for segment in catalogue.segments]))
    pools = map(partial(_pool, pipeline), questions, _samples(catalogue.size, rng))
    held = catalogue.size if pipeline.trend else min(catalogue.size, _MOST_SCANNED)  # items, for each visit
    while batch := list(islice(pools, _CELLS_AT_ONCE // held + 1)):
        batches.append(_lists(batch, vectors, rng, run))
    if not batches:
        return None
    examples = Examples(*map(np.concatenate, zip(*batches, strict=True)))
    return examples.at(np.isfinite(examples.log_weights[:, WANTED]))


def _samples(size: int, rng: np.random.Generator) -> Iterator[Rows | None]:
    """Of the catalogue, for each visit; None for all of it. One serves a few, which keeps it in the cache."""
    while True:
        yield from [rng.choice(size, _SAMPLED, replace=False) if size > _MOST_SCANNED else None] * _REUSED


def _pool(pipeline: Pipeline, question: Question, sample: Rows | None) -> _Pool:
    _, users, eligible, wanted = question
    # Copies, because the next question moves the trend before this one's signals are read.
    terms = [copy.copy(term) for term in pipeline.terms if isinstance(term, CurveTerm)]
    scored = [(term, term.scores(users)) for term in terms]
    size = pipeline.catalogue.size
    rows: Rows | slice = slice(0, size)
    if sample is None:
        counts = eligible.astype(np.float32)
        counts[wanted] = 0
    else:
        certain = np.concatenate([wanted, *(_candidates(term, own) for term, own in scored if own)])
        rows, places = np.unique(np.concatenate([certain[certain >= 0], sample]), return_inverse=True)
        counts = eligible[rows] * np.float32(size / len(sample))
        counts[places[: -len(sample)]] = eligible[certain[certain >= 0]]
        counts[places[: len(wanted)]] = 0
    table = np.zeros((3, len(counts)), np.float32)
    table[0] = counts
    for term, own in scored:
        if own and isinstance(term, TrendTerm):  # its curves are dear to evaluate for every item
            signals = np.log(term.counts.decayed[:, rows] + PRIOR, dtype=np.float32)
            table[1] += np.array([*term.SLOPES.values()][:-1], np.float32) @ signals
        elif own:
            table[1] += (values := own.values(rows)[0])
            table[2] += np.float32(len(term.SLOPES)) * (values != 0)
    queries = _queries(pipeline.neumf.scores(users))
    return _Pool(scored, queries, wanted, users.histories[0].length, rows, table)


def _candidates(term: CurveTerm, scores: CurveScores) -> Rows:
    if not isinstance(term, TrendTerm):
        return np.concatenate([scores.candidates(_DEPTH, part).rows[0] for part in term.catalogue.segments])
    counts = term.counts.decayed
    return np.flatnonzero((counts > _POPULAR * counts.sum(1, keepdims=True)).any(0))


def _queries(scores: NeuMFScores) -> Floats:
    """[NEUMF_PARTS, vector]"""
    state = scores.state
    (by_path,) = scores.state.by_path
    edges = len(state.mechanism.paths)
    history = state.histories.get(0)
    pull = history.sequence.pull if history and history.sequence else np.zeros(len(state.general))
    return np.vstack(
        [state.general, by_path[:edges].sum(0), by_path[edges:].sum(0) - pull, pull], dtype=np.float32
    )


def _lists(
    pools: Sequence[_Pool], vectors: Tensor, rng: np.random.Generator, run: Run
) -> tuple[Floats, Floats, Floats, Rows]:
    """The fields of `Examples`."""
    queries = run.tensor(np.array([pool.queries for pool in pools]))
    table = _padded([p.table for p in pools])
    if len(vectors) <= _MOST_SCANNED:
        rows = None
        neumf = queries.sum(1) @ vectors.T
    else:
        rows = run.tensor(_padded([np.asarray(pool.rows) for pool in pools]))
        neumf = (vectors[rows] * queries.sum(1, keepdim=True)).sum(2)
    noise = run.tensor(rng.random(neumf.shape, np.float32))
    counts, terms, known = run.tensor(table).unbind(1)
    picked, weights = priority_sample(neumf, counts, terms, known, noise)

    listed = np.pad(to_numpy(picked if rows is None else rows.gather(1, picked)), ((0, 0), (WANTED, 0)))
    log_weights = to_numpy(pad(weights, (WANTED, 0)).log())
    for n, pool in enumerate(pools):
        hits = rng.permutation(pool.wanted)[:WANTED]
        listed[n, : len(hits)] = hits
        log_weights[n, : len(hits)] = np.log(len(pool.wanted) / len(hits))
    parts = to_numpy(vectors[run.tensor(listed)] @ queries.mT)
    signals = np.array([_signals(pool.scored, own).T for pool, own in zip(pools, listed, strict=True)])
    return parts, signals, log_weights, np.array([pool.length for pool in pools])


def _padded(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    """Stacked, with zeros after the end of the shorter ones' last axis."""
    stacked = np.zeros((len(arrays), *max(array.shape for array in arrays)), arrays[0].dtype)
    for into, array in zip(stacked, arrays, strict=True):
        into[..., : array.shape[-1]] = array
    return stacked


def _signals(scored: Scored, rows: Rows) -> Floats:
    """[signals, items]"""
    return np.vstack(
        [
            own.signals(rows) if own else np.full((len(term.SLOPES), len(rows)), np.nan)
            for term, own in scored
        ],
        dtype=np.float32,
    )


def priority_sample(
    neumf: Tensor, counts: Tensor, terms: Tensor, known: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Places and weights [visits, OTHERS] from [visits, items]. A weight of 0 is padding, and comes last.

    Items are drawn by a mixture of guesses at their scores, so that high scorers are nearly certain.
    """
    unusual = 1.5 * (known - known.amin(1, keepdim=True)).clamp(max=3)
    guesses = torch.stack([neumf, terms, (neumf + terms) / 2, unusual, torch.zeros_like(neumf)])
    shares = (guesses + counts.log()).softmax(2).mean(0).nan_to_num()
    priorities, picked = pad(shares / (1 - noise), (0, max(OTHERS + 1 - shares.shape[1], 0))).topk(OTHERS + 1)
    picked = picked[:, :OTHERS].clamp(max=shares.shape[1] - 1)
    cut = priorities[:, OTHERS:]
    weights = counts.gather(1, picked) * (cut / shares.gather(1, picked)).clamp(min=1)
    return picked, weights.where(priorities[:, :OTHERS] > 0, 0)
