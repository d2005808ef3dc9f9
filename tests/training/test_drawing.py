import json
import re
import shutil
import subprocess
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from causpref_training.drawing import to_dot, to_svg

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = ["<script>alert(1)</script>", 'a"b', "ends in \\", "a &amp; b", "\\N", "价格", "x -> y; }"]


def graph_of(users, items, edges, relation="effect"):
    joined = {end for edge in edges for end in edge[:2]}
    nodes = [
        {"id": f"{side}.{n}", "side": side, "feature": n, "type": "number", "used": f"{side}.{n}" in joined}
        for side, names in (("user", users), ("item", items))
        for n in names
    ]
    fields = ("source", "target", "strength", "support", "stable")
    edges = [dict(zip(fields, edge, strict=True)) | {"relation": relation} for edge in edges]
    return {"model_version": "3", "environment": None, "nodes": nodes, "edges": edges}


SMALL = graph_of(
    ["age", "spend", "phone"],
    ["price", "cuisine"],
    [
        ("user.age", "item.cuisine", 2.0, 1.0, True),
        ("user.spend", "item.price", 0.5, 0.6, False),
        ("item.cuisine", "item.price", 1.0, None, True),
    ],
)


def groups(graph):
    drawing = ElementTree.fromstring(to_svg(graph))
    return {group.findtext(f"{SVG}title"): group for group in drawing.iter(f"{SVG}g")}


def boxes(graph):
    shapes = {title.rpartition(" (")[0]: g.find(f"{SVG}rect") for title, g in groups(graph).items()}
    return {name: (float(r.get("x")), float(r.get("y"))) for name, r in shapes.items() if r is not None}


def test_an_edge_shows_its_strength_support_and_stability():
    drawn = groups(SMALL)
    strong = drawn["user.age → item.cuisine: strength 2, support 100%"]
    weak = drawn["user.spend → item.price: strength 0.5, support 60%, unstable"]
    assert float(strong[1].get("stroke-width")) > float(weak[1].get("stroke-width"))
    assert float(strong.get("opacity")) > float(weak.get("opacity"))
    assert (strong[1].get("stroke-dasharray"), weak[1].get("stroke-dasharray")) == ("0", "7 5")
    assert {"item.cuisine → item.price: strength 1", "phone (number, unused)"} <= drawn.keys()


def test_a_match_is_told_from_an_effect():
    graph = graph_of(["language"], ["menu"], [("user.language", "item.menu", 1.0, None, True)], "match")
    assert "user.language → item.menu: match, strength 1" in groups(graph)
    assert 'label="match"' in to_dot(graph)


def test_users_are_on_the_left_and_needless_crossings_are_undone():
    at = boxes(SMALL)
    assert at["age"][0] == at["spend"][0] < at["price"][0] == at["cuisine"][0]
    assert (at["age"][1] < at["spend"][1]) == (at["cuisine"][1] < at["price"][1])
    assert at["phone"][1] > max(at["age"][1], at["spend"][1])


def test_forty_features_do_not_overlap():
    users, items = [f"u{n}" for n in range(30)], [f"i{n}" for n in range(10)]
    edges = [(f"user.u{n}", f"item.i{n * 7 % 8}", 1.0, 1.0, True) for n in range(22)]
    at = boxes(graph_of(users, items, edges))
    for names in (users, items):
        assert min(b - a for a, b in pairwise(sorted(at[name][1] for name in names))) >= 30


@pytest.mark.parametrize(("users", "items"), [([], []), ([], ["price"]), (["age"], [])])
def test_a_graph_without_edges_is_drawn(users, items):
    assert boxes(graph_of(users, items, [])).keys() == {*users, *items}
    assert "->" not in to_dot(graph_of(users, items, []))


def test_names_stay_text_in_svg():
    drawing = ElementTree.fromstring(to_svg(graph_of([*AWKWARD, "bell\x07"], [], [])))
    assert {*AWKWARD, "bell\\x07"} <= {text.text for text in drawing.iter(f"{SVG}text")}
    assert {element.tag.removeprefix(SVG) for element in drawing.iter()} == {
        "svg",
        "title",
        "rect",
        "g",
        "text",
    }


def test_names_cannot_leave_their_quotes_in_dot():
    edges = [(f"user.{name}", "item.price", 1.0, None, True) for name in AWKWARD]
    bare = re.sub(r'"(?:[^"\\]|\\.)*"', "Q", to_dot(graph_of(AWKWARD, ["price"], edges)))
    assert (bare.count("->"), bare.count("}"), bare.count('"')) == (len(AWKWARD), 3, 0)


@pytest.mark.skipif(shutil.which("dot") is None, reason="Graphviz is not installed")
def test_graphviz_shows_every_name_as_it_was_written():
    edges = [(f"user.{name}", "item.price", 1e-7, 0.5, False) for name in AWKWARD]
    dot = to_dot(graph_of(AWKWARD, ["price"], edges))
    drawn = subprocess.run(["dot", "-Tjson"], input=dot, capture_output=True, text=True, check=True).stdout
    assert set(AWKWARD) <= set(map(json.loads, re.findall(r'"text": (".*")', drawn)))


def test_a_node_that_is_no_column_is_spelled_out():
    node = {"id": "item.taste", "side": "item", "feature": "taste", "type": "latent", "used": False}
    graph = {"model_version": "1", "environment": None, "nodes": [node], "edges": []}
    assert all("taste (learned from who chose what)" in draw(graph) for draw in (to_svg, to_dot))
