"""A throwaway S3-compatible server on loopback."""

import json
import os
import secrets
import signal
from contextlib import contextmanager
from pathlib import Path

import httpx
import s3fs

from benchmarks.fault_drill.servers import Process, clean_environment, free_port

BUCKET = "models"
READER = "reader"  # an access key that may not write, with the same secret


class SeaweedFS(Process):
    def __init__(self, program, folder):
        self.key, self.secret = "tests", f"{secrets.token_hex(8)}/+{secrets.token_hex(8)}"
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": self.secret}], "actions": actions}
            for key, actions in ((self.key, ["Admin"]), (READER, ["Read", "List"]))
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        parts = ("master", "volume", "filer", "s3")
        names = [f"{part}.{kind}" for part in parts for kind in ("port", "port.grpc")]
        distinct_ports = {free_port() for _ in 2 * names}
        ports = dict(zip(names, distinct_ports, strict=False))
        self._sockets = [
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock") for part in parts
        ]
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",  # no election to wait for
            "master.volumeSizeLimitMB": 64,
            "volume.max": 32,
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [program, "server", *(f"-{name}={value}" for name, value in options.items())]
        super().__init__(command, folder / "log", env=clean_environment({}))
        self.url = f"http://127.0.0.1:{ports['s3.port']}"
        self.files = s3fs.S3FileSystem(
            key=self.key, secret=self.secret, endpoint_url=self.url, use_listings_cache=False
        )

    def answers(self):
        try:
            return httpx.get(f"{self.url}/healthz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def variables(self):
        """With these an S3 client looks nowhere else for a server or for credentials."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def use(self, monkeypatch):
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            monkeypatch.delenv(name)
        for name, value in self.variables().items():
            monkeypatch.setenv(name, value)

    def remove(self):
        self.kill()
        for socket in self._sockets:
            socket.unlink(missing_ok=True)

    @contextmanager
    def hung(self):
        self.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self.send(signal.SIGCONT)
