"""The Triton kernel, in its interpreter and compiled for an H100, and on a GPU also CUDA graphs."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from conftest import SMALL, history
from torch.testing import assert_close

from vecformer_cli.ops.token_attention import token_shares_in_torch, token_shares_in_triton

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="needs triton")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def assert_kernel_equals_torch(device):
    from vecformer_cli.ops import token_triton

    token_triton.MOST_PROGRAMS = 2  # so that a program takes several blocks of nodes
    torch.manual_seed(0)
    for nodes, nf, ns, scale in [(1, 1, 1, 1), (300, 5, 3, 1), (70, 4, 64, 1), (33, 7, 20, 300)]:
        inputs = [scale * torch.randn(nodes, nf + ns), torch.randn(nf, ns), torch.randn(nf, ns)]
        upstream, outcomes = torch.randn(nodes, nf + ns), []
        for shares, dtype, place in (
            (token_shares_in_triton, torch.float32, device),
            (token_shares_in_torch, torch.float64, "cpu"),
        ):
            own = [tensor.to(place, dtype, copy=True).requires_grad_() for tensor in inputs]
            out = shares(*own)
            outcomes.append([out, *torch.autograd.grad(out, own, upstream.to(out))])
        for got, expected in zip(*outcomes, strict=True):
            assert_close(got.cpu().double(), expected, rtol=0, atol=1e-5 + 1e-3 * expected.abs().max().item())


@needs_triton
def test_the_kernel_in_the_interpreter():
    """In a process of its own, as Triton reads the variable when it is imported."""
    outcome = subprocess.run(
        [sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert outcome.returncode == 0, outcome.stderr


@needs_triton
@pytest.mark.parametrize("name", ["forward_kernel", "backward_kernel"])
def test_the_kernel_compiles_for_sm_90(name, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    from vecformer_cli.ops import token_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel, sizes = getattr(token_triton, name), token_triton.sizes(torch.empty(64, 64))
    signature = (
        dict.fromkeys(kernel.arg_names, "*fp32") | {"nodes": "i32"} | dict.fromkeys(sizes, "constexpr")
    )
    compiled = triton.compile(triton.compiler.ASTSource(kernel, signature, sizes), GPUTarget("cuda", 90, 32))
    assert "sm_90" in compiled.asm["ptx"] and compiled.asm["cubin"]


@needs_gpu
@needs_triton
def test_the_kernel_on_a_gpu():
    assert_kernel_equals_torch("cuda")


@needs_gpu
@pytest.mark.parametrize("paths", ["graphs", "triton", "triton,graphs"])
def test_the_fast_paths_train_as_the_plain_one(cli, graph, paths, monkeypatch):
    arguments = (
        "finetune",
        "--dataset",
        graph,
        *SMALL,
        "--gpu",
        0,
        "--dropout",
        0,
        "--set",
        "schedule=cosine",
    )
    cli.json(*arguments, "--out", "plain")
    monkeypatch.setenv("VECFORMER_CUDA", paths)
    cli.json(*arguments, "--out", "fast")
    assert [epoch["loss"] for epoch in history("fast")] == pytest.approx(
        [epoch["loss"] for epoch in history("plain")], rel=0.02
    )


if __name__ == "__main__":
    assert_kernel_equals_torch("cpu")
