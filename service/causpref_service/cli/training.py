"""The three ways that `train` can go: into the registry, into a folder, or into the job queue."""

import hashlib
import os
import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from causpref.checkpoint import check_destination
from causpref.errors import DataError
from causpref_service.cli.import_ import describe, import_files
from causpref_service.cli.output import (
    edge_cells,
    edge_ends,
    messages,
    print_json,
    print_result,
    progress_bar,
    results,
    say,
    table,
    tell,
)
from causpref_service.home import Home, open_home
from causpref_service.jobs.request import JobRequest
from causpref_service.scratch import clear_abandoned, resumable
from causpref_service.settings import Settings
from causpref_service.storage import jobs
from causpref_training.engine.distributed import is_leader, share
from causpref_training.tables import Sources, read_dataset

if TYPE_CHECKING:
    from causpref_training.fitting import TrainedModel


@dataclass(frozen=True)
class TrainCommand:
    settings: Settings
    request: JobRequest
    as_json: bool


def train_in_home(command: TrainCommand, tables: Sources | None, *, replace_items: bool = False) -> bool:
    """False if the gate refused a promotion."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise DataError(
            "Under torchrun, train with --out DIR, then register it with `causpref models add DIR`."
        )
    with open_home(command.settings, create=tables is not None) as home:
        _import(home, command, tables, replace_items)
        from causpref_service.jobs import retraining

        spec = retraining.choose(home, command.request, inherit=tables is None)
        snapshot = retraining.snapshot_for_training(home)
        name = hashlib.sha256(repr(spec).encode()).hexdigest()[:12]
        clear_abandoned(home)
        with resumable(home.scratch / f"train-{name}") as resume:
            with progress_bar() as progress:
                trained = retraining.train_and_judge(home, snapshot, spec, progress, resume)
            outcome = retraining.publish(home, trained, source="train", promote=command.request.promote)
    _report(command, trained.model, outcome.to_dict(), f"Gate: {outcome.verdict.reason}\n{outcome.message}")
    return outcome.verdict.passed or not command.request.promote


def train_to_folder(command: TrainCommand, tables: Sources, out: Path) -> None:
    """Under torchrun every process trains on its share of the users, and the first saves and prints."""
    check_destination(out)
    reading = read_dataset(tables, environment=command.request.environment or None, share=share())
    if leader := is_leader():
        messages().print(reading.report.summary())
    else:
        for caution in reading.report.cautions():
            tell(f"Process {share()[0]}: {caution}")
    from causpref_service.jobs.retraining import TrainingSpec
    from causpref_training.fitting import fit

    spec = TrainingSpec.of(command.request, command.settings, {})
    resume = out.resolve().with_name(f".{out.resolve().name}.resume")
    with progress_bar() if leader else nullcontext() as progress:
        model = fit(spec.applied_to(reading.without_hidden()), spec.options, progress=progress, resume=resume)
    if leader:
        model.save(out)
        shutil.rmtree(resume, ignore_errors=True)
        _report(command, model, {"checkpoint": out}, f"Wrote the checkpoint to {out}.")


def queue_job(command: TrainCommand, tables: Sources | None, *, replace_items: bool) -> None:
    with open_home(command.settings, create=tables is not None) as home:
        _import(home, command, tables, replace_items)
        with home.database.writing(patient=True) as connection:
            job = jobs.enqueue(connection, command.request.model_dump(exclude_none=True))
    text = f"Queued job {job.id}. A worker will run it; GET /jobs/{job.id} shows its progress."
    print_result(command.as_json, {"id": str(job.id), "status": job.status}, text)


def _import(home: Home, command: TrainCommand, tables: Sources | None, replace_items: bool) -> None:
    if tables is not None:
        environment = command.request.environment or None
        tell(describe(import_files(home, tables, replace_items=replace_items, environment=environment)[1]))


def _report(command: TrainCommand, model: "TrainedModel", result: dict[str, Any], ending: str) -> None:
    if command.as_json:
        print_json(result | {"notes": model.notes, "metrics": model.metrics, "graph": model.graph["edges"]})
        return
    say(f"Trained on the device {model.checkpoint.manifest.settings['device']}.")
    for note in model.notes:
        say(note)
    if edges := model.graph["edges"]:
        say("\nThe graph:")
        rows = ((" → ".join(edge_ends(edge)), *edge_cells(edge)) for edge in edges)
        results().print(table(("Edge", "Strength", "Support", "Stable"), rows))
    else:
        say("\nThe graph has no edges: no user feature was found to change what people choose.")
    if validation := model.metrics["validation"]:
        _report_validation(validation)
    say(ending)


def _report_validation(validation: dict[str, Any]) -> None:
    if "by_time" not in validation:
        rival = "click rates, among the items shown" if "among_shown" in validation else "a popularity list"
        say(
            f"\nValidation, NDCG@{validation['k']} on {validation['users']:,} held-out users: "
            f"{validation['ndcg']:.4f}, against {validation['popularity_ndcg']:.4f} for {rival} "
            f"(± {validation['margin']:.4f})."
        )
    by_sort = dict(validation.get("by_time") or validation.get("by_sort") or {})
    shown = by_sort.pop("shown", None)
    if by_sort:
        by_time = "by_time" in validation
        say("\nValidation by time, NDCG@10 on the latest visits:" if by_time else "With a history, NDCG@10:")
        popularity = "Recent popularity" if by_time else "Popularity"
        keys = ("ndcg", "recent_popularity_ndcg", "most_rebought_ndcg", "margin")
        lines = []
        for sort, figures in by_sort.items():
            cells = ["" if figures[key] is None else f"{figures[key]:.4f}" for key in keys]
            lines.append((sort.replace("_", " "), f"{figures['visits']:,}", *cells))
        results().print(table(("Asked", "Questions", "This model", popularity, "Most rebought", "±"), lines))
    if shown:
        say(
            f"Among the items shown, its AUC on {shown['visits']:,} sets is {shown['auc']:.3f}, "
            f"against {shown['click_rate_auc']:.3f} for the items' click rates (± {shown['margin']:.3f})."
        )
