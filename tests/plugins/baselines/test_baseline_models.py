"""Each baseline's defining mechanism, against a literal form or a known property."""

import pytest
import torch
import torch.nn.functional as F
from conftest import model_with, reopened
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GCNConv, GPSConv, SGConv
from torch_geometric.transforms import SIGN, AddRandomWalkPE
from torch_geometric.utils import remove_self_loops, to_dense_adj, to_undirected
from vecformer_baselines.models import exphormer, nodeformer, sgformer
from vecformer_baselines.parts import walks
from vecformer_baselines.parts.centroids import Centroids
from vecformer_baselines.parts.linear_attention import SoftmaxFeatures, normalised, weighted_sums

from vecformer_cli import experiments, registry
from vecformer_cli.core import Batch, Task, Widths
from vecformer_cli.datasets import summaries

FEATURES, WIDTH = 5, 8
SIZES = st.lists(st.integers(1, 9), min_size=1, max_size=4)


def random_batch(sizes=(20,), sparse=False):
    torch.manual_seed(sum(sizes))
    sizes = torch.tensor(sizes)
    firsts = sizes.cumsum(0) - sizes
    edges = torch.cat(
        [first + torch.randint(size, (2, 2 * size)) for first, size in zip(firsts, sizes, strict=True)], 1
    )
    x = torch.randn(int(sizes.sum()), FEATURES)
    index = torch.repeat_interleave(sizes) if len(sizes) > 1 else None
    return Batch(
        x.to_sparse_csr() if sparse else x, to_undirected(remove_self_loops(edges)[0]), graph_index=index
    )


def build(name, batch, **settings):
    settings = {"model": name, "hidden": WIDTH, "dropout": 0, **settings}
    model = model_with(Widths(FEATURES), Task.of_classes("abc"), **settings).eval()
    batch.extras = model.prepare(batch)
    return model


def adjacency(batch):
    return to_dense_adj(batch.edge_index, max_num_nodes=batch.num_nodes)[0]


def symmetric(a):
    scale = a.sum(1).rsqrt().nan_to_num(0, 0)
    return scale[:, None] * a * scale


def same_graph(batch):
    index = torch.zeros(batch.num_nodes) if batch.graph_index is None else batch.graph_index
    return index[:, None] == index


def close(got, expected):
    assert_close(got, expected, atol=2e-5, rtol=1e-4)


def as_pyg_gat(ours, **options):
    theirs = GATConv(WIDTH, WIDTH, bias=False, **options)
    theirs.load_state_dict(
        {"lin.weight": ours.weight, "att_src": ours.source[None], "att_dst": ours.target[None]}
    )
    return theirs


@pytest.mark.parametrize("sparse", [False, True])
def test_sgc_equals_pyg(sparse):
    batch = random_batch(sparse=sparse)
    ours, theirs = build("sgc", batch, hops=3).encoder, SGConv(FEATURES, WIDTH, K=3, bias=False)
    theirs.lin.weight = ours.input.weight
    close(ours(batch), theirs(batch.x.to_dense(), batch.edge_index))


@pytest.mark.parametrize("sparse", [False, True])
def test_sign_maps_each_of_pygs_hop_features_on_its_own(sparse):
    batch = random_batch(sparse=sparse)
    ours, loops = build("sign", batch).encoder, torch.arange(20).expand(2, -1)
    data = SIGN(2)(Data(x=batch.x.to_dense(), edge_index=torch.cat([batch.edge_index, loops], 1)))
    z = torch.cat(
        [
            F.linear(x, theta.weight, theta.bias)
            for theta, x in zip(ours.inputs, (data.x, data.x1, data.x2), strict=True)
        ],
        1,
    )
    close(ours(batch), ours.join(z.relu()).relu())


