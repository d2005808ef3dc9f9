"""What `train` says of the data that it was given."""

from causpref.data.dataset import Dataset
from causpref.data.schema import Schema
from causpref_training.data.interactions import Interactions
from causpref_training.engine import distributed


def notes_on_data(dataset: Dataset, data: Interactions, schema: Schema) -> list[str]:
    notes = []
    positive = len((data if data.totals else data.counted).item_indices)
    if any(name in dataset.events.columns and dataset.events[name].count() for name in ("rating", "event")):
        notes.append(f"Rule: {dataset.rule} ({positive:,} of {dataset.events.height:,}).")
    if data.totals:
        notes.append(
            f"{distributed.world_size()} processes shared {data.totals.users:,} users. Edge tests, terms and "
            f"validation are from the leader's {data.user_count:,}, as are the counts of rows."
        )
    elif data.whole:
        notes.append(
            f"max_users sampled {data.user_count:,} of the {data.whole.user_count:,} users. "
            f"Item counts are from all {positive:,} events."
        )
    by_terms = {name for term in schema.terms for name in (*term.user_columns, *term.item_columns)}
    by_terms.update(schema.vocabulary.columns if schema.vocabulary else ())
    for side, columns, encodings in (
        ("user", schema.request_columns, (*schema.user_encodings, *schema.users)),
        ("item", dataset.item_columns, schema.items),
    ):
        learned = {encoding.name for encoding in encodings} | by_terms
        if flat := [
            column.name for column in columns if column.role == "feature" and column.name not in learned
        ]:
            notes.append(
                f"These {side} features are too uniform or too rare to learn from: {', '.join(flat)}."
            )
    if not schema.users and not by_terms:
        notes.append(
            "There are no user features, so users differ by history alone. A users table would add some."
        )
    if not schema.items and not by_terms:
        notes.append(
            "There are no item features, so all new items score alike. An items table would add some."
        )
    return notes
