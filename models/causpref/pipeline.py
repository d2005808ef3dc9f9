"""A checkpoint opened for work: its catalogue, and the terms that score it."""

import copy
from collections.abc import Sequence

from causpref.arrays import section
from causpref.checkpoint import Checkpoint
from causpref.data.profile import Profile
from causpref.query import Query
from causpref.responses import Notice
from causpref.retrieval.catalogue import Catalogue, Segment
from causpref.retrieval.index import Index, Tuning, flat_index
from causpref.retrieval.ranker import Ranker
from causpref.scoring.item_tower import ItemTower
from causpref.scoring.neumf import NeuMFReader
from causpref.scoring.score import Score
from causpref.scoring.terms.base import Term, Users
from causpref.scoring.terms.neumf import NeuMFTerm
from causpref.scoring.user_tower import UserTower


class Pipeline:
    def __init__(self, checkpoint: Checkpoint) -> None:
        weights, arrays = checkpoint.weights, checkpoint.item_arrays
        self.schema, self.graph, self.plan = checkpoint.schema, checkpoint.graph, checkpoint.manifest.index
        items = Segment(checkpoint.items, arrays["features"], arrays["vectors"], arrays["evidence"])
        self.catalogue = Catalogue(self.schema.item_columns, items, items.emptied(), None)
        self.ranker, network = Ranker(self.catalogue), NeuMFReader(section(weights, "neumf"))
        self.item_tower = ItemTower(self.schema, network.item_tower, section(weights, "new_items"))
        indexes = {name: Index(index) for name, index in checkpoint.indexes.items()}
        user_tower = UserTower(self.schema, self.graph.stability, weights, network)
        self.neumf = NeuMFTerm(user_tower, network, self.catalogue, self.plan, indexes)
        if self.plan.type == "flat" and self.plan.tuning:
            indexes |= {
                name: Index(flat_index(self.neumf.indexed(name, items))) for name in ("main", "niche")
            }
        self.terms: list[Term] = []  # beside NeuMF

    def over(self, catalogue: Catalogue) -> "Pipeline":
        """The same model with another view of its catalogue."""
        changed = copy.copy(self)
        changed.catalogue, changed.ranker = catalogue, Ranker(catalogue)
        changed.neumf, changed.terms = (
            self.neumf.over(catalogue),
            [term.over(catalogue) for term in self.terms],
        )
        return changed

    def user(self, query: Query, profile: Profile) -> Users:
        """The one who asks. What could not be used of the query is added to the profile's warnings."""
        history = self.catalogue.remembered(query.history) if query.history else []
        if len(history) < len(query.history):
            profile.warnings += self._unknown("history", query.history)
        if history and self.neumf.user_tower.history is None:
            message = (
                "The paper's model reads no history, which only excludes. The default preset learns from it."
            )
            profile.warnings.append(Notice(code="history_unused", field="history", message=message))
        if query.candidates:
            profile.warnings += self._unknown("candidates", query.candidates)
        return Users(query, profile.values, profile.environment, [history])

    def score(self, users: Users) -> Score:
        others = [scores for term in self.terms if (scores := term.scores(users)) is not None]
        return Score(users, self.neumf.scores(users), others)

    def tuning(self, query: Query, with_history: bool) -> Tuning | None:
        """How to search for this query; None if every item is to be scored."""
        return None if query.exhaustive else self.neumf.tuning(query.popularity, with_history)

    def _unknown(self, field: str, ids: Sequence[str]) -> list[Notice]:
        if not (absent := [item for item in ids if self.catalogue.row(item) is None]):
            return []
        message = f"Ids not in the catalogue were passed over: {len(absent)}, such as {absent[0]!r}."
        return [Notice(code="unknown_item", field=field, message=message)]