def test_nagphormer_is_a_transformer_over_hop_tokens():
    batch = random_batch()
    ours = build("nagphormer", batch, hops=2).encoder
    layer = ours.layers[0]
    theirs = torch.nn.TransformerEncoderLayer(
        WIDTH, 4, 2 * WIDTH, 0, "gelu", batch_first=True, norm_first=True
    )
    attention = theirs.self_attn
    attention.in_proj_weight, attention.in_proj_bias = (
        layer.query_key_value.weight,
        layer.query_key_value.bias,
    )
    attention.out_proj, theirs.linear1, theirs.linear2 = layer.merge, layer.expand, layer.contract
    s, x = (
        symmetric(adjacency(batch) + torch.eye(20)),
        torch.cat([batch.x, walks.walk_encoding(batch, "retraces")], 1),
    )
    tokens = torch.stack([x, s @ x, s @ s @ x], 1)
    z = ours.norm(
        theirs(F.linear(tokens, torch.cat([ours.input.weight, ours.position.weight], 1), ours.position.bias))
    )
    w = torch.cat([torch.randn(WIDTH), ours.hop_score.weight[0]])
    alpha = (torch.cat([z[:, :1].expand(-1, 2, -1), z[:, 1:]], 2) @ w).softmax(1)
    close(ours(batch), ours.output(z[:, 0] + (alpha[..., None] * z[:, 1:]).sum(1)).relu())


@given(sizes=SIZES)
def test_return_chances_equal_pyg(sizes):
    batch = random_batch(sizes)
    expected = AddRandomWalkPE(walks.STEPS)(Data(x=batch.x, edge_index=batch.edge_index)).random_walk_pe
    close(walks.walk_encoding(batch, "returns"), expected)


def test_retraces_equal_the_powers_of_a_step_there_and_back():
    batch = random_batch([15, 9])
    p = F.normalize(adjacency(batch).double(), 1)
    expected = [(p * p.T).matrix_power(k).sum(1) ** (1 / k) for k in range(1, walks.STEPS + 1)]
    close(walks.walk_encoding(batch, "retraces"), torch.stack(expected, 1).float())


@pytest.mark.parametrize("name", sorted(set(registry.models.names()) - {"exphormer"}))
def test_predictions_do_not_depend_on_the_order_of_the_nodes(name):
    batch, order = random_batch([400]), torch.randperm(400)
    model, shuffled = build(name, batch), Batch(batch.x[order], order.argsort()[batch.edge_index])
    batch.extras["structure"] = torch.randn(400, summaries.WIDTH)
    shuffled.extras = model.prepare(shuffled) | {"structure": batch.extras["structure"][order]}
    if name == "goat":
        model.train()(batch)
    close(model.eval()(shuffled).logits, model(batch).logits[order])


@given(sizes=SIZES)
def test_sgformers_attention_equals_its_dense_form_in_each_graph(sizes):
    batch, (q, k, v) = random_batch(sizes), torch.randn(3, sum(sizes), WIDTH)
    expected = []
    for own_q, own_k, own_v in zip(q.split(sizes), k.split(sizes), v.split(sizes), strict=True):
        weights = torch.eye(len(own_q)) + own_q / own_q.norm() @ own_k.T / own_k.norm() / len(own_q)
        expected.append(weights / weights.sum(1, keepdim=True) @ own_v)
    close(sgformer.simple_global_attention(q, k, v, batch), torch.cat(expected))


@given(sizes=SIZES)
def test_a_graphgps_layer_equals_pyg(sizes):
    batch = random_batch(sizes)
    ours = build("graphgps", batch, attention="full", norm="none", layers=1, self_weight=False).encoder
    half, theirs = ours.halves[0], GPSConv(WIDTH, GCNConv(WIDTH, WIDTH), heads=4, norm=None).eval()
    maps = half.attention.query, half.attention.key, half.attention.value
    theirs.attn.in_proj_weight.data = torch.cat([each.weight for each in maps])
    theirs.attn.in_proj_bias.data = torch.cat([each.bias for each in maps])
    theirs.attn.out_proj, theirs.mlp[0], theirs.mlp[3] = half.attention.merge, half.expand, half.contract
    theirs.conv.lin.weight = ours.convolutions[0].linear.weight
    h = torch.randn(sum(sizes), WIDTH)
    close(ours.layer(0, h, batch, None), theirs(h, batch.edge_index, batch.graph_index))


