"""The report of a replay."""

from collections.abc import Mapping, Sequence

from causpref_training.backtest.intervals import Estimate
from causpref_training.backtest.questions import Sort
from causpref_training.evaluation.replay import GroupFindings, ReplayReport, ShownFindings
from causpref_training.evaluation.report.document import RELATIONS, Cell, Chart, Document, Table, seed_count
from causpref_training.evaluation.sorts import ASKED, HEADINGS


def replay_document(report: ReplayReport) -> Document:
    k = report.k
    verdict = [_group_verdict(group, k) for group in report.groups]
    charts = []
    tables = []
    if report.groups:
        charts.append(_chart(report.groups, k))
        tables.append(_groups_table(report.groups, k))
    if report.shown:
        verdict.append(_shown_verdict(report.shown))
        tables.append(_shown_table(report.shown))
    return Document(
        title="Evaluation by replay",
        method=_method(report),
        verdict=verdict,
        overview=None,
        charts=charts,
        tables=tables,
        graph=report.graph,
        graph_caption=f"Learned from the events before {report.trained_until}, with seed {report.seeds[0]}.",
    )


def _method(report: ReplayReport) -> str:
    seen = "less the items seen" if report.excludes_seen else "that may repeat items seen"
    method = (
        f"Trained on the {report.training_events:,} events before {report.trained_until}. The other "
        f"{report.replayed_events:,} were then sent in time order, and {report.posted_items:,} items "
        f"were posted as they first appeared. Each question got a top {report.k} {seen}. "
        f"Figures are means over questions and {seed_count(report.seeds)}, "
        "with 95% intervals over users and seeds."
    )
    if report.untimed_events:
        method += f" {report.untimed_events:,} events have no timestamp and were left out."
    return method


def _models(groups: Sequence[GroupFindings]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group.ndcg))


def _heading(group: GroupFindings) -> str:
    return HEADINGS[Sort(group.name)]


def _chart(groups: Sequence[GroupFindings], k: int) -> Chart:
    series = {name: [group.ndcg.get(name) for group in groups] for name in _models(groups)}
    return Chart(
        "After training", "Questions", f"NDCG@{k}", list(map(_heading, groups)), series, joined=False
    )


def _groups_table(groups: Sequence[GroupFindings], k: int) -> Table:
    rows = [[Cell(name), *(_cell(group.ndcg, name) for group in groups)] for name in _models(groups)]
    notes = [
        f"{_heading(group)}: {group.visits:,} questions of {group.users:,} users. Recent popularity did "
        f"best with a half-life of {group.half_life:,} events."
        for group in groups
    ]
    return Table(f"NDCG@{k}", ["Model", *map(_heading, groups)], rows, notes)


def _shown_table(shown: ShownFindings) -> Table:
    rows = [[Cell(name), _cell(shown.auc, name)] for name in shown.auc]
    note = (
        f"{shown.visits:,} weeks of {shown.users:,} users. AUC is how often an item that was taken scored "
        "above one that was passed over; chance gives 0.5."
    )
    return Table(HEADINGS[Sort.SHOWN], ["Model", "AUC"], rows, [note])


def _cell(column: Mapping[str, Estimate], name: str) -> Cell:
    best = max(column, key=lambda model: column[model].value)
    return Cell.of(column.get(name), ".3f", name == best)


def _group_verdict(group: GroupFindings, k: int) -> str:
    relation = RELATIONS[group.over_best_baseline.sign]
    ours = group.ndcg["default"].value
    theirs = group.ndcg[group.best_baseline].value
    return (
        f"{ASKED[Sort(group.name)].capitalize()}, the default model {relation} the best baseline, "
        f"{group.best_baseline}: NDCG@{k} is {ours:.3f} against {theirs:.3f}."
    )


def _shown_verdict(shown: ShownFindings) -> str:
    relation = RELATIONS[shown.over_click_rate.sign]
    return (
        f"{ASKED[Sort.SHOWN].capitalize()}, the default model {relation} each item's click rate: "
        f"AUC is {shown.auc['default'].value:.3f} against {shown.auc['click-rate'].value:.3f}."
    )
