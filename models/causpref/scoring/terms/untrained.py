"""The base of the terms that every model has, and that only a request turns on."""

from typing import Self

from causpref.arrays import Weights
from causpref.data.schema import Schema, TermSpec
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.base import Term


class UntrainedTerm(Term):
    IS_IMPLICIT = True

    def __init__(self, spec: TermSpec, catalogue: Catalogue) -> None:
        self.spec = spec
        self.catalogue = catalogue

    @classmethod
    def open(cls, spec: TermSpec, schema: Schema, weights: Weights, catalogue: Catalogue) -> Self:
        return cls(spec, catalogue)

    def over(self, catalogue: Catalogue) -> Self:
        return type(self)(self.spec, catalogue)
