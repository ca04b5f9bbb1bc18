"""The Triton kernels, in their interpreter and on a GPU, and CUDA graphs."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from conftest import SMALL, assert_same_run, history, interrupted, model_with
from torch.testing import assert_close

from vecformer_cli import experiments, registry
from vecformer_cli.core import Task, Widths
from vecformer_cli.ops import cuda
from vecformer_cli.ops.edge_softmax import edge_softmax
from vecformer_cli.ops.sparse import SparsePattern, aggregate, entry_dots
from vecformer_cli.ops.token_attention import token_shares_in_torch, token_shares_in_triton
from vecformer_cli.training.cuda_graph import can_replay
from vecformer_cli.training.machine import Machine
from vecformer_cli.training.objectives.supervised import Supervised

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="needs triton")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def fast_paths(monkeypatch):
    monkeypatch.setenv("VECFORMER_CUDA", "triton,graphs")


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


def assert_edge_kernels_equal_torch(device):
    """With an empty row, a row longer than any block, repeated entries, and widths around a block's."""
    torch.manual_seed(0)
    for width, count in [(1, 0), (5, 40), (130, 600)]:
        rows, columns = (
            torch.randint(1, 7, (count,)) * (torch.rand(count) < 0.4) + 1,
            torch.randint(5, (count,)),
        )
        inputs = [
            torch.randn(count),
            30 * torch.randn(5),
            torch.randn(8),
            torch.randn(5, width),
            torch.randn(8, width),
        ]
        outcomes = []
        for dtype, place in ((torch.float32, device), (torch.float64, "cpu")):
            pattern = SparsePattern.sort(rows.to(place), columns.to(place), (8, 5))[0]
            scores, source, target, h, left = own = [
                t.to(place, dtype, copy=True).requires_grad_() for t in inputs
            ]
            weights = edge_softmax(pattern, scores, (source, target), 0.2)
            outs = [weights, aggregate(pattern, weights, h), entry_dots(pattern, left, h)]
            outcomes.append([*outs, *torch.autograd.grad(sum(out.sin().sum() for out in outs), own)])
        for got, expected in zip(*outcomes, strict=True):
            assert_close(got.cpu().double(), expected, rtol=1e-3, atol=1e-3)


@needs_triton
def test_the_kernels_in_the_interpreter():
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


def test_only_parts_that_say_so_are_replayed():
    def replays(model, objective=Supervised):
        network = model_with(Widths(3), task := Task.of_classes("ab"), model=model)
        return can_replay(objective(network, Widths(3), task, None), Machine(torch.device("cuda"), "fp32"))

    assert replays("vecformer") and replays("gcn")
    assert not (replays("goat") or replays("graphgps") or replays("gcn", type("Own", (Supervised,), {})))


@needs_gpu
@needs_triton
def test_the_kernels_on_a_gpu():
    assert cuda.suits_triton(torch.ones(1, device="cuda"))
    assert_kernel_equals_torch("cuda")
    assert_edge_kernels_equal_torch("cuda")


def losses(run):
    return [epoch["loss"] for epoch in history(run)]


@needs_gpu
def test_triton_trains_as_torch_does_on_a_gpu(cli, graph, monkeypatch):
    arguments = ("finetune", "--dataset", graph, *SMALL, "--gpu", 0)
    cli.json(*arguments, "--out", "fast")
    monkeypatch.setenv("VECFORMER_CUDA", "")
    cli.json(*arguments, "--out", "plain")
    assert losses("fast") == pytest.approx(losses("plain"), rel=0.01)


@needs_gpu
@pytest.mark.parametrize(
    "model",
    [
        *registry.models.names(),
        *(f"gcn+{name}" for name in ("irm", "groupdro", "dann", "coral", "mixup", "srgnn", "eerm")),
    ],
)
def test_replaying_on_a_gpu_changes_no_loss_or_score(cli, model, monkeypatch):
    arguments = (
        "finetune",
        "--dataset",
        "citeseer-ood",
        "--model",
        model,
        *SMALL,
        "--gpu",
        0,
        "--set",
        "schedule=cosine",
    )
    fast = cli.json(*arguments, "--out", "fast")
    monkeypatch.setenv("VECFORMER_CUDA", "triton")
    plain = cli.json(*arguments, "--out", "plain")
    assert losses("fast") == pytest.approx(losses("plain"), rel=1e-3)
    assert fast["metrics"]["valid"] == pytest.approx(plain["metrics"]["valid"], abs=0.01)


@needs_gpu
@pytest.mark.parametrize(
    "more", [{}, {"precision": "bf16"}, {"batching": "sampled"}, {"label_input": 0.5, "edge_dropout": 0.2}]
)
def test_a_run_on_a_gpu_repeats_and_resumes_exactly(cli, graph, more):
    arguments = {"dataset": graph, "hidden": 16, "pretrain": {"epochs": 4}, "epochs": 8, "gpu": 0, **more}
    experiments.finetune(**arguments, out="whole")
    interrupted(("finetune", 3), **arguments, out="broken")
    experiments.finetune(out="broken", resume=True, gpu=0)
    assert_same_run("whole", "broken")


@needs_gpu
def test_every_verb_on_a_gpu_and_its_runs_on_the_cpu(cli, graph, collection):
    cli.json("pretrain", "--dataset", graph, *SMALL[:6], "--epochs", 3, "--gpu", 0, "--out", "codes")
    cli.json("finetune", "--from", "codes", "--epochs", 5, "--gpu", 0, "--out", "run")
    for verb in (experiments.predict, experiments.embed):
        on_gpu, on_cpu = (verb("run", gpu=gpu).select_dtypes("float").to_numpy() for gpu in (0, None))
        assert_close(on_gpu, on_cpu, atol=1e-3, rtol=1e-3)
    for data in (graph, collection):
        few = ("--dataset", data, "--epochs", 2, "--gpu", 0)
        assert cli.json("compare", *few, "--params", "20k", "--seeds", 2)["models"]
        assert cli.json("tune", *few, "--model", "gcn", "--trials", 2)
    assert cli("report", "run").code == 0


if __name__ == "__main__":
    cuda.suits_triton = lambda values: values.dtype == torch.float32
    assert_kernel_equals_torch("cpu")
    assert_edge_kernels_equal_torch("cpu")
