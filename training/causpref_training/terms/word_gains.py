"""How much each use of words counts: held-out users choose among items that are all scored as if new."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from causpref.arrays import Floats, Mask, Rows
from causpref.data.history import History
from causpref.data.profile import ProfileReader
from causpref.pipeline import Pipeline
from causpref.query import Query
from causpref.retrieval.resemblance import Traits
from causpref.scoring.terms.base import Users
from causpref.scoring.terms.words import LATEST, Curve, lift
from causpref_training.backtest.metrics import ideal_gain, ndcg_at_ranks
from causpref_training.data.interactions import Interactions
from causpref_training.terms.word_placing import Placing

_MOST_USERS = 300
_MOST_ITEMS = 2500
_CLEAR = 3.0  # standard errors, over items and over users, that a use must gain
_LARGEST = 3.0  # gain
_K = 20
_FLAT = Curve()
_SCALES = ((1, 0.5), (1, 0.5), (1, 2, 3))  # of the likeliest gains, tried for the top of a list
_HANDICAPS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)
_ANONYMOUS = 0.3  # the share of histories that come without features
_FOLDS = 4  # one in so many items is taken to be new


@dataclass(frozen=True)
class WordGains:
    """A use that did not help has the gain 0."""

    bias: float = 0.0
    taste: float = 0.0
    history: Curve = _FLAT
    basket: Curve = _FLAT


def fit_gains(
    pipeline: Pipeline,
    known: Interactions,
    asked: Interactions,
    traits: Traits,
    feature_weights: Floats,
    rng: np.random.Generator,
) -> WordGains:
    """The `pipeline` has learned from `known`. Each user is `asked` about as new, and after some events."""
    placing = Placing(pipeline, known, traits.words)
    places = np.sort(rng.permutation(len(placing.rows))[:_MOST_ITEMS])
    rows = placing.rows[places]
    as_new = placing.as_new[places]
    moves = placing.left_out(rng)[places]
    general, personal, given, wanted = _ask(pipeline, asked, rows, rng)
    if not len(wanted):
        return WordGains()
    nearest = traits.nearest(
        Traits(known.schema.items, known.items[rows], traits.words[rows]), rows, feature_weights
    )
    lengths = given.sum(1)
    hidden = 1e4 * given[:, rows].toarray()
    lifts = lift((given @ nearest.T).toarray(), lengths[:, None])
    vectors = np.array([as_new, pipeline.catalogue.trained.vectors[rows]]).swapaxes(1, 2)
    uses = [general[:, -1:] * moves[:, -1], (general + personal)[:, :-1] @ moves[:, :-1].T, lifts]
    bias, taste, history = _settle((general + personal) @ vectors - hidden, uses, wanted, lengths)
    # A basket does not move NeuMF, so its words have more to say.
    past = lengths > 0
    scores = general @ vectors - hidden
    scores[0] += bias * uses[0]
    (basket,) = (
        _settle(scores[:, past], [lifts[past]], wanted[past], lengths[past]) if past.any() else [Curve()]
    )
    return WordGains(bias, taste, history, basket)


def _settle(scores: Floats, parts: list[Floats], wanted: Mask, lengths: Floats) -> list[Any]:
    """A gain for each of `parts`, and a curve for the last, which is the lift.

    `scores` are [2, questions, items]: without words for items as new, and for items as they are known.
    """
    base, as_known = scores
    uses = np.array(parts, np.float32)
    worth = [min(count, _K) / count / ideal_gain(min(count, _K)) for count in wanted.sum(1)]
    hits = (wanted * np.c_[worth]).astype(np.float32)
    gains = _fit(base, uses, hits, np.ones(len(uses), bool))
    gains = _fit(base, uses, hits, np.array([_helps(base, uses, hits, gains, n) for n in range(len(uses))]))
    options = list(dict.fromkeys(tuple(gains * scales) for scales in product(*_SCALES[-len(uses) :])))
    *others, gain = chosen = options[
        _best([_ndcg(_scores(base, uses, option), wanted) for option in options])
    ]
    if not gain or not (past := lengths > 0).any():
        return [*others, Curve()]
    before, after = (_scores(base, uses, option)[past] for option in ((*others, 0), chosen))
    line = np.column_stack([np.ones(past.sum()), np.log(lengths[past])])
    level = np.linalg.lstsq(line, logsumexp(after, 1) - logsumexp(before, 1))[0]
    level[0] += _handicap(after - np.c_[line @ level], as_known[past], wanted[past])
    return [*others, Curve(gain, *level)]


def _handicap(as_new: Floats, as_known: Floats, wanted: Mask) -> float:
    """What new items must lose for a list to be best where they stand among known ones."""
    folds = np.arange(as_new.shape[1]) % _FOLDS
    figures = [
        np.mean([_ndcg(np.where(folds == n, as_new - loss, as_known), wanted) for n in range(_FOLDS)], 0)
        for loss in _HANDICAPS
    ]
    return _HANDICAPS[_best(figures)]


def _best(figures: list[Floats]) -> int:
    """The first option that is within a standard error of the best, by each question's figure."""
    best = max(figures, key=np.mean)
    return next(
        n for n, own in enumerate(figures) if np.mean(best - own) <= np.std(best - own) / len(own) ** 0.5
    )


