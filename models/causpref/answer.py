"""The answer to one query, made in three steps: its score, its page and its reply."""

from typing import cast

from causpref.data.profile import Profile
from causpref.explain.attribution import Parents
from causpref.explain.reasons import reasons_for
from causpref.pipeline import Pipeline
from causpref.query import Query
from causpref.responses import Recommendation, Recommendations, ScoredItem
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.cursor import fingerprint, read_cursor, write_cursor
from causpref.retrieval.page import Page


class Answer:
    def __init__(self, pipeline: Pipeline, version: str, query: Query, profile: Profile) -> None:
        self._pipeline = pipeline
        self._version = version
        self._query = query
        self._profile = profile
        self._asked = fingerprint(query, profile)
        self._served = (
            read_cursor(query.cursor, version, self._asked, pipeline.catalogue) if query.cursor else []
        )
        self._score = pipeline.score(pipeline.user(query, profile))

    def page(self, most_work: float | None = None) -> Page:
        """It raises LongSearchError rather than make an attempt of over `most_work` multiplications."""
        return self._pipeline.page(self._score, self._served, most_work)

    def reply(self, page: Page) -> Recommendations:
        schema = self._pipeline.schema
        catalogue = self._pipeline.catalogue
        items = cast(list[Recommendation], scored_items(catalogue, page, self._query))
        parents = Parents(self._score, page.rows[None]).listed(schema.shown(self._profile.values), catalogue)
        for item, item_parents in zip(items, parents, strict=True):
            item["parents"] = item_parents
        for slot in page.explored:
            items[slot]["explored"] = True
        if self._query.reasons:
            reasons = reasons_for(schema, catalogue, self._score, page.rows, page.pinned)
            for item, reason in zip(items, reasons, strict=True):
                item["reason"] = reason
        cursor = None
        if page.has_more:
            cursor = write_cursor(self._version, self._asked, self._served, page.rows, catalogue)
        return {
            "model_version": self._version,
            "items": items,
            "warnings": self._profile.warnings,
            "next_cursor": cursor,
        }


def scored_items(catalogue: Catalogue, page: Page, query: Query) -> list[ScoredItem]:
    labels = catalogue.values(catalogue.label, page.rows)
    items: list[ScoredItem] = [
        {"item_id": item_id, "label": label, "score": score}
        for item_id, label, score in zip(catalogue.ids(page.rows), labels, page.scores, strict=True)
    ]
    for slot in page.pinned:
        items[slot]["pinned"] = True
    if query.fields:
        for item, values in zip(items, catalogue.fields(query.fields, page.rows), strict=True):
            item["fields"] = values
    return items
