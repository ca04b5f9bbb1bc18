"""The pages of runs, comparisons and folders of runs, and the paper's figures in them."""

import csv
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import SMALL, generated_arrays, interrupted
from markdown_it import MarkdownIt
from sklearn.neighbors import KNeighborsClassifier
from torch import nn
from torch.testing import assert_close

from vecformer_cli import experiments
from vecformer_cli.models import base
from vecformer_cli.models.quantiser import Quantiser
from vecformer_cli.models.readouts.graphtrans import GraphTransOptions, TransformerLayer
from vecformer_cli.models.readouts.token_attention import TokenAttention
from vecformer_cli.reports.sweeps import find_series
from vecformer_cli.runs.attention import spread
from vecformer_cli.runs.folder import Run

QUICK = ("--epochs", 4, "--seeds", 2)
TINY = {"hidden": 8, "epochs": 2, "pretrain.epochs": 2}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_can_be_made_again_after_a_move(cli, graph):
    result = cli.json(
        "compare",
        "--dataset",
        graph,
        "--models",
        "gcn,graphtrans-gcn",
        "--params",
        "20k",
        *QUICK,
        "--out",
        "out",
    )
    written = Path("out/report.html").read_text(encoding="utf-8")
    page = Page(written)
    assert page.tags.count("svg") == 5 and all(link.startswith("#") for link in page.links)
    assert all(
        words in page.text
        for words in (result["verdict"], "mean average distance", "training loss", "parameters")
    )
    shutil.move("out", "moved"), graph.unlink()
    assert (
        Path(cli.json("report", "moved", "--out", "page.html")["report"]).read_text(encoding="utf-8")
        == written
    )
    assert "--force" in cli.error("report", "moved", "--out", "page.html")


@pytest.mark.parametrize("verb", ["pretrain", "finetune"])
def test_a_run_has_a_page(cli, verb):
    arrays = generated_arrays()
    arrays["node_labels"] = np.array(["<script>x</script>", "b", "c"])[arrays["node_labels"]]
    np.savez("graph.npz", **arrays)
    run = cli.json(verb, "--dataset", "graph.npz", *SMALL)["run"]
    page = Page(Path(cli.json("report", run)["report"]).read_text(encoding="utf-8"))
    assert "pretrain: 3 epochs" in page.text
    assert "codes in use" in page.text and "script" not in page.tags
    assert verb == "pretrain" or "<script>x</script>" in page.text


def test_users_text_stays_text_in_every_file(cli, graph, register):
    name, dataset = "@sum(1)|<img>$x_1$&\\input{a}%", "<b>*x*_[a](b).npz"
    register("odd", models=f"{name} = vecformer_cli.models.presets:MLP")
    shutil.copy(graph, dataset)
    outcome = cli("compare", "--dataset", dataset, "--models", f"{name},gcn", *QUICK, "--out", "out")
    assert outcome.code == 0 and dataset in outcome.stdout
    files = {file.name: file.read_text(encoding="utf-8") for file in Path("out").glob("re*")}
    assert next(csv.DictReader(files["results.csv"].splitlines()))["name"] == f"'{name}"
    assert (
        r"@sum(1)\textbar{}\textless{}img\textgreater{}\$x\_1\$\&\textbackslash{}input\{a\}\% &"
        in files["results.tex"]
    )
    for text in (files["report.html"], MarkdownIt().enable("table").render(files["results.md"])):
        page = Page(text)
        assert name in page.text and dataset in page.text
        assert not {"img", "b", "em", "a"} & set(page.tags)


def page_of(cli, folder):
    return Page(Path(cli.json("report", folder)["report"]).read_text(encoding="utf-8"))


def test_the_token_weights_are_those_that_the_output_is_made_from():
    torch.manual_seed(0)
    quantiser, attention, g = (
        Quantiser(6, (5, 4), 1, False),
        TokenAttention(6, (5, 4), (3, 2)),
        9 * torch.randn(7, 6),
    )
    f, s = attention.w_f.T @ quantiser.feature.codebook, attention.w_s.T @ quantiser.structure.codebook
    tokens = quantiser.fusion(f[:, None], s[None]).flatten(0, 1)
    assert_close(attention.weights(g, quantiser) @ attention.value(tokens) + g, attention(g, quantiser))


def test_the_node_weights_are_torchs():
    torch.manual_seed(0)
    layer, theirs, h = (
        TransformerLayer(8, GraphTransOptions(heads=2)),
        nn.MultiheadAttention(8, 2),
        torch.randn(9, 8),
    )
    maps = layer.query, layer.key, layer.value
    theirs.in_proj_weight.data = torch.cat([each.weight for each in maps])
    theirs.in_proj_bias.data = torch.cat([each.bias for each in maps])
    rows, visible = torch.tensor([4, 1]), torch.rand(2, 9) < 0.7
    expected = theirs(h[rows], h, h, attn_mask=~visible, average_attn_weights=False)[1]
    assert_close(layer.weights(h, rows, visible), expected.transpose(0, 1))


