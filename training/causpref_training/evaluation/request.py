"""What `causpref evaluate` was asked, and the way from there to figures and a report."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref_training.evaluation.conditions import LEAVE_ONE_OUT, REPLAY, TIME_GAP, parse_conditions
from causpref_training.evaluation.report.document import Document
from causpref_training.options import Device, TrainingOptions

if TYPE_CHECKING:
    from causpref_training.engine.run import Progress

_USUAL_K = 10  # of the protocols that run alone


@dataclass(frozen=True)
class Request:
    """An empty list or None stands for the default. Making one checks the shifts, and loads no torch."""

    shifts: list[str]
    models: list[str]
    seeds: list[int]
    k: int | None
    ratio: float
    region: str | None
    environment: str | None
    epochs: int | None
    device: Device

    def __post_init__(self) -> None:
        if self.shifts in ([REPLAY], [LEAVE_ONE_OUT]):
            if self.region or self.epochs or {*self.models} - {"default", "all"}:
                raise DataError(
                    f"--shift {self.shifts[0]} compares the default model with its own baselines. "
                    "Leave out --models, --region and --epochs."
                )
        elif self.shifts and self.shifts != [TIME_GAP]:
            parse_conditions(self.shifts, self.ratio, self.region)

    def run(self, dataset: Dataset, progress: "Progress", resume: Path) -> tuple[dict[str, Any], Document]:
        """The figures as JSON, and as a report."""
        protocols = {
            REPLAY: self._in_replay,
            LEAVE_ONE_OUT: self._leaving_one_out,
            TIME_GAP: self._across_time_gap,
        }
        carry_out = protocols.get(",".join(self.shifts), self._under_shifts)
        figures, document = carry_out(dataset, progress, resume)
        return {"verdict": document.verdict} | figures, document

    def _under_shifts(
        self, dataset: Dataset, progress: "Progress", resume: Path
    ) -> tuple[dict[str, Any], Document]:
        from causpref_training.evaluation.findings import summarise
        from causpref_training.evaluation.models import choose_models
        from causpref_training.evaluation.report.shift_document import shift_document
        from causpref_training.evaluation.study import StudyPlan, run_study

        plan = StudyPlan(
            parse_conditions(self.shifts or [self._usual_shift(dataset)], self.ratio, self.region),
            choose_models(self.models),
            self.seeds,
            self.k or StudyPlan.k,
            self.epochs or StudyPlan.epochs,
            self.environment,
            self.device,
        )
        findings = summarise(run_study(dataset, plan, progress=progress, resume=resume))
        return asdict(findings), shift_document(findings)

    def _usual_shift(self, dataset: Dataset) -> str:
        if self.region:
            return "region"
        has_features = any(column.role == "feature" for column in dataset.user_columns)
        return "user-feature" if has_features else "item-degree"

    def _across_time_gap(
        self, dataset: Dataset, progress: "Progress", resume: Path
    ) -> tuple[dict[str, Any], Document]:
        from causpref_training.evaluation.report.gap_document import gap_document
        from causpref_training.evaluation.time_gap.protocol import MODELS, evaluate_time_gap
        from causpref_training.sequences.settings import SequenceTraining

        named = [model for name in self.models or ["all"] for model in (MODELS if name == "all" else [name])]
        report = evaluate_time_gap(
            dataset,
            models=["popular" if name == "popularity" else name for name in [*named, "popular"]],
            k=self.k or _USUAL_K,
            seeds=self.seeds,
            settings=SequenceTraining(max_epochs=self.epochs) if self.epochs else None,
            device=self.device,
            progress=progress,
            resume=resume,
        )
        return asdict(report), gap_document(report)

    def _in_replay(
        self, dataset: Dataset, progress: "Progress", resume: Path
    ) -> tuple[dict[str, Any], Document]:
        from causpref_training.evaluation.replay import evaluate_replay
        from causpref_training.evaluation.report.replay_document import replay_document

        k = self.k or _USUAL_K
        report = evaluate_replay(dataset, self._trainings(), k, progress=progress, resume=resume)
        return asdict(report), replay_document(report)

    def _leaving_one_out(
        self, dataset: Dataset, progress: "Progress", resume: Path
    ) -> tuple[dict[str, Any], Document]:
        from causpref_training.evaluation.leave_one_out import evaluate_leave_one_out
        from causpref_training.evaluation.report.leave_one_out_document import leave_one_out_document

        k = self.k or _USUAL_K
        report = evaluate_leave_one_out(dataset, self._trainings(), k, progress=progress, resume=resume)
        return asdict(report), leave_one_out_document(report)

    def _trainings(self) -> list[TrainingOptions]:
        return [
            TrainingOptions(seed=seed, device=self.device, environment=self.environment)
            for seed in self.seeds
        ]
