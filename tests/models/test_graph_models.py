"""The graph-level parts against their plain forms."""

import pytest
import torch
import torch.nn.functional as F
from conftest import NODES_ONLY, load, model_with
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from torch_geometric.nn import GCNConv, GINConv, GINEConv
from torch_geometric.utils import to_dense_batch

from vecformer_cli import registry
from vecformer_cli.core import Batch, Task, Widths
from vecformer_cli.datasets import summaries
from vecformer_cli.datasets.base import Subset
from vecformer_cli.models.base import count_parameters
from vecformer_cli.models.encoders.gcn import GCN
from vecformer_cli.models.encoders.gin import GIN
from vecformer_cli.models.encoders.options import StackOptions
from vecformer_cli.models.readouts.graphtrans import GraphTransOptions, GraphTransReadout
from vecformer_cli.models.smoothing import mean_average_distance
from vecformer_cli.ops.packed_attention import Sequences, attend
from vecformer_cli.training.batches import GraphBatches, GraphBatchOptions

SIZES = st.lists(st.integers(1, 14), min_size=1, max_size=7)
PLAIN = {"hidden": 6, "layers": 1, "dropout": 0, "norm": "none", "residual": False}


def batch_of(sizes, width, device="cpu"):
    torch.manual_seed(0)
    index = torch.repeat_interleave(torch.tensor(sizes)).to(device)
    x = torch.randn(len(index), width, dtype=torch.float64, device=device, requires_grad=True)
    return Batch(x, index.new_zeros(2, 0), graph_index=index)


def as_torch_encoder(readout, h, padding):
    """nn.TransformerEncoder run on the readout's own parameters, so that gradients reach them."""
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True)
    stock = nn.TransformerEncoder(layer, len(readout.layers), nn.LayerNorm(8), enable_nested_tensor=False)
    values = {}
    for kind in ("weight", "bias"):
        values[f"norm.{kind}"] = getattr(readout.last_norm, kind)
        for index, own in enumerate(readout.layers):
            projections = [getattr(each, kind) for each in (own.query, own.key, own.value)]
            values[f"layers.{index}.self_attn.in_proj_{kind}"] = torch.cat(projections)
            names = ("self_attn.out_proj", "linear1", "linear2", "norm1", "norm2")
            modules = (own.merge, own.expand, own.contract, own.after_attention, own.after_feedforward)
            values |= {
                f"layers.{index}.{name}.{kind}": getattr(each, kind)
                for name, each in zip(names, modules, strict=True)
            }
    return torch.func.functional_call(stock, values, (h,), {"src_key_padding_mask": padding}, strict=True)


@pytest.mark.parametrize("level", ["graph", "node"])
@given(sizes=SIZES, layers=st.integers(1, 3))
def test_graphtrans_equals_a_padded_transformer_encoder(device, level, sizes, layers):
    batch = batch_of(sizes, 8, device)
    options = GraphTransOptions(attention_layers=layers, heads=2, dropout=0, attention_dropout=0)
    readout = GraphTransReadout(8, Task.of_classes("abc", level), options).to(device).double()
    padded, real = to_dense_batch(readout.project(batch.x), batch.graph_index)
    if level == "graph":
        padded, real = (
            torch.cat([readout.cls.expand(len(sizes), 1, -1), padded], 1),
            F.pad(real, (1, 0), value=True),
        )
    encoded = as_torch_encoder(readout, readout.first_norm(padded), ~real)
    expected = readout.classifier(encoded[:, 0] if level == "graph" else encoded[real])
    rows = torch.randperm(len(expected), device=device)[:5]
    got = readout(batch.x, batch, rows).logits
    assert_close(got, expected[rows])
    inputs = [batch.x, *readout.parameters()]
    assert_close(*(torch.autograd.grad(out.sin().sum(), inputs) for out in (got, expected[rows])))


@given(sizes=SIZES)
def test_attention_with_dropout_is_the_same_attention(sizes):
    """A rate that rounds to 0 takes the path that training takes."""
    q, k, v = batch_of(sizes, 24).x.chunk(3, 1)
    sequences = Sequences(torch.tensor(sizes))
    for queries in (q, q[sequences.starts[:-1]]):
        assert_close(attend(queries, k, v, 2, 1e-9, sequences), attend(queries, k, v, 2, 0, sequences))


