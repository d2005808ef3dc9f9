"""Other devices and several processes."""

import os
import subprocess
import sys

import faiss
import numpy as np
import polars as pl
import pytest
import torch

from benchmarks.fault_drill.servers import free_port
from causpref import Recommender
from causpref.checkpoint import Checkpoint
from causpref.errors import TrainingError
from causpref_training.data.simulation import EXAMPLE_FEATURES, dining_market
from causpref_training.engine.run import choose_device
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions
from causpref_training.tables import Sources, read_dataset
from tests.fixtures import require_gpu, served


def test_two_processes_under_torchrun_share_the_users_and_learn_the_same(
    market_folder, checkpoint, recommender, tmp_path
):
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    train = ["-m", "causpref_service", "train", market_folder, "--out", tmp_path / "model", "--device", "cpu"]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    done = subprocess.run(
        [sys.executable, *launch, *train],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=variables,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    spread = Recommender.load(tmp_path / "model")
    assert "rows of other processes' users" in " ".join(done.stderr.split())
    assert spread.metrics["data"] == recommender.metrics["data"]
    counts = [Checkpoint.load(path).item_arrays["evidence"] for path in (tmp_path / "model", checkpoint)]
    assert np.array_equal(*counts)  # which only everyone's events can give
    validation = spread.metrics["validation"]
    assert validation["ndcg"] > validation["popularity_ndcg"] + validation["margin"]
    ours, theirs = (model.recommend(EXAMPLE_FEATURES, k=20)["items"] for model in (spread, recommender))
    assert len({item["item_id"] for item in ours} & {item["item_id"] for item in theirs}) >= 17


def test_every_users_events_are_in_exactly_one_share(market_folder):
    whole, *shares = (
        read_dataset(Sources(market_folder), share=share).dataset.events for share in ((0, 1), (0, 2), (1, 2))
    )
    assert (
        pl.concat(shares)
        .sort("user_id", maintain_order=True)
        .equals(whole.sort("user_id", maintain_order=True))
    )
    assert not set(shares[0]["user_id"]) & set(shares[1]["user_id"])
    assert 0.45 < shares[0].height / whole.height < 0.55


def test_a_card_that_cannot_run_a_kernel_is_passed_over_unless_it_was_asked_for(monkeypatch, caplog):
    def unsupported(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nand advice on debugging")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch, "ones", unsupported)
    assert choose_device("auto").type == "cpu"
    assert "no kernel image is available). Training on the CPU" in caplog.text
    with pytest.raises(TrainingError, match=r"no kernel image.*--device cpu"):
        choose_device("cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_cuda_trains_as_well_as_the_cpu_and_its_checkpoint_loads_without_it(preset, tmp_path):
    require_gpu(torch.cuda.is_available(), "CUDA")
    market = dining_market(users=6000, items=9000)
    cpu, cuda = (fit(market, TrainingOptions(preset=preset, device=device)) for device in ("cpu", "cuda"))
    assert cuda.metrics["validation"]["ndcg"] == pytest.approx(cpu.metrics["validation"]["ndcg"], rel=0.15)
    cuda.save(tmp_path / "model")
    program = "import sys, causpref; assert causpref.Recommender.load(sys.argv[1]).recommend()['items']"
    subprocess.run(
        [sys.executable, "-c", program, tmp_path / "model"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        check=True,
    )


@pytest.mark.gpu
def test_faiss_on_the_gpu_obeys_filters_as_the_exhaustive_scorer_does():
    require_gpu(faiss.get_num_gpus() > 0, "faiss-gpu with a device")
    recommender = served(fit(dining_market(users=3000, items=30_000), TrainingOptions()))
    for query in ({}, {"filter": {"parking": {"eq": "no"}}}, {"k": 1000}):
        found, best = (
            recommender.recommend(EXAMPLE_FEATURES, exhaustive=mode, **query)["items"]
            for mode in (False, True)
        )
        assert len({item["item_id"] for item in found} & {item["item_id"] for item in best}) >= 0.9 * len(
            best
        )
