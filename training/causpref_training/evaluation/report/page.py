"""A `Document` as one HTML page that needs no script, no font and no network."""

import math
from dataclasses import dataclass

import jinja2
from markupsafe import Markup

from causpref_training.drawing import to_svg
from causpref_training.evaluation.report.document import Chart, Document

COLOURS = ("#0b62c4", "#d55e00", "#00875f", "#b0489a", "#a67c00", "#4a4f57", "#2fa8d8")
WIDTH = 920
HEIGHT = 380
LEFT = 64
RIGHT = 12
TOP = 14
BOTTOM = 64


@dataclass(frozen=True)
class _Point:
    x: float
    y: float
    low: float
    high: float
    label: str


@dataclass(frozen=True)
class _Plot:
    """A chart in the page's coordinates."""

    chart: Chart
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: list[tuple[str, str, list[_Point]]]  # name, colour, points


def to_html(document: Document, source: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("report.html").render(
        document=document,
        source=source,
        plots=[_plot(chart) for chart in document.charts],
        graph=document.graph and Markup(to_svg(document.graph)),  # `to_svg` escapes the names
        frame={
            "width": WIDTH,
            "height": HEIGHT,
            "left": LEFT,
            "right": WIDTH - RIGHT,
            "bottom": HEIGHT - BOTTOM,
        },
    )


def _plot(chart: Chart) -> _Plot:
    ticks = _ticks(
        max((point.high for points in chart.series.values() for point in points if point), default=0)
    )
    band = (WIDTH - LEFT - RIGHT) / len(chart.x_labels)
    # So that no interval hides another.
    spread = min(7 if chart.joined else 16, band * 0.7 / len(chart.series))

    def x(index: float) -> float:
        return round(LEFT + band * (index + 0.5), 1)

    def y(value: float) -> float:
        return round(HEIGHT - BOTTOM - max(value, 0) / ticks[-1] * (HEIGHT - BOTTOM - TOP), 1)

    series = []
    for n, (name, values) in enumerate(chart.series.items()):
        offset = (n - (len(chart.series) - 1) / 2) * spread / band
        points = [
            _Point(
                x(index + offset),
                y(estimate.value),
                y(estimate.low),
                y(estimate.high),
                f"{name}, {label}: {estimate.value:.4f}",
            )
            for index, (label, estimate) in enumerate(zip(chart.x_labels, values, strict=True))
            if estimate is not None
        ]
        series.append((name, COLOURS[n % len(COLOURS)], points))
    x_ticks = [(x(index), label) for index, label in enumerate(chart.x_labels)]
    return _Plot(chart, x_ticks, [(y(tick), f"{tick:.4g}") for tick in ticks], series)


def _ticks(highest: float) -> list[float]:
    """Round numbers from zero to `highest` or just beyond."""
    highest = highest or 1.0
    unit = 10.0 ** math.floor(math.log10(highest / 6))
    step = next(unit * n for n in (1, 2, 5, 10) if unit * n >= highest / 6)
    return [step * n for n in range(math.ceil(highest / step) + 1)]
