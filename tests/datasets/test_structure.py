"""Roles and position, against networkx and a plain eigendecomposition, and as a model's inputs."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from conftest import generated_communities
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch.testing import assert_close

import vecformer
from vecformer_cli.core import Batch
from vecformer_cli.datasets.adjacency import Adjacency
from vecformer_cli.datasets.graphs import from_scipy
from vecformer_cli.datasets.position import carried_over, position
from vecformer_cli.datasets.smoothing import reduced
from vecformer_cli.datasets.structure import roles
from vecformer_cli.models.features import project_features

NODES = 14
edge_lists = st.lists(st.tuples(*[st.integers(0, NODES - 1)] * 2), max_size=60)


def adjacency(edges, nodes):
    return Adjacency.of(torch.tensor(np.array(edges), dtype=torch.long).view(-1, 2).T, nodes)


@given(edge_lists)
def test_the_kernels_equal_networkx(edges):
    ours, graph = adjacency(edges, NODES), nx.empty_graph(NODES)
    graph.add_edges_from((a, b) for a, b in edges if a != b)
    assert ours.triangles.tolist() == [nx.triangles(graph, node) for node in graph]
    assert ours.core_numbers.tolist() == [nx.core_number(graph)[node] for node in graph]
    values = np.random.RandomState(0).normal(size=(NODES, 3))
    assert_allclose(ours.sum(values), nx.to_numpy_array(graph) @ values, atol=1e-12)
    assert_allclose(ours.max(values), [values[list(graph[node]) or [node]].max(0) for node in graph])


def assert_numbering_changes_nothing(edges, nodes):
    numbers = np.random.RandomState(0).permutation(nodes)
    first, second = adjacency(edges, nodes), adjacency(numbers[np.array(edges, int)], nodes)
    assert_allclose(roles(second)[numbers], roles(first), atol=2e-3)
    assert_allclose(position(second)[numbers], position(first), atol=1e-3)


@given(edge_lists)
def test_numbering_changes_nothing_in_small_graphs(edges):
    assert_numbering_changes_nothing(edges, NODES)


@pytest.mark.parametrize(
    "graph",
    [
        nx.powerlaw_cluster_graph(500, 3, 0.3, seed=0),
        nx.disjoint_union(*[nx.powerlaw_cluster_graph(200, 2, 0.3, seed=0)] * 2),
        nx.convert_node_labels_to_integers(nx.grid_2d_graph(12, 15)),
        nx.cycle_graph(50),
    ],
    ids=["skewed", "twins", "grid", "ring"],
)
def test_numbering_changes_nothing_whatever_the_symmetry(graph):
    assert_numbering_changes_nothing(list(graph.edges), len(graph))


def test_position_follows_the_leading_eigenvectors():
    graph = nx.planted_partition_graph(4, 100, 0.15, 0.01, seed=0)
    matrix = nx.to_numpy_array(graph)
    scale = (matrix.sum(1) + matrix.sum(1).mean()) ** -0.5
    exact = np.linalg.eigh(scale[:, None] * matrix * scale)[1][:, :-5:-1]
    ours = position(adjacency(list(graph.edges), 400))[:, :4]
    assert (abs((np.sign(ours) * np.sign(exact)).mean(0)) > 0.99).all()


def test_a_new_node_lies_among_its_neighbours_and_a_stranger_nowhere():
    placed = carried_over(np.eye(2), np.array([1, -1, -1, -1]), adjacency([(0, 1), (1, 2)], 4))
    assert placed.tolist() == [[0, 1], [0, 1], [0, 1], [0, 0]]


@pytest.mark.parametrize("columns", [5, 200])
def test_reduced_features_keep_what_is_alike_whether_sparse_or_dense(columns):
    random = np.random.RandomState(0)
    kinds = np.arange(300) % 3
    x = (
        random.random((300, columns)) < np.where(np.arange(columns) % 3 == kinds[:, None], 0.6, 0.05)
    ).astype("f4")
    dense, sparse = reduced(torch.from_numpy(x)), reduced(from_scipy(sp.csr_array(x)))
    assert_allclose(dense @ dense.T, alike := sparse @ sparse.T, atol=0.02)
    is_same = kinds[:, None] == kinds
    assert alike[is_same].mean() > alike[~is_same].mean() + 0.3


def test_dense_last_columns_change_no_product():
    x = torch.randn(30, 12) * (torch.rand(30, 12) < 0.4)
    weight, bias, edges = torch.randn(5, 12, requires_grad=True), torch.randn(5), torch.zeros(2, 0).long()
    fast = project_features(Batch(x.to_sparse_csr(), edges, dense_columns=4), weight, bias)
    plain = x @ weight.T + bias
    assert_close(fast, plain)
    assert_close(*(torch.autograd.grad(each.square().sum(), weight) for each in (fast, plain)))


@pytest.mark.parametrize("model", ["vecformer", "gcn", "sign"])
def test_communities_are_learned_without_features_and_carry_over(cli, model):
    nodes, edges = generated_communities(columns=0)
    result = vecformer.finetune(
        nodes=nodes,
        edges=edges,
        label="label",
        model=model,
        hidden=32,
        epochs=30,
        settings={"pretrain.epochs": 5} if model == "vecformer" else {},
    )
    assert result.metrics["test"]["accuracy"] > 0.85
    before = result.predict().set_index("id")
    shuffled = result.predict(nodes=nodes.sample(frac=1, random_state=0), edges=edges[::-1]).set_index("id")
    pd.testing.assert_frame_equal(shuffled.loc[before.index], before, atol=1e-4)
    friends = nodes.query("label == 'b'")["id"][:6]
    later = result.predict(
        nodes=pd.DataFrame({"id": [*nodes["id"], "new"]}),
        edges=pd.concat([edges, pd.DataFrame({"source": "new", "target": friends})]),
    )
    assert later["prediction"].iloc[-1] == "b"


def test_a_wholly_new_graph_loses_nothing_by_having_no_positions(cli):
    (nodes, edges), (others, their_edges) = generated_communities(), generated_communities(seed=1)
    arguments = {
        "label": "label",
        "model": "vecformer",
        "hidden": 32,
        "epochs": 80,
        "pretrain": {"epochs": 5},
    }
    runs = [
        vecformer.finetune(nodes=nodes, edges=edges, **arguments, structure=each) for each in ("all", "roles")
    ]
    ours, plain = (vecformer.evaluate(run, nodes=others, edges=their_edges) for run in runs)
    assert ours.rows["test"] == len(others)
    assert ours.metrics["test"]["accuracy"] > max(plain.metrics["test"]["accuracy"] - 0.05, 0.7)
