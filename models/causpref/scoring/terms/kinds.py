"""The terms that a checkpoint can name, beside NeuMF's."""

from causpref.scoring.terms.basket import BasketTerm
from causpref.scoring.terms.curves import CurveTerm
from causpref.scoring.terms.distance import DistanceTerm, VisitedTerm
from causpref.scoring.terms.match import MatchTerm
from causpref.scoring.terms.repeat import RepeatTerm
from causpref.scoring.terms.trend import TrendTerm

TERMS: dict[str, type[CurveTerm]] = {
    "trend": TrendTerm,
    "distance": DistanceTerm,
    "visited": VisitedTerm,
    "match": MatchTerm,
    "repeat": RepeatTerm,
    "basket": BasketTerm,
}
