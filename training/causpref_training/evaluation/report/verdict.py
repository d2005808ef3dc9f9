"""What the figures say, in sentences. A difference counts only if its 95% interval leaves out zero."""

from collections.abc import Iterable, Iterator, Sequence

from causpref_training.backtest.intervals import Estimate
from causpref_training.evaluation.findings import ShiftFindings, StudyFindings

_QUESTIONS = {  # model: how to say that it gained on its parent, lost, or did neither
    "default-no-graph": (
        "The graph costs the default model",
        "The graph helps the default model",
        "The graph",
    ),
    "causpref": ("CausPref beats NeuMF", "CausPref loses to NeuMF", "CausPref, against NeuMF,"),
    "causpref-linear": (
        "CausPref-Linear beats NeuMF-Linear",
        "CausPref-Linear loses to NeuMF-Linear",
        "CausPref-Linear, against NeuMF-Linear,",
    ),
}


def verdict(findings: StudyFindings) -> list[str]:
    """The first sentences are about the first model named, popularity apart."""
    lead = next((model.name for model in findings.models if model.name != "popularity"), "popularity")
    sentences = [
        *_against_popularity(findings, lead),
        *_defeats(findings, lead),
        *_leaders(findings),
        *_drops(findings, lead),
    ]
    for model, (gains, loses, subject) in _QUESTIONS.items():
        ratios = {
            shift.name: shift.results[model].over_parent
            for shift in findings.shifts
            if model in shift.results
        }
        wordings = {1: gains, -1: loses, 0: f"{subject} makes no measurable difference"}
        sentences += [f"{wordings[sign]} under {names}." for sign, names in _by_sign(ratios)]
    if len(findings.seeds) == 1:
        sentences.append("With one seed, the intervals leave out the luck of the split and of training.")
    return sentences


def _against_popularity(findings: StudyFindings, lead: str) -> Iterator[str]:
    gains = {
        shift.name: shift.results[lead].over_popularity for shift in findings.shifts if lead in shift.results
    }
    wordings = {1: "beats popularity", 0: "is no better than popularity", -1: "is worse than popularity"}
    for sign, names in _by_sign(gains):
        yield f"{_subject(lead)} {wordings[sign]} under {names}."


def _defeats(findings: StudyFindings, lead: str) -> Iterator[str]:
    """Beating popularity can mean little, as when both are near zero."""
    defeats = [
        f"{best} under {_listed([shift.name])} "
        f"({shift.results[lead].ndcg.value:.3f} against {shift.results[best].ndcg.value:.3f})"
        for shift in findings.shifts
        if lead in shift.results and shift.results[lead].under_best.sign > 0
        if (best := _best(shift)) and best != "popularity"
    ]
    if defeats:
        yield f"{_subject(lead)} is measurably behind {_listed(defeats)}."


def _leaders(findings: StudyFindings) -> Iterator[str]:
    led: dict[str, list[str]] = {}
    for shift in findings.shifts:
        if len(shift.results) > 1 and (best := _best(shift)):
            led.setdefault(best, []).append(shift.name)
    if led:
        parts = (f"{model} under {_listed(names)}" for model, names in led.items())
        yield f"Highest NDCG@{findings.k}, whatever the intervals: {'; '.join(parts)}."


def _best(shift: ShiftFindings) -> str | None:
    best = max(shift.results, key=lambda name: shift.results[name].ndcg.value)
    return best if shift.results[best].ndcg.value > 0 else None


def _drops(findings: StudyFindings, lead: str) -> Iterator[str]:
    drops = {
        shift.name: drop
        for shift in findings.shifts
        if lead in shift.results and (drop := shift.results[lead].drop)
    }
    if lost := [f"{drop.value:.0%} under {name}" for name, drop in drops.items() if drop.sign > 0]:
        yield f"Against no shift, {_subject(lead, capital=False)} loses NDCG: {_listed(lost)}."
    elif drops:
        yield f"No shift here measurably lowers the NDCG of {_subject(lead, capital=False)}."


def _by_sign(estimates: dict[str, Estimate | None]) -> Iterable[tuple[int, str]]:
    for sign in (1, 0, -1):
        if names := [name for name, estimate in estimates.items() if estimate and estimate.sign == sign]:
            yield sign, _listed(names)


def _listed(names: Sequence[str]) -> str:
    *others, last = ("no shift" if name == "none" else name for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def _subject(model: str, capital: bool = True) -> str:
    if model != "default":
        return model
    return "The default model" if capital else "the default model"
