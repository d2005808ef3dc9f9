"""The report of a replay."""

from causpref_training.evaluation.replay.protocol import GroupFindings, ReplayReport
from causpref_training.evaluation.report.document import Cell, Chart, Document, Table

_WHO = {"newcomers": "newcomers", "returning": "returning users"}
_RELATIONS = {1: "beats", 0: "is level with", -1: "loses to"}


def replay_document(report: ReplayReport) -> Document:
    k = report.k
    seeds = len(report.seeds)
    groups = report.groups
    method = (
        f"Trained on the {report.training_events:,} events before {report.trained_until}. The other "
        f"{report.replayed_events:,} were then sent in time order, and {report.posted_items:,} items "
        f"were posted as they first appeared. Each visit, a user's day, got a top {k} "
        f"{'less the items seen' if report.excludes_seen else 'that may repeat items seen'}. "
        f"Figures are means over visits and {seeds} seed{'s' * (seeds > 1)}, "
        "with 95% intervals over users and seeds."
    )
    if report.untimed_events:
        method += f" {report.untimed_events:,} events have no timestamp and were left out."
    names = list(groups[-1].ndcg)
    heads = [_WHO[group.name].capitalize() for group in groups]
    series = {name: [group.ndcg.get(name) for group in groups] for name in names}
    rows = [[Cell(name), *(_cell(group, name) for group in groups)] for name in names]
    notes = [
        f"{head}: {group.visits:,} visits by {group.users:,} users. Recent popularity did best with a "
        f"half-life of {group.half_life:,} events."
        for head, group in zip(heads, groups, strict=True)
    ]
    return Document(
        "Evaluation by replay",
        method,
        [_verdict(group, k) for group in groups],
        None,
        [Chart("After training", "Users", f"NDCG@{k}", heads, series, joined=False)],
        [Table(f"NDCG@{k}", ["Model", *heads], rows, notes)],
        report.graph,
        f"Learned from the events before {report.trained_until}, with seed {report.seeds[0]}.",
    )


def _cell(group: GroupFindings, name: str) -> Cell:
    best = max(group.ndcg, key=lambda model: group.ndcg[model].value)
    return Cell.of(group.ndcg.get(name), ".3f", name == best)


def _verdict(group: GroupFindings, k: int) -> str:
    ours, theirs = (group.ndcg[name].value for name in ("default", group.best_baseline))
    return (
        f"For {_WHO[group.name]}, the default model {_RELATIONS[group.over_best_baseline.sign]} "
        f"the best baseline, {group.best_baseline}: NDCG@{k} is {ours:.3f} against {theirs:.3f}."
    )
