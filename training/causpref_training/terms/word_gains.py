"""How much each use of words counts, found by asking about items that are all posted as if they were new.

The other terms' fitter cannot tell this: a log has too few choices of items that training had not met.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from causpref.arrays import Floats, Mask, Rows
from causpref.data.history import History
from causpref.pipeline import Pipeline
from causpref.retrieval.catalogue import ItemChange
from causpref.retrieval.resemblance import Traits
from causpref.scoring.terms.base import Users
from causpref.scoring.terms.words import LATEST, Curve, lift
from causpref_training.backtest.baselines import top_rows
from causpref_training.backtest.comparison import clearly_positive
from causpref_training.backtest.held_out import K
from causpref_training.backtest.intervals import standard_error
from causpref_training.backtest.metrics import ideal_gain, ndcg_at_ranks
from causpref_training.backtest.questions import for_whole_histories
from causpref_training.backtest.replay import Replay
from causpref_training.backtest.splits import Split
from causpref_training.terms.word_placing import Placing

_MOST_USERS = 300
_MOST_ITEMS = 2500
_TESTS = 16  # four uses are tried, and gains are scarce enough to ask more of each
_MOST_GAIN = 3.0
_FLAT = Curve()
_SCALES = ((1, 0.5), (1, 0.5), (1, 2, 3))  # of the likeliest gains, tried for the top of a list
_HANDICAPS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)
_GIVEN_SHARES = (0.1, 0.9)  # of a user's items: the least and the most that a question gives
_ANONYMOUS = 0.3  # the share of histories that come without features
_FOLDS = 4  # one in so many items is taken to be new
_LEFT_OUT = 1e4  # subtracted from the score of an item that a question gives


@dataclass(frozen=True)
class WordGains:
    """A use that did not help has the gain 0."""

    bias: float = 0.0
    taste: float = 0.0
    history: Curve = _FLAT
    basket: Curve = _FLAT


class _Answers(NamedTuple):
    """Some questions, over the items that are asked about."""

    as_new: Floats  # [questions, items]: the scores of the items' new copies, without words
    as_known: Floats  # [questions, items]: the scores of the items themselves
    queries: Floats  # [questions, 2, vector]: NeuMF's general query, and its personal one
    given: sparse.csr_array  # [questions, the whole catalogue]: the history or the basket
    targets: Mask  # [questions, items]

    @property
    def lengths(self) -> Floats:
        return np.asarray(self.given.sum(1))


def fit_gains(
    pipeline: Pipeline, split: Split, feature_weights: Floats, rng: np.random.Generator
) -> WordGains:
    """`pipeline` has learned from the known users of a split by users, and does not yet use words."""
    known = split.known
    traits = pipeline.catalogue.trained.traits
    placing = Placing(pipeline, known, traits.words)
    picked = np.sort(rng.permutation(len(placing.rows))[:_MOST_ITEMS])
    rows = placing.rows[picked]
    moves = placing.left_out(rng)[picked]
    by_history, by_basket = _ask(pipeline, split, rows, rng)
    if by_history is None:
        return WordGains()
    nearest = traits.nearest(
        Traits(traits.encodings, known.items[rows], traits.words[rows]), rows, feature_weights
    )

    def by_bias(answers: _Answers) -> Floats:
        return answers.queries[:, 0, -1:] * moves[:, -1]

    def by_likeness(answers: _Answers) -> Floats:
        return lift((answers.given @ nearest.T).toarray(), answers.lengths[:, None])

    by_taste = by_history.queries.sum(1)[:, :-1] @ moves[:, :-1].T
    (bias, taste), history = _settle(by_history, [by_bias(by_history), by_taste, by_likeness(by_history)])
    if by_basket is None:
        return WordGains(bias, taste, history)
    # A basket does not move NeuMF, so its words have more to say.
    by_basket = by_basket._replace(as_new=by_basket.as_new + bias * by_bias(by_basket))
    _, basket = _settle(by_basket, [by_likeness(by_basket)])
    return WordGains(bias, taste, history, basket)


def _ask(
    pipeline: Pipeline, split: Split, rows: Rows, rng: np.random.Generator
) -> tuple[_Answers | None, _Answers | None]:
    """Held-out users with no history, and with a random part of their items as a history and as a basket.

    The part is not their earlier events. Whoever wants an item like one of those has often had it already,
    which is never so of a new item.
    """
    log = split.log
    copies = [ItemChange(f"\0{n:09}", item) for n, item in enumerate(log.items[rows].iter_rows(named=True))]
    pipeline = pipeline.over(pipeline.item_tower.apply(pipeline.catalogue, copies, ()))
    asked_rows = np.r_[pipeline.catalogue.rows(copy.item_id for copy in copies), rows]
    can_be_target = split.asked & np.isin(log.item_indices, rows)
    questions = for_whole_histories(log, can_be_target, _MOST_USERS, rng)

    def answer(users: Users, given: Rows, targets: Mask) -> tuple[Floats, Floats, Rows, Mask]:
        score = pipeline.score(users)
        values = score.values(asked_rows[None]).reshape(2, -1) - _LEFT_OUT * np.isin(rows, given)
        return values, np.array([score.neumf.state.general, score.neumf.state.personal[0]]), given, targets

    by_history = []
    by_basket = []
    for posed in Replay(log).pose(pipeline, questions):
        users = replace(posed.users, query=replace(posed.users.query, exclude_seen=True, timestamp=None))
        by_history.append(answer(users, posed.targets[:0], np.isin(rows, posed.targets)))

        count = round(len(posed.targets) * rng.uniform(*_GIVEN_SHARES))
        given, withheld = np.split(rng.permutation(posed.targets), [count])
        given = given[:LATEST]
        targets = np.isin(rows, withheld)
        if not len(given) or not targets.any():
            continue
        if rng.random() < _ANONYMOUS:
            users = replace(users, features={})
        history = History.liking(given.tolist(), timestamps=[posed.question.time] * len(given))
        by_history.append(answer(replace(users, histories=[history]), given, targets))
        with_basket = replace(users.query, basket=pipeline.catalogue.ids(given))
        by_basket.append(answer(replace(users, query=with_basket), given, targets))
    return _stacked(by_history, log.item_count), _stacked(by_basket, log.item_count)


def _stacked(answers: list[tuple[Floats, Floats, Rows, Mask]], item_count: int) -> _Answers | None:
    if not answers:
        return None
    values, queries, given, targets = zip(*answers, strict=True)
    as_new, as_known = np.array(values, np.float32).swapaxes(0, 1)
    indptr = np.cumsum([0, *map(len, given)])
    matrix = sparse.csr_array(
        (np.ones(indptr[-1], np.float32), np.concatenate(given), indptr), (len(given), item_count)
    )
    return _Answers(as_new, as_known, np.array(queries, np.float32), matrix, np.array(targets))


def _settle(answers: _Answers, parts: list[Floats]) -> tuple[list[float], Curve]:
    """A gain for each of `parts` [questions, items] but the last, and a curve for that, which is the lift."""
    base = answers.as_new
    targets = answers.targets
    uses = np.array(parts, np.float32)
    worth = [min(count, K) / count / ideal_gain(min(count, K)) for count in targets.sum(1)]
    hits = (targets * np.c_[worth]).astype(np.float32)
    gains = _likeliest(base, uses, hits, np.ones(len(uses), bool))
    helps = np.array([_helps(base, uses, hits, gains, use) for use in range(len(uses))])
    gains = _likeliest(base, uses, hits, helps)
    options = list(dict.fromkeys(tuple(gains * scales) for scales in product(*_SCALES[-len(uses) :])))
    *others, gain = options[_first_good([_ndcgs(_scores(base, uses, option), targets) for option in options])]
    has_past = answers.lengths > 0
    if not gain or not has_past.any():
        return others, Curve()
    # The offset takes back what the lift adds to all the items together.
    before = _scores(base, uses, (*others, 0))[has_past]
    after = _scores(base, uses, (*others, gain))[has_past]
    line = np.column_stack([np.ones(len(after)), np.log(answers.lengths[has_past])])
    level, rise = np.linalg.lstsq(line, logsumexp(after, 1) - logsumexp(before, 1))[0]
    offset = after - np.c_[line @ [level, rise]]
    return others, Curve(gain, level + _handicap(offset, answers.as_known[has_past], targets[has_past]), rise)


def _handicap(as_new: Floats, as_known: Floats, targets: Mask) -> float:
    """What new items must lose for a list to be best where they stand among known ones."""
    folds = np.arange(as_new.shape[1]) % _FOLDS
    figures = [
        np.mean([_ndcgs(np.where(folds == n, as_new - loss, as_known), targets) for n in range(_FOLDS)], 0)
        for loss in _HANDICAPS
    ]
    return _HANDICAPS[_first_good(figures)]


def _first_good(figures: list[Floats]) -> int:
    """The one-standard-error rule: the first option that near the best, by each question's figure."""
    best = max(figures, key=np.mean)
    return next(n for n, its in enumerate(figures) if np.mean(best - its) <= standard_error(best - its))


