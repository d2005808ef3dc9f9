"""The compose file's own commands, variables and health checks, run as plain processes."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from benchmarks.fault_drill.servers import PostgreSQL, Process, Redis, clean_environment, free_port, wait_for
from causpref_service.settings import Settings

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
DEFAULTS = dict(re.findall(r"^(\w+)=(.*)", (ROOT / "docker" / "defaults.env").read_text(), re.MULTILINE))


class Host:
    """Stands in for the containers' paths, host names and ports."""

    def __init__(self, folder, data):
        self.folder, self.port = folder, free_port()
        (folder / "secrets").mkdir()
        self.renamed = {
            "/opt/causpref": ROOT / "docker",
            "/secrets": folder / "secrets",
            "/var/lib/causpref": folder / "home",
            "/tmp/worker-pulse": folder / "pulse",
            "/data": data,
            "0.0.0.0": "127.0.0.1",
            "8000": self.port,
        }

    def local(self, text):
        pattern = "|".join(map(re.escape, self.renamed))
        return re.sub(pattern, lambda found: str(self.renamed[found[0]]), text)

    def variables(self, name):
        given = DEFAULTS if "env_file" in SERVICES[name] else SERVICES[name].get("environment", {})
        stated = {key: self.local(value) for key, value in given.items()}
        return clean_environment(
            stated | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        )

    def process(self, name, *more):
        command = [*map(self.local, SERVICES[name]["command"]), *more]
        return Process(command, self.folder / f"{name}.log", env=self.variables(name))

    def run(self, name, *more):
        once = self.process(name, *more)
        once.start(wait=False)
        assert once.process.wait(300) == 0, once.log.read_text()

    def healthy(self, name, programs=""):
        kind, *words = map(self.local, SERVICES[name]["healthcheck"]["test"])
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else [Path(programs, words[0]), *words[1:]]
        return subprocess.run(command, env=self.variables(name), capture_output=True).returncode == 0

    def secret(self, name):
        return (self.folder / "secrets" / name).read_text()


def test_the_compose_files_commands_make_a_working_stack(
    postgresql_bin, redis_installed, tmp_path, tiny_folder
):
    host = Host(tmp_path, tiny_folder)
    host.run("secrets")
    keys = host.secret("api-key"), host.secret("admin-key")
    host.run("secrets")
    assert (
        keys == (host.secret("api-key"), host.secret("admin-key"))
        and len({*keys}) == 2
        and len(keys[0]) == 64
    )

    with ExitStack() as stack:
        password = Path(host.variables("postgres")["POSTGRES_PASSWORD_FILE"]).read_text()
        database = PostgreSQL(postgresql_bin, password=password, durable=False)
        redis = Redis(tmp_path, SERVICES["redis"]["command"])
        stack.callback(database.remove)
        stack.callback(redis.kill)
        database.start()
        redis.start()
        database.run(f"CREATE DATABASE {host.variables('postgres')['POSTGRES_DB']}")
        host.renamed |= {
            "@postgres:": "@127.0.0.1:",
            "//redis:": "//127.0.0.1:",
            "5432": database.port,
            "6379": redis.port,
        }
        assert host.healthy("postgres", postgresql_bin) and host.healthy("redis")

        host.run("migrate")
        assert not host.healthy("api") and not host.healthy("worker")
        for name in ("api", "worker"):
            process = host.process(name)
            stack.callback(process.stop)
            process.start()
        wait_for(lambda: host.healthy("api") and host.healthy("worker"), "health", pause=0.5)
        host.run("train", "--queue")

        url = f"http://127.0.0.1:{host.port}"
        client = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))
        wait_for(lambda: client.get("/health/ready").is_success, "the worker's model", 300, pause=0.2)
        assert client.post("/recommend", json={}).status_code == 401
        reply = client.post("/recommend", json={"user_id": "u1"}, headers={"X-API-Key": keys[0]})
        assert len(reply.json()["items"]) == 10
        admin = {"X-API-Key": keys[1]}
        wait_for(lambda: "causpref_redis_up 1.0" in client.get("/metrics", headers=admin).text, "Redis", 20)


def test_every_service_is_either_checked_for_health_or_runs_once():
    assert {name for name, service in SERVICES.items() if "healthcheck" in service} == {
        name for name, service in SERVICES.items() if "restart" in service
    }


def test_nothing_outranks_the_users_settings_file():
    for service in SERVICES.values():
        if "build" in service:
            assert service["env_file"][-1]["path"] == "causpref.env" and "environment" not in service


@pytest.mark.parametrize("variable", ["CAUSPREF_API_KEY", "CAUSPREF_API_KEY_FILE"])
def test_a_key_that_the_user_gives_replaces_only_that_generated_key(variable, tmp_path, monkeypatch):
    (tmp_path / "api-key").write_text("generated")
    (tmp_path / "admin-key").write_text("generated for the admin")
    (tmp_path / "mine").write_text("mine")
    command = ["sh", ROOT / "docker" / "with-keys.sh", tmp_path, "env"]
    given = {variable: "mine", "PATH": os.defpath}
    for line in subprocess.check_output(command, env=given, text=True).splitlines():
        if line.startswith("CAUSPREF_"):
            monkeypatch.setenv(*line.split("=", 1))
    assert (Settings().key("api_key"), Settings().key("admin_key")) == ("mine", "generated for the admin")
