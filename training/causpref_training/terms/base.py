"""What training needs to know of one kind of term."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from causpref.arrays import Floats
from causpref.data.schema import TermSpec
from causpref_training.data.interactions import Interactions


class Draft(NamedTuple):
    """A term with its counts and lists, and as yet without its curves."""

    spec: TermSpec
    arrays: dict[str, Floats]


class TermTrainer(ABC):
    spec: TermSpec

    @classmethod
    @abstractmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        """The terms of this kind that the data could support. Validation decides which are kept."""

    def draft(self, data: Interactions) -> Draft:
        """From these events alone, which may be the earlier part of those that it was proposed for."""
        return Draft(self.spec, {})
