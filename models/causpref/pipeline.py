"""A checkpoint opened for work: the steps from a user's features to explained items."""

import copy

from causpref.arrays import Floats, section
from causpref.checkpoint import Checkpoint
from causpref.data.profile import Profile
from causpref.explain.attribution import Attributor
from causpref.responses import Notice
from causpref.retrieval.catalogue import Catalogue, Segment
from causpref.retrieval.index import Index, flat_index, index_vectors
from causpref.retrieval.ranker import Ranker
from causpref.scoring.item_tower import ItemTower
from causpref.scoring.neumf import Scorer
from causpref.scoring.user_tower import Stance, UserTower


class Pipeline:
    def __init__(self, checkpoint: Checkpoint) -> None:
        weights, arrays = checkpoint.weights, checkpoint.item_arrays
        self.schema, self.graph, self.plan = checkpoint.schema, checkpoint.graph, checkpoint.manifest.index
        self.scorer = Scorer(section(weights, "neumf"))
        self.user_tower = UserTower(self.schema, self.graph, weights, self.scorer)
        self.item_tower = ItemTower(self.schema, self.scorer.item_tower, section(weights, "new_items"))
        items = Segment(checkpoint.items, arrays["features"], arrays["vectors"], arrays["evidence"])
        catalogue = Catalogue(self.schema.item_columns, items, items.emptied(), None)
        self.indexes = {name: Index(index) for name, index in checkpoint.indexes.items()}
        if self.plan.type == "flat" and self.plan.tuning:
            self.indexes = {name: Index(flat_index(self.indexed(name, items))) for name in ("main", "niche")}
        self._use(catalogue)

    def over(self, catalogue: Catalogue) -> "Pipeline":
        """The same model with another view of its catalogue."""
        changed = copy.copy(self)
        changed._use(catalogue)
        return changed

    def indexed(self, name: str, items: Segment) -> Floats:
        """The vectors that the main or the niche index holds."""
        _, usual = self.user_tower.preferences.in_environment(None)
        offsets = self.scorer.mlp(usual, items.features) if self.scorer.has_mlp else None
        return index_vectors(items.vectors, offsets, items.evidence if name == "niche" else None)

    def prefer(self, profile: Profile, history: list[str], popularity: float) -> Stance:
        """What could not be used of the history is added to the profile's warnings."""
        rows = self.catalogue.remembered(history) if history else []
        if len(rows) < len(history):
            profile.warnings += self.unknown("history", history)
        if rows and self.user_tower.history is None:
            message = (
                "The paper's model reads no history, which only excludes. The default preset learns from it."
            )
            profile.warnings.append(Notice(code="history_unused", field="history", message=message))
        return self.user_tower.prefer(profile, rows, self.catalogue, popularity)

    def unknown(self, field: str, ids: list[str] | None) -> list[Notice]:
        if not ids or not (absent := [item for item in ids if self.catalogue.row(item) is None]):
            return []
        message = f"Ids not in the catalogue were passed over: {len(absent)}, such as {absent[0]!r}."
        return [Notice(code="unknown_item", field=field, message=message)]

    def _use(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.ranker = Ranker(catalogue, self.scorer, self.plan, self.indexes)
        self.attributor = Attributor(self.schema, self.scorer, catalogue)
