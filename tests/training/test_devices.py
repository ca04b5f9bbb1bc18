"""What a GPU would need, as far as a CPU can check it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from conftest import SMALL, generated_arrays, reopened
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vecformer_cli import experiments
from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.encoding import _match_columns
from vecformer_cli.estimators import memory
from vecformer_cli.ops import sparse
from vecformer_cli.training.machine import Machine, running_on

GPU = Machine(torch.device("cuda", 0), "fp32")


def test_all_that_a_checkpoint_restores_is_on_the_device(cli, graph):
    run = experiments.finetune(dataset=graph, model="gcn", hidden=4, epochs=2, averaging=0.9).run
    network, data = reopened(run)
    next(network.epochs(saved := network.trainer("finetune", data.subsets["valid"]), data.subsets["train"]))
    tensors = {name: value.clone() for name, value in saved.state_tensors().items()}
    network.machine = network.training_machine = Machine(torch.device("meta"), "fp32")
    resumed = network.trainer("finetune", data.subsets["valid"])
    resumed.restore(tensors, saved.history)
    places = {(name.partition("/")[0], value.device.type) for name, value in resumed.state_tensors().items()}
    assert places == {(part, "meta") for part in ("objective", "best", "average", "optimiser")}


def test_a_gpu_job_is_strictly_deterministic_or_says_why_not(monkeypatch):
    def unrepeatable():
        return torch.zeros(2).put_(torch.tensor([0]), torch.ones(1)).tolist()

    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with pytest.raises(VecformerError, match=r"put_.*VECFORMER_CUDA=unrepeatable"), running_on(GPU):
        unrepeatable()
    assert not torch.are_deterministic_algorithms_enabled()
    monkeypatch.setenv("VECFORMER_CUDA", "unrepeatable")
    with running_on(GPU):
        assert unrepeatable() == [1, 0]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 6)), max_size=40), st.sampled_from([3, 12, 1000]))
def test_entries_in_any_order_and_repeated_make_valid_csr(entries, most_gathered):
    rows, columns = torch.tensor(entries, dtype=torch.long).view(-1, 2).T
    pattern = sparse.SparsePattern.sort(rows, columns, (6, 7))[0]
    left, right = torch.randn(6, 3).double(), torch.randn(7, 3).double()
    with pytest.MonkeyPatch.context() as patch, torch.sparse.check_sparse_tensor_invariants():
        patch.setattr(sparse, "MOST_GATHERED", most_gathered)
        dots = sparse.entry_dots(pattern, left, right)
    assert_close(dots, (left[pattern.rows] * right[pattern.columns]).sum(1))


@pytest.mark.parametrize("batching", ["whole", "sampled"])
def test_training_keeps_torchs_sparse_invariants(cli, batching):
    arrays = generated_arrays()
    arrays["node_features"] *= arrays["node_features"] > 1.5
    np.savez("sparse.npz", **arrays)
    flags = ("--dataset", "sparse.npz", *SMALL, "--batching", batching, "--set", "label_input=0.5")
    with torch.sparse.check_sparse_tensor_invariants():
        assert cli.json("finetune", *flags)["epochs"] == 5
        with pytest.raises(RuntimeError, match="sorted and distinct"):
            sparse.csr_tensor(torch.tensor([0, 2]), torch.tensor([1, 0]), torch.ones(2), (1, 2))


@pytest.mark.parametrize(
    ("kind", "batching"), [("npz", "sampled"), ("dense", "sampled"), ("sparse", "whole")]
)
def test_the_memory_estimate_counts_the_features_as_they_are_stored(cli, monkeypatch, kind, batching):
    """6.4 MB of dense features, for a model that needs under 2."""
    arrays = generated_arrays(nodes=2000, features=800)
    if kind == "npz":
        np.savez("wide.npz", **arrays)
        data = {"dataset": "wide.npz"}
    else:
        x = arrays["node_features"]
        data = {
            "nodes": pd.DataFrame({"id": range(2000), "label": arrays["node_labels"]}),
            "edges": pd.DataFrame(arrays["edges"], columns=["source", "target"]),
            "features": x if kind == "dense" else sp.csr_array(x * (x > 2.5)),
            "label": "label",
        }
    monkeypatch.setattr(memory, "free_bytes", lambda _: 16 << 20)
    run = experiments.finetune(**data, model="mlp", hidden=4, epochs=1).run
    assert f'"batching": "{batching}"' in (run / "run.json").read_text()


def test_sparse_columns_in_another_order_stay_valid_csr():
    x = torch.tensor([[1.0, 2, 0], [0, 3, 4]])
    with torch.sparse.check_sparse_tensor_invariants():
        assert _match_columns(x.to_sparse_csr(), "cba", "abc", "node").to_dense().equal(x.flip(1))
