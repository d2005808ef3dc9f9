"""What other machines need, as far as this one can show it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from causpref.checkpoint import verify
from causpref_training.data.simulation import dining_market
from causpref_training.evaluation.models import all_models
from causpref_training.tables import write_dataset

ROOT = Path(__file__).parents[2]
# Every Python process that starts with this on its path notes, as it ends, which of the two it holds.
WITNESS = """
import atexit, sys
atexit.register(lambda: print(*sorted({"faiss", "torch"} & {*sys.modules}), file=open("loaded", "a")))
"""


def test_no_process_of_a_training_loads_both_torch_and_faiss(tmp_path, monkeypatch):
    """The second training's gate opens the first one's model, which has inverted lists."""
    write_dataset(dining_market(users=40, items=501), tmp_path / "large")
    write_dataset(dining_market(users=40, items=30), tmp_path / "small")
    (tmp_path / "sitecustomize.py").write_text(WITNESS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    program = """
from causpref_service.cli.app import create_app
from causpref_training.indexing import plan
plan.MOST_FLAT = 500
for arguments in ("train large --home a", "train --home a", "train small --home b"):
    create_app()(arguments.split(), standalone_mode=False)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert [line for line in Path("loaded").read_text().splitlines() if line] == ["faiss", "faiss", "torch"]
    assert [verify(model).index.type for model in tmp_path.glob("a/models/[12]-*")] == ["ivf", "ivf"]
    assert done.stdout.count("Trained on the device") == 3


@pytest.mark.parametrize(("minor", "fits"), [(10, False), (11, True), (14, True), (15, False)])
def test_the_makefile_refuses_a_python_that_the_pins_have_no_wheels_for(minor, fits):
    (check,) = re.findall(r"\$\(PYTHON\) -c '(.*)'", (ROOT / "Makefile").read_text())
    program = f"import sys; sys.version_info = (3, {minor}, 0); {check}"
    done = subprocess.run([sys.executable, "-S", "-c", program], capture_output=True, text=True, check=False)
    assert (done.returncode == 0, f"this is 3.{minor}" in done.stderr) == (fits, not fits)


def test_a_windows_checkout_keeps_the_scripts_line_endings(tmp_path):
    (tmp_path / ".gitattributes").write_bytes((ROOT / ".gitattributes").read_bytes())
    (script := tmp_path / "install.sh").write_bytes(b"set -eu\n")
    git = ["git", "-c", "core.autocrlf=true"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "add", "."], check=True)
    script.unlink()
    subprocess.run([*git, "checkout-index", "install.sh"], check=True)
    assert script.read_bytes() == b"set -eu\n"


def test_the_help_of_evaluate_lists_every_model(causpref, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 1000)
    assert all_models().keys() <= set(re.findall(r"[\w-]+", causpref("evaluate", "--help").out))
