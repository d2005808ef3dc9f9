"""Throwaway PostgreSQL, Redis and CausPref processes on free loopback ports. The tests use them too."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from random import SystemRandom
from typing import Any, TypeVar

import httpx
import psycopg
import redis

T = TypeVar("T")
CAUSPREF = (sys.executable, "-m", "causpref_service")


def free_port() -> int:
    """Below those that the system hands to connections, which could take it before its server starts."""
    for port in SystemRandom().sample(range(10_000, 32_000), 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("No loopback port is free.")


def wait_for(condition: Callable[[], T], what: str, seconds: float = 120, pause: float = 0.02) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds:g} s for {what}.")
        time.sleep(pause)
    return result


def clean_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Without the caller's own settings, so that nothing here can reach the caller's database."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("CAUSPREF_", "PG"))} | dict(variables)


def postgresql_programs() -> Path | None:
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return None if found is None else Path(found).resolve().parent


class Process:
    """A child that can be stopped, killed, frozen and started again."""

    def __init__(self, command: Sequence[str | Path], log: Path, **options: Any) -> None:
        self.command = [str(part) for part in command]
        self.log = log
        self._options = options
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, *, wait: bool = True) -> None:
        with self.log.open("ab") as sink:
            self.process = subprocess.Popen(
                self.command, stdout=sink, stderr=sink, cwd=self.log.parent, **self._options
            )
        if wait:
            self.await_start()

    def await_start(self) -> None:
        # A first start compiles the kernels, which takes minutes at a low priority on a busy machine.
        wait_for(lambda: self.exit_code is not None or self.answers(), f"{self.command[0]} to start", 600)
        if self.exit_code is not None:
            raise RuntimeError(f"{' '.join(self.command)} ended:\n{self.log.read_text()[-3000:]}")

    def answers(self) -> bool:
        return True

    @property
    def exit_code(self) -> int | None:
        return None if self.process is None else self.process.poll()

    def send(self, number: int) -> None:
        if self.process is not None:
            self.process.send_signal(number)

    def stop(self, number: int = signal.SIGTERM) -> None:
        self.send(signal.SIGCONT)
        self.send(number)
        if self.process is not None:
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.process.kill()
                raise

    def kill(self) -> None:
        self.stop(signal.SIGKILL)


class PostgreSQL(Process):
    """`folder` is its own, outside any private one: it will not run as root."""

    def __init__(self, programs: Path, *, password: str | None = None, durable: bool = True) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="causpref-postgresql-"))
        self.port = free_port()
        self._password = password
        owner = _unprivileged()
        if owner:
            shutil.chown(self.folder, "nobody")
        data = self.folder / "data"
        login = ["--auth=trust"]
        if password is not None:
            (self.folder / "password").write_text(password)
            (self.folder / "password").chmod(0o644)
            login = ["--auth=scram-sha-256", f"--pwfile={self.folder / 'password'}"]
        initdb: list[str | Path] = [
            programs / "initdb",
            data,
            "--username=causpref",
            "-EUTF8",
            "--no-locale",
            "--no-sync",
            *login,
        ]
        subprocess.run(initdb, check=True, capture_output=True, cwd=self.folder, **owner)
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", *([] if durable else ["-F"])]
        super().__init__([programs / "postgres", "-D", data, *options], self.folder / "log", **owner)

    def url(self, name: str = "postgres") -> str:
        return f"postgresql://causpref@127.0.0.1:{self.port}/{name}"

    def run(self, statement: str, name: str = "postgres") -> list[tuple[Any, ...]]:
        with psycopg.connect(self.url(name), password=self._password, autocommit=True) as connection:
            cursor = connection.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def answers(self) -> bool:
        try:
            return bool(self.run("SELECT 1"))
        except psycopg.OperationalError:
            return False

    def crash(self) -> None:
        """An immediate shutdown: no checkpoint, so the next start recovers from the log."""
        self.stop(signal.SIGQUIT)

    def remove(self) -> None:
        self.crash()
        shutil.rmtree(self.folder, ignore_errors=True)


class Redis(Process):
    def __init__(self, folder: Path, command: Sequence[str] = ("redis-server", "--save", "")) -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        super().__init__([*command, "--bind", "127.0.0.1", "--port", str(self.port)], folder / "redis.log")

    def client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url, socket_timeout=5, retry=None)

    def answers(self) -> bool:
        return _is_listening(self.port)


class Server(Process):
    """`causpref serve`."""

    def __init__(self, folder: Path, variables: Mapping[str, str], *options: str | Path) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._key = variables.get("CAUSPREF_ADMIN_KEY")
        self.http = self.client()
        command = [*CAUSPREF, "serve", "--port", str(self.port), *options]
        super().__init__(command, folder / f"server-{self.port}.log", env=clean_environment(variables))

    def client(self) -> httpx.Client:
        headers = {"X-API-Key": self._key} if self._key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def answers(self) -> bool:
        try:
            return self.http.get("/health/live").status_code == 200
        except httpx.TransportError:
            return False

    def resident_megabytes(self) -> float:
        assert self.process is not None
        sizes = subprocess.run(
            ["ps", "-o", "rss=", "-p", str(self.process.pid)], capture_output=True, check=True
        )
        return int(sizes.stdout) / 1024


class PgBouncer(Process):
    """In transaction mode, with so few sessions that its clients must share them."""

    def __init__(self, program: str, postgresql: PostgreSQL, database: str) -> None:
        self.port = free_port()
        self.url = f"postgresql://causpref@127.0.0.1:{self.port}/{database}"
        settings = postgresql.folder / f"pgbouncer-{self.port}.ini"
        settings.write_text(
            f"[databases]\n{database} = host=127.0.0.1 port={postgresql.port} user=causpref\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        settings.chmod(0o644)
        super().__init__([program, settings], settings.with_suffix(".log"), **_unprivileged())

    def answers(self) -> bool:
        return _is_listening(self.port)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _unprivileged() -> dict[str, Any]:
    return {"user": "nobody"} if os.geteuid() == 0 else {}
