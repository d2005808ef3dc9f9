"""A released import path."""

from causpref.data.schema import SequenceSettings
from causpref.scoring.sequence import SequenceReader

__all__ = ["SequenceReader", "SequenceSettings"]
