"""The validation figures that a model stores, and that `train` prints."""

from typing import Any

import numpy as np

from causpref.data.dataset import Dataset
from causpref.pipeline import Pipeline
from causpref_training.backtest import held_out, validation
from causpref_training.backtest.baselines import click_rates, top_rows
from causpref_training.backtest.comparison import LEAST_USERS
from causpref_training.backtest.intervals import margin
from causpref_training.backtest.metrics import ndcg
from causpref_training.backtest.questions import Sort, among_shown, at_visit_starts
from causpref_training.backtest.replay import Replay
from causpref_training.backtest.validation import Findings, validate
from causpref_training.engine.run import Run
from causpref_training.fitted import assemble
from causpref_training.selection import Selection

_MOST_USERS = 2000
_MOST_SCORES = 3e8  # users × items


def validation_figures(selection: Selection, dataset: Dataset, run: Run) -> dict[str, Any] | None:
    """A headline NDCG, and the figures for each sort of question that the terms were checked on.

    The headline is by time where it can be, and otherwise of held-out users as newcomers. Where most
    likings came of showings it is among the items shown, as popularity would win by the site's own habits.
    """
    findings = selection.terms.findings
    by_sort = {sort.value: found.summary(sort) for sort, found in findings.items()}
    if selection.data.is_mostly_shown and (headline := _held_out_among_shown(selection, dataset, run)):
        return headline | ({"by_sort": by_sort} if by_sort else {})
    ranked = [found for sort, found in findings.items() if sort is not Sort.SHOWN]
    if selection.data.is_timed and ranked:
        first_with_enough = max(ranked, key=lambda found: min(len(found.served), LEAST_USERS))
        return _headline(first_with_enough, validation.K) | {"by_time": by_sort}
    newcomers = _held_out_newcomers(selection, dataset, run)
    if newcomers is None:
        return None
    return _headline(newcomers, held_out.K) | ({"by_sort": by_sort} if by_sort else {})


def _held_out_newcomers(selection: Selection, dataset: Dataset, run: Run) -> Findings | None:
    if selection.held_out is None:
        return None
    split = selection.split()
    model = selection.terms.join(selection.neumf, split.known)
    most = int(np.clip(_MOST_SCORES / split.log.item_count, 100, _MOST_USERS))
    starts = at_visit_starts(split.log, split.asked, most, run.rng())
    questions = [question for question in starts if question.sort is Sort.NEWCOMERS]
    pipeline = Pipeline(assemble(model, split.known, dataset))
    return validate(split, pipeline, questions, k=held_out.K).get(Sort.NEWCOMERS)


def _held_out_among_shown(selection: Selection, dataset: Dataset, run: Run) -> dict[str, Any] | None:
    """The headline's keys, with the items' click rates in the place of popularity."""
    if selection.held_out is None:
        return None
    split = selection.split()
    pipeline = Pipeline(assemble(selection.terms.join(selection.neumf, split.known), split.known, dataset))
    rates = click_rates(split.known, pipeline)
    questions = among_shown(split.log, split.asked, _MOST_USERS, run.rng())
    figures = []
    users = []
    for posed in Replay(split.log).pose(pipeline, questions):
        by_rate = top_rows(rates[None], np.flatnonzero(posed.eligible), validation.K)[0]
        targets = set(posed.targets.tolist())
        figures.append(
            [ndcg(rows.tolist(), targets, validation.K) for rows in (posed.ranking(validation.K), by_rate)]
        )
        users.append(posed.question.user)
    if not figures:
        return None
    served, baseline = np.array(figures).T
    return {
        "k": validation.K,
        "users": len(set(users)),
        "ndcg": float(served.mean()),
        "popularity_ndcg": float(baseline.mean()),
        "margin": margin(served - baseline, np.array(users)),
        "among_shown": True,
    }


def _headline(findings: Findings, k: int) -> dict[str, Any]:
    """Every release has stored these keys."""
    summary = findings.summary(Sort.NEWCOMERS)
    return {
        "k": k,
        "users": summary["visits"],
        "ndcg": summary["ndcg"],
        "popularity_ndcg": summary["recent_popularity_ndcg"],
        "margin": summary["margin"],
    }
