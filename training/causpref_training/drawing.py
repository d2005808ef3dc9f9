"""A graph as SVG or DOT text: user features on the left, item features on the right.

In both, an edge's width is its strength, its depth of colour its support, and an unstable one is
dashed. A feature that no edge joins is grey. Names stay text, whatever they hold.
"""

import re
import unicodedata
from dataclasses import dataclass
from statistics import fmean
from xml.etree.ElementTree import Element, SubElement, tostring

from causpref.explain.names import readable_node
from causpref.responses import GraphEdge, GraphNode, GraphReply

_INK, _FAINT, _STABLE, _UNSTABLE = "#1d2433", "#667085", "#3b5bdb", "#c2570c"
_PAINT = {"user": ("#e8edff", "#3b5bdb"), "item": ("#f5ecfb", "#8438b8"), "unused": ("#f6f7f9", "#b4bac6")}
_TITLES = {"user": "User features", "item": "Item features"}
_LEGEND = "Width: strength. Depth of colour: support. Dashed: unstable. Grey: unused."
_MARGIN = 20
_TOP = 48
_ROW = 34
_BOX_HEIGHT = 26
_GAP = 260
_BOW = 70
_ARROW = 8
_LETTER = 7.6
_LONGEST_NAME = 36
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")  # XML cannot hold most of them


@dataclass(frozen=True)
class _Box:
    side: str
    left: float
    right: float
    middle: float


def to_svg(graph: GraphReply) -> str:
    """One `<svg>` element with no ids, styles or scripts, so that a page can hold several as they are."""
    boxes = _lay_out(graph)
    width = max([box.right + _BOW for box in boxes.values()] + [520.0]) + _MARGIN
    height = max([box.middle for box in boxes.values()] + [_TOP]) + 2 * _ROW
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    _set(svg, viewBox=f"0 0 {width:g} {height:g}", width=width, height=height)
    _set(svg, font_family="system-ui, Helvetica, Arial, sans-serif", font_size=13)
    _add(svg, "title", f"The causal graph of version {graph['model_version']}")
    _add(svg, "rect", width=width, height=height, fill="white")
    for side, left in {box.side: box.left for box in boxes.values()}.items():
        _add(svg, "text", _TITLES[side], x=left, y=_MARGIN + 10, fill=_INK, font_weight=600)
    for edge in sorted(graph["edges"], key=lambda edge: edge["strength"]):
        _draw_edge(svg, edge, boxes[edge["source"]], boxes[edge["target"]], _thickness(edge, graph))
    for node in graph["nodes"]:
        _draw_node(svg, node, boxes[node["id"]])
    _add(svg, "text", _LEGEND, x=_MARGIN, y=height - 14, fill=_FAINT, font_size=11)
    return tostring(svg, encoding="unicode") + "\n"


def to_dot(graph: GraphReply) -> str:
    """For Graphviz. Each edge also carries `strength`, `support` and `stable` as attributes."""
    gap = 1 + len(graph["nodes"]) / 12  # inches: tall columns close together would make a tangle
    lines = [
        "digraph causpref {",
        f"  rankdir=LR; ranksep={gap:.1f};",
        "  node [shape=box, fontname=Helvetica];",
    ]
    for side, title in _TITLES.items():
        lines.append(f'  subgraph cluster_{side} {{\n    label="{title}"; fontname=Helvetica; penwidth=0;')
        lines += [f"    {_dot_node(node)}" for node in graph["nodes"] if node["side"] == side]
        lines.append("  }")
    lines += [f"  {_dot_edge(edge, _thickness(edge, graph))}" for edge in graph["edges"]]
    return "\n".join([*lines, "}\n"])


def _dot_node(node: GraphNode) -> str:
    fill, line = _paint(node)
    label = _quoted(_name(node).replace("&", "&amp;"))  # Graphviz reads entities in a label
    style = "rounded,filled" if node["used"] else "rounded,filled,dashed"
    return f'{_quoted(node["id"])} [label={label}, style="{style}", fillcolor="{fill}", color="{line}"];'


def _dot_edge(edge: GraphEdge, thickness: float) -> str:
    colour = f"{_STABLE if edge['stable'] else _UNSTABLE}{round(255 * _opacity(edge)):02x}"
    look = f'color="{colour}", penwidth={thickness:.2f}, style={"solid" if edge["stable"] else "dashed"}'
    facts = f'strength="{edge["strength"]:.4g}", stable={str(edge["stable"]).lower()}'
    if edge["support"] is not None:
        facts += f', support="{edge["support"]:.4g}"'
    if edge["relation"] != "effect":
        look += f", label={_quoted(edge['relation'])}"
    return f"{_quoted(edge['source'])} -> {_quoted(edge['target'])} [{look}, {facts}];"


