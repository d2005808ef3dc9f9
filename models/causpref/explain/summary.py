"""An explanation in one plain sentence."""

from causpref.data.columns import LOCATION, TASTE, Value
from causpref.responses import Parent


def summarise(name: str, score: float, baseline: float, parents: list[Parent]) -> str:
    """`parents` are all of them, largest first."""
    opening = f"{name} scores {score:.2f}"
    if not any(parent["contribution"] for parent in parents):
        return (
            f"{opening} on its general appeal alone, since nothing known about this user changes its score."
        )
    opening += f" against {baseline:.2f} for a user of whom nothing is known"
    if parents[0]["contribution"] <= 0:
        return f"{opening}; nothing about this user raises it, and {_clause(parents[-1], 'lowers')}."
    return f"{opening}; {_clause(parents[0], 'raises')}."


def _clause(parent: Parent, verb: str) -> str:
    cause = f"their {parent['feature']}"
    if parent["kind"] == "feature" and parent["feature"] != LOCATION:
        cause = f"{parent['feature']} {_shown(parent['value'])}"
    clause = f"{cause} {verb} it most ({parent['contribution']:+.2f})"
    if not parent["via"]:
        return clause
    via = parent["via"][0]
    if via["feature"] == TASTE:
        return f"{clause}, through the taste that its audience shares"
    return f"{clause}, through its {via['feature']} ({_shown(via['value'])})"


def _shown(value: Value) -> str:
    if value is None:
        return "not known"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return value if isinstance(value, str) else f"{value:.10g}"
