"""Run by `.ci/image`: the compose file's commands, in its order, in the built image's file system.

bubblewrap stands in for the container runtime, and this machine's PostgreSQL and Redis for their images.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx

from benchmarks.fault_drill.servers import PostgreSQL, Process, postgresql_programs, wait_for
from causpref_training.data.simulation import dining_market
from causpref_training.tables import write_dataset

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 1200


class Stack:
    """One `docker compose` project, with its volumes in `folder`."""

    def __init__(self, root, image, folder, *, user, read_only, settings):
        self.root = root
        self.image = image
        self.folder = folder
        self.user = user
        self.read_only = read_only
        shutil.copy(ROOT / "docker-compose.yml", folder)
        shutil.copytree(ROOT / "docker", folder / "docker")
        (folder / "causpref.env").write_text(settings)
        (folder / "hosts").write_text("127.0.0.1 localhost postgres redis warehouse\n")
        config = ["docker-compose", "--profile", "tools", "config", "--format", "json"]
        self.services = json.loads(subprocess.check_output(config, cwd=folder))["services"]

    def source(self, mount):
        """As in Docker, a new volume starts as a copy of the image's folder."""
        source = self.folder / mount["source"]
        if mount["type"] == "volume" and not source.exists():
            subprocess.run(["cp", "--archive", f"{self.root}{mount['target']}", source], check=True)
        return source

    def inside(self, name, command):
        service = self.services[name]
        temporary = self.folder / f"{name}-tmp"
        temporary.mkdir(exist_ok=True)
        temporary.chmod(0o1777)
        words = ["bwrap", "--unshare-pid", "--die-with-parent", "--clearenv"]
        words += ["--ro-bind" if self.read_only else "--bind", self.root, "/"]
        words += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]
        words += ["--bind", temporary, "/tmp", "--ro-bind", self.folder / "hosts", "/etc/hosts"]
        for mount in service["volumes"]:
            words += [
                "--ro-bind" if mount.get("read_only") else "--bind",
                self.source(mount),
                mount["target"],
            ]
        variables = dict(line.split("=", 1) for line in self.image["Env"]) | service["environment"]
        for variable, value in variables.items():
            words += ["--setenv", variable, value]
        user, group = self.user
        words += ["--chdir", self.image["WorkingDir"]]
        words += ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "--bounding-set=-all"]
        return [*words, *command]

    def process(self, name):
        print(f"  {name}: {' '.join(self.services[name]['command'])}", flush=True)
        return Process(self.inside(name, self.services[name]["command"]), self.folder / f"{name}.log")

    def run(self, name):
        once = self.process(name)
        once.start(wait=False)
        assert once.process.wait(PATIENCE_SECONDS) == 0, once.log.read_text()

    def healthy(self, name):
        kind, *words = self.services[name]["healthcheck"]["test"]
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else words
        if "build" in self.services[name]:
            command = self.inside(name, command)
        return subprocess.run(command, capture_output=True).returncode == 0

    def keep_running(self, name, process, running):
        running.callback(process.kill)
        process.start(wait=False)
        wait_for(lambda: process.exit_code is not None or self.healthy(name), name, PATIENCE_SECONDS, pause=3)
        assert process.exit_code is None, process.log.read_text()

    def secret(self, name):
        return (self.folder / "secrets" / name).read_text()


def start(stack, running, database_name):
    stack.run("secrets")
    database = PostgreSQL(postgresql_programs(), password=stack.secret("postgres-password"), durable=False)
    running.callback(database.remove)
    database.port = 5432
    database.command += ["-p", "5432"]
    database.start()
    database.run(f"CREATE DATABASE {database_name}")
    assert stack.healthy("postgres")
    stack.keep_running(
        "redis", Process(stack.services["redis"]["command"], stack.folder / "redis.log"), running
    )
    stack.run("migrate")
    for name in ("api", "worker"):
        stack.keep_running(name, stack.process(name), running)


def serve_and_retrain(stack, api_key):
    with httpx.Client(base_url="http://127.0.0.1:8000", trust_env=False, timeout=120) as client:
        wait_for(lambda: client.get("/health/ready").is_success, "the first version", pause=1)
        assert client.post("/recommend", json={}).status_code == 401
        client.headers["X-API-Key"] = api_key
        reply = client.post("/recommend", json={"user_id": "u1"}).json()
        assert (reply["model_version"], len(reply["items"])) == ("1", 10), reply
        event = {"user_id": "u1", "item_id": reply["items"][0]["item_id"]}
        client.post("/feedback", json={"events": [event]}).raise_for_status()

        client.headers["X-API-Key"] = stack.secret("admin-key")
        assert "causpref_redis_up 1.0" in client.get("/metrics").text
        job = f"/jobs/{client.post('/jobs', json={}).json()['id']}"
        wait_for(lambda: client.get(job).json()["finished_at"], "the job", PATIENCE_SECONDS, pause=2)
        assert client.get(job).json()["status"] == "succeeded", client.get(job).text
        client.post("/models/2/promote", json={}).raise_for_status()
        wait_for(
            lambda: client.post("/recommend", json={}).json()["model_version"] == "2", "the swap", pause=1
        )
        assert stack.healthy("api") and stack.healthy("worker")
    print("  /recommend answered from version 1, and from version 2 after a job", flush=True)


def check_kernels_are_not_compiled(stack):
    program = "import causpref.recommender, causpref.compiled; causpref.compiled.load_kernels()"
    command = stack.inside("api", ["env", "NUMBA_DEBUG_CACHE=1", "python", "-c", program])
    said = subprocess.check_output(command, text=True)
    assert "data loaded" in said and "data saved" not in said, f"The image's kernels were not used.\n{said}"
    print(f"  {said.count('data loaded')} kernels came from the image", flush=True)


def check(root, image):
    os.environ["PATH"] += f"{os.pathsep}{postgresql_programs()}"
    (root / "data").mkdir(exist_ok=True)  # mount points, which a runtime would make
    (root / "etc" / "hosts").touch()

    print("As the compose file stands, with the demo:", flush=True)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        user = (image["User"], image["User"])
        stack = Stack(root, image, Path(folder), user=user, read_only=False, settings="")
        start(stack, running, stack.services["postgres"]["environment"]["POSTGRES_DB"])
        check_kernels_are_not_compiled(stack)
        stack.run("demo")
        serve_and_retrain(stack, stack.secret("api-key"))

    print("With a read-only root, user 4321, and a key and a database in causpref.env:", flush=True)
    settings = "CAUSPREF_API_KEY=mine\nCAUSPREF_DATABASE_URL=postgresql://causpref@warehouse/shop\n"
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        stack = Stack(root, image, Path(folder), user=(4321, 0), read_only=True, settings=settings)
        write_dataset(dining_market(users=40, items=30), stack.folder / "data")
        subprocess.run(["chmod", "-R", "a+rX", stack.folder / "data"], check=True)
        start(stack, running, "shop")
        check_kernels_are_not_compiled(stack)
        stack.run("train")
        serve_and_retrain(stack, "mine")


if __name__ == "__main__":
    check(Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())["OCIv1"]["config"])
