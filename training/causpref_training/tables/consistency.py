"""Check the tables against each other, and say what a model could learn from them."""

import polars as pl

from causpref.data.cleaning import category_key
from causpref.data.dataset import Dataset
from causpref.errors import suggestion
from causpref_training.tables.ids import id_warnings, near_misses
from causpref_training.tables.raw import RawTable
from causpref_training.tables.report import Finding, Report, quoted

_WITHOUT_FEATURES = {
    "user": "There are no user features, so every new user gets the same items until they have a history. "
    "To change that, add a users table with user_id and columns such as age or city.",
    "item": "There are no item features, so a new item cannot be matched to users, and parents point only to "
    "taste. To change that, add an items table with item_id and columns such as price or category.",
}


def unknown_ids(events: RawTable, listed: pl.Series, source: str | None) -> pl.Series:
    """The ids that only events have, in order of appearance. `source` is the file that `listed` are from."""
    field, report = listed.name, events.origin.report
    ids = events.columns[field]
    distinct = ids.unique(maintain_order=True)
    unknown = distinct.filter(~distinct.is_in(listed.implode()))
    if not events.origin.settings.exported:
        report.warnings += id_warnings(field, distinct)
    if source is None or unknown.is_empty():
        return unknown
    is_all = len(unknown) == len(distinct)
    message = f"whose id is not in {source}, kept without features"
    if is_all:
        message += ". No id matches: check that both files hold the same kind of id."
    findings = report.warnings if len(unknown) > len(distinct) / 2 else report.notes
    events.record(findings, Finding("unknown_id", message, column=field), ids.is_in(unknown.implode()), ids)
    if examples := near_misses(unknown, listed):
        message = f"Some ids nearly match those in {source}. Ids are exact text: write them alike in both."
        report.warnings.append(Finding("near_miss", message, examples=examples, column=field))
    return unknown


def add_totals(report: Report, dataset: Dataset, *, partial: bool) -> None:
    events = dataset.events
    report.rule = str(dataset.rule)
    report.totals = {
        "users": dataset.users.height,
        "items": dataset.items.height,
        "events": events.height,
        "positive_events": int(dataset.rule.mask(events).sum()),
    }
    if partial:
        return
    for noun, columns in (("user", dataset.user_columns), ("item", dataset.item_columns)):
        if not any(column.role == "feature" for column in columns):
            report.warnings.append(Finding(f"no_{noun}_features", _WITHOUT_FEATURES[noun]))
    report.warnings += _rule_warnings(dataset)


def _rule_warnings(dataset: Dataset) -> list[Finding]:
    rule, events, messages = dataset.rule, dataset.events, []
    if rule.min_rating is not None and "rating" not in events.columns:
        messages.append("min_rating is set, but there is no rating column. Every event passes it.")
    if rule.positive_events is not None and "event" not in events.columns:
        messages.append("positive_events is set, but there is no event column. Every event passes it.")
    elif rule.positive_events is not None:
        seen = events["event"].drop_nulls().unique().to_list()
        keys = set(map(category_key, seen))
        absent = (name for name in rule.positive_events if category_key(name) not in keys)
        messages += [
            f"No event is {quoted(name)}, which positive_events lists. {suggestion(name, seen)}"
            for name in absent
        ]
    return [Finding("rule", message) for message in messages]
