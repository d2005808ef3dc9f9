"""Each question as a short list: its targets and a weighted sample of the other items, with their signals."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causpref.arrays import Floats, Mask, Rows
from causpref.scoring.terms.curves import CurveScores, CurveTerm
from causpref.scoring.terms.neumf import NeuMFScores
from causpref_training.backtest.questions import Question, Sort
from causpref_training.backtest.replay import Posed

# A list has this many columns for targets, and then this many for other items.
TARGETS = 12
OTHERS = 116
MOST_SCANNED = 20_000  # items. Of a larger catalogue the others are drawn from candidates and a sample
POOL_SAMPLE = 1500
_CANDIDATES_DEPTH = 4


@dataclass(frozen=True)
class Examples:
    parts: Floats  # [questions, items, NeuMF's parts]
    signals: Floats  # [questions, items, signals]: those of the terms, side by side
    log_weights: Floats  # [questions, items]: how many items each stands for; −∞ for padding
    offsets: Floats  # [questions, items]: what an item's slot added to its chance of being taken
    situations: Rows  # [questions]: as in `Users.situations`
    sorts: Rows  # [questions]: indices into `Sort`
    users: Rows  # [questions]
    questions: list[Question]

    def __len__(self) -> int:
        return len(self.users)


class _Scored(NamedTuple):
    term: CurveTerm
    scores: CurveScores | None


def collect(posed: Iterable[Posed], slot_offsets: Floats, rng: np.random.Generator) -> Examples | None:
    """The questions' terms are as drafted, with straight lines for curves. None if there are no questions.

    `slot_offsets` has an entry for each of the log's impressions.
    """
    questions = []
    lists = []
    for one in posed:
        questions.append(one.question)
        lists.append(_example(one, slot_offsets, rng))
    if not questions:
        return None
    parts, signals, log_weights, offsets, situations = map(np.array, zip(*lists, strict=True))
    sorts = np.array([list(Sort).index(question.sort) for question in questions])
    users = np.array([question.user for question in questions])
    return Examples(parts, signals, log_weights, offsets, situations, sorts, users, questions)


def _example(
    posed: Posed, slot_offsets: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats, Floats, int]:
    """One question's entry in the first fields of `Examples`."""
    question = posed.question
    terms = [term for term in posed.pipeline.terms if isinstance(term, CurveTerm)]
    scored = [_Scored(term, term.scores(posed.users)) for term in terms]
    neumf = posed.pipeline.neumf.scores(posed.users)
    targets = rng.permutation(posed.targets)[:TARGETS]
    others, weights = _others(posed, neumf, scored, rng)

    rows = np.zeros(TARGETS + OTHERS, np.int64)
    rows[: len(targets)] = targets
    rows[TARGETS : TARGETS + len(others)] = others
    log_weights = np.full(len(rows), -np.inf, np.float32)
    log_weights[: len(targets)] = np.log(len(posed.targets) / len(targets))
    log_weights[TARGETS : TARGETS + len(others)] = np.log(weights)
    offsets = np.zeros(len(rows), np.float32)
    if len(question.shown):
        offsets[:] = (rows[:, None] == posed.shown) @ slot_offsets[question.shown]
    signals = [
        scores.signals(rows) if scores else np.full((len(term.SLOPES), len(rows)), np.nan)
        for term, scores in scored
    ]
    return (
        neumf.parts(rows).astype(np.float32),
        np.vstack(signals, dtype=np.float32).T,
        log_weights,
        offsets,
        posed.users.situations[0],
    )


def _others(
    posed: Posed, neumf: NeuMFScores, scored: list[_Scored], rng: np.random.Generator
) -> tuple[Rows, Floats]:
    """Eligible items that are no targets, and how many items each stands for.

    They are drawn by a mixture of guesses at the final scores, so that whatever may score high is nearly sure
    to be among them.
    """
    is_other = posed.eligible.copy()
    is_other[posed.targets] = False
    if np.count_nonzero(is_other) <= OTHERS:
        (others,) = is_other.nonzero()
        return others, np.ones(len(others))
    pool, counts = _pool(is_other, scored, rng)
    rows = slice(0, len(is_other)) if len(is_other) <= MOST_SCANNED else pool

    by_neumf = neumf.values(rows)[0].astype(np.float32)
    by_terms = np.zeros_like(by_neumf)
    in_reach = np.zeros_like(by_neumf)  # even over the items that each personal term has a value for
    for term, scores in scored:
        if scores is not None:
            values = _rough_values(scores, rows)
            by_terms += values
            if not term.IS_SHARED:
                in_reach += _normalised((values != 0) * counts)
    guesses = [
        np.exp(guess - guess[counts > 0].max()).clip(max=1) * counts
        for guess in (by_neumf, by_terms, (by_neumf + by_terms) / 2)
    ]
    chances = sum(map(_normalised, [*guesses, in_reach]), _normalised(counts))
    picked, weights = priority_sample(chances, OTHERS, rng)
    return pool[picked], counts[picked] * weights


def _pool(is_other: Mask, scored: list[_Scored], rng: np.random.Generator) -> tuple[Rows, Floats]:
    """The items to draw from, and how many others each stands for."""
    size = len(is_other)
    if size <= MOST_SCANNED:
        return np.arange(size), is_other.astype(np.float32)
    offered = [
        scores.candidates(_CANDIDATES_DEPTH, segment).rows[0]
        for term, scores in scored
        if scores is not None
        for segment in term.catalogue.segments
    ]
    certain = np.concatenate([[is_other.argmax()], *offered])
    pool = np.union1d(certain[certain >= 0], rng.choice(size, POOL_SAMPLE, replace=False))
    counts = np.where(np.isin(pool, certain), 1, size / POOL_SAMPLE) * is_other[pool]
    return pool, counts.astype(np.float32)


def _rough_values(scores: CurveScores, rows: Rows | slice) -> Floats:
    if not isinstance(rows, slice):
        return scores.values(rows).astype(np.float32).ravel()
    values = np.zeros((1, rows.stop), np.float32)
    scores.add_rough(values, rows)
    return values.ravel()


def _normalised(weights: Floats) -> Floats:
    shares: Floats = weights / max(weights.sum(), np.float32(1e-30))
    return shares


def priority_sample(chances: Floats, count: int, rng: np.random.Generator) -> tuple[Rows, Floats]:
    """Up to `count` distinct indices, and weights under which a sum over them estimates the sum over all.

    This is priority sampling. An index with no chance is never drawn.
    """
    if np.count_nonzero(chances) <= count:
        (picked,) = chances.nonzero()
        return picked, np.ones(len(picked))
    priorities = chances / (1 - rng.random(len(chances), np.float32))
    leading = np.argpartition(priorities, -count - 1)[-count - 1 :]
    threshold = priorities[leading[0]]
    picked = leading[1:]
    return picked, np.maximum(threshold / chances[picked], 1)
