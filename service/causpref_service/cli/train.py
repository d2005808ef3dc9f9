"""`causpref train`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from causpref.errors import DataError
from causpref_service.cli.import_ import Replace
from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.sources import DataFolder, InteractionsFile, ItemsFile, UsersFile, sources

GATE_REFUSED = 3


def train(
    data: DataFolder = None,
    users: UsersFile = None,
    items: ItemsFile = None,
    interactions: InteractionsFile = None,
    replace: Replace = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a checkpoint here, and touch no database.")
    ] = None,
    promote: Annotated[bool, typer.Option(help="Make the new version live if the gate passes it.")] = True,
    queue: Annotated[bool, typer.Option("--queue", help="Leave the training to a worker, as a job.")] = False,
    device: Annotated[Literal["auto", "cpu", "cuda"] | None, typer.Option(help="Default: auto.")] = None,
    seed: Annotated[
        int | None, typer.Option(help="On a CPU, the same seed gives the same model. Default: 0.")
    ] = None,
    preset: Annotated[
        Literal["default", "paper", "paper-linear"] | None, typer.Option(help="Which model to train.")
    ] = None,
    environment: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="A user column, such as a city, to test edges across."),
    ] = None,
    sequences: Annotated[
        bool | None, typer.Option(help="Learn from the order of each user's events too.")
    ] = None,
    max_users: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Learn from a sample of N users; 0 for everyone. All events are counted."
        ),
    ] = None,
    min_rating: Annotated[
        float | None,
        typer.Option(envvar="CAUSPREF_MIN_RATING", help="Lower ratings are not positive events."),
    ] = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Import DATA if it is given, train, register a version, and promote it if the gate passes it."""
    import atexit
    import gc
    import math

    # Searching torch's and SQLAlchemy's objects for cycles, as they load and at the exit, takes a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)

    from causpref_service.cli import training
    from causpref_service.jobs.request import JobRequest
    from causpref_service.settings import TRAINING_KEYS, load_settings

    flags = {
        "device": device,
        "seed": seed,
        "preset": preset,
        "environment": environment,
        "sequences": sequences,
        "max_users": max_users,
    }
    settings = load_settings(data, home=home, **flags)
    tables = sources(data, users, items, interactions) if data or users or items or interactions else None
    if min_rating is not None and not math.isfinite(min_rating):
        raise DataError("--min-rating must be a finite number, such as 4.")
    if tables is None and (out is not None or replace):
        raise DataError(f"{'--out' if out else '--replace'} works on files: name a DATA folder too.")
    if out is not None and (queue or replace):
        raise DataError(
            "--out touches no database, so --queue and --replace do not go with it. Leave one out."
        )
    request = JobRequest(promote=promote, min_rating=min_rating, **settings.model_dump(include=TRAINING_KEYS))
    command = training.TrainCommand(settings, request, as_json)
    if out is not None and tables is not None:
        training.train_to_folder(command, tables, out)
    elif queue:
        training.queue_job(command, tables, replace_items=bool(replace))
    elif not training.train_in_home(command, tables, replace_items=bool(replace)):
        raise typer.Exit(GATE_REFUSED)
