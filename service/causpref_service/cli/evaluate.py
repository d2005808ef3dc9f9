"""`causpref evaluate`"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from causpref.errors import DataError
from causpref.files import atomic_write
from causpref.locations import as_location
from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import messages, print_json, progress_bar, results, tell
from causpref_service.cli.sources import DataFolder, InteractionsFile, ItemsFile, UsersFile, sources

if TYPE_CHECKING:
    from causpref_training.evaluation.report.document import Document

_SHIFT_HELP = (
    "With commas between: none, user-feature, item-feature, user-degree, item-degree, region, time, sweep. "
    "Test users are new, unless a name is followed by a colon and transductive, mixed or all-new. "
    "Or one of these alone: replay, for a log with timestamps; leave-one-out, the literature's test of the "
    "next item; time-gap, for sequence models. "
    "Default: user-feature, or without user features, item-degree."
)
_MODELS_HELP = (
    "With commas between, or all: default, default-no-graph, popularity, ridge, lightfm, ips, cause, dice, "
    "lightgcn, causpref, causpref-minus, causpref-minus-minus, causpref-linear, causpref-linear-minus, "
    "causpref-linear-minus-minus, causpref-linear-inner, causpref-linear-uniform, neumf, neumf-l1, neumf-l2, "
    "neumf-dropout, neumf-linear, neumf-linear-l1, neumf-linear-l2, neumf-linear-dropout. "
    "Default: default,causpref-linear,neumf-linear,ridge,popularity."
)
_MOST_SEEDS = 100


def evaluate(
    data: DataFolder = None,
    users: UsersFile = None,
    items: ItemsFile = None,
    interactions: InteractionsFile = None,
    shift: Annotated[list[str] | None, typer.Option(metavar="NAMES", help=_SHIFT_HELP)] = None,
    models: Annotated[list[str] | None, typer.Option(metavar="NAMES", help=_MODELS_HELP)] = None,
    seeds: Annotated[str, typer.Option(metavar="N", help="How many seeds, or a list such as 4,5,6.")] = "3",
    k: Annotated[
        int | None,
        typer.Option(min=1, help="Items a user. Default: 20; for replay, leave-one-out and time-gap, 10."),
    ] = None,
    ratio: Annotated[float, typer.Option(help="A feature or degree shift's strength: 0.8 is 8:2.")] = 0.8,
    region: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="What --shift region splits by: COLUMN or COLUMN=VALUE."),
    ] = None,
    environment: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="For the default model, as in `train`.")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="At most so many for every model but the default.")
    ] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"] | None, typer.Option(help="Default: auto.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write an HTML report.")] = None,
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep finished fits here, for later runs to reuse.")
    ] = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Compare models on DATA when the test's users or items differ from training's. A stopped run resumes."""
    from causpref_service.settings import load_settings
    from causpref_training.evaluation.report.terminal import print_document
    from causpref_training.evaluation.request import Request
    from causpref_training.tables import read_dataset

    source = data or interactions
    if source is None:
        raise DataError("There is no data to evaluate on. Name a DATA folder, or give --interactions FILE.")
    settings = load_settings(data, home=home, device=device, environment=environment)
    request = Request(
        _names(shift),
        _names(models),
        _seeds(seeds),
        k,
        ratio,
        region,
        settings.environment,
        epochs,
        settings.device or "auto",
    )
    if report is not None:
        _check_report(report)
    reading = read_dataset(sources(data, users, items, interactions), environment=settings.environment)
    messages().print(reading.report.summary())
    with _journal_folder(keep, settings.home, (as_location(source).resolve(), request)) as resume:
        with progress_bar() as progress:
            figures, document = request.run(reading.dataset, progress, resume)
        if as_json:
            print_json(figures)
        else:
            print_document(document, results())
        if report is not None:
            _write_report(document, as_location(source).resolve().name, report)


def _names(options: list[str] | None) -> list[str]:
    names = (name.strip().lower().replace("_", "-") for option in options or () for name in option.split(","))
    return list(dict.fromkeys(filter(None, names)))


def _seeds(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",") if part.strip()]
    if parts and all(part.isdecimal() and len(part) < 10 for part in parts):
        if "," in text:
            return list(dict.fromkeys(map(int, parts)))
        if 1 <= int(parts[0]) <= _MOST_SEEDS:
            return list(range(int(parts[0])))
    raise DataError(f"--seeds is {text!r}. Give a count from 1 to {_MOST_SEEDS}, or a list such as 4,5,6.")


def _check_report(path: Path) -> None:
    """Now, and not after an hour of fitting. The suffix keeps a slip from overwriting the data."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise DataError(f"--report {path} is not an HTML file. Give a name such as report.html.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise DataError(f"The report cannot be written in {folder}. Name another place with --report.")


def _write_report(document: "Document", source: str, path: Path) -> None:
    from causpref_training.evaluation.report.page import to_html

    with atomic_write(path) as draft:
        draft.write_text(to_html(document, source), encoding="utf-8", errors="replace")
    tell(f"Wrote {path}")


@contextmanager
def _journal_folder(keep: Path | None, home: Path, request: object) -> Iterator[Path]:
    """Without `keep`, a scratch folder that outlives only a run that did not finish."""
    folder = keep or home / "scratch" / f"evaluate-{hashlib.sha256(repr(request).encode()).hexdigest()[:12]}"
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        tell(f"Reusing the finished fits in {folder}")
    try:
        yield folder
        if keep is None:
            shutil.rmtree(folder, ignore_errors=True)
    finally:
        for path in made:
            with suppress(OSError):  # only empty ones go
                path.rmdir()