@pytest.mark.parametrize("sizes", [[12], [7, 5]])
def test_random_features_approach_softmax_attention(sizes):
    batch, (q, k, v) = random_batch(sizes), torch.randn(3, 12, 2, 4) * 0.6
    of_q, of_k = SoftmaxFeatures(4, 8192)(q, k, batch)
    exact = F.scaled_dot_product_attention(*(each.transpose(0, 1) for each in (q, k, v)), same_graph(batch))
    got = weighted_sums(normalised(of_q, of_k, batch), of_k, v, batch).transpose(0, 1)
    uniform = same_graph(batch) / same_graph(batch).sum(1, keepdim=True) @ v.transpose(0, 1)
    assert (got - exact).norm() < 0.15 * (uniform - exact).norm()


@given(sizes=SIZES)
def test_nodeformers_gumbel_attention_and_edge_loss_equal_their_dense_forms(sizes):
    batch, count = random_batch(sizes), sum(sizes)
    (q, k), v, noise = (
        torch.rand(2, count, 2, 6) + 0.1,
        torch.randn(count, 2, 4),
        torch.randn(count, 2, 3) * 3,
    )
    kernel = torch.einsum("ihm,jhm->hij", q, k) * same_graph(batch)
    noisy = kernel[None] * noise.permute(2, 1, 0)[:, :, None].exp()
    expected = torch.einsum("shij,jhd->ihd", noisy / noisy.sum(-1, keepdim=True), v) / 3
    close(nodeformer.gumbel_attention(q, k, v, noise, batch), expected)
    a = adjacency(batch) + torch.eye(count)
    terms = (kernel / kernel.sum(-1, keepdim=True)).log() / a.sum(1, keepdim=True)
    close(nodeformer.edge_loss(q, k, batch), -terms[:, a > 0].mean())


def test_the_expander_is_regular_within_each_graph_and_near_ramanujan():
    batch = random_batch([300, 200])
    a = to_dense_adj(exphormer.expander_edges(batch, 3))[0]
    assert (a.sum(1) == 6).all() and not a[:300, 300:].any()
    assert torch.linalg.eigvalsh(a[:300, :300]).abs().sort().values[-2] < 2 * 5**0.5 + 0.2


def test_exphormers_attention_equals_a_dense_one_over_three_kinds_of_edge():
    batch, h = random_batch(), torch.randn(20, WIDTH) * 5
    ours = build("exphormer", batch, heads=1).encoder.halves[0].attention
    ours.kinds.data.normal_()
    hub = ours.value(h).mean(0, keepdim=True)  # its query starts at zero
    kinds = [
        (adjacency(batch), h),
        (to_dense_adj(exphormer.expander_edges(batch, 2))[0], h),
        (torch.ones(20, 1), hub),
    ]
    weights = torch.cat(
        [
            a * (ours.query(h) * e @ ours.key(x).T / WIDTH**0.5).clamp(-5, 5).exp()
            for (a, x), e in zip(kinds, ours.kinds, strict=True)
        ],
        1,
    )
    close(ours(h, batch), weights / weights.sum(1, keepdim=True) @ ours.value(torch.cat([h, h, hub])))


def test_goats_attention_to_centroids_equals_attention_to_every_node_at_its_centroid():
    ours = build("goat", random_batch()).encoder.global_attention
    means, sizes, points = (
        torch.randn(4, 4 + walks.STEPS),
        torch.tensor([1, 7, 3, 9]),
        torch.randn(5, 4 + walks.STEPS),
    )
    nodes = means.repeat_interleave(sizes, 0)
    expected = (ours.query(points) @ ours.key(nodes).T / WIDTH**0.5).softmax(1) @ ours.value(nodes[:, :4])
    close(ours.attend(points, means, sizes / 20), expected)


def test_goats_local_attention_weighs_each_distance_alike():
    batch, h = random_batch([15, 8]), torch.randn(23, WIDTH)
    ours, p = build("goat", batch).encoder, F.normalize(adjacency(batch), 1)
    bias, q, k, v = ours.distance_bias.data.normal_()[0], ours.query(h), ours.key(h), ours.value(h)
    rings = zip((torch.eye(23), p, p), (k, k, p @ k), bias, strict=True)
    weights = torch.cat([share * (q @ keys.T / WIDTH**0.5 + b).exp() for share, keys, b in rings], 1)
    close(ours.attend_locally(h, batch), F.normalize(weights, 1) @ torch.cat([v, v, p @ v]))