def _ndcg(scores: Floats, wanted: Mask) -> Floats:
    k = min(_K, scores.shape[1])
    top = np.argpartition(-scores, k - 1)[:, :k]
    top = np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1)
    discounts = ndcg_at_ranks(np.arange(k), k)
    ideal = discounts.cumsum()[wanted.sum(1).clip(max=k) - 1]
    figures: Floats = np.take_along_axis(wanted, top, 1) @ discounts / ideal
    return figures


def _scores(base: Floats, uses: Floats, gains: Floats | tuple[float, ...]) -> Floats:
    scores: Floats = base + np.tensordot(np.array(gains, np.float32), uses, 1)
    return scores


def _ask(
    pipeline: Pipeline, data: Interactions, rows: Rows, rng: np.random.Generator
) -> tuple[Floats, Floats, sparse.csr_array, Mask]:
    """For each question: NeuMF's two queries, the items given, and which of `rows` are wanted."""
    reader = ProfileReader(pipeline.schema)
    questions = []
    pasts = []
    order = rng.permutation(data.user_count)
    can_be_asked = data.choices[:, rows].sum(1) > 0
    for user in order[can_be_asked[order]][:_MOST_USERS].tolist():
        items = np.array(list(dict.fromkeys(data.events_of(user).tolist())))
        for length in sorted({0, int(len(items) * rng.uniform(0.1, 0.9) + 0.5) % len(items)}):
            given = np.isin(items, rng.choice(items, length, replace=False))
            if (wanted := np.isin(rows, items[~given])).any():
                features = {} if length and rng.random() < _ANONYMOUS else data.features_of(user)
                profile = reader.read(features)
                pasts.append(items[given][-LATEST:])
                users = Users(
                    Query(), profile.values, profile.environment, [History.liking(pasts[-1].tolist())]
                )
                state = pipeline.neumf.scores(users).state
                questions.append((state.general, state.personal[0], wanted))
    general, personal, wanted = (np.array([question[n] for question in questions]) for n in range(3))
    starts = np.cumsum([0, *map(len, pasts)])
    cells = (np.ones(starts[-1], np.float32), np.concatenate([rows[:0], *pasts]), starts)
    matrix = sparse.csr_array(cells, (len(pasts), data.item_count))
    return general.astype(np.float32), personal.astype(np.float32), matrix, wanted


def _fit(base: Floats, uses: Floats, hits: Floats, on: Mask) -> Floats:
    def loss(gains: Floats) -> tuple[float, Floats]:
        logs = log_softmax(_scores(base, uses, gains), axis=1)
        slopes = np.tensordot(uses, np.exp(logs) * hits.sum(1, keepdims=True) - hits, 2)
        return -(logs * hits).sum(dtype=np.float64) / hits.sum(), slopes.astype(np.float64) / hits.sum()

    if not on.any():
        return np.zeros(len(on))
    bounds = [(0, _LARGEST * use) for use in on]
    return minimize(loss, 0.5 * on, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 15}).x


def _helps(base: Floats, uses: Floats, hits: Floats, gains: Floats, use: int) -> bool:
    """A score test. Items are a sample as users are, so it must pass over each."""
    others = gains * (np.arange(len(gains)) != use)
    shares = np.exp(log_softmax(_scores(base, uses, others), axis=1))
    centred = uses[use] - (shares * uses[use]).sum(1, keepdims=True)
    pulls = (hits - shares * hits.sum(1, keepdims=True)) * centred
    return all(pulls.sum() > _CLEAR * np.linalg.norm(pulls.sum(axis)) for axis in (0, 1))
