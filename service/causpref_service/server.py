"""Run the API in one process or several, with the job worker beside it if the database is embedded."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import uvicorn

from causpref.checkpoint import verify
from causpref.compiled import load_kernels
from causpref.errors import CausPrefError
from causpref_service.api.access import Access
from causpref_service.api.app import create_app
from causpref_service.api.service import open_service
from causpref_service.home import open_home
from causpref_service.jobs.worker import Worker
from causpref_service.listening import bind
from causpref_service.logs import log_as_json
from causpref_service.serving.loading import NO_MODEL
from causpref_service.settings import MULTIPROCESS_FOLDER, Settings

DRAIN_SECONDS = 20
BACKLOG = 2048
SWITCH_SECONDS = 0.001  # how long a busy thread may keep the event loop from the interpreter
YOUNG_OBJECTS = 10_000  # between collections. At Python's 700, a few replies in the making set one off

log = logging.getLogger(__name__)


def serve(settings: Settings, job_variables: Mapping[str, str], on_listening: Callable[[], None]) -> None:
    """Until SIGTERM or SIGINT; requests in flight are then answered first."""
    Access(settings)  # its complaints should come before anything is opened
    with bind(settings) as listener, _embedded_worker(settings, job_variables):
        if settings.workers == 1:
            _serve_here(settings, listener, on_listening)
        else:
            _serve_in_processes(settings, listener, on_listening)


@contextmanager
def _embedded_worker(settings: Settings, variables: Mapping[str, str]) -> Iterator[None]:
    with ExitStack() as stack:
        if settings.model is not None:
            verify(settings.model)
        elif (home := stack.enter_context(open_home(settings))).database.embedded:
            stop = threading.Event()
            thread = threading.Thread(target=Worker(home, variables).run, args=(stop,), daemon=True)
            thread.start()
            stack.callback(thread.join, DRAIN_SECONDS)
            stack.callback(stop.set)
        yield


def _serve_here(settings: Settings, listener: socket.socket, on_listening: Callable[[], None]) -> None:
    log_as_json()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again after draining
    sys.setswitchinterval(SWITCH_SECONDS)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        freeze_runtime()
        service = stack.enter_context(open_service(settings))
        config = uvicorn.Config(
            create_app(service),
            lifespan="on",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=75,  # longer than load balancers keep an idle connection
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        if service.model.recommender is None:
            log.warning(f"Not ready. {NO_MODEL}")
        listener.listen(BACKLOG)
        on_listening()
        uvicorn.Server(config).run([listener])


def freeze_runtime() -> None:
    """Every full collection would walk the modules and Numba's objects, and stall requests meanwhile.

    This comes before any model is loaded, so that a replaced one can still be collected.
    """
    load_kernels()
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)


def _serve_in_processes(
    settings: Settings, listener: socket.socket, on_listening: Callable[[], None]
) -> None:
    """Spawned, not forked: a fork after a threaded FAISS search hangs. One that dies is replaced."""
    log_as_json()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    processes: list[BaseProcess] = []
    started, starting = multiprocessing.Pipe(duplex=False)
    announced = False
    with tempfile.TemporaryDirectory(prefix="causpref-metrics-") as folder, suppress(KeyboardInterrupt):
        os.environ[MULTIPROCESS_FOLDER] = folder
        try:
            listener.listen(BACKLOG)  # connections wait here until a process is up
            while True:
                while len(processes) < settings.workers:
                    processes.append(_spawn(settings, listener, starting))
                if started in wait([started, *(process.sentinel for process in processes)], timeout=1):
                    started.recv_bytes()
                    if not announced:
                        on_listening()
                    announced = True
                if not all(process.is_alive() for process in processes):
                    log.warning("A serving process ended; starting another")
                    processes = [process for process in processes if process.is_alive()]
                    threading.Event().wait(1)
        finally:
            listener.close()  # or new connections would wait here, unanswered, while the others drain
            _stop(processes)


def _spawn(settings: Settings, listener: socket.socket, starting: Connection) -> BaseProcess:
    arguments = (settings, listener, starting)
    process = multiprocessing.get_context("spawn").Process(target=_serve_as_child, args=arguments)
    process.start()
    return process


def _serve_as_child(settings: Settings, listener: socket.socket, starting: Connection) -> None:
    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    def report_start() -> None:
        with suppress(BrokenPipeError):  # the parent has died, and this process is about to follow
            starting.send_bytes(b"")

    threading.Thread(target=leave_with_parent, daemon=True).start()
    try:
        _serve_here(settings, listener, report_start)
    except CausPrefError as error:
        log.error(str(error))
        sys.exit(2)


def _stop(processes: list[BaseProcess]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(DRAIN_SECONDS + 5)
        process.kill()
