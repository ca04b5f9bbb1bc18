"""The factorised attention against equations 5-12, written out as the paper has them."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

from vecformer_cli.core import Batch, Task
from vecformer_cli.datasets import summaries
from vecformer_cli.models.quantiser import BLOCK_ROWS
from vecformer_cli.models.readouts.token_attention import (
    COSINE_SCALE,
    TokenAttentionOptions,
    TokenAttentionReadout,
)
from vecformer_cli.ops.token_attention import token_shares, token_shares_in_torch


def paper(readout, h, temperature):
    """Z, with every one of the Nf·Ns tokens built."""
    quantiser, attention = readout.quantiser, readout.attention
    f_c, s_c = quantiser.feature.codebook, quantiser.structure.codebook

    def soft_vq(codes):  # 5
        return torch.softmax(h @ codes.T / temperature, 1) @ codes

    def fuse(f, s):  # 7
        alpha = quantiser.fusion.phi(torch.cat([f, s], -1))
        return alpha[..., :1] * f + alpha[..., 1:] * s

    g = fuse(soft_vq(f_c), soft_vq(s_c))  # 6
    f_t, s_t = (f_c.T @ attention.w_f).T, (s_c.T @ attention.w_s).T  # 9
    g_t = torch.stack([fuse(f, s) for f in f_t for s in s_t])  # 10
    q, k, v = attention.query(g), attention.key(g_t), attention.value(g_t)  # 11
    return torch.softmax(q @ k.T / h.shape[1] ** 0.5, 1) @ v + g  # 12


def assert_near(got, expected, share):
    assert_close(got.double(), expected, rtol=0, atol=share * expected.abs().max().item() + 1e-5)


@given(
    nodes=st.sampled_from([1, 2, 127, 128, 129, 300]),
    tokens=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    sharpness=st.sampled_from([1, 30]),
    skip=st.booleans(),
)
@example(nodes=BLOCK_ROWS + 2500, tokens=(20, 7), sharpness=30, skip=False)
def test_readout_equals_the_equations_in_output_and_every_gradient(device, nodes, tokens, sharpness, skip):
    torch.manual_seed(0)
    options = TokenAttentionOptions(
        codes=(11, 6), tokens=tokens, temperature=0.5, dropout=0, standardise=False, encoder_skip=skip
    )
    fast = TokenAttentionReadout(10, Task.of_classes("abc"), options).to(device)
    with torch.no_grad():
        fast.attention.query.weight *= sharpness
        fast.attention.key.weight *= sharpness
    slow, h = copy.deepcopy(fast).double(), torch.randn(nodes, 10, device=device, requires_grad=True)
    got = fast(h, None, None).logits
    expected = slow.classifier.linear(paper(slow, h.double(), 0.5) + skip * h)
    assert_near(got, expected, 1e-4)
    upstream = torch.randn_like(got)
    grads = torch.autograd.grad(got, [h, *fast.parameters()], upstream)
    for mine, its in zip(
        grads, torch.autograd.grad(expected, [h, *slow.parameters()], upstream.double()), strict=True
    ):
        assert_near(mine, its.double(), 1e-3)


def test_cosine_attention_and_structure_codes_equal_their_plain_form(device):
    torch.manual_seed(0)
    options = TokenAttentionOptions(
        codes=(11, 6), tokens=(4, 3), standardise=False, cosine_attention=True, structure_codes=True
    )
    readout = TokenAttentionReadout(10, Task.of_classes("abc"), options).to(device)
    quantiser, attention = readout.quantiser, readout.attention
    torch.nn.init.normal_(attention.query.weight, std=0.3)
    h, structure = torch.randn(40, 10, device=device), torch.randn(40, summaries.WIDTH, device=device)
    f_c, s_c = quantiser.feature.codebook, quantiser.structure.codebook
    g = quantiser.fusion(
        (h @ f_c.T).softmax(1) @ f_c, (quantiser.structure_input(structure) @ s_c.T).softmax(1) @ s_c
    )
    pairs = [
        (f, s, *quantiser.fusion.alphas(f, s)) for f in attention.w_f.T @ f_c for s in attention.w_s.T @ s_c
    ]
    keys = torch.stack([a * f / f.norm() + b * s / s.norm() for f, s, a, b in pairs])
    weights = (COSINE_SCALE * attention.query(F.normalize(g)) @ attention.key(keys).T).softmax(1)
    expected = weights @ attention.value(torch.stack([a * f + b * s for f, s, a, b in pairs])) + g + h
    got = readout(h, Batch(h, None, extras={"structure": structure}), None).hidden
    assert_near(got, expected.double(), 1e-4)
    parameters = [*quantiser.parameters(), *attention.parameters()]
    for mine, its in zip(
        *(torch.autograd.grad(z.square().sum(), parameters) for z in (got, expected)), strict=True
    ):
        assert_near(mine, its.double(), 1e-3)


def plain_shares(scores, a, b):
    u, v = scores.split(list(a.shape), 1)
    p = (a * u[:, :, None] + b * v[:, None, :]).flatten(1).softmax(1).unflatten(1, a.shape)
    return torch.cat([(p * a).sum(2), (p * b).sum(1)], 1)


def inputs(nodes, nf, ns, scale, device="cpu"):
    torch.manual_seed(0)
    tensors = torch.randn(nodes, nf + ns) * scale, torch.randn(nf, ns), torch.randn(nf, ns)
    return [tensor.to(device).requires_grad_() for tensor in tensors]


@pytest.mark.parametrize("shares", [token_shares, token_shares_in_torch])
@pytest.mark.parametrize(("scale", "share"), [(0, 1e-4), (1, 2e-5), (100, 2e-4), (2000, 5e-3)])
@pytest.mark.parametrize(("nodes", "nf", "ns"), [(257, 64, 64), (1000, 3, 17)])
def test_shares_and_gradients_hold_far_past_where_exp_overflows(shares, scale, share, nodes, nf, ns, device):
    given = inputs(nodes, nf, ns, scale, device)
    got, expected = shares(*given), plain_shares(*(tensor.double() for tensor in given))
    assert_near(got, expected, share)
    upstream = torch.randn_like(got)
    grads = torch.autograd.grad(got, given, upstream), torch.autograd.grad(expected, given, upstream.double())
    for mine, its in zip(*grads, strict=True):
        assert_near(mine, its.double(), share)


@pytest.mark.parametrize("scale", [1e8, 1e30])
def test_huge_logits_pick_the_best_token(scale):
    given = inputs(200, 5, 7, scale)
    got = token_shares(*given)
    assert_near(got, plain_shares(*(tensor.double() for tensor in given)), 1e-5)
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(got.sum(), given))


def test_a_nan_stays_in_its_own_row():
    scores, a, b = (tensor.detach() for tensor in inputs(200, 5, 7, 1))
    scores[3, 2] = torch.nan
    assert token_shares(scores, a, b).isnan().any(1).nonzero().tolist() == [[3]]


def test_no_nodes():
    given = inputs(0, 5, 7, 1)
    out = token_shares(*given)
    assert out.shape == (0, 12)
    assert not torch.autograd.grad(out.sum(), given)[1].any()