def _quoted(text: str) -> str:
    return '"' + _printable(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _lay_out(graph: GraphReply) -> dict[str, _Box]:
    """Two columns. The shorter one's joined features are spread along those of the longer."""
    columns = _order(graph)
    tallest = max(sum(node["used"] for node in column) for column in columns)
    boxes = {}
    left = float(_MARGIN + _BOW * any(e["target"].startswith("user.") for e in graph["edges"]))
    for column in columns:
        right = left + round(max([_text_width(_short(_name(node))) for node in column] + [70]) + 24)
        used = sum(node["used"] for node in column)
        for index, node in enumerate(column):
            row = (index + 0.5) * tallest / used if node["used"] else tallest + index - used + 0.5
            boxes[node["id"]] = _Box(node["side"], left, right, round(_TOP + row * _ROW))
        left = right + _GAP
    return boxes


def _order(graph: GraphReply) -> list[list[GraphNode]]:
    """Each feature moves towards its neighbours on the other side, which undoes most crossings."""
    columns = [[node for node in graph["nodes"] if node["side"] == side] for side in _TITLES]
    pairs = [(edge["source"], edge["target"]) for edge in graph["edges"]]
    pairs += [(target, source) for source, target in pairs]
    for moving, fixed in [columns, columns[::-1]] * 3:
        indices = {node["id"]: index for index, node in enumerate(fixed)}
        near = {n["id"]: [indices[b] for a, b in pairs if a == n["id"] and b in indices] for n in moving}
        pull = {name: fmean(found or [len(fixed)]) for name, found in near.items()}
        moving[:] = sorted(moving, key=lambda node: (not node["used"], pull[node["id"]]))
    return columns


def _draw_node(svg: Element, node: GraphNode, box: _Box) -> None:
    fill, line = _paint(node)
    group = _add(svg, "g")
    _add(group, "title", f"{_name(node)} ({node['type']}{'' if node['used'] else ', unused'})")
    shape = _add(group, "rect", x=box.left, y=box.middle - _BOX_HEIGHT / 2, rx=6, fill=fill, stroke=line)
    _set(shape, width=box.right - box.left, height=_BOX_HEIGHT, stroke_dasharray=0 if node["used"] else 3)
    ink = _INK if node["used"] else _FAINT
    _add(group, "text", _short(_name(node)), x=box.left + 12, y=box.middle + 4.5, fill=ink)


def _draw_edge(svg: Element, edge: GraphEdge, source: _Box, target: _Box, thickness: float) -> None:
    """Across the gap, or in a bow outside the column when both ends are in it."""
    heading = -1 if source.side == target.side == "item" else 1
    start = source.left if target.side == "user" else source.right
    tip = target.left if heading == 1 else target.right
    bend = (start + tip) / 2
    if source.side == target.side:
        bend = start - heading * min(_BOW * 1.25, 28 + abs(source.middle - target.middle) / 5)
    end = tip - heading * _ARROW
    y0 = source.middle
    y1 = target.middle
    wing = 3 + thickness / 2
    colour = _STABLE if edge["stable"] else _UNSTABLE
    group = _add(svg, "g", opacity=_opacity(edge))
    _add(group, "title", _describe(edge))
    line = _add(group, "path", d=f"M{start:g} {y0:g}C{bend:g} {y0:g} {bend:g} {y1:g} {end:g} {y1:g}")
    _set(line, fill="none", stroke=colour, stroke_width=thickness)
    _set(line, stroke_dasharray=0 if edge["stable"] else "7 5")
    _add(group, "path", d=f"M{tip:g} {y1:g}L{end:g} {y1 - wing:g}V{y1 + wing:g}Z", fill=colour)


def _describe(edge: GraphEdge) -> str:
    support = "" if edge["support"] is None else f", support {edge['support']:.0%}"
    stability = "" if edge["stable"] else ", unstable"
    relation = "" if edge["relation"] == "effect" else f"{edge['relation']}, "
    facts = f"{relation}strength {edge['strength']:.3g}{support}{stability}"
    return f"{edge['source']} → {edge['target']}: {facts}"


def _paint(node: GraphNode) -> tuple[str, str]:
    return _PAINT[node["side"] if node["used"] else "unused"]


def _thickness(edge: GraphEdge, graph: GraphReply) -> float:
    strongest = max(other["strength"] for other in graph["edges"])
    return round(1 + 4 * edge["strength"] / strongest, 2) if strongest > 0 else 1.0


def _opacity(edge: GraphEdge) -> float:
    return 0.85 if edge["support"] is None else round(0.2 + 0.65 * edge["support"], 2)


def _name(node: GraphNode) -> str:
    """A node that is no column, such as taste, is spelled out."""
    readable = readable_node(node["id"])
    return node["feature"] if readable == node["id"] else readable.partition(": ")[2]


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _text_width(text: str) -> float:
    """An estimate, since the font is the viewer's."""
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return _LETTER * (len(text) + 0.8 * wide + 0.25 * sum(letter.isupper() for letter in text))


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    child = SubElement(parent, tag)
    child.text = text and _printable(text)
    _set(child, **attributes)
    return child


def _set(element: Element, **attributes: object) -> None:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), f"{value:g}" if isinstance(value, float) else str(value))
