"""`causpref serve`"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causpref_service.cli.options import Home

if TYPE_CHECKING:
    from causpref_service.settings import Settings

Host = Annotated[str | None, typer.Option(help="Default: 127.0.0.1. Any other address needs keys.")]
Port = Annotated[int | None, typer.Option(help="Default: 8000.")]
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def serve(
    home: Home = None,
    host: Host = None,
    port: Port = None,
    workers: Annotated[
        int | None, typer.Option(help="Serving processes; one for each core. Default: 1.")
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Serve this one checkpoint, read-only, with no database."),
    ] = None,
) -> None:
    """Answer HTTP requests with the live model."""
    import logging

    from causpref_service.settings import load_settings

    settings = load_settings(home=home, host=host, port=port, workers=workers, model=model)
    run_server(settings, lambda url: logging.getLogger(__name__).info(f"Listening on {url}"))


def run_server(settings: "Settings", announce: Callable[[str], None]) -> None:
    """A request is too small to share among threads, but a training job should get all the cores."""
    job_variables = dict(os.environ)
    for name in THREAD_LIMITS:
        os.environ.setdefault(name, "1")
    from causpref_service import listening, server

    server.serve(settings, job_variables, lambda: announce(listening.url_of(settings)))
