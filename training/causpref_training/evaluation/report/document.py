"""A report's content, apart from its medium. The terminal and the HTML page show the same one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from causpref.responses import GraphReply
from causpref_training.backtest.intervals import Estimate

RELATIONS = {1: "beats", 0: "is level with", -1: "loses to"}  # by the `sign` of a difference


def seed_count(seeds: Sequence[int]) -> str:
    return "1 seed" if len(seeds) == 1 else f"{len(seeds)} seeds"


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    best: bool = False  # in its column

    @classmethod
    def of(cls, estimate: Estimate | None, form: str, best: bool = False) -> "Cell":
        if estimate is None:
            return cls("–")
        return cls(f"{estimate.value:{form}}", f"{estimate.low:{form}} to {estimate.high:{form}}", best)

    def __str__(self) -> str:
        return f"{self.text} ({self.interval})" if self.interval else self.text


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    y_title: str
    x_labels: Sequence[str]
    series: Mapping[str, Sequence[Estimate | None]]
    joined: bool  # whether the x labels are in an order that a line may follow


@dataclass(frozen=True)
class Document:
    title: str
    method: str
    verdict: Sequence[str]
    overview: Table | None
    charts: Sequence[Chart]
    tables: Sequence[Table]
    graph: GraphReply | None = None
    graph_caption: str = ""
