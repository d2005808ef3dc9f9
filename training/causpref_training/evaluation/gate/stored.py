"""Reading the validation figures that a version stores, whichever release trained it."""

from collections.abc import Mapping
from typing import Any

from causpref_training.backtest.comparison import PairedComparison
from causpref_training.backtest.questions import Sort

Validation = Mapping[str, Any]  # a version's `metrics["validation"]`


def against_popularity(validation: Validation) -> PairedComparison:
    """From the headline, whose keys every release has stored."""
    if "among_shown" in validation:
        rival = "the items' click rates"
    elif "by_time" in validation:
        rival = "recent popularity"
    else:
        rival = "popularity"
    return PairedComparison(rival, validation["ndcg"], validation["popularity_ndcg"], validation["margin"])


def against_best_baseline(validation: Validation | None, sort: Sort) -> PairedComparison | None:
    """On one sort of question. None if the version stores no figures for it."""
    if validation is None:
        return None
    figures = validation.get("by_time", validation.get("by_sort", {})).get(sort.value)
    if figures is None:
        is_headline = sort is Sort.NEWCOMERS and not {"by_time", "among_shown"} & validation.keys()
        return against_popularity(validation) if is_headline else None
    if sort is Sort.SHOWN:
        return PairedComparison("click rates", figures["auc"], figures["click_rate_auc"], figures["margin"])
    baseline = max(figures["recent_popularity_ndcg"], figures["most_rebought_ndcg"] or 0)
    return PairedComparison("the best baseline", figures["ndcg"], baseline, figures["margin"])