def _ndcgs(scores: Floats, targets: Mask) -> Floats:
    top = top_rows(scores, np.arange(scores.shape[1]), K)
    discounts = ndcg_at_ranks(np.arange(top.shape[1]), K)
    ideal = discounts.cumsum()[targets.sum(1).clip(max=len(discounts)) - 1]
    figures: Floats = np.take_along_axis(targets, top, 1) @ discounts / ideal
    return figures


def _scores(base: Floats, uses: Floats, gains: Floats | tuple[float, ...]) -> Floats:
    scores: Floats = base + np.tensordot(np.array(gains, np.float32), uses, 1)
    return scores


def _likeliest(base: Floats, uses: Floats, hits: Floats, is_on: Mask) -> Floats:
    """The gains that maximise a softmax likelihood."""

    def loss(gains: Floats) -> tuple[float, Floats]:
        logs = log_softmax(_scores(base, uses, gains), axis=1)
        slopes = np.tensordot(uses, np.exp(logs) * hits.sum(1, keepdims=True) - hits, 2)
        return -(logs * hits).sum(dtype=np.float64) / hits.sum(), slopes.astype(np.float64) / hits.sum()

    if not is_on.any():
        return np.zeros(len(is_on))
    bounds = [(0, _MOST_GAIN * on) for on in is_on]
    return minimize(loss, 0.5 * is_on, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 15}).x


def _helps(base: Floats, uses: Floats, hits: Floats, gains: Floats, use: int) -> bool:
    """A score test. Items are a sample as users are, so it must pass over each."""
    others = gains * (np.arange(len(gains)) != use)
    shares = np.exp(log_softmax(_scores(base, uses, others), axis=1))
    centred = uses[use] - (shares * uses[use]).sum(1, keepdims=True)
    pulls = (hits - shares * hits.sum(1, keepdims=True)) * centred
    return all(clearly_positive(pulls.sum(axis), tests=_TESTS) for axis in (0, 1))
