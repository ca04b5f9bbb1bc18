"""The convolutions against PyG's, and the fast dense operations against torch's."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from vecformer_cli import registry
from vecformer_cli.core import Batch, Widths
from vecformer_cli.models.encoders.gat import GATConvolution
from vecformer_cli.models.encoders.gcn import GCNConvolution
from vecformer_cli.models.encoders.sage import SAGEConvolution
from vecformer_cli.ops.dense import dropout, linear
from vecformer_cli.ops.sparse import SparsePattern, entry_dots

WIDTH = 12
GAT_NAMES = {"weight": "lin.weight", "source": "att_src", "target": "att_dst", "bias": "bias"}
PAIRS = {
    "gcn": lambda: (
        GCNConvolution(WIDTH),
        GCNConv(WIDTH, WIDTH),
        {"linear.weight": "lin.weight", "linear.bias": "bias"},
    ),
    "sage": lambda: (
        SAGEConvolution(WIDTH),
        SAGEConv(WIDTH, WIDTH),
        {"own.weight": "lin_r.weight", "neighbours.weight": "lin_l.weight", "neighbours.bias": "lin_l.bias"},
    ),
    "gat": lambda: (GATConvolution(WIDTH, 1), GATConv(WIDTH, WIDTH), GAT_NAMES),
    "gat-3-heads": lambda: (GATConvolution(WIDTH, 3), GATConv(WIDTH, WIDTH // 3, heads=3), GAT_NAMES),
}


def assert_equals_pyg(name, nodes, edge_index, rows, device, dtype, **tolerance):
    torch.manual_seed(0)
    ours, theirs, names = PAIRS[name]()
    ours.to(device, dtype), theirs.to(device, dtype)
    own, other = (
        [ours.get_parameter(key) for key in names],
        [theirs.get_parameter(key) for key in names.values()],
    )
    assert len(own) == len(list(ours.parameters())) == len(list(theirs.parameters()))
    with torch.no_grad():
        for mine, its in zip(own, other, strict=True):
            its.copy_(mine.normal_(std=0.4).view_as(its))
    h = torch.randn(nodes, WIDTH, device=device, dtype=dtype, requires_grad=True)
    edge_index, rows = edge_index.to(device), rows if rows is None else rows.to(device)
    got, expected = ours(h, Batch(h, edge_index), rows), theirs(h, edge_index)
    expected = expected if rows is None else expected[rows]
    assert_close(got, expected, **tolerance)
    upstream = torch.randn_like(got)
    grads = (
        torch.autograd.grad(got, [h, *own], upstream),
        torch.autograd.grad(expected, [h, *other], upstream),
    )
    for mine, its in zip(*grads, strict=True):
        assert_close(mine, its.view_as(mine), **tolerance)


@st.composite
def graphs(draw):
    """Directed, with self-loops, repeated edges and isolated nodes."""
    nodes = draw(st.integers(1, 9))
    node = st.integers(0, nodes - 1)
    edges = torch.tensor(draw(st.lists(st.tuples(node, node), max_size=30)), dtype=torch.long).view(-1, 2).T
    return nodes, edges, draw(st.none() | st.lists(node, min_size=1, max_size=12).map(torch.tensor))


@pytest.mark.parametrize("name", PAIRS)
@given(graph=graphs())
def test_convolution_equals_pyg_on_any_graph(name, device, graph):
    assert_equals_pyg(name, *graph, device, torch.float64)


@pytest.mark.parametrize("name", PAIRS)
def test_convolution_equals_pyg_in_fp32_at_a_size_that_takes_the_fast_products(name, device):
    edges = torch.randint(3001, (2, 20_000), generator=torch.Generator().manual_seed(0))
    assert_equals_pyg(name, 3001, edges, torch.arange(500, 3001), device, torch.float32, atol=1e-3, rtol=1e-4)


@given(graph=graphs())
def test_entry_dots_equal_gathered_products(device, graph):
    nodes, edges, _ = graph
    pattern, order = SparsePattern.sort(*edges.to(device), (nodes, nodes))
    left, right = torch.randn(2, nodes, 3, dtype=torch.float64, device=device, requires_grad=True)
    rows, columns = edges.to(device)[:, order]
    got, expected = entry_dots(pattern, left, right), (left[rows] * right[columns]).sum(1)
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(out.sin().sum(), (left, right)) for out in (got, expected)))


@pytest.mark.parametrize("edge_features", [0, 3])
@pytest.mark.parametrize("norm", ["layer", "batch", "none"])
@pytest.mark.parametrize("name", registry.encoders.names())
def test_encoder_gives_the_same_for_sparse_features_and_for_some_rows(name, norm, edge_features, device):
    torch.manual_seed(0)
    kind = registry.encoders.load(name)
    wanted = {"hidden": 8, "dropout": 0, "norm": norm, "virtual_node": norm == "none"}
    options = {key: value for key, value in wanted.items() if key in kind.options_class.model_fields}
    encoder = kind(Widths(20, edge_features), kind.options_class(**options)).to(device)
    x = (torch.randn(30, 20) * (torch.rand(30, 20) < 0.2)).to(device)
    edges, rows = torch.randint(30, (2, 80)).to(device), torch.tensor([7, 3, 29], device=device)
    edge_attr = torch.randn(80, edge_features).to(device)
    sparse, dense = (
        Batch(x.to_sparse_csr(), edges, rows, edge_attr=edge_attr),
        Batch(x, edges, edge_attr=edge_attr),
    )
    sparse.extras, dense.extras = encoder.prepare(sparse), encoder.prepare(dense)
    if name in (
        "goat",
        "exphormer",
    ):  # their centroids move, or their keys are shuffled, with each step of training
        encoder(dense)
        encoder.eval()
    got, expected = encoder(sparse, rows), encoder(dense)[rows]
    assert_close(got, expected, atol=1e-5, rtol=1e-4)
    grads = (torch.autograd.grad(out.square().sum(), list(encoder.parameters())) for out in (got, expected))
    assert_close(*grads, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(5, 3, 2), (2048, 1, 1), (2053, 33, 1), (4099, 17, 40)]
)
def test_linear_equals_torch(rows, inputs, outputs):
    torch.manual_seed(0)
    x, weight, bias = (
        torch.randn(*shape, requires_grad=True) for shape in ((inputs, rows), (inputs, outputs), (outputs,))
    )
    got, expected = linear(x.T, weight.T, bias), F.linear(x.T, weight.T, bias)
    assert_close(got, expected, atol=1e-4, rtol=1e-4)
    upstream = torch.randn(rows, outputs)
    grads = (torch.autograd.grad(out, (x, weight, bias), upstream) for out in (got, expected))
    assert_close(*grads, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("rate", [0.001, 0.3, 0.9])
def test_dropout_drops_at_its_rate_keeps_the_mean_and_follows_the_seed(rate):
    x = torch.ones(1001, 999, requires_grad=True)
    torch.manual_seed(0)
    first, second = dropout(x, rate, True), dropout(x, rate, True)
    assert (first == 0).float().mean() == pytest.approx(rate, abs=4 * (rate * (1 - rate) / x.numel()) ** 0.5)
    assert first.max().item() == pytest.approx(1 / (1 - rate), rel=1e-3)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    assert not torch.equal(first, second)
    torch.manual_seed(0)
    assert torch.equal(dropout(x, rate, True), first)
    assert torch.equal(dropout(x, rate, False), x)


@pytest.mark.parametrize("encoder", ["gcn", "sage", "gin", "gat"])
@given(graph=graphs(), seed=st.integers(0, 99))
def test_a_weight_counts_as_that_many_edges(encoder, graph, seed):
    nodes, edges, rows = graph
    torch.manual_seed(seed)
    kind, weights, x = (
        registry.encoders.load(encoder),
        torch.randint(1, 4, edges[0].shape),
        torch.randn(nodes, 3),
    )
    model = kind(Widths(3), kind.options_class(hidden=WIDTH)).eval()
    weighted, repeated = (
        Batch(x, edges, rows, edge_weight=weights.float()),
        Batch(x, edges.repeat_interleave(weights, 1), rows),
    )
    assert_close(model(weighted, rows), model(repeated, rows), atol=1e-4, rtol=1e-4)
