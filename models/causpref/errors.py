"""The mistakes a user can make and mend. Every message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class CausPrefError(Exception):
    """Something the user can put right; shown as a message, never as a traceback."""


class DataError(CausPrefError):
    """A table, a column or a setting cannot be used as it is."""


class CheckpointError(CausPrefError):
    """A checkpoint is missing, damaged or too new."""


class TrainingError(CausPrefError):
    """Training could not produce a model."""


class QueryError(CausPrefError):
    """A request is wrong in `field`, a dotted path such as `features.age`."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(field, message)
        self.field = field
        self.message = message

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


class UnknownItemError(QueryError):
    """The item asked about is not in the catalogue."""


class CursorError(QueryError):
    """A cursor belongs to another query or another model version."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    names = sorted(known)
    by_key = {candidate.casefold(): candidate for candidate in names}
    if nearest := get_close_matches(name[:200].casefold(), by_key, n=1, cutoff=0.6):
        return f"Did you mean {by_key[nearest[0]]!r}?"
    if not names:
        return "There are none to choose from."
    return f"Use one of: {', '.join(names[:20])}{', …' if len(names) > 20 else ''}."


def printable(text: str, kept: str = "") -> str:
    """With control characters spelled out, but for those `kept`, so that no terminal acts on them."""
    return "".join(
        letter if letter.isprintable() or letter in kept else repr(letter)[1:-1] for letter in text
    )