def test_centroids_find_clusters_and_their_shares():
    torch.manual_seed(0)
    centres, sizes, centroids = 10 * torch.eye(3), torch.tensor([100, 300, 600]), Centroids(24, 3)
    rows = centres.repeat_interleave(sizes, 0) + torch.randn(1000, 3) / 10
    for _ in range(60):
        centroids.follow(rows)
    distances, nearest = torch.cdist(centroids.means, centres).min(1)
    assert distances.max() < 0.5
    assert_close(torch.zeros(3).index_add(0, nearest, centroids.shares), sizes / 1000, atol=0.02, rtol=0)


def test_polynormers_layers_equal_their_equations_and_only_its_second_stage_is_global():
    batch, h = random_batch([12, 8]), torch.randn(20, WIDTH)
    model = build("polynormer", batch, layers=1)
    local, distant = model.local[0], model.distant[0]
    x = (as_pyg_gat(local.gat, add_self_loops=False)(h, batch.edge_index) + local.own(h)).relu()
    close(local(h, batch), (local.norm(x * local.gate(h).relu()) + x) / 2)
    weights = distant.key(h).sigmoid() @ distant.key(h).sigmoid().T * same_graph(batch)
    attended = distant.norm(weights / weights.sum(1, keepdim=True) @ distant.value(h))
    close(distant(h, batch), distant.output(attended * (distant.gate(h) + 0.5)).relu())

    def nodes_read():
        x = batch.x.clone().requires_grad_()
        model(Batch(x, batch.edge_index)).logits[0].sum().backward()
        return int(x.grad.any(1).sum())

    assert nodes_read() == 20
    model.enter("pretrain")
    assert nodes_read() == 1 + adjacency(batch)[0].sum()


@pytest.mark.parametrize("backbone", ["gat", "gcn"])
def test_canet_gates_its_experts_by_the_inferred_environment(backbone):
    batch, h = random_batch(), torch.randn(20, WIDTH)
    layer, s = build("canet", batch, backbone=backbone).layers[0], symmetric(adjacency(batch))

    def literal(expert):
        if hasattr(expert, "both"):
            return torch.cat([s @ h, h], 1) @ torch.cat(expert.both.weight.T.chunk(2, 1))
        return as_pyg_gat(expert, negative_slope=0.01)(h, batch.edge_index)

    gates = literal(layer.environment).softmax(1)
    mixed = torch.einsum("nk,knd->nd", gates, torch.stack([literal(expert) for expert in layer.experts]))
    close(layer(h, batch), ((h + mixed).relu(), (gates * gates.log()).sum(1).mean()))
    assert not torch.equal(layer.train()(h, batch)[0], layer(h, batch)[0])


def test_vqgraphs_teacher_quantises_and_its_student_reads_no_edge():
    batch = random_batch()
    model = build("vqgraph", batch, centroids=4)
    model.enter("pretrain")
    model.train()(batch)
    hidden = model.eval()(batch).hidden
    assert torch.cdist(hidden, model.teacher.codebook.means).amin(1).max() < 1e-2
    model.enter("finetune")
    close(model(batch).logits, model(Batch(batch.x, batch.edge_index[:, :0])).logits)


def test_vqgraphs_student_learns_from_a_teacher_that_stays_as_it_was(cli, graph):
    settings = {"dataset": graph, "model": "vqgraph", "hidden": 16, "centroids": 12, "epochs": 80, "lr": 0.01}

    def agreement(**weights):
        run = experiments.finetune(**settings, **weights, monitor="none", pretrain={"epochs": 60}).run
        before, after = (
            load_file(run / f"weights-{stage}.safetensors") for stage in ("pretrain", "finetune")
        )
        assert all(torch.equal(before[name], after[name]) for name in before if name.startswith("teacher."))
        network, data = reopened(run)
        model, batch = network.model.eval(), network.source.prepared(data.subsets["train"].graph)
        output, closeness = model.teacher(batch)
        own = model.teacher.codebook.closeness(model.teacher.on_sphere(model(batch).hidden))
        return [
            float(F.kl_div(a.log_softmax(1), b.softmax(1), reduction="batchmean").detach())
            for a, b in ((model(batch).logits, output.logits), (own / 4, closeness / 4))
        ]

    alone, taught = agreement(soft_labels=0, soft_codes=0), agreement(soft_codes=1)
    assert taught[0] < alone[0] / 2 and taught[1] < alone[1] / 2
