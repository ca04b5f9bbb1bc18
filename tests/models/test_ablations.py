import numpy as np
import pytest
import torch
from conftest import SMALL, generated_arrays, load
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel
from torch.testing import assert_close

from vecformer_cli import experiments
from vecformer_cli.core import Task
from vecformer_cli.datasets.base import Dataset
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.splits import choose_split
from vecformer_cli.models.quantiser import SoftVQ


@pytest.mark.parametrize(
    ("setting", "fewer"),
    [
        ("token_attention=false", 8 * 4 + 6 * 3 + 3 * 16 * 16),  # W_f, W_s and the three maps
        (
            "codebooks=1",
            (6 + 45) * 16 - (8 - 6) * 3,
        ),  # the second codebook and its input; W_s reads the first
        ("quantisation=hard", 0),
    ],
)
def test_each_ablation_removes_its_part_and_still_learns_through_both_commands(cli, graph, setting, fewer):
    flags = ["--dataset", graph, *SMALL, "--epochs", 60]
    whole = cli.json("finetune", *flags)
    result = cli.json("finetune", *flags, "--set", setting)
    assert whole["params"] - result["params"] == fewer
    assert result["metrics"]["test"]["accuracy"] > 0.8 and result["smoothing"] != whole["smoothing"]
    assert cli.json("evaluate", result["run"])["metrics"] == result["metrics"]
    cli.json("pretrain", "--dataset", graph, *SMALL, "--set", setting, "--out", "codes")
    assert cli.json("finetune", "--from", "codes", "--epochs", 60)["smoothing"] == result["smoothing"]


def test_the_attention_stays_uneven_and_differs_by_node_where_the_papers_ends_even(cli, graph):
    def attention(cosine):
        run = experiments.finetune(
            dataset=graph,
            hidden=16,
            pretrain={"epochs": 5},
            epochs=150,
            monitor="none",
            lr=0.02,
            cosine_attention=cosine,
        )
        return run.trained.run.attention()

    live, flat = attention(True), attention(False)
    assert live.spreads["test"] > 0.3 and flat.spreads["test"] < 0.01
    assert np.std(live.points, 0)[0] > 0.01


@pytest.mark.parametrize("book", ["feature", "structure"])
def test_one_codebook_gives_each_node_the_same_code_twice(cli, graph, book):
    run = cli.json(
        "pretrain", "--dataset", graph, *SMALL, "--set", "codebooks=1", "--set", f"only_codebook={book}"
    )["run"]
    codes = experiments.embed(run, codes=True)
    assert codes["feature_code"].equals(codes["structure_code"]) and codes["feature_code"].nunique() > 1


def test_hard_quantisation_gives_one_code_with_the_soft_gradient():
    torch.manual_seed(0)
    hard, soft = SoftVQ(5, 4, 1, hard=True), SoftVQ(5, 4, 1)
    soft.load_state_dict(hard.state_dict())
    h = torch.randn(9, 4, requires_grad=True)
    assert_close(hard(h)[0], hard.codebook[(h @ hard.codebook.T).argmax(1)])
    assert_close(*(torch.autograd.grad(book(h)[0].sum(), h) for book in (hard, soft)))


@given(st.lists(st.integers(7, 90), min_size=2, max_size=5), st.integers(1, 5), st.integers(0, 99))
def test_a_split_by_class_has_that_many_labels_and_uses_each_labelled_row_once(sizes, count, seed):
    y = torch.tensor([-1, -1, *np.arange(len(sizes)).repeat(sizes)])
    dataset = Dataset(Task.of_classes(range(len(sizes))), Graph(y=y), {"random": {}})
    split = choose_split(dataset, f"{count}-per-class", seed)
    assert y[split["train"]].bincount().tolist() == [count] * len(sizes)
    assert y[split["valid"]].bincount().tolist() == [min(30, (size - count) // 2) for size in sizes]
    assert torch.cat(list(split.values())).sort().values.tolist() == list(range(2, len(y)))


def test_a_split_by_class_follows_the_seed_and_keeps_copies_together():
    dataset = load("citeseer-ood")
    first, second = (choose_split(dataset, "20-per-class", seed) for seed in (0, 1))
    train, valid, test = (set(dataset.graph.origin[rows].tolist()) for rows in first.values())
    assert len(train) == 20 * 6 and not (train & valid or train & test or valid & test)
    assert not torch.equal(first["train"], second["train"])


def test_a_split_by_class_works_on_tables_and_names_what_it_lacks(cli, graph):
    arrays = generated_arrays()
    rows = np.c_[np.arange(150), arrays["node_features"][:, 0], arrays["node_labels"]]
    np.savetxt("nodes.csv", rows, ["%d", "%f", "%d"], ",", header="id,size,kind", comments="")
    np.savetxt("edges.csv", arrays["edges"], "%d", ",")
    tables = ["finetune", "--nodes", "nodes.csv", "--edges", "edges.csv", "--model", "gcn", "--epochs", 1]
    result = cli.json(*tables, "--label", "kind", "--split", "5-Per-Class")
    assert [each["support"] for each in result["per_class"]["test"].values()] == [23] * 3
    assert "needs classes" in cli.error(*tables, "--label", "size", "--split", "5-per-class")
    assert "'0' has 50" in cli.error("finetune", "--dataset", graph, "--split", "49-per-class")
    assert "no labelled row in 'train'" in cli.error("finetune", "--dataset", graph, "--split", "0-per-class")


@pytest.mark.parametrize("setting", ["codebooks=1", "quantisation=hard"])
def test_codebooks_serve_only_the_quantiser_that_they_were_trained_in(cli, graph, setting):
    run = cli.json("pretrain", "--dataset", graph, *SMALL, "--codes", 8)["run"]
    assert "pretrain again" in cli.error("finetune", "--from", run, "--set", setting)


def test_a_comparison_with_few_labels_has_the_plain_paired_interval(cli, graph):
    flags = ["--models", "gcn,mlp", "--split", "5-per-class", "--epochs", 5]
    leader, other = sorted(
        cli.json("compare", "--dataset", graph, *flags)["models"], key=lambda each: not each["leader"]
    )
    assert other["interval"] == pytest.approx(
        ttest_rel(other["scores"], leader["scores"]).confidence_interval()
    )
