"""The CPU's kernels against torch's plain forms, and what `--precision auto` chooses."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import SMALL, assert_same_run, generated_arrays, history, interrupted
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from sklearn.metrics import f1_score, precision_recall_fscore_support
from torch.testing import assert_close
from torch_geometric.utils import softmax, subgraph

from vecformer_cli import experiments
from vecformer_cli.core import Batch, Predictions, Task
from vecformer_cli.ops import scalars, threads
from vecformer_cli.ops.dense import dropout, linear, varying_shapes
from vecformer_cli.ops.edge_softmax import edge_softmax
from vecformer_cli.ops.packed_attention import Sequences, attend
from vecformer_cli.ops.sparse import SparsePattern, aggregate, entry_dots
from vecformer_cli.training import machine, metrics
from vecformer_cli.training.objectives.reconstruction import induced

TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 4e-2}
EITHER_TYPE = pytest.mark.parametrize("dtype", TOLERANCES)


@pytest.fixture(autouse=True, scope="module")
def kernels_for_any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scalars, "FEWEST_NUMBERS", 1)
        yield


@st.composite
def patterns(draw):
    """Rows may be empty, and entries may repeat."""
    rows, columns, entries = (draw(st.integers(1, most)) for most in (12, 9, 70))
    torch.manual_seed(draw(st.integers(0, 99)))
    torch.set_num_threads(draw(st.integers(1, 2)))
    return SparsePattern.sort(
        torch.randint(rows, (entries,)), torch.randint(columns, (entries,)), (rows, columns)
    )[0]


def assert_same(fast, plain, *inputs):
    """In value and in every gradient. The plain form runs in float64."""
    tolerance = max(TOLERANCES[each.dtype] for each in inputs)
    wide = [each.double().requires_grad_() for each in inputs]
    got, expected = fast(*(each.requires_grad_() for each in inputs)), plain(*wide)
    upstream = torch.randn_like(got)
    ours, theirs = (
        [out, *torch.autograd.grad(out, leaves, upstream.to(out.dtype))]
        for out, leaves in ((got, inputs), (expected, wide))
    )
    for one, other in zip(ours, theirs, strict=True):
        assert_close(one.double(), other, atol=tolerance * max(1, other.abs().max().item()), rtol=0)


@EITHER_TYPE
@given(pattern=patterns(), width=st.sampled_from([1, 5, 70]))
def test_sparse_products(dtype, pattern, width):
    left, right = (torch.randn(size, width).to(dtype) for size in pattern.shape)
    rows, columns = pattern.rows, pattern.columns
    assert_same(
        lambda a, b: entry_dots(pattern, a, b), lambda a, b: (a[rows] * b[columns]).sum(1), left, right
    )
    assert_same(
        lambda w, h: aggregate(pattern, w, h),
        lambda w, h: h.new_zeros(left.shape).index_add(0, rows, w[:, None] * h[columns]),
        torch.randn(len(rows)),
        right.detach(),
    )


def test_a_hub_is_summed_in_fp32():
    pattern = SparsePattern(torch.tensor([0, 4096]), torch.zeros(4096, dtype=torch.long), 1)
    assert (aggregate(pattern, torch.ones(4096), torch.ones(1, 32, dtype=torch.bfloat16)) == 4096).all()


@given(pattern=patterns(), scale=st.sampled_from([1, 100]))
def test_edge_softmax(pattern, scale):
    rows, columns = pattern.rows, pattern.columns
    assert_same(
        lambda scores, *ends: edge_softmax(pattern, scores, ends, 0.2),
        lambda scores, source, target: softmax(
            scores + F.leaky_relu(source[columns] + target[rows], 0.2), rows
        ),
        *(torch.randn(size) * scale for size in (len(rows), *pattern.shape[::-1])),
    )


@EITHER_TYPE
@pytest.mark.parametrize("only_firsts", [False, True])
@given(lengths=st.lists(st.integers(1, 20), min_size=1, max_size=6), rate=st.sampled_from([0, 0.5]))
def test_packed_attention(dtype, only_firsts, lengths, rate):
    torch.manual_seed(sum(lengths))
    sequences, count = Sequences(torch.tensor(lengths)), sum(lengths)
    owner = torch.repeat_interleave(sequences.lengths)
    allowed = (torch.arange(len(lengths)) if only_firsts else owner)[:, None] == owner

    def fast(*inputs):
        torch.manual_seed(0)
        return attend(*inputs, 2, rate, sequences)

    # Equal scores and one-hot values show which weights the same seed drops.
    seen = fast(
        torch.zeros(len(allowed), 2 * count), torch.zeros(count, 2 * count), torch.eye(count).repeat(1, 2)
    )
    kept = (seen > 0).view(-1, 2, count).transpose(0, 1) / (1 - rate)

    def plain(*inputs):
        q, k, v = (each.unflatten(1, (2, 3)).transpose(0, 1) for each in inputs)
        return (
            ((q @ k.mT / 3**0.5).masked_fill(~allowed, -torch.inf).softmax(2) * kept @ v)
            .transpose(0, 1)
            .flatten(1)
        )

    assert_same(fast, plain, *(torch.randn(rows, 6).to(dtype) for rows in (len(allowed), count, count)))


def test_packed_attention_drops_at_its_rate():
    torch.manual_seed(0)
    zeros, values = torch.zeros(2000, 40), torch.eye(20).repeat(100, 2)
    dropped = attend(zeros, zeros, values, 2, 0.3, Sequences(torch.full((100,), 20))) == 0
    assert dropped.float().mean() == pytest.approx(0.3, abs=0.01)
    assert (dropped[:, :20] & dropped[:, 20:]).float().mean() == pytest.approx(0.09, abs=0.01)


@EITHER_TYPE
def test_dropout_rounds_as_torch_and_its_masks_are_independent(dtype):
    torch.manual_seed(0)
    x = torch.randn(600, 512).to(dtype)
    first, second = dropout(x, 0.3, True), dropout(x, 0.3, True)
    assert torch.equal(first, (x.float() * np.float32(1 / 0.7) * (first != 0)).to(dtype))
    for one, other in ((first, second), (first, first.roll(1, 0)), (first, first.roll(1, 1))):
        assert ((one == 0) & (other == 0)).float().mean() == pytest.approx(0.09, abs=0.003)
    assert dropout(x.fill_(torch.nan), 0.3, True).isnan().all()


def test_padded_rows_change_no_product():
    with varying_shapes(True):
        assert_same(linear, F.linear, torch.randn(2053, 7), torch.randn(3, 7), torch.randn(3))


@pytest.mark.parametrize("open_mp", [True, False])
def test_threads_cover_the_range_in_order_and_hand_on_a_fault(open_mp, monkeypatch):
    if not open_mp:
        monkeypatch.setattr(threads, "_open_mp_parallel", None)
    torch.set_num_threads(3)
    assert threads.in_threads(lambda part: part, 10, 2) == [slice(0, 2), slice(2, 6), slice(6, 10)]
    with pytest.raises(ZeroDivisionError):
        threads.in_threads(lambda part: 1 / part.start, 10)


def test_induced_equals_pyg():
    torch.manual_seed(0)
    x, edges, nodes = torch.randn(30, 4), torch.randint(30, (2, 200)), torch.randperm(30)[:12].sort().values
    part = induced(Batch(x, edges), nodes)
    assert sorted(part.edge_index.T.tolist()) == sorted(
        subgraph(nodes, edges, relabel_nodes=True)[0].T.tolist()
    )
    assert torch.equal(part.x, x[nodes])


@given(pairs=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_scores_by_class_equal_scikit_learn(pairs):
    y, guess = torch.tensor(pairs).T
    predictions = Predictions(Task.of_classes("abcde"), F.one_hot(guess, 5).float(), y)
    assert metrics.MACRO_F1.score(predictions) == pytest.approx(f1_score(y, guess, average="macro"))
    expected = precision_recall_fscore_support(y, guess, labels=range(5), average=None, zero_division=0)
    assert np.allclose(
        [list(each.values()) for each in metrics.per_class_scores(predictions).values()],
        np.stack(expected, 1),
    )


@pytest.fixture
def large(cli):
    np.savez("large.npz", **generated_arrays(nodes=9000))
    return {
        "dataset": "large.npz",
        "hidden": 16,
        "codes": 8,
        "tokens": 3,
        "epochs": 6,
        "pretrain": {"epochs": 4},
    }


def test_stage_1_estimates_its_loss_from_a_share_of_the_nodes(large):
    whole, drawn = (
        history(experiments.pretrain(**large, loss_share=share, precision="fp32").run)[0]
        for share in (1, 0.33)
    )
    for name in ("feature_loss", "structure_loss", "graph_loss"):
        assert whole[name] != drawn[name] == pytest.approx(whole[name], rel=0.05)


def test_auto_trains_in_bf16_only_where_it_is_native_and_predicts_in_fp32(cli, graph, large, monkeypatch):
    monkeypatch.setattr(machine, "_has_native_bf16", lambda: False)
    assert history(experiments.finetune(**large).run) == history(
        experiments.finetune(**large, precision="fp32").run
    )
    monkeypatch.setattr(machine, "_has_native_bf16", lambda: True)
    assert "cpu, fp32" in cli("finetune", "--dataset", graph, *SMALL).stderr
    assert (
        not machine.Machine(torch.device("cpu"), "auto").for_training(Task("regression", ("y",)), 10**6).bf16
    )
    experiments.finetune(**large, out="auto")
    assert history("auto") == history(experiments.finetune(**large, precision="bf16").run)
    assert experiments.predict("auto").equals(experiments.predict("auto", precision="fp32"))
    interrupted(("finetune", 3), out="broken", **large)
    cli.json("finetune", "--resume", "--out", "broken")
    assert_same_run("broken", "auto")


def test_what_is_kept_is_the_moving_average_of_the_weights(cli, graph):
    def weight(**settings):
        run = experiments.finetune(dataset=graph, model="gcn", hidden=4, monitor="none", **settings).run
        return load_file(run / "weights-finetune.safetensors")["encoder.input.weight"]

    average, *later = (weight(epochs=epochs, averaging=0) for epochs in range(1, 5))
    for kept, current in zip((1 / 4, 2 / 5, 0.45), later, strict=True):
        average = kept * average + (1 - kept) * current
    assert_close(weight(epochs=4, averaging=0.45), average)
