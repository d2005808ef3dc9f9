"""The registry of terms. Everything else learns of a term from its class, and none knows one by name."""

from typing import TypeVar

from causpref.arrays import Weights
from causpref.data.schema import Schema, TermSpec
from causpref.errors import CheckpointError
from causpref.retrieval.catalogue import Catalogue
from causpref.scoring.terms.affinity import AffinityTerm
from causpref.scoring.terms.base import FEATURE, HISTORY, ParentType, Term
from causpref.scoring.terms.basket import BasketTerm
from causpref.scoring.terms.boost import BoostTerm
from causpref.scoring.terms.click_rate import ClickRateTerm
from causpref.scoring.terms.distance import DistanceTerm, VisitedTerm
from causpref.scoring.terms.due import DueTerm
from causpref.scoring.terms.fatigue import FatigueTerm
from causpref.scoring.terms.match import MatchTerm
from causpref.scoring.terms.neighbours import NeighboursTerm
from causpref.scoring.terms.relevance import RelevanceTerm
from causpref.scoring.terms.repeat import RepeatTerm
from causpref.scoring.terms.seen import SeenTerm
from causpref.scoring.terms.trend import TrendTerm
from causpref.scoring.terms.words import WordsTerm
from causpref.wording import Wording

TermClass = TypeVar("TermClass", bound=type[Term])

TERMS: dict[str, type[Term]] = {}  # by kind
PARENT_TYPES: dict[str, ParentType] = {FEATURE.kind: FEATURE, HISTORY.kind: HISTORY}  # NeuMF has these two


def register_term(term: TermClass) -> TermClass:
    """Let models have this term. Call it, or use it as a decorator, before training or loading one."""
    if TERMS.setdefault(term.KIND, term) is not term:
        raise ValueError(
            f"The kind {term.KIND!r} belongs to {TERMS[term.KIND].__name__}. Choose another KIND."
        )
    for parent in term.PARENTS:
        PARENT_TYPES.setdefault(parent.kind, parent)
    return term


register_term(TrendTerm)
register_term(DistanceTerm)
register_term(VisitedTerm)
register_term(MatchTerm)
register_term(RepeatTerm)
register_term(SeenTerm)
register_term(BasketTerm)
register_term(NeighboursTerm)
register_term(AffinityTerm)
register_term(WordsTerm)
register_term(ClickRateTerm)
register_term(FatigueTerm)
register_term(BoostTerm)
register_term(RelevanceTerm)
register_term(DueTerm)


def term_class(kind: str) -> type[Term]:
    if kind not in TERMS:
        raise CheckpointError(
            f"This model has a term of the kind {kind!r}, which is not registered. "
            "Import the module that registers it before loading the model, or upgrade CausPref."
        )
    return TERMS[kind]


def learned_terms(schema: Schema, weights: Weights, catalogue: Catalogue) -> list[Term]:
    """The terms that training gave a model, beside NeuMF."""
    unlisted = [TermSpec(kind=term.KIND) for term in _unlisted(schema) if term.is_stored_in(weights)]
    return [
        term_class(spec.kind).open(spec, schema, weights, catalogue) for spec in (*schema.terms, *unlisted)
    ]


def implicit_terms(schema: Schema, catalogue: Catalogue) -> list[Term]:
    """The terms that every model has, unless training has given it a version of its own."""
    terms = [term for term in _unlisted(schema) if term.IS_IMPLICIT]
    return [term.open(TermSpec(kind=term.KIND), schema, {}, catalogue) for term in terms]


def wording_for(schema: Schema) -> Wording:
    """That of every registered term. An item column outranks a via of a term that the model lacks."""
    columns = {column.name for column in schema.item_columns}
    unlisted = _unlisted(schema)
    wording = Wording(parents={}, vias={}, relations={})
    for kind, parent in PARENT_TYPES.items():
        wording["parents"][kind] = parent.wording.copy()
    for term in TERMS.values():
        for name, via in term.VIAS.items():
            if name not in columns or term not in unlisted:
                wording["vias"][name] = via.copy()
        if term.RELATION is not None:
            wording["relations"][term.KIND] = term.RELATION.copy()
    return wording


def _unlisted(schema: Schema) -> list[type[Term]]:
    listed = {spec.kind for spec in schema.terms}
    return [term for kind, term in TERMS.items() if kind not in listed]
