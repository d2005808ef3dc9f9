"""The pages as HTTP serves them, and the graph outside the browser."""

import re
from xml.etree import ElementTree

import pytest

from causpref_service.console.assets import FOLDER
from causpref_service.transfer import add_checkpoint
from causpref_training.drawing import to_dot, to_svg
from tests.service.calls import problem


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_a_page_and_its_files_need_no_key_and_carry_a_strict_policy(replica, path):
    client = replica(api_key="api", admin_key="admin")
    page = client.get(path)
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert ("require-trusted-types-for 'script'" in policy) == (path == "/")
    for address in re.findall(r'(?:src|href)="([^"]+)"', page.text):
        assert client.get(f"/{address}").status_code == 200, address


def test_a_file_is_packed_only_for_those_who_ask_and_is_not_sent_twice(replica):
    client, path = replica(), "/static/vendor/dagre.js"
    packed, plain = client.get(path), client.get(path, headers={"Accept-Encoding": "identity"})
    assert (packed.headers["content-encoding"], plain.headers.get("content-encoding")) == ("gzip", None)
    assert packed.content == plain.content and plain.headers["content-type"].startswith("text/javascript")
    assert client.get(path, headers={"If-None-Match": packed.headers["etag"]}).status_code == 304


@pytest.mark.parametrize("name", ["", "vendor", "absent.js", "..%2Fassets.py", "%00"])
def test_only_the_consoles_files_are_served(replica, name):
    problem(replica().get(f"/static/{name}"), 404)


def test_every_vendored_library_is_listed_with_its_licence():
    listing, licences = ((FOLDER / "vendor" / name).read_text() for name in ("README.md", "LICENSES.txt"))
    assert set(re.findall(r"^\| `(.+?)`", listing, re.MULTILINE)) == {
        p.name for p in FOLDER.glob("vendor/*.gz")
    }
    for package, version in re.findall(r"([\w-]+) (\d+\.\d+\.\d+)", listing):
        assert f"{package}-{version} ====" in licences


def test_any_versions_graph_can_be_read_without_promoting_it(client, stocked, awkward_checkpoint):
    version = add_checkpoint(stocked, awkward_checkpoint).version
    assert client.get("/models/1/graph").json() == client.get("/graph").json()
    other = client.get("/models/2/graph").json()
    assert (other["model_version"], other["environment"]) == ("2", "city")
    problem(client.get("/models/9/graph"), 404)
    (stocked.models / version.folder / "graph.json").write_text("{}")
    assert "damaged" in problem(client.get("/models/2/graph"), 409)["detail"]


def test_the_command_prints_and_draws_the_graph(causpref, stocked, tmp_path):
    home = ("--home", stocked.settings.home)
    graph = causpref("graph", *home, "--json").json()
    printed = causpref("graph", *home).out
    assert re.search(r"user\.age +item\.cuisine +\d", printed) and re.search("Unused: .*user.phone", printed)
    assert causpref("graph", "1", *home, "--format", "dot").out == to_dot(graph)
    for name, draw in (("new/graph.SVG", to_svg), ("graph.dot", to_dot)):
        assert causpref("graph", *home, "-o", tmp_path / name).code == 0
        assert (tmp_path / name).read_text(encoding="utf-8") == draw(graph)


def test_the_command_tells_a_match_from_an_effect_between_the_same_features(causpref, monkeypatch):
    edge = {"source": "user.language", "target": "item.menu", "support": 1.0, "stable": True}
    edges = [edge | {"relation": "match", "strength": 0.5}, edge | {"relation": "effect", "strength": 0.3}]
    monkeypatch.setattr("causpref_service.cli.graph._load", lambda *_: {"nodes": [], "edges": edges})
    printed = causpref("graph").out
    assert re.search(r"item\.menu \(match\) +0\.500", printed) and re.search(r"item\.menu +0\.300", printed)


def test_the_command_draws_a_checkpoint_and_makes_no_home(causpref, checkpoint, tmp_path):
    drawing = ElementTree.fromstring(causpref("graph", "--model", checkpoint, "--format", "svg").out)
    assert "dining_spend" in drawing.itertext()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ([], "causpref train DATA"),
        (["7"], "models list"),
        (["-o", "graph.png"], "--format"),
        (["-o", "graph.svg", "--json"], "Keep one"),
        (["1", "--model", "."], "Keep one"),
        (["--model", "."], "not a checkpoint"),
    ],
)
def test_the_command_names_the_remedy_for_a_mistake(causpref, home, arguments, remedy):
    finished = causpref("graph", "--home", home.settings.home, *arguments)
    assert finished.code == 2 and remedy in finished.err
