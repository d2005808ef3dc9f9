"""The commands of docs/tutorial.md, run in one shell as a reader would run them."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.fault_drill.servers import clean_environment, free_port
from tests.service.conftest import require

REPOSITORY = Path(__file__).parents[2]
TUTORIAL = REPOSITORY / "docs" / "tutorial.md"
NEEDS_OTHER_SERVERS = "## Every night"  # test_refresh.py follows that path
NEXT_SECTION = "--- next section ---"


def commands_by_section():
    page, _ = TUTORIAL.read_text().split(NEEDS_OTHER_SERVERS)
    sections = [section.split("\n", 1) for section in page.split("\n## ")[1:]]
    return {title: "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)) for title, text in sections}


def follow_tutorial(folder):
    """What each section prints. The reader's home is `folder`, and the port is a free one."""
    commands = commands_by_section()
    port = str(free_port())
    script = f"echo '{NEXT_SECTION}'\n".join(commands.values()).replace(":8000", f":{port}")
    variables = {
        "HOME": str(folder),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CAUSPREF_PORT": port,
        "no_proxy": "127.0.0.1",
    }
    printed = folder / "printed.txt"
    with printed.open("w") as sink:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", f"{script}wait"],
            cwd=REPOSITORY,
            env=clean_environment(variables),
            stdout=sink,
            start_new_session=True,
        )
    try:
        assert shell.wait(900) == 0, printed.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # the server, if a command failed
    return dict(zip(commands, printed.read_text().split(NEXT_SECTION), strict=True))


def json_values(text):
    values = []
    while text := text.strip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def test_each_step_of_the_tutorial_does_what_the_page_says(tmp_path):
    for program in ("curl", "jq", "openssl"):
        require(shutil.which(program), program)
    printed = follow_tutorial(tmp_path)
    with (tmp_path / "causpref-tutorial" / "shop" / "products.csv").open() as file:
        products = {row["sku"]: row for row in csv.DictReader(file)}

    def column(items, name):
        return [products[item["item_id"]][name] for item in items]

    assert "20 to 244" in printed["Inspect"]
    assert set(re.findall(r"user\.(\w+) → item\.department", printed["Train"])) == {
        "lives_in",
        "has_children",
    }
    assert "user.age" not in printed["Train"]
    assert json_values(printed["Make keys and serve"]) == [
        {"status": "ready"},
        {"status": 403, "code": "forbidden"},
        {"live": "1"},
    ]

    *first_list, explanation = json_values(printed["Recommend"])
    assert column(first_list, "department") == ["garden"] * 4
    assert all(item["parents"] == ["lives_in"] for item in first_list)
    assert explanation["rank"] <= 8 < explanation["rank_in_a_flat"]

    _, *second_list, purchase, repeat = json_values(printed["Send feedback"])
    assert column(second_list, "department") == ["kitchen"] * 4
    assert "no" in column(second_list, "in_stock")
    assert all("history" in item["parents"] for item in second_list)
    assert purchase == {"accepted": 1, "duplicates": 0, "converted": 1}
    assert repeat == {"accepted": 0, "duplicates": 1, "converted": 0}

    placed = json_values(printed["Store a placement"])
    assert placed[0]["name"] == "Ruler"
    assert column(placed, "in_stock") == ["yes"] * 4
    assert column(placed, "department").count("kitchen") == 2
    assert second_list[0]["name"] not in column(placed, "title")

    assert json_values(printed["Retrain"]) == [
        {"status": "succeeded", "gate_passed": True, "message": "Version 2 is live."}
    ]
    assert json_values(printed["Roll back"]) == [
        {"model_version": "1", "promotion_held": True},
        {"model_version": "1"},
    ]
