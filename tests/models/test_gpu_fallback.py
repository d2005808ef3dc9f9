"""An index answers from the CPU whenever the GPU cannot. FAISS's CPU build is told that it sees a device."""

import faiss
import numpy as np
import pytest

from causpref.retrieval.index import Index, Tuning, flat_index, gpu_passes_trial, gpu_resources

VECTORS = np.eye(4, dtype=np.float32)


class FailsAfterOneSearch:
    def __init__(self, index):
        self.index = index
        self.searches = 0

    def search(self, *arguments, **options):
        self.searches += 1
        if self.searches > 1:
            raise RuntimeError("out of memory")
        return self.index.search(*arguments, **options)


@pytest.fixture(autouse=True)
def visible_gpu(monkeypatch):
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "StandardGpuResources", object, raising=False)
    yield
    gpu_passes_trial.cache_clear()
    gpu_resources.cache_clear()


def copy_with(monkeypatch, copy):
    monkeypatch.setattr("causpref.retrieval.index.gpu_passes_trial", lambda: True)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", copy, raising=False)


def is_right(index):
    return index.search(VECTORS, 1, Tuning())[1].ravel().tolist() == [0, 1, 2, 3]


def test_a_gpu_that_fails_its_trial_is_not_used(monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", lambda *_: pytest.fail("it was used"), raising=False)
    assert is_right(Index(flat_index(VECTORS))) and is_right(Index(flat_index(VECTORS)))
    assert caplog.text.count("so it searches on the CPU") == 1


def test_an_index_that_does_not_fit_stays_on_the_cpu(monkeypatch, caplog):
    def refuse(*_):
        raise RuntimeError("out of memory")

    copy_with(monkeypatch, refuse)
    assert is_right(Index(flat_index(VECTORS)))
    assert "(out of memory)" in caplog.text


def test_a_gpu_that_fails_later_is_given_up_and_no_search_fails(monkeypatch):
    copy = FailsAfterOneSearch(flat_index(VECTORS))
    copy_with(monkeypatch, lambda *_: copy)
    index = Index(flat_index(VECTORS))
    assert all(is_right(index) for _ in range(3))
    assert copy.searches == 2


def test_indexes_on_a_gpu_share_one_set_of_resources(monkeypatch):
    given = []
    copy_with(monkeypatch, lambda resources, *_: given.append(resources))
    for _ in range(2):
        Index(flat_index(VECTORS))
    assert given[0] is given[1]
