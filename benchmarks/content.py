"""What words, embeddings and features are worth: for new items, and for similar ones.

Both commands hold out a quarter of the users, and keep only the order of events and not their times.
"""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
import typer

from benchmarks.measuring import show
from causpref import Recommender
from causpref.checkpoint import Checkpoint
from causpref.data.columns import DTYPES, Column
from causpref.data.dataset import Dataset
from causpref.retrieval.catalogue import ItemChange
from causpref_training.backtest.intervals import margin
from causpref_training.backtest.metrics import ndcg
from causpref_training.data.interactions import Interactions
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions
from causpref_training.tables import Sources, read_dataset

app = typer.Typer()
_HELD_OUT = 0.25
_MOST_ASKED = 500


@app.command()
def new_items(folder: Path, model: str | None = None, seed: int = 0) -> None:
    """NDCG@20 among a quarter of the items, posted after training, given each user's other items.

    `model` names a sentence-embedding model, to embed the label with.
    """
    dataset, held_out, rng = _split(folder, seed)
    new = set(dataset.items["item_id"].filter(rng.random(dataset.items.height) < _HELD_OUT))
    is_new = pl.col("item_id").is_in(new)
    asked = held_out.group_by("user_id", maintain_order=True).agg(
        history=pl.col("item_id").filter(~is_new).tail(200), wanted=pl.col("item_id").filter(is_new)
    )
    asked = asked.filter(pl.col("history").list.len() > 0, pl.col("wanted").list.len() > 0).head(_MOST_ASKED)
    label = next(column for column in dataset.item_columns if column.role == "label")
    others = tuple(c for c in dataset.item_columns if c != label)
    items = dataset.items
    variants = {"features": others, "words": (*others, label)}
    if model:
        encoder = import_module("sentence_transformers").SentenceTransformer(model)
        vectors = encoder.encode(items[label.name].fill_null("").to_list())
        items = items.with_columns(embedding=pl.Series(vectors.tolist(), dtype=DTYPES["vector"]))
        embedding = Column(name="embedding", type="vector", length=vectors.shape[1])
        variants["embedding"] = (*others, embedding)
    for name, columns in variants.items():
        table = items.select("item_id", *(column.name for column in columns))
        old = replace(dataset, items=table.filter(~is_new), item_columns=columns)
        posted = [ItemChange(row["item_id"], row) for row in table.filter(is_new).iter_rows(named=True)]
        checkpoint = _trained(replace(old, events=dataset.events.filter(~is_new)), seed)
        recommender = Recommender(checkpoint, name).with_items(posted)
        figures = []
        for _, history, wanted in asked.iter_rows():
            listed = recommender.recommend(history=history, candidates=sorted(new), k=20)["items"]
            figures.append(ndcg([item["item_id"] for item in listed], set(wanted), 20))
        _report(name, figures)


@app.command()
def similar(folder: Path, seed: int = 0) -> None:
    """NDCG@10 of an item's list, against the ten items with the highest cosine among held-out users.

    The items have five such users or more. Each is also posted under a new id, to be known by its content.
    """
    dataset, held_out, rng = _split(folder, seed)
    checkpoint = _trained(dataset, seed)
    ids = dataset.items["item_id"].sort().to_list()
    seen, unseen = (Interactions.of(replace(dataset, events=events)) for events in (dataset.events, held_out))
    rows = rng.permutation(np.flatnonzero(unseen.item_user_counts >= 5))[:_MOST_ASKED].tolist()
    wanted = [{ids[row] for row in best} for best in _by_counts(unseen, rows, 0.5)]
    for name, power in (("item-to-item counts", 0), ("item-to-item cosine", 0.5)):
        lists = ([ids[row] for row in best] for best in _by_counts(seen, rows, power))
        _report(name, [ndcg(listed, own, 10) for listed, own in zip(lists, wanted, strict=True)])

    def measure(name: str, weights: Callable[[str], bool]) -> None:
        kept = {key: array for key, array in checkpoint.weights.items() if weights(key)}
        recommender = Recommender(replace(checkpoint, weights=kept), name)
        known = []
        as_new = []
        for row, own in zip(rows, wanted, strict=True):
            copy = recommender.with_items([ItemChange("(copy)", checkpoint.items.row(row, named=True))])
            known.append(ndcg([item["item_id"] for item in recommender.similar(ids[row])["items"]], own, 10))
            listed = [item["item_id"] for item in copy.similar("(copy)", k=11)["items"]]
            as_new.append(ndcg([item for item in listed if item != ids[row]], own, 10))
        _report(name, known)
        _report(f"{name}, as a new item", as_new)

    measure("/similar", lambda key: True)
    measure(
        "cosine of the vectors",
        lambda key: not key.startswith(("similar", "words.curves", "new_items.from_w")),
    )


def _split(folder: Path, seed: int) -> tuple[Dataset, pl.DataFrame, np.random.Generator]:
    """The data set with the training users' events, and the other users' positive events."""
    dataset = read_dataset(Sources(folder=folder)).dataset
    rng = np.random.default_rng(seed)
    rule = dataset.rule.resolved(dataset.events)
    events = dataset.events.filter(rule.weights(dataset.events) > 0).drop("timestamp", strict=False)
    held = pl.col("user_id").is_in(
        set(dataset.users["user_id"].filter(rng.random(dataset.users.height) < _HELD_OUT))
    )
    return replace(dataset, events=events.filter(~held), rule=rule), events.filter(held), rng


def _trained(dataset: Dataset, seed: int) -> Checkpoint:
    return fit(dataset, TrainingOptions(seed=seed)).checkpoint


def _by_counts(data: Interactions, rows: list[int], power: float) -> list[list[int]]:
    """For each row, the ten items that most users chose with it, over a power of their own users."""
    scores = (data.choices[:, rows].T @ data.choices).toarray() / data.item_user_counts.clip(1) ** power
    scores[np.arange(len(rows)), rows] = -1
    best: list[list[int]] = np.argsort(-scores, kind="stable")[:, :10].tolist()
    return best


def _report(name: str, figures: list[float]) -> None:
    values = np.array(figures)
    show({"model": name, "asked": len(values), "ndcg": values.mean(), "margin": margin(values)})


if __name__ == "__main__":
    app()
