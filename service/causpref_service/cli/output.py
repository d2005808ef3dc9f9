"""Results go to standard output; progress and messages go to standard error.

Both consoles have markup off, so a user's text such as `[red]` or `:smile:` stays text.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import orjson
from rich.console import Console
from rich.table import Table
from rich.text import Text

from causpref.errors import printable

if TYPE_CHECKING:
    from causpref.responses import GraphEdge

UNBOUNDED_WIDTH = 200  # in a pipe or a log, where lines need not fit a screen
_LAYOUT = "\n\t\u00a0\u200c\u200d\u3000"  # not printable to Python, and harmless


def results() -> Console:
    return _console(stderr=False)


def messages() -> Console:
    return _console(stderr=True)


def _console(*, stderr: bool) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else UNBOUNDED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str) -> None:
    """One line of a result, never wrapped, so that it can be pasted."""
    results().print(printable(text, _LAYOUT), soft_wrap=True)


def tell(text: str, style: str | None = None) -> None:
    """One line on standard error."""
    messages().print(printable(text, _LAYOUT), style=style, soft_wrap=True)


def print_json(result: object) -> None:
    options = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    print(orjson.dumps(result, default=str, option=options).decode(), flush=True)


def print_result(as_json: bool, result: object, text: str) -> None:
    if as_json:
        print_json(result)
    else:
        say(text)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> Table:
    grid = Table(
        *map(printable, headers),
        title=title and printable(title),
        title_justify="left",
        box=None,
        pad_edge=False,
    )
    for row in rows:
        grid.add_row(*(Text("" if cell is None else printable(str(cell), _LAYOUT)) for cell in row))
    return grid


def edge_ends(edge: "GraphEdge") -> tuple[str, str]:
    """Source and target. The relation is named, since two features can have both a match and an effect."""
    from causpref.explain.names import readable_node

    relation = "" if edge["relation"] == "effect" else f" ({edge['relation']})"
    return readable_node(edge["source"]), readable_node(edge["target"]) + relation


def edge_cells(edge: "GraphEdge") -> tuple[str, str, str]:
    """Strength, support and stability."""
    support = "" if edge["support"] is None else f"{edge['support']:.0%}"
    return f"{edge['strength']:.3f}", support, "yes" if edge["stable"] else "no"


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yields `report(stage, share done)`: a bar on a terminal, otherwise a line for each stage."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = messages()
    stages = set()
    stage_name = TextColumn("{task.description}", markup=False)
    columns = (stage_name, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1.0)

        def report(stage: str, done: float) -> None:
            bar.update(task, description=stage, completed=done)
            outline = stage.partition(":")[0]
            if not console.is_terminal and outline not in stages:
                stages.add(outline)
                console.print(f"{done:4.0%} {outline}")

        yield report
