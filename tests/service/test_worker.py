import logging
import os
import signal
import threading

import pytest

from benchmarks.fault_drill.servers import wait_for
from causpref_service.jobs import worker
from causpref_service.jobs.worker import Worker
from causpref_service.storage import jobs


@pytest.fixture
def database_url():
    return None


def test_a_dead_attempt_is_retried_a_cancelled_one_is_killed_and_a_stop_hands_the_job_back(
    stocked, caplog, monkeypatch
):
    def logged(message, count):
        def lines():
            found = [record for record in caplog.records if record.message == message]
            return found if len(found) >= count else None

        return wait_for(lines, message)[count - 1]

    monkeypatch.setattr(worker, "POLL_SECONDS", 0.02)
    caplog.set_level(logging.INFO, "causpref_service")
    with stocked.database.writing() as connection:
        jobs.enqueue(connection, {})
        jobs.enqueue(connection, {})
    stop = threading.Event()
    thread = threading.Thread(target=Worker(stocked).run, args=(stop,))
    thread.start()
    try:
        os.kill(logged("Started a job", 1).job_pid, signal.SIGKILL)
        second_attempt = logged("Started a job", 2)
        with stocked.database.writing() as connection:
            jobs.cancel(connection, "1")
        logged("Started a job", 3)
        with pytest.raises(ProcessLookupError):
            os.kill(second_attempt.job_pid, 0)
    finally:
        stop.set()
        thread.join()
    with stocked.database.reading() as connection:
        states = [(job.status, job.attempts) for job in jobs.recent_jobs(connection, 2)]
    assert states == [("queued", 0), ("cancelled", 2)]