def test_the_spread_does_not_depend_on_the_number_of_keys():
    assert spread(torch.full((3, 1, 8), 1 / 8)) == 0
    for keys in (4, 400):
        assert spread(torch.tensor([0, 2 / keys]).repeat(3, 1, keys // 2)) == pytest.approx(1)


@pytest.mark.parametrize("batching", ["whole", "sampled"])
def test_a_runs_attention_is_kept_with_its_nodes_classes_and_drawn(cli, batching):
    np.savez("graph.npz", **generated_arrays(400))
    run = cli.json(
        "finetune",
        "--dataset",
        "graph.npz",
        *SMALL,
        "--epochs",
        40,
        "--batching",
        batching,
    )["run"]
    attention = Run.open(Path(run)).attention()
    assert (attention.keys, attention.split, len(attention.classes)) == (12, "test", 80)
    nearest = KNeighborsClassifier(3).fit(attention.points[:40], attention.classes[:40])
    assert nearest.score(attention.points[40:], attention.classes[40:]) > 0.6
    assert "t-SNE of the attention weights of 80 test nodes" in page_of(cli, run).text


def test_a_comparison_under_a_shift_shows_token_beside_node_attention(cli):
    np.savez("graph.npz", **generated_arrays(400))
    models = "vecformer,graphtrans-gcn,gcn"
    cli.json(
        "compare", "--dataset", "graph.npz", "--split", "pagerank", "--models", models, *QUICK, "--out", "out"
    )
    text = page_of(cli, "out").text
    assert "The spread of attention" in text and len(re.findall(r"t-SNE of .* ood nodes", text)) == 2
    assert Run.open(Path("out/graphtrans-gcn-seed0")).attention().keys == 400


def test_few_or_equal_weights_are_kept_but_not_drawn(cli, graph, monkeypatch):
    for sizes in ({"tokens": 1}, {"codes": 1}):
        assert "t-SNE" not in page_of(cli, experiments.finetune(dataset=graph, **sizes, **TINY).run).text
    decayed = experiments.finetune(
        dataset=graph, weight_decay=1, monitor="none", **TINY | {"epochs": 150}
    ).run
    assert "attends to all keys alike" in page_of(cli, decayed).text
    monkeypatch.setattr(base, "MOST_ATTENTION_WEIGHTS", 50)
    run = experiments.finetune(dataset=graph, tokens=4, **TINY).run
    assert len(Run.open(run).attention().classes) == 3 and "t-SNE" not in page_of(cli, run).text


def test_a_folder_of_runs_is_plotted_against_what_varies(cli, graph):
    for size in (2, 16, 4):
        for seed in (0, 1):
            experiments.pretrain(dataset=graph, codes=size, seed=seed, **TINY)
        for dropout in (0.1, 0.2):
            experiments.finetune(dataset=graph, tokens=size, dropout=dropout, **TINY)
    interrupted(("finetune", 1), dataset=graph, **TINY)
    text = page_of(cli, "runs").text
    assert re.findall(r"Against (\w+)", text) == ["codes", "dropout", "tokens"]
    assert re.search(r"2x2\s+4x4\s+16x16", text) and "12 finished runs" in text and "is unfinished" in text
    traces = [Run.open(file.parent).trace() for file in sorted(Path("runs").glob("*/result.json"))]
    (codes,), tokens = find_series(traces, "codes"), find_series(traces, "tokens")
    assert {value: len(runs) for value, runs in codes.runs.items()} == {(2, 2): 2, (4, 4): 2, (16, 16): 2}
    assert [each.label for each in tokens] == [
        f"vecformer on graph.npz, dropout {rate}" for rate in (0.1, 0.2)
    ]
    assert json.loads((tokens[1].runs[4, 4][0].result.run / "run.json").read_text())["settings"]["readout"][
        "tokens"
    ] == [4, 4]


def test_runs_on_other_data_at_one_path_are_no_series(cli):
    for seed in (1, 2):
        np.savez("graph.npz", **generated_arrays(seed=seed))
        experiments.finetune(dataset="graph.npz", model="gcn", hidden=4 * seed, epochs=1)
    assert "Against" not in page_of(cli, "runs").text


@pytest.mark.parametrize("growth", [{}, {"grow": "depth", "hidden": 16}])
def test_runs_at_several_budgets_are_plotted_against_the_budget(cli, graph, growth):
    for budget in ("20k", "30k"):
        experiments.finetune(dataset=graph, model="gcn", params=budget, epochs=1, **growth)
    assert re.findall(r"Against (\w+)", page_of(cli, "runs").text) == ["params"]


def test_a_folders_page_replaces_only_its_own(cli, graph):
    experiments.finetune(dataset=graph, out="mine/first", **TINY)
    assert page_of(cli, "mine").text == page_of(cli, "mine").text
    Path("mine/report.html").write_text("my thesis")
    assert "--force" in cli.error("report", "mine") and Path("mine/report.html").read_text() == "my thesis"
