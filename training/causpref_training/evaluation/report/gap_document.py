"""The report of a time-gap evaluation."""

from causpref_training.evaluation.report.document import Cell, Chart, Document, Table, seed_count
from causpref_training.evaluation.time_gap.findings import Curve, TimeGapReport


def gap_verdict(report: TimeGapReport) -> list[str]:
    means = {model.name: model.ndcg.mean for model in report.models}
    sentences = [report.verdict] if report.verdict else []
    if others := [name for name in means if name != "popular"]:
        best = max(others, key=lambda name: means[name].value)
        relation = "beats" if means[best].low > means["popular"].high else "is no better than"
        sentences.insert(
            0,
            f"The best model, {best}, {relation} popularity: NDCG@{report.k} over the gaps "
            f"is {means[best].value:.3f} against {means['popular'].value:.3f}.",
        )
    return sentences


def gap_document(report: TimeGapReport) -> Document:
    k = report.k
    seen = ", less those seen" if report.excludes_seen else ""
    method = (
        f"A gap is how many of a user's events pass between the end of training and the one to predict. "
        f"{report.users:,} users' top {k} of all {report.items:,} items"
        f"{seen}. Figures are means over users and "
        f"{seed_count(report.seeds)}, with 95% intervals over users."
    )
    ndcg = {model.name: model.ndcg for model in report.models}
    hits = {model.name: model.hit_rate for model in report.models}
    chart = Chart(
        "As the gap widens",
        "Events since training",
        f"NDCG@{k}",
        [str(gap) for gap in report.gaps],
        {name: list(curve.by_gap.values()) for name, curve in ndcg.items()},
        joined=True,
    )
    tables = [
        _table(f"NDCG@{k} by gap", ndcg, report.gaps),
        _table(f"Hit rate@{k} by gap", hits, report.gaps),
    ]
    return Document("Evaluation across a time gap", method, gap_verdict(report), None, [chart], tables)


def _table(title: str, curves: dict[str, Curve], gaps: list[int]) -> Table:
    best = max(curve.mean.value for curve in curves.values())
    rows = [
        [
            Cell(name),
            *(Cell(f"{curve.by_gap[gap].value:.3f}") for gap in gaps),
            Cell.of(curve.mean, ".3f", curve.mean.value == best),
            Cell.of(curve.drop, "z.0%"),
        ]
        for name, curve in curves.items()
    ]
    return Table(title, ["Model", *map(str, gaps), "Mean", f"Drop from {gaps[0]} to {gaps[-1]}"], rows)
