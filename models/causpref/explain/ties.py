"""What ties a listed item to one item of the history or the basket. A parent's `via` speaks of them all."""

from causpref.arrays import Rows
from causpref.scoring.score import Score


class Ties:
    """For the first user's items, and their parent of one kind."""

    def __init__(self, score: Score, kind: str, rows: Rows) -> None:
        self._rows = rows
        events_by_term = [(term, term.events(kind, rows)) for term in (score.neumf, *score.others)]
        self._events_by_term = [(term, events) for term, events in events_by_term if events is not None]

    def between(self, item: int, event_row: int) -> list[str | None]:
        """`TermScores.tie` for each term by which the event raises the item, the strongest first."""
        found = []
        for term, (event_rows, shares) in self._events_by_term:
            share = shares[item, event_rows == event_row].sum()
            if share > 0:
                found.append((share, term.tie(self._rows, item, event_row)))
        found.sort(key=lambda pair: pair[0], reverse=True)
        return [tie for _, tie in found]
