"""What `causpref evaluate` was asked, and the way from there to figures and a report."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref_training.evaluation.conditions import REPLAY, TIME_GAP, parse_conditions
from causpref_training.evaluation.report.document import Document
from causpref_training.options import Device, TrainingOptions

if TYPE_CHECKING:
    from causpref_training.engine.run import Progress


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
        if self.shifts == [REPLAY]:
            if self.region or self.epochs or {*self.models} - {"default", "all"}:
                raise DataError(
                    "--shift replay compares the default model with its own three baselines. "
                    "Leave out --models, --region and --epochs."
                )
        elif self.shifts and self.shifts != [TIME_GAP]:
            parse_conditions(self.shifts, self.ratio, self.region)

    def run(self, dataset: Dataset, progress: "Progress", resume: Path) -> tuple[dict[str, Any], Document]:
        """The figures as JSON, and as a report."""
        alone = {TIME_GAP: self._across_time_gap, REPLAY: self._in_replay}
        carry_out = alone.get(",".join(self.shifts), self._under_shifts)
        figures, document = carry_out(dataset, progress, resume)
        return {"verdict": document.verdict} | figures, document

    def _under_shifts(
        self, dataset: Dataset, progress: "Progress", resume: Path
    ) -> tuple[dict[str, Any], Document]:
        from causpref_training.evaluation.findings import summarise
        from causpref_training.evaluation.models import choose_models
        from causpref_training.evaluation.report.shift_document import shift_document
        from causpref_training.evaluation.study import StudyPlan, run_study

        featured = any(column.role == "feature" for column in dataset.user_columns)
        usual = "region" if self.region else "user-feature" if featured else "item-degree"
        plan = StudyPlan(
            parse_conditions(self.shifts or [usual], self.ratio, self.region),
            choose_models(self.models),
            self.seeds,
            self.k or StudyPlan.k,
            self.epochs or StudyPlan.epochs,
            self.environment,
            self.device,
        )
        findings = summarise(run_study(dataset, plan, progress=progress, resume=resume))
        return asdict(findings), shift_document(findings)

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
            k=self.k or 10,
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
        from causpref_training.evaluation.replay.protocol import evaluate_replay
        from causpref_training.evaluation.report.replay_document import replay_document

        trainings = [
            TrainingOptions(seed=seed, device=self.device, environment=self.environment)
            for seed in self.seeds
        ]
        report = evaluate_replay(dataset, trainings, self.k or 10, progress=progress, resume=resume)
        return asdict(report), replay_document(report)
