"""The validation figures that a model stores, and that `train` prints."""

from typing import Any

import numpy as np

from causpref.data.dataset import Dataset
from causpref.pipeline import Pipeline
from causpref_training.backtest import held_out, validation
from causpref_training.backtest.comparison import LEAST_USERS
from causpref_training.backtest.questions import Sort, at_visit_starts
from causpref_training.backtest.validation import Findings, validate
from causpref_training.engine.run import Run
from causpref_training.fitted import assemble
from causpref_training.selection import Selection

_MOST_USERS = 2000
_MOST_SCORES = 3e8  # users × items


def validation_figures(selection: Selection, dataset: Dataset, run: Run) -> dict[str, Any] | None:
    """A headline NDCG, and the figures for each sort of question that the terms were checked on.

    The headline is by time where it can be, and otherwise of held-out users as newcomers.
    """
    findings = selection.terms.findings
    by_sort = {sort.value: found.summary(sort) for sort, found in findings.items()}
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
