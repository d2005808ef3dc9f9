"""Training CausPref models.

`train` is the public API; the modules beneath may change.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from causpref_training.api import train

__all__ = ["train"]


def __getattr__(name: str) -> object:
    """PyTorch loads only when training is asked for: reading tables does not need it."""
    if name == "train":
        from causpref_training.api import train

        return train
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
