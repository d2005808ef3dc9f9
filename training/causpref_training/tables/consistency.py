"""Check the tables against each other, and say what a model could learn from them."""

import polars as pl

from causpref.data.cleaning import category_key
from causpref.data.dataset import Dataset, PositiveRule
from causpref.errors import suggestion
from causpref_training.tables.cells import value_counts
from causpref_training.tables.raw import Origin, RawTable
from causpref_training.tables.report import EXAMPLES, EventName, Finding, Report, quoted
from causpref_training.tables.settings import SETTINGS_FILE

_CHANGED_IDS = {  # signs of a spreadsheet or a hand
    "rounded_ids": (r"^\d\.\d+E\+\d\d$", "look rounded by a spreadsheet. Export them again as text."),
    "float_ids": (r"^\d+\.0$", "end in .0, so a request must spell them so. Export them as text."),
    "padded_ids": (r"^\s|\s$", "begin or end with a space. It is part of the id; trim it if that is a slip."),
}
_MOST_NAMES = 30
_WITHOUT_FEATURES = {
    "user": "There are no user features, so every new user gets the same items until they have a history. "
    "To change that, add a users table with user_id and columns such as age or city.",
    "item": "There are no item features, so a new item cannot be matched to users, and parents point only to "
    "taste. To change that, add an items table with item_id and columns such as price or category.",
}


def unknown_ids(events: RawTable, listed: pl.Series, source: str | None) -> pl.Series:
    """The ids that only events have, in order of appearance. `source` is the file that `listed` are from."""
    field = listed.name
    origin = events.origin
    ids = events.columns[field]
    distinct = ids.unique(maintain_order=True)
    unknown = distinct.filter(~distinct.is_in(listed.implode()))
    warn_of_changed_ids(origin, distinct)
    if source is None or unknown.is_empty():
        return unknown
    message = f"whose id is not in {source}, kept without features"
    if len(unknown) == len(distinct):
        message += ". No id matches: check that both files hold the same kind of id."
    record = events.warn if len(unknown) > len(distinct) / 2 else events.note
    record(Finding("unknown_id", message, column=field), ids.is_in(unknown.implode()), ids)
    warn_of_near_misses(origin, unknown, listed, source)
    return unknown


def warn_of_changed_ids(origin: Origin, ids: pl.Series) -> None:
    for code, (pattern, problem) in () if origin.settings.exported else _CHANGED_IDS.items():
        if examples := [quoted(one) for one in ids.filter(ids.str.contains(pattern))[:EXAMPLES]]:
            origin.warn(code, f"Some ids {problem}", ids.name, examples)


def warn_of_other_events(events: RawTable, listed: pl.Series, rule: PositiveRule) -> None:
    """Names such as `sort` and `search` put something other than an item in the item's column."""
    if "event" not in events.columns or listed.is_empty():
        return
    is_listed = events.columns["item_id"].is_in(listed.implode())
    if is_listed.all() or not is_listed.any():
        return
    names = events.columns["event"]
    others = value_counts(names.filter(~names.is_in(names.filter(is_listed).implode())))["value"]
    rule = rule.with_usual_defaults()
    if weighed := [name for name in others.head(_MOST_NAMES) if rule.name_weight(name) > 0]:
        message = (
            "with an event name that never goes with a listed item, so their ids would be recommended. "
            "If they are about something else, give these names a weight of 0 "
            f"under [events] in {SETTINGS_FILE}: {', '.join(map(quoted, weighed))}."
        )
        events.warn(Finding("events_without_items", message), names.is_in(weighed), events.columns["item_id"])


def warn_of_near_misses(origin: Origin, unknown: pl.Series, listed: pl.Series, source: str) -> None:
    """Unknown ids may differ from those listed in `source` only in case, spaces, `.0` or leading zeros."""
    if unknown.is_empty():
        return
    pairs = _normalised(unknown).join(_normalised(listed), on="key", maintain_order="left").head(EXAMPLES)
    if examples := [f"{quoted(one)} against {quoted(other)}" for one, _, other in pairs.iter_rows()]:
        message = f"Some ids nearly match those in {source}. Ids are exact text: write them alike in both."
        origin.warn("near_miss", message, listed.name, examples)


def _normalised(ids: pl.Series) -> pl.DataFrame:
    tidy = ids.str.strip_chars().str.normalize("NFKC").str.to_lowercase()
    key = tidy.str.replace(r"[.,]0+$", "").str.strip_chars_start("'0")
    return pl.DataFrame({"id": ids, "key": key}).unique("key", keep="first", maintain_order=True)


def add_totals(report: Report, dataset: Dataset, *, partial: bool) -> None:
    events = dataset.events
    rule = dataset.rule.resolved(events)
    weights = rule.weights(events)
    report.rule = str(rule)
    if "event" in events.columns:
        counts = value_counts(events["event"]).head(_MOST_NAMES).iter_rows()
        report.events = [EventName(name, count, rule.name_weight(name)) for name, count in counts]
    for name in ("rating", "weight"):
        if name in events.columns and len(values := events[name].drop_nulls().to_numpy()):
            report.ranges[name] = (float(values.min()), float(values.max()))
    report.totals = {
        "users": dataset.users.height,
        "items": dataset.items.height,
        "events": events.height,
        "positive_events": int((weights > 0).sum()),
    }
    if negative := int((weights < 0).sum()):
        report.totals["negative_events"] = negative
    if partial:
        return
    for noun, columns in (("user", dataset.user_columns), ("item", dataset.item_columns)):
        if not any(column.role == "feature" for column in columns):
            report.warnings.append(Finding(f"no_{noun}_features", _WITHOUT_FEATURES[noun]))
    report.warnings += _rule_warnings(dataset)


def _rule_warnings(dataset: Dataset) -> list[Finding]:
    rule = dataset.rule
    events = dataset.events
    messages = []
    if rule.min_rating is not None and "rating" not in events.columns:
        messages.append("min_rating is set, but there is no rating column. Every event passes it.")
    for setting, names in (("positive_events", rule.positive_events), ("[events]", rule.event_weights)):
        if names and "event" not in events.columns:
            messages.append(f"{setting} is set, but there is no event column. Every event passes it.")
        elif names:
            seen = events["event"].drop_nulls().unique().to_list()
            keys = set(map(category_key, seen))
            messages += [
                f"No event is {quoted(name)}, which {setting} lists. {suggestion(name, seen)}"
                for name in names
                if category_key(name) not in keys
            ]
    return [Finding("rule", message) for message in messages]
