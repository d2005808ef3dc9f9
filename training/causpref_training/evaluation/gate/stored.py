"""Reading the validation figures that a version stores, whichever release trained it."""

from collections.abc import Mapping
from typing import Any

from causpref_training.backtest.comparison import PairedComparison
from causpref_training.backtest.questions import Sort

Validation = Mapping[str, Any]  # a version's `metrics["validation"]`


def against_popularity(validation: Validation) -> PairedComparison:
    """From the headline, whose keys every release has stored."""
    rival = "recent popularity" if "by_time" in validation else "popularity"
    return PairedComparison(rival, validation["ndcg"], validation["popularity_ndcg"], validation["margin"])


def validated_lift(validation: Validation | None, sort: Sort) -> float | None:
    """The version's figure over the best baseline's, on this sort of question. None if it stores none."""
    if validation is None:
        return None
    figures = validation.get("by_time", validation.get("by_sort", {})).get(sort.value)
    if figures is None:
        if sort is not Sort.NEWCOMERS or "by_time" in validation:
            return None
        served = validation["ndcg"]
        baseline = validation["popularity_ndcg"]
    elif sort is Sort.SHOWN:
        served = figures["auc"]
        baseline = figures["click_rate_auc"]
    else:
        served = figures["ndcg"]
        baseline = max(figures["recent_popularity_ndcg"], figures["most_rebought_ndcg"] or 0)
    return float(served / baseline) if baseline else None
