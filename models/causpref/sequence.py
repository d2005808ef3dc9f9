"""A released import path."""

from causpref.scoring.sequence import SequenceReader, SequenceSettings

__all__ = ["SequenceReader", "SequenceSettings"]
