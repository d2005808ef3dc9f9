"""`causpref graph`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from causpref.errors import DataError
from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import edge_cells, edge_ends, print_json, results, say, table, tell

if TYPE_CHECKING:
    from causpref.responses import GraphReply

SUFFIXES = {".svg": "svg", ".dot": "dot", ".gv": "dot"}


def graph(
    version: Annotated[
        str | None, typer.Argument(metavar="[VERSION]", help="Default: the live one.", show_default=False)
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="Draw it in a .svg or .dot file.")
    ] = None,
    format: Annotated[
        Literal["svg", "dot"] | None, typer.Option(help="Draw it so; without -o, to standard output.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A checkpoint, instead of a registered version.")
    ] = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Print a version's causal graph, or draw it as SVG or DOT."""
    drawn_as = format or (None if out is None else _format_of(out))
    if as_json and drawn_as:
        raise DataError("--json prints the graph, and -o or --format draws it. Keep one of them.")
    found = _load(version, model, home)
    if drawn_as:
        _draw(found, drawn_as, out)
    elif as_json:
        print_json(found)
    else:
        _print(found)


def _format_of(out: Path) -> str:
    if out.suffix.lower() not in SUFFIXES:
        raise DataError(f"Cannot tell a format from {out}. End its name in .svg or .dot, or add --format.")
    return SUFFIXES[out.suffix.lower()]


def _load(version: str | None, model: Path | None, home: Path | None) -> "GraphReply":
    from causpref_service.home import open_home
    from causpref_service.serving.graphs import checkpoint_graph, version_graph

    if model is None:
        with open_home(home, create=False) as opened:
            return version_graph(opened, version)
    if version is not None:
        raise DataError("VERSION and --model both name a model. Keep one of them.")
    return checkpoint_graph(model)


def _draw(found: "GraphReply", drawn_as: str, out: Path | None) -> None:
    from causpref_training.drawing import to_dot, to_svg

    drawing = (to_svg if drawn_as == "svg" else to_dot)(found).encode()  # UTF-8, whatever the locale
    if out is None:
        sys.stdout.buffer.write(drawing)
        return
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(drawing)
    except OSError as error:
        raise DataError(f"Cannot write {out}: {error.strerror}. Name another file.") from None
    tell(f"Drew the graph of version {found['model_version']} in {out}.")


def _print(found: "GraphReply") -> None:
    from causpref.explain.names import readable_node

    edges = sorted(found["edges"], key=lambda edge: -edge["strength"])
    if edges:
        rows = ((*edge_ends(edge), *edge_cells(edge)) for edge in edges)
        results().print(table(("Source", "Target", "Strength", "Support", "Stable"), rows))
    else:
        say(f"The graph of version {found['model_version']} has no edges.")
    if unused := [readable_node(node["id"]) for node in found["nodes"] if not node["used"]]:
        say(f"Unused: {', '.join(unused)}")
