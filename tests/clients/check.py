"""Run by `.ci/clients`, in a folder where it has installed the generators."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.fault_drill.servers import Server
from causpref_service.home import open_home
from causpref_service.settings import Settings
from causpref_service.transfer import add_checkpoint
from causpref_training.data.simulation import dining_market
from tests.fixtures import trained

COMMANDS = (
    "venv/bin/openapi-python-client generate --path openapi.json --meta none --output-path causpref_client "
    "--config generator.json --fail-on-warning",
    "venv/bin/python use.py {url}",
    "node_modules/.bin/openapi-typescript openapi.json --default-non-nullable=false -o causpref.d.ts",
    "node_modules/.bin/tsc --strict --noEmit --lib es2022 use.ts",
    "node segment.mjs {url} secret",
)


def check(folder):
    trained(dining_market(users=40, items=30)).save(folder / "model")
    with open_home(Settings(home=folder / "home", database_url=None, redis_url=None)) as home:
        for _ in range(2):
            add_checkpoint(home, folder / "model")
    for name in ("use.py", "use.ts", "segment.mjs"):
        shutil.copy(Path(__file__).with_name(name), folder)
    (folder / "generator.json").write_text('{"post_hooks": []}')
    server = Server(folder, {"CAUSPREF_HOME": str(folder / "home"), "CAUSPREF_ADMIN_KEY": "secret"})
    try:
        server.start()
        (folder / "openapi.json").write_bytes(server.http.get("/openapi.json").content)
        for command in COMMANDS:
            subprocess.run(command.format(url=server.url).split(), cwd=folder, check=True)
    finally:
        server.stop()


if __name__ == "__main__":
    check(Path(sys.argv[1]))
