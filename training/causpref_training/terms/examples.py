"""Each visit as a short list: its wanted items and a weighted sample of the others, with their signals."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
from scipy.special import softmax

from causpref.arrays import Floats, Mask, Rows
from causpref.pipeline import Pipeline
from causpref.scoring.terms.curves import CurveScores, CurveTerm
from causpref.scoring.terms.neumf import NeuMFScores
from causpref_training.terms.rehearsal import Question

WANTED, OTHERS = 12, 116  # columns of a list
NEUMF_PARTS = ("item bias", "features", "history", "sequence")
_MOST_SCANNED = 10_000  # items; of a larger catalogue, the terms' candidates and a sample
_DEPTH, _SAMPLED = 8, 1500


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


def collect(pipeline: Pipeline, questions: Iterable[Question], rng: np.random.Generator) -> Examples | None:
    terms = [term for term in pipeline.terms if isinstance(term, CurveTerm)]
    slopes = np.array([slope for term in terms for slope in term.SLOPES.values()], np.float32)
    columns = []
    for _, users, eligible, wanted in questions:
        neumf, scores = pipeline.neumf.scores(users), [term.scores(users) for term in terms]
        pool, counts = _pool(pipeline, scores, eligible, wanted, rng)
        parts = _parts(pipeline, neumf, pool)
        signals = np.vstack(
            [
                own.signals(pool) if own else np.full((len(term.SLOPES), len(pool)), np.nan)
                for term, own in zip(terms, scores, strict=True)
            ],
            dtype=np.float32,
        )
        hits = pool.searchsorted(rng.permutation(wanted)[:WANTED])
        counts[pool.searchsorted(wanted)] = 0
        misses, weights = _sample(parts, signals, slopes, counts, rng)
        places, log_weights = (
            np.zeros(WANTED + OTHERS, np.int64),
            np.full(WANTED + OTHERS, -np.inf, np.float32),
        )
        places[: len(hits)], log_weights[: len(hits)] = hits, np.log(len(wanted) / len(hits))
        places[WANTED : WANTED + len(misses)], log_weights[WANTED : WANTED + len(misses)] = (
            misses,
            np.log(weights),
        )
        if len(misses):
            columns.append((parts[:, places].T, signals[:, places].T, log_weights, users.histories[0].length))
    return Examples(*map(np.array, zip(*columns, strict=True))) if columns else None


def _pool(
    pipeline: Pipeline,
    scores: list[CurveScores | None],
    eligible: Mask,
    wanted: Rows,
    rng: np.random.Generator,
) -> tuple[Rows, Floats]:
    """Ascending rows, and how many eligible items each stands for."""
    size = pipeline.catalogue.size
    if size <= _MOST_SCANNED:
        return np.arange(size), eligible.astype(np.float32)
    certain = np.concatenate([wanted, *(own.candidates(_DEPTH).rows[0] for own in scores if own)])
    pool = np.union1d(certain[certain >= 0], rng.choice(size, _SAMPLED, replace=False))
    return pool, np.where(np.isin(pool, certain), 1, size / _SAMPLED) * eligible[pool]


def _parts(pipeline: Pipeline, scores: NeuMFScores, pool: Rows) -> Floats:
    """[NEUMF_PARTS, items]"""
    state, tower, catalogue = scores.state, pipeline.neumf.network.user_tower, pipeline.catalogue
    features = state.keep * (state.effects.sum(1) @ state.mechanism.propagation)
    own = state.own_share * np.vstack([features, state.evidence]) @ tower
    queries = np.vstack([state.general, own, state.pull], dtype=np.float32)
    if len(pool) < catalogue.size:
        return (queries @ catalogue.vectors(pool).T).astype(np.float32)
    return np.hstack([queries @ part.vectors.T for part in (catalogue.trained, catalogue.posted)])


def _sample(
    parts: Floats, signals: Floats, slopes: Floats, counts: Floats, rng: np.random.Generator
) -> tuple[Rows, Floats]:
    """Priority sampling, from a mixture of guesses at the score, so that high scorers are nearly certain."""
    known = ~np.isnan(signals)
    centred = np.where(known, signals, 0)
    guesses = [
        parts.sum(0),
        slopes @ centred,
        0.5 * (slopes @ centred + parts.sum(0)),
        1.5 * known.sum(0).clip(max=known.sum(0).min() + 3),
        np.zeros(len(counts)),
    ]
    with np.errstate(divide="ignore"):
        shares = (
            softmax(np.array(guesses, np.float32) + np.log(counts), axis=1).mean(0)
            if counts.any()
            else counts
        )
    priorities = shares / (1 - rng.random(len(shares)))
    if np.count_nonzero(priorities) <= OTHERS:
        return np.flatnonzero(priorities), counts[priorities > 0]
    *picked, cut = np.argpartition(-priorities, OTHERS)[: OTHERS + 1]
    return np.array(picked), counts[picked] * np.maximum(priorities[cut] / shares[picked], 1)
