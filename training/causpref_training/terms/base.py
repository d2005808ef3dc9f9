"""What training needs to know of one kind of term."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from causpref.arrays import Weights
from causpref.data.schema import Fallback, TermSpec
from causpref_training.backtest.validation import Baseline
from causpref_training.data.interactions import Interactions


class Draft(NamedTuple):
    """A term with its counts and lists, and as yet without its curves."""

    spec: TermSpec
    arrays: Weights


class TermTrainer(ABC):
    """Give a subclass to `kinds.register_trainer`. Its `spec.kind` names the term's serving class."""

    # If false, the draft is the whole term: it has no curves, and is kept without validation.
    IS_FITTED: ClassVar[bool] = True
    # Whether NeuMF is trained differently beside it. If so, and validation drops it, NeuMF is trained again.
    CHANGES_NEUMF: ClassVar[bool] = False

    spec: TermSpec
    half_lives: Sequence[float] = ()  # of any decayed counts that it could serve as recent popularity

    @classmethod
    @abstractmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        """The terms of this kind that the data could support. Validation decides which are kept."""

    def draft(self, data: Interactions) -> Draft:
        """From these events alone, which may be only a part of those that the term was proposed for."""
        return Draft(self.spec, {})

    def for_neumf(self, data: Interactions) -> Interactions:
        """What NeuMF learns from beside this term: without any features that the term takes over.

        A trainer that overrides this sets `CHANGES_NEUMF`.
        """
        return data

    def fallback(self, baseline: Baseline) -> Fallback | None:
        """How this term would serve a baseline that has beaten the model, if it can."""
        return None

    def notes(self) -> list[str]:
        """Advice for `train` to print, if the term is kept."""
        return []
