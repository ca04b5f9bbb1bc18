"""Stage 1's linear-cost losses against equation 8 with its N × N and N × D matrices built."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch_geometric.utils import remove_self_loops, to_dense_adj, to_undirected

from vecformer_cli import experiments
from vecformer_cli.core import Batch
from vecformer_cli.training.objectives.code_use import code_use, spread_loss
from vecformer_cli.training.objectives.reconstruction import (
    ReconstructionOptions,
    feature_loss,
    graph_loss,
    structure_loss,
)


def assert_same_with_gradients(got, expected, inputs, **tolerance):
    assert_close(got, expected, **tolerance)
    assert_close(torch.autograd.grad(got, inputs), torch.autograd.grad(expected, inputs), **tolerance)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("gamma", [1.0, 2.5])
def test_feature_loss_is_the_scaled_cosine_error_over_nodes_that_have_features(sparse, gamma, device):
    torch.manual_seed(0)
    x = (torch.randn(40, 25) * (torch.rand(40, 25) < 0.3)).to(device)
    x[[0, 17, 39]] = 0
    f, decoder = torch.randn(40, 6, device=device, requires_grad=True), nn.Linear(6, 25).to(device)
    expected = ((1 - F.cosine_similarity(x, decoder(f))[x.any(1)]) ** gamma).mean()
    got = feature_loss(Batch(x.to_sparse_csr() if sparse else x, None), f, decoder, gamma)
    assert_same_with_gradients(got, expected, [f, *decoder.parameters()])


def test_graph_loss_is_the_scaled_cosine_error():
    torch.manual_seed(0)
    h, h_hat = torch.randn(40, 6), torch.randn(40, 6, requires_grad=True)
    assert_same_with_gradients(
        graph_loss(h, h_hat, 2), ((1 - F.cosine_similarity(h, h_hat)) ** 2).mean(), h_hat
    )


@pytest.mark.parametrize("weighting", ["uniform", "balanced"])
@pytest.mark.parametrize("sizes", [[12], [3, 9]])
def test_structure_loss_averages_to_the_error_over_all_pairs_within_each_graph(weighting, sizes):
    torch.manual_seed(0)
    index = torch.repeat_interleave(torch.tensor(sizes))
    same_graph = index[:, None] == index
    edges = to_undirected(remove_self_loops(((torch.rand(12, 12) < 0.2) & same_graph).nonzero().T)[0])
    y_hat = torch.randn(12, 4, requires_grad=True)
    adjacency = to_dense_adj(edges, max_num_nodes=12)[0]
    error = (adjacency - torch.sigmoid(y_hat @ y_hat.T)) ** 2
    expected = error[same_graph].mean()
    if weighting == "balanced":
        expected = (error[adjacency == 1].mean() + error[same_graph & (adjacency == 0)].mean()) / 2
    batch = Batch(torch.ones(12, 1), edges, graph_index=index if len(sizes) > 1 else None)
    options = ReconstructionOptions(structure_weighting=weighting, pairs_per_node=1024)
    got = torch.stack([structure_loss(batch, y_hat, options) for _ in range(4)]).mean()
    assert_same_with_gradients(got, expected, y_hat, atol=4e-3, rtol=0)


def test_code_use_counts_first_choices_and_the_spread_of_weight():
    assignment = torch.tensor([[0.7, 0.3, 0, 0], [0.3, 0.7, 0, 0]])
    assert {
        key: value.item() for key, value in code_use("feature", assignment.split(1)).items()
    } == pytest.approx({"feature_codes_used": 2, "feature_perplexity": 2, "feature_top_weight": 0.7})


def test_spread_loss_is_zero_only_for_sharp_and_even_choices():
    sharp_and_even, collapsed, blurred = torch.eye(4), torch.eye(4)[[0, 0, 0, 0]], torch.full((4, 4), 0.25)
    assert [
        spread_loss(each.split(3)).item() for each in (sharp_and_even, collapsed, blurred)
    ] == pytest.approx([0, 1, 0.75])


def test_pretraining_builds_nothing_quadratic(tmp_path):
    """An N × N or N × D matrix would take 160 GB here."""
    size = 200_000
    matrices = {"attr": sp.eye_array(size, format="csr"), "adj": sp.eye_array(size, k=1, format="csr")}
    parts = ("data", "indices", "indptr", "shape")
    arrays = {f"{name}_{part}": getattr(matrix, part) for name, matrix in matrices.items() for part in parts}
    np.savez(tmp_path / "large.npz", labels=np.arange(size) % 2, **arrays)
    result = experiments.pretrain(
        dataset=tmp_path / "large.npz", out=tmp_path / "run", hidden=4, codes=4, pretrain={"epochs": 1}
    )
    assert 0 < result.metrics["train"]["structure_loss"] < 1
