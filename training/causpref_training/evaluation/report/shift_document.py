"""The report of a study under shifts."""

from collections.abc import Iterator, Sequence

from causpref_training.evaluation.findings import ShiftFindings, StudyFindings
from causpref_training.evaluation.report.document import Cell, Chart, Document, Table, seed_count
from causpref_training.evaluation.report.verdict import verdict

_MOST_CHARTED = 7
_CHARTED_FIRST = ("default", "popularity", "causpref", "causpref-linear", "neumf", "neumf-linear", "ridge")


def shift_document(findings: StudyFindings) -> Document:
    learned = findings.learned
    caption = f"Learned by {learned.model} from the training side of {learned.shift}." if learned else ""
    method = (
        f"Each test user's top {findings.k} of all {findings.items:,} items. Figures are means over "
        f"users and {seed_count(findings.seeds)}, with 95% bootstrap intervals over both."
    )
    return Document(
        title="Evaluation under shift",
        method=method,
        verdict=verdict(findings),
        overview=_overview(findings) if len(findings.shifts) > 2 else None,
        charts=list(_charts(findings)),
        tables=[
            *(_table(findings, shift) for shift in findings.shifts),
            *_gains(findings),
            *_tuning(findings),
        ],
        graph=learned.graph if learned else None,
        graph_caption=caption,
    )


def _overview(findings: StudyFindings) -> Table:
    def cell(shift: ShiftFindings, model: str) -> Cell:
        if model not in shift.results:
            return Cell("–")
        return Cell(f"{shift.results[model].ndcg.value:.4f}", best=_is_best(shift, model))

    rows = [
        [Cell(model.name), *(cell(shift, model.name) for shift in findings.shifts)]
        for model in findings.models
    ]
    return Table(f"NDCG@{findings.k}", ["Model", *(shift.name for shift in findings.shifts)], rows)


def _is_best(shift: ShiftFindings, model: str) -> bool:
    return shift.results[model].ndcg.value == max(result.ndcg.value for result in shift.results.values()) > 0


def _table(findings: StudyFindings, shift: ShiftFindings) -> Table:
    results = shift.results
    k = findings.k
    columns = {
        "Model": [Cell(name) for name in results],
        f"NDCG@{k}": [Cell.of(result.ndcg, ".3f", _is_best(shift, name)) for name, result in results.items()],
        f"Recall@{k}": [Cell.of(result.recall, ".3f") for result in results.values()],
        "Coverage": [Cell(f"{result.coverage:.1%}") for result in results.values()],
        "NDCG over popularity": [Cell.of(result.over_popularity, "+z.3f") for result in results.values()],
    }
    if any(result.drop for result in results.values()):
        columns[f"Drop from {shift.unshifted}"] = [
            Cell.of(result.drop, "z.0%") for result in results.values()
        ]
    sizes = shift.sizes
    notes = [
        f"{shift.description} Events: {sizes.training_events:,} training, "
        f"{sizes.validation_events:,} validation, {sizes.test_events:,} test ({sizes.test_users:,} users). "
        f"Of the test events, {sizes.new_users:.0%} have a new user and {sizes.new_items:.0%} a new item.",
        *(f"{model} could not be fitted. {why}" for model, why in shift.failures.items()),
    ]
    return Table(f"Shift: {shift.name}", list(columns), list(zip(*columns.values(), strict=True)), notes)


def _gains(findings: StudyFindings) -> Iterator[Table]:
    def cell(shift: ShiftFindings, model: str) -> Cell:
        gain = shift.results[model].over_parent if model in shift.results else None
        return Cell(f"{gain.value:+z.0%}{'*' * abs(gain.sign)}" if gain else "–")

    names = {model.name for model in findings.models}
    rows = [
        [Cell(model.name), Cell(model.parent), *(cell(shift, model.name) for shift in findings.shifts)]
        for model in findings.models
        if model.parent is not None and model.parent in names
    ]
    if rows:
        headers = ["Model", "Against", *(shift.name for shift in findings.shifts)]
        note = "The relative change in NDCG. A star: its interval leaves out zero."
        yield Table("What each part adds", headers, rows, [note])


def _tuning(findings: StudyFindings) -> Iterator[Table]:
    rows = [
        [Cell(model.name), Cell(f"{hyperparameter} {value:.3g}")]
        for model in findings.models
        for hyperparameter, value in model.tuned.items()
    ]
    if rows:
        note = f"The best of three, on the validation users of {findings.shifts[0].name}, first seed."
        yield Table("Tuning", ["Model", "Setting"], rows, [note])


def _charts(findings: StudyFindings) -> Iterator[Chart]:
    names = [model.name for model in findings.models]
    names = sorted(names, key=lambda name: name not in _CHARTED_FIRST)[:_MOST_CHARTED]

    def chart(
        title: str, x_title: str, shifts: Sequence[ShiftFindings], labels: list[str], joined: bool
    ) -> Chart:
        series = {
            name: [shift.results[name].ndcg if name in shift.results else None for shift in shifts]
            for name in names
        }
        return Chart(title, x_title, f"NDCG@{findings.k}", labels, dict(series), joined)

    swept = [shift for shift in findings.shifts if shift.name.startswith("sweep")]
    for start in dict.fromkeys(shift.unshifted for shift in swept):
        points = [shift for shift in swept if shift.unshifted == start]
        labels = [shift.name.split()[-1] for shift in points]
        x_title = f"The two user clusters in training; the test stays at {labels[0]}"
        yield chart(f"From no shift to a strong one ({start.split()[0]})", x_title, points, labels, True)
    if others := [shift for shift in findings.shifts if shift not in swept]:
        yield chart("Shift by shift", "", others, [shift.name for shift in others], len(others) == 2)
