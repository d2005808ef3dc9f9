"""Real `causpref serve` and `causpref worker` processes."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from benchmarks.fault_drill.servers import Server, wait_for
from tests.service.calls import DINER, post, top


@pytest.fixture
def database_url():
    return None


@pytest.fixture
def serve(settings, tmp_path):
    with ExitStack() as stack:

        def start(*options, **variables):
            server = Server(tmp_path, settings.as_variables() | variables, *options)
            stack.callback(server.stop)
            server.start()
            return server

        yield start


def log_of(server):
    return [json.loads(line) for line in server.log.read_text().splitlines()]


def test_a_killed_servers_writes_survive_and_its_job_is_finished_by_the_next(
    serve, causpref, settings, tiny_folder
):
    causpref("import", tiny_folder, "--home", settings.home, "--json").json()
    first = serve(CAUSPREF_JOB_LEASE_SECONDS="1")
    job = post(first.http, "/jobs")["id"]
    wait_for(lambda: first.http.get(f"/jobs/{job}").json()["stage"], "the job to start")
    post(first.http, "/feedback", events=[{"user_id": "last", "item_id": "r1"}])
    first.kill()
    second = serve()
    wait_for(lambda: second.http.get(f"/jobs/{job}").json()["finished_at"], "the job to end", 300, pause=0.2)
    finished = second.http.get(f"/jobs/{job}").json()
    assert (finished["status"], finished["attempts"], finished["model_version"]) == ("succeeded", 2, "1")
    wait_for(lambda: second.http.get("/health/ready").is_success, "the model to load")
    assert second.http.get("/users/last").json()["events"] == 1
    assert len(top(second.http, user_id="last")) == 10


def test_several_workers_add_up_their_metrics_and_stop_gracefully(stocked, serve):
    server = serve("--workers", "2")
    workers = wait_for(lambda: (pids := serving_pids(server)) and len(pids) == 2 and pids, "both workers")
    said = wait_for(lambda: f"Listening on {server.url}" in (lines := messages(server)) and lines, "the URL")
    assert said.index("Serving a new version") < said.index(f"Listening on {server.url}")
    post(server.http, "/items", items=[{"item_id": "a%2Fb"}])  # a test client would decode it twice
    assert server.http.get("/items/a%252Fb").json()["item_id"] == "a%2Fb"
    for paused in workers:  # so that the other one must answer
        os.kill(paused, signal.SIGSTOP)
        try:
            with server.client() as client:
                top(client, features=DINER)
        finally:
            os.kill(paused, signal.SIGCONT)
    assert re.search(r'causpref_requests_total\{.*"/recommend".*\} 2.0', server.http.get("/metrics").text)

    with socket.create_connection(("127.0.0.1", server.port)) as slow:
        head = "POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        slow.sendall(f"{head}Content-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode())
        assert b"100" in slow.recv(100)
        server.send(signal.SIGTERM)
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(0.5)
        wait_for(lambda: refuses_connections(server), "the port to close", 15, pause=0.1)
        slow.sendall(b"{}")
        assert slow.recv(100).startswith(b"HTTP/1.1 200")
    assert server.process.wait(30) == 0


def test_a_full_collection_in_a_server_passes_over_numba(checkpoint):
    script = f"""
import gc
from causpref import Recommender
from causpref_service import server
server.freeze_runtime()
model = Recommender.load({str(checkpoint)!r})
print(sum(str(type(one).__module__).startswith("numba") for one in gc.get_objects()))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"0\n"


def messages(server):
    return [line["message"] for line in log_of(server)]


def refuses_connections(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) != 0


def serving_pids(server):
    return {line["pid"] for line in log_of(server) if line["message"] == "Serving a new version"}


def test_schemathesis_finds_no_fault_and_no_undocumented_reply(stocked, serve):
    server = serve()
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{server.url}/openapi.json",
        "--checks",
        checks,
    ]
    command += ["--phases", "examples,fuzzing", "--max-examples", "5", "--generation-deterministic"]
    command += ["--exclude-operation-id", "post_job"]  # each would start a training
    finished = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "127.0.0.1"}
    )
    assert finished.returncode == 0 and "passed" in finished.stdout, finished.stdout[-4000:]
