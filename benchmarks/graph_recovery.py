"""How much of a known graph the default model finds, and what it finds where there is none.

python -m benchmarks.graph_recovery [--seeds 5]
"""

import argparse

import torch

from benchmarks.markets import TANGLED_ITEM_EDGES, TANGLED_USER_EDGES, shuffled, tangled_market
from causpref.data.dataset import Dataset
from causpref_training.data.interactions import Interactions
from causpref_training.default.structure import find_structure
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.run import Run

Edges = set[tuple[str, str]]


def discovered(dataset: Dataset, seed: int) -> tuple[Edges, Edges]:
    """The user → item and item → item edges that training would serve."""
    data = Interactions.of(dataset)
    structure = find_structure(WeightedInteractions(data), Run(torch.device("cpu"), seed))
    users, items = [e.name for e in data.schema.users], [*data.schema.item_nodes, "taste", "taste"]
    return (
        {(users[a], items[b]) for a, b in zip(*structure.user_edges.present.nonzero(), strict=True)},
        {(items[a], items[b]) for a, b in zip(*structure.item_edges.strength.nonzero(), strict=True)},
    )


def f1(found: Edges, true: Edges) -> float:
    return 2 * len(found & true) / (len(found) + len(true))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    for seed in range(parser.parse_args().seeds):
        market = tangled_market(seed)
        from_users, among_items = discovered(market, seed)
        print(
            f"seed {seed}: F1 user → item {f1(from_users, TANGLED_USER_EDGES):.2f},",
            f"item → item {f1(among_items, TANGLED_ITEM_EDGES):.2f};",
            f"wrong: {sorted((from_users ^ TANGLED_USER_EDGES) | (among_items ^ TANGLED_ITEM_EDGES))};",
            f"user edges after shuffling: {len(discovered(shuffled(market, seed), seed)[0])}",
        )


if __name__ == "__main__":
    main()
