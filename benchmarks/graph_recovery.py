"""How much of a known graph the default model finds, and what it finds where there is none.

python -m benchmarks.graph_recovery [FOLDER ...] [--seeds 5]

Without folders, on a simulated market. With them, on their data with random columns added to both sides.
"""

import argparse
from collections import Counter
from itertools import combinations, product
from pathlib import Path

import torch

from benchmarks.markets import (
    DICE,
    TANGLED_ITEM_EDGES,
    TANGLED_USER_EDGES,
    shuffled,
    tangled_market,
    with_dice,
)
from causpref.data.dataset import Dataset
from causpref_training.data.interactions import Interactions
from causpref_training.default.structure import find_structure
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.run import Run
from causpref_training.tables import Sources, read_dataset

Edges = set[tuple[str, str]]


def discovered(dataset: Dataset, seed: int) -> tuple[Edges, Edges]:
    return edges_of(Interactions.of(dataset), seed)


def edges_of(data: Interactions, seed: int) -> tuple[Edges, Edges]:
    """The user → item and item → item edges that training would serve."""
    structure = find_structure(WeightedInteractions(data), Run(torch.device("cpu"), seed))
    users = [e.name for e in data.schema.users]
    items = [*data.schema.item_nodes, "taste", "taste"]
    return (
        {(users[a], items[b]) for a, b in zip(*structure.user_edges.present.nonzero(), strict=True)},
        {(items[a], items[b]) for a, b in zip(*structure.item_edges.strength.nonzero(), strict=True)},
    )


def f1(found: Edges, true: Edges) -> float:
    return 2 * len(found & true) / (len(found) + len(true))


def random_columns(folder: Path, seeds: int) -> None:
    """Count the edges among the pairs that hold a random column, and name the real edges that remain."""
    dataset = read_dataset(Sources(folder=folder)).dataset
    tried = Counter[str]()
    passed = Counter[str]()
    real = Counter[tuple[str, str]]()
    for seed in range(seeds):
        data = Interactions.of(with_dice(dataset, seed))
        users = [e.name for e in data.schema.users]
        items = data.schema.item_nodes
        pairs = product(users, [*items, "taste"]), combinations(items, 2)
        for kind, possible, found in zip(
            ("user → item", "item → item"), pairs, edges_of(data, seed), strict=True
        ):
            tried[kind] += sum(not DICE.isdisjoint(pair) for pair in possible)
            passed[kind] += sum(not DICE.isdisjoint(pair) for pair in found)
            real.update(pair for pair in sorted(found) if DICE.isdisjoint(pair))
    print(
        f"{folder.name}: random pairs with an edge:",
        *(f"{kind} {passed[kind]} of {tried[kind]};" for kind in tried),
    )
    print(
        f"  real edges, and in how many of {seeds} seeds:",
        ", ".join(f"{a} → {b} {n}" for (a, b), n in sorted(real.items())),
    )


def known_graph(seeds: int) -> None:
    for seed in range(seeds):
        market = tangled_market(seed)
        from_users, among_items = discovered(market, seed)
        print(
            f"seed {seed}: F1 user → item {f1(from_users, TANGLED_USER_EDGES):.2f},",
            f"item → item {f1(among_items, TANGLED_ITEM_EDGES):.2f};",
            f"wrong: {sorted((from_users ^ TANGLED_USER_EDGES) | (among_items ^ TANGLED_ITEM_EDGES))};",
            f"user edges after shuffling: {len(discovered(shuffled(market, seed), seed)[0])}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if not arguments.folders:
        known_graph(arguments.seeds)
    for folder in arguments.folders:
        random_columns(folder, arguments.seeds)


if __name__ == "__main__":
    main()
