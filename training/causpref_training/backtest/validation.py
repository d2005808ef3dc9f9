"""Validation by time: the whole served score on later visits, beside what could have been served instead."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from causpref.arrays import Floats
from causpref.pipeline import Pipeline
from causpref.retrieval.selection import leading
from causpref.scoring.terms.trend import TrendTerm
from causpref_training.backtest.intervals import margin
from causpref_training.backtest.metrics import ndcg
from causpref_training.backtest.replay import Question
from causpref_training.engine.run import Run

K = 10
LEAST_VISITS = 30  # for a figure to go by
_CLEAR = 1.5  # margins: the baseline is the best of six, and one of them wins by luck too often at 1
_TOLERANCE = 0.02  # a loss under this share is not clear, however many visits show it


def validate(
    pipeline: Pipeline, trend: TrendTerm, questions: Iterable[Question], run: Run
) -> dict[str, dict[str, Any]]:
    """NDCG for `newcomers` and `returning` users. Recent popularity takes whichever time scale does best."""
    catalogue = pipeline.catalogue
    found = dict[str, list[list[float]]]()
    everything = slice(0, catalogue.size)
    for visit, users, eligible, wanted in questions:
        score = pipeline.score(users)
        counts = trend.counts.decayed
        (served,) = score.values(everything)
        best = leading(np.where(eligible, served, -np.inf)[None], np.arange(len(served)), K, score.slack)[0]
        served[:], served[best[0]] = -1e30, score.values(best)[0]  # a scan's values are rough
        own = np.bincount(users.histories[0].rows, minlength=catalogue.size)
        views = run.tensor(np.vstack([served, own + counts[-2] / (counts[-2].max() + 1), counts], dtype="f"))
        tops = views.masked_fill_(run.tensor(~eligible), -np.inf).topk(min(K, catalogue.size)).indices
        figures = [ndcg(top, set(wanted.tolist()), K) for top in tops.tolist()]
        found.setdefault("newcomers" if visit.is_new else "returning", []).append(figures)
    return {
        group: _summary(np.array(figures).T, group == "returning") for group, figures in sorted(found.items())
    }


def loses(group: dict[str, Any]) -> bool:
    best: float = max(group["recent_popularity_ndcg"], group["most_rebought_ndcg"] or 0)
    return bool(
        group["visits"] >= LEAST_VISITS
        and best - group["ndcg"] > max(_CLEAR * group["margin"], _TOLERANCE * best)
    )


def _summary(figures: Floats, returning: bool) -> dict[str, Any]:
    served = figures[0]
    rebought = figures[1]
    scale = int(figures[2:].mean(1).argmax())
    recent = figures[2 + scale]
    best = rebought if returning and rebought.mean() > recent.mean() else recent
    return {
        "visits": len(served),
        "ndcg": float(served.mean()),
        "recent_popularity_ndcg": float(recent.mean()),
        "most_rebought_ndcg": float(rebought.mean()) if returning else None,
        "margin": margin(served - best),  # of the difference from the better baseline
        "time_scale": scale,
    }
