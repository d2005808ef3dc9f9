"""The time-gap tables of time-gap.md: the evaluation at a chosen training budget, as Markdown."""

from pathlib import Path

import typer

from causpref_training.backtest.intervals import Estimate
from causpref_training.evaluation.time_gap.findings import Curve, TimeGapReport
from causpref_training.evaluation.time_gap.protocol import evaluate_time_gap
from causpref_training.sequences.settings import SequenceTraining
from causpref_training.tables import Sources, read_dataset


def main(
    interactions: Path, epochs: int = 4, seeds: int = 1, k: int = 10, resume: Path | None = None
) -> None:
    dataset = read_dataset(Sources(interactions=interactions)).dataset
    settings = SequenceTraining(min_epochs=epochs, max_epochs=epochs)
    report = evaluate_time_gap(dataset, k=k, seeds=range(seeds), settings=settings, resume=resume)
    print(f"{report.users} users, {report.items} items, seen items excluded: {report.excludes_seen}")
    print_curves(report, f"NDCG@{k}", {model.name: model.ndcg for model in report.models})
    print_curves(report, f"HR@{k}", {model.name: model.hit_rate for model in report.models})
    for model in report.models:
        for metrics in model.training:
            print(model.name, {name: round(value, 4) for name, value in metrics["validation"].items()})
    for name, contrast in {"capacity": report.capacity, "causal term": report.causal_term}.items():
        if contrast:
            print(f"{name}: {spread(contrast.mean, '.4f')}; last gap {spread(contrast.last_gap, '.4f')}")
    print(report.verdict)


def print_curves(report: TimeGapReport, title: str, curves: dict[str, Curve]) -> None:
    rows = [[title, *(f"Gap {gap}" for gap in report.gaps), "Mean", "Drop"], ["---"] * (len(report.gaps) + 3)]
    for name, curve in curves.items():
        values = [f"{estimate.value:.3f}" for estimate in curve.by_gap.values()]
        rows.append([name, *values, spread(curve.mean, ".3f"), spread(curve.drop, ".1%")])
    print("", *(f"| {' | '.join(row)} |" for row in rows), "", sep="\n")


def spread(estimate: Estimate | None, style: str) -> str:
    return f"{estimate.value:{style}} ± {estimate.high - estimate.value:{style}}" if estimate else "none"


if __name__ == "__main__":
    typer.run(main)
