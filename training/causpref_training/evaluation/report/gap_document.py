"""The time-gap protocol of `sequences.time_gap`, run on a data set's features and laid out as a report."""

from collections.abc import Sequence
from pathlib import Path

from scipy import sparse

from causpref.data.dataset import Dataset
from causpref.data.encoding import encode
from causpref_training.data.features import fit_encodings
from causpref_training.data.interactions import MOST_NAMED_VALUES
from causpref_training.engine.run import Progress, choose_device
from causpref_training.evaluation.journal import fingerprint, key_of
from causpref_training.evaluation.report.document import Cell, Chart, Document, Table
from causpref_training.evaluation.time_gap.findings import Curve, TimeGapReport
from causpref_training.evaluation.time_gap.protocol import MODELS, evaluate_time_gap
from causpref_training.options import Device
from causpref_training.sequences.settings import SequenceTraining


def run_time_gap(
    dataset: Dataset,
    models: Sequence[str],
    seeds: Sequence[int],
    k: int,
    *,
    epochs: int | None = None,
    device: Device = "cpu",
    progress: Progress | None = None,
    resume: Path | None = None,
) -> TimeGapReport:
    """The protocol has no new items, so every item's features are there to encode."""
    encodings = fit_encodings(dataset.items, dataset.item_columns, MOST_NAMED_VALUES, curves=True)
    settings = SequenceTraining() if epochs is None else SequenceTraining(max_epochs=epochs)
    named = [model for name in models or ["all"] for model in (MODELS if name == "all" else [name])]
    return evaluate_time_gap(
        dataset,
        models=["popular" if name == "popularity" else name for name in [*named, "popular"]],
        k=k,
        seeds=seeds,
        item_features=sparse.csr_array(encode(encodings, dataset.items)),
        settings=settings,
        device=str(choose_device(device)),
        progress=progress,
        resume=resume and resume / key_of(fingerprint(dataset), settings),
    )


def gap_verdict(report: TimeGapReport) -> list[str]:
    means = {model.name: model.ndcg.mean for model in report.models}
    sentences = [report.verdict] if report.verdict else []
    if others := [name for name in means if name != "popular"]:
        best = max(others, key=lambda name: means[name].value)
        standing = "beats" if means[best].low > means["popular"].high else "is no better than"
        sentences.insert(
            0,
            f"The best model, {best}, {standing} popularity: NDCG@{report.k} over the gaps "
            f"is {means[best].value:.3f} against {means['popular'].value:.3f}.",
        )
    return sentences


def gap_document(report: TimeGapReport) -> Document:
    k, seeds = report.k, len(report.seeds)
    method = (
        f"A gap is how many of a user's events pass between the end of training and the one to predict. "
        f"{report.users:,} users' top {k} of all {report.items:,} items"
        f"{', less those seen' * report.excludes_seen}. Figures are means over users and "
        f"{seeds} seed{'s' * (seeds > 1)}, with 95% intervals over users."
    )
    ndcg, hits = ({m.name: getattr(m, measure) for m in report.models} for measure in ("ndcg", "hit_rate"))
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