@pytest.mark.parametrize("edge_features", [0, 3])
def test_gin_equals_pygs_gin_and_gine(edge_features):
    torch.manual_seed(0)
    ours = GIN(Widths(4, edge_features), StackOptions(**PLAIN))
    nn.init.constant_(ours.convolutions[0].epsilon, 0.3)
    x, edges, edge_attr = torch.randn(9, 4, requires_grad=True), torch.randint(9, (2, 30)), torch.randn(30, 3)
    theirs = (GINEConv if edge_features else GINConv)(ours.convolutions[0].mlp, eps=0.3)
    extra = [ours.edge_inputs[0](edge_attr)] if edge_features else []
    got, expected = (
        ours(Batch(x, edges, edge_attr=edge_attr)),
        theirs(ours.input(Batch(x, edges)), edges, *extra).relu(),
    )
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(out.sum(), [x, *theirs.parameters()]) for out in (got, expected)))


def test_gcn_normalises_messages_with_edge_features_by_their_senders_degree():
    torch.manual_seed(0)
    ours, theirs = GCN(Widths(4, 3), StackOptions(**PLAIN)), GCNConv(6, 6)
    theirs.lin.weight = ours.convolutions[0].linear.weight
    # With positive vectors and a zero edge term, each message is its sender's vector.
    nn.init.constant_(ours.input.bias, 9)
    nn.init.zeros_(ours.edge_inputs[0].bias)
    x, edges = torch.randn(9, 4), (torch.rand(9, 9) < 0.3).fill_diagonal_(False).nonzero().T
    got = ours(Batch(x, edges, edge_attr=torch.zeros(edges.shape[1], 3)))
    assert_close(got, theirs(ours.input(Batch(x, edges)), edges).relu(), atol=1e-4, rtol=1e-5)
    assert not torch.allclose(got, ours(Batch(x, edges, edge_attr=torch.ones(edges.shape[1], 3))))


@pytest.mark.parametrize("virtual_node", [False, True])
def test_a_virtual_node_joins_the_nodes_of_one_graph_only(virtual_node):
    batch = batch_of([3, 4], 4)
    encoder = GCN(Widths(4), StackOptions(**PLAIN | {"layers": 2, "virtual_node": virtual_node})).double()
    (grad,) = torch.autograd.grad(encoder(batch)[0].sum(), batch.x)
    assert grad.any(1).tolist() == [True, virtual_node, virtual_node] + [False] * 4


@pytest.mark.parametrize(("name", "reduce"), [("mean", torch.mean), ("sum", torch.sum), ("max", torch.amax)])
def test_pooling(name, reduce):
    batch, kind = batch_of([3, 1, 4], 5), registry.readouts.load(name)
    hidden = kind(5, Task.of_classes("ab", "graph"), kind.options_class())(
        batch.x.float(), batch, None
    ).hidden
    assert_close(hidden, torch.stack([reduce(nodes, 0) for nodes in batch.x.float().split([3, 1, 4])]))


@pytest.mark.parametrize("model", sorted(set(registry.models.names()) - NODES_ONLY))
def test_a_graphs_prediction_does_not_depend_on_its_batch(collection, model, device):
    dataset = load(collection)
    network = model_with(Widths(4, 3), dataset.task, dataset=collection, model=model, hidden=8, tokens=3)
    network = network.to(device).eval()
    dataset.graph.structure, dataset.graph.own_columns = torch.randn(len(dataset.graph.x), summaries.WIDTH), 4

    def logits(rows, batch_size):
        source = GraphBatches(network, device, GraphBatchOptions(batch_size=batch_size))
        batches = source.batches(Subset(dataset.graph, rows), training=False)
        return torch.cat([network(batch, batch.rows).logits for batch in batches])

    rows = torch.randperm(80)[:20]
    assert_close(logits(rows, 20), logits(rows.flip(0), 1).flip(0), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "published"),
    [
        ("gcn", 89_602),
        ("gcn-virtual", 356_482),
        ("graphtrans-gcn", 504_194),
        ("graphtrans-gin", 885_639),
        ("transformer", 2_646_530),
    ],
)
def test_the_presets_have_the_published_sizes(model, published):
    """But for the root vectors of the published GCN and one LayerNorm: at most 640 parameters."""
    size = count_parameters(
        model_with(Widths(37), Task.of_classes("01", "graph"), dataset="nci1", model=model)
    )
    if model == "transformer":
        size -= 256 * 257  # ours projects the encoder's output as well
    assert abs(size - published) <= 640


@given(sizes=SIZES)
def test_mean_average_distance_equals_the_mean_over_pairs(sizes):
    batch = batch_of(sizes, 5)
    distances = [1 - F.cosine_similarity(h[:, None], h[None], dim=2) for h in batch.x.float().split(sizes)]
    expected = [pairs.sum().item() / (len(pairs) * (len(pairs) - 1)) for pairs in distances if len(pairs) > 1]
    assert mean_average_distance(batch.x, batch).tolist() == pytest.approx(expected, abs=1e-5)
