"""The DAG learner's structural Hamming distance from the reference graph of Sachs et al. (2005).

    python benchmarks/sachs.py sachs

The learner, loss, weights and pruning are those of `--preset paper`. Proteins are neither users nor
items, so equation 8's two terms are left out. Nothing is tuned on the reference graph.
"""

import argparse
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from causpref.arrays import Floats, Mask
from causpref.networks.dag_learner import DagLearner
from causpref_training.engine.loop import Schedule, cosine, optimise
from causpref_training.engine.run import Run, to_numpy
from causpref_training.paper import PaperSettings, dag_loss
from causpref_training.pruning import prune_to_dag

SETTINGS = replace(PaperSettings(), terms="generic")
SEEDS = (0, 1, 2)


class Structure(nn.Module):
    """Equation 7 alone."""

    def __init__(self, cells: Tensor) -> None:
        super().__init__()
        self.cells = cells
        self.learner = DagLearner([], [1] * cells.shape[1], SETTINGS.hidden)

    def forward(self, rows: Tensor) -> Tensor:
        return dag_loss(self.learner, self.cells[rows], SETTINGS)


def learn(cells: Floats, seed: int) -> Mask:
    run = Run(torch.device("cpu"), seed)
    with run.seeded():
        model = Structure(run.tensor((cells - cells.mean(0)) / cells.std(0)))
    optimise(model, len(cells), Schedule(20, 25, 512, SETTINGS.rate, decay=cosine), run)
    return prune_to_dag(to_numpy(model.learner.adjacency()), 0, SETTINGS.weakest)


def structural_hamming_distance(found: Mask, truth: Mask) -> int:
    """Edges to add, delete or reverse; a reversal counts once."""
    wrong = found != truth
    return int(np.triu(wrong | wrong.T).sum())


def read_truth(path: Path, names: list[str]) -> Mask:
    truth = np.zeros((len(names), len(names)), bool)
    for source, target in re.findall(r"(\w+) --> (\w+)", path.read_text()):
        truth[names.index(source), names.index(target)] = True
    return truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    table = pl.read_csv(folder / "sachs.2005.continuous.txt", separator="\t")
    truth = read_truth(folder / "sachs.2005.ground.truth.graph.txt", table.columns)
    graphs = {"empty graph": np.zeros_like(truth)}
    for name, cells in (("raw", table.to_numpy()), ("log", np.log(table.to_numpy()))):
        graphs |= {f"{name}, seed {seed}": learn(cells, seed) for seed in SEEDS}
    print(f"{'':14}{'SHD':>5}{'edges':>7}{'right':>7}{'reversed':>10}{'extra':>7}")
    for name, found in graphs.items():
        right = (found & truth).sum()
        reversed_ = (found & truth.T).sum()
        print(
            f"{name:14}{structural_hamming_distance(found, truth):5}{found.sum():7}"
            f"{right:7}{reversed_:10}{found.sum() - right - reversed_:7}"
        )


if __name__ == "__main__":
    main()
