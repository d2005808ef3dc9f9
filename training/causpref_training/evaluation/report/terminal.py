"""A `Document` on a terminal. The verdict comes last, where the eye is when a run ends."""

from rich.console import Console
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from causpref_training.evaluation.report.document import Cell, Document, Table


def print_document(document: Document, console: Console) -> None:
    console.print(Text(document.method), end="\n\n")
    for table in [*document.tables, *filter(None, [document.overview])]:
        console.print(Text(table.title, "bold"))
        for note in table.notes:
            console.print(Text(note))
        console.print(_grid(table, console.width), "")
    for sentence in document.verdict:
        console.print(Text(sentence, "bold"), soft_wrap=True)


def _grid(table: Table, width: int) -> Grid:
    """An interval goes under its figure where there is no room for the two side by side."""
    needed = sum(max(len(str(cell)) for cell in column) + 2 for column in zip(*table.rows, strict=True))
    columns = (Column(Text(header), overflow="fold") for header in table.headers)
    grid = Grid(*columns, box=None, pad_edge=False, collapse_padding=needed > width)
    for row in table.rows:
        grid.add_row(*(_text(cell, beside=needed <= width) for cell in row))
    return grid


def _text(cell: Cell, beside: bool) -> Text:
    if not cell.interval:
        interval = ""
    elif beside:
        interval = f" ({cell.interval})"
    else:
        interval = "\n" + cell.interval.replace(" to ", "…")
    return Text.assemble((cell.text, "bold" if cell.best else ""), (interval, "dim"))
