"""No score is shown without what it takes to read it: a baseline, its fold, its class and its epoch limit."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import generated_arrays
from safetensors.numpy import load_file

from vecformer_cli import experiments
from vecformer_cli.core import Task
from vecformer_cli.runs.notes import is_still_improving, notes_on
from vecformer_cli.runs.results import Entry
from vecformer_cli.studies.verdict import against_baseline, judge

TINY = ("--hidden", 8, "--epochs", 1)


@pytest.fixture
def fraud(cli):
    arrays = generated_arrays()
    arrays["node_labels"] = np.array(["fair", "fair", "fraud"])[arrays["node_labels"]]
    np.savez("fraud.npz", **arrays)
    return arrays["node_labels"]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("own", "rival", "constant", "says"),
    [
        (0.7, 0.6, 0.3, "a wins"),
        (0.4, 0.6, 0.3, "does not beat b ("),
        (0.2, 0.1, 0.3, "does not beat the majority class ("),
        (0.3, 0.3, 0.3, "does not beat the majority class ("),
        (0.7, 0.6, 0.85, "on test it loses to the majority class"),
    ],
)
def test_a_winner_holds_up_on_every_split_and_against_the_baseline(own, rival, constant, says, sign):
    def entry(name, scores, ood):
        scores = [sign * score for score in scores]
        return Entry(name, None, valid_scores=scores, scores=scores, held_out={"ood": sign * ood})

    models = [entry("a", [0.8, 0.81, 0.82], own), entry("b", [0.7, 0.72, 0.715], rival)]
    baseline = entry("majority class", [constant] * 3, constant)
    verdict = judge(models, higher_is_better=sign > 0, overlap=1 / 3, baselines=[baseline])
    assert says in verdict and ("no clear winner" in verdict) == (says != "a wins")
    assert "on ood" in verdict or "loses" in says


def test_it_is_said_where_no_model_beats_the_baseline():
    errors = {"a": {"test": 1, "ood": 9}, "b": {"test": 3, "ood": 4}}
    assert against_baseline(
        errors, "training mean", {"test": 2, "ood": 4}, "rmse", higher_is_better=False
    ) == (
        "On test, b does not beat the training mean, whose rmse is 2.0000. "
        "On ood, no model beats the training mean, whose rmse is 4.0000."
    )


def test_a_comparison_shows_its_baseline_folds_class_and_limit_everywhere(cli, fraud):
    flags = ("--dataset", "fraud.npz", "--models", "mlp", "--split", "5-fold", "--seeds", 2)
    printed = " ".join(cli("compare", *flags, *TINY, "--out", "out").stdout.split())
    result = json.loads(Path("out/results.json").read_text())
    shares = [
        (fraud[load_file(f"out/mlp-seed{seed}/split.safetensors")["test"]] == "fair").mean()
        for seed in (0, 1)
    ]
    assert [model["name"] for model in result["models"]] == ["mlp"]
    assert result["baselines"][0]["scores"] == pytest.approx(shares)
    assert (result["positive"], result["folds"]) == ("fraud", 5)
    files = [Path("out", name).read_text("utf-8") for name in ("results.md", "results.tex", "report.html")]
    for text in (printed, *files):
        for words in (
            f"{np.mean(shares):.4f}",
            "majority class",
            "over 2 of 5 folds",
            "fraud",
            "more --epochs",
        ):
            assert words in text.replace("fraud.npz", "")
    last = list(csv.DictReader(Path("out/results.csv").read_text("utf-8").splitlines()))[-1]
    assert (last["name"], last["positive"], last["is_rule"]) == ("majority class", "fraud", "True")
    assert float(last["mean"]) == pytest.approx(np.mean(shares))


def test_a_run_names_its_fold_and_class_and_asks_for_more_epochs(cli, fraud):
    flags = ("--dataset", "fraud.npz", "--model", "mlp", "--split", "5-fold", "--seed", 6)
    result = cli.json("finetune", *flags, *TINY, "--out", "runs/one")
    assert [result[key] for key in ("fold", "folds", "positive", "still_improving")] == [2, 5, "fraud", True]
    assert result["rows"] == {"valid": 24, "test": 30}
    assert result["baselines"]["majority class"]["test"]["roc_auc"] == 0.5
    assert cli.json("evaluate", "runs/one", "--dataset", "fraud.npz")["fold"] == 2
    assert cli.json("evaluate", "runs/one", "--split", "random")["fold"] is None
    page = experiments.report("runs/one").read_text("utf-8").replace("&#39;", "'")
    for text in (" ".join(cli("evaluate", "runs/one").stdout.split()), page):
        assert all(words in text for words in ("fold 2 of 5", "positive class is 'fraud'", "more --epochs"))
    assert "fold 2 of 5" in experiments.report("runs").read_text("utf-8")
    assert not cli.json("finetune", *flags, *TINY, "--set", "monitor=none")["still_improving"]


def test_a_quantity_is_set_against_its_training_mean_in_any_unit(cli):
    random = np.random.RandomState(0)
    dose = 1e-6 * (5 + random.normal(size=100))
    nodes = pd.DataFrame({"id": range(100), "noise": random.normal(size=100), "dose": dose})
    edges = pd.DataFrame({"source": range(99), "target": range(1, 100)})
    result = experiments.finetune(nodes=nodes, edges=edges, label="dose", model="mlp", hidden=4, epochs=2)
    split = load_file(result.run / "split.safetensors")
    error = np.sqrt(np.mean((dose[split["test"]] - dose[split["train"]].mean()) ** 2))
    assert result.baselines["training mean"]["test"]["rmse"] == pytest.approx(error, rel=1e-4)
    assert f"{error:.3g}" in cli("evaluate", result.run).stdout


@pytest.mark.parametrize(
    ("best", "epochs", "limit", "expected"),
    [
        (500, 500, 500, True),
        (460, 500, 500, True),
        (420, 500, 500, False),
        (80, 85, 90, False),
        (0, 0, 0, False),
    ],
)
def test_only_the_limit_cuts_a_run_short(best, epochs, limit, expected):
    assert is_still_improving(best, epochs, limit) == expected


@pytest.mark.parametrize(
    ("seeds", "is_whole"), [(range(5), True), (range(5, 15), True), (range(7), False), (range(3, 8), False)]
)
def test_seeds_that_test_some_rows_more_often_are_noted(seeds, is_whole):
    assert (notes_on(Task.of_classes("abc"), 5, seeds, "", 100) == []) == is_whole


def test_a_tuning_names_its_fold_and_class_and_asks_for_more_epochs(cli, fraud):
    flags = ("--dataset", "fraud.npz", "--model", "mlp", "--split", "5-fold", "--trials", 1, "--epochs", 1)
    result = cli.json("tune", *flags, "--out", "out")
    assert result["positive"] == "fraud"
    for text in (" ".join(result["notes"]), " ".join(cli("tune", "--resume", "--out", "out").stdout.split())):
        assert all(words in text for words in ("fold 1 of 5", "'fraud'", "more --epochs"))
