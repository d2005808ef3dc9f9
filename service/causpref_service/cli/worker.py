"""`causpref worker`"""

from pathlib import Path
from typing import Annotated

import typer

from causpref_service.cli.options import Home


def worker(
    home: Home = None,
    pulse: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Touch this file while alive, for a health check.")
    ] = None,
) -> None:
    """Run retraining jobs, queued or scheduled, until stopped."""
    import logging
    import signal
    import threading

    from causpref_service.home import open_home
    from causpref_service.jobs.worker import Worker
    from causpref_service.logs import log_as_json

    stop = threading.Event()
    with open_home(home) as opened:
        if pulse is not None:
            pulse.touch()
        log_as_json()
        runner = threading.Thread(target=Worker(opened, pulse=pulse).run, args=(stop,))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        logging.getLogger(__name__).info("Waiting for jobs")
        runner.start()  # on a thread, because setting an event from a signal handler can deadlock its waiter
        runner.join()
