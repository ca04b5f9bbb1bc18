"""tune, and compare --trials."""

import json
import tomllib
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from conftest import generated_arrays, settings_with

from vecformer_cli import experiments
from vecformer_cli.studies.search_space import search_space

SHORT = {"model": "gcn", "hidden": 8, "epochs": 12}
FLAGS = [word for name, value in SHORT.items() for word in (f"--{name}", value)]


def test_the_papers_grid_is_inside_the_space():
    grid = {
        "lr": (0.001, 0.005, 0.01),
        "hidden": (64, 128, 256),
        "weight_decay": (1e-3, 5e-4, 1e-4),
        "dropout": (0.1, 0.3, 0.5, 0.7),
    }
    space = search_space(settings_with())
    for name, values in grid.items():
        assert all(space[name]._contains(space[name].to_internal_repr(value)) for value in values)
    assert set(search_space(settings_with(model="gcn", lr=0.1, params="9k"))) == {
        "weight_decay",
        "dropout",
        "layers",
    }


def test_the_file_that_it_writes_gives_the_best_trial_again(cli, graph):
    tuning = cli.json("tune", "--dataset", graph, *FLAGS, "--trials", 14, "--out", "best.toml")
    trials = tuning["trials"]
    assert trials[0]["settings"] == {} and {trial["state"] for trial in trials} == {"complete", "pruned"}
    assert tuning["valid"] == max(trial["valid"] for trial in trials) > trials[0]["valid"]
    assert tomllib.loads(Path("best.toml").read_text()).items() >= (SHORT | tuning["best"]).items()
    assert cli.json("finetune", "--config", "best.toml")["metrics"]["valid"]["accuracy"] == tuning["valid"]
    assert "--force" in cli.error("tune", "--dataset", graph, "--out", "best.toml")


def test_test_labels_change_no_trial(cli):
    arrays = generated_arrays()
    np.savez("split.npz", train=np.arange(60), valid=np.arange(60, 100), test=np.arange(100, 150))
    outcomes = []
    for shift in (0, 1):
        arrays["node_labels"][100:] = (arrays["node_labels"][100:] + shift) % 3
        np.savez("graph.npz", **arrays)
        outcomes.append(experiments.tune(dataset="graph.npz", split="split.npz", trials=3, **SHORT).trials)
    assert outcomes[0] == outcomes[1]


def test_a_broken_search_resumes_to_the_same_trials(cli, graph):
    whole, starts = experiments.tune(dataset=graph, trials=8, **SHORT), []

    def interrupt(record, _):
        starts.extend([1] * (record["epoch"] == 1))
        if len(starts) == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        experiments.tune(dataset=graph, trials=8, on_epoch=interrupt, **SHORT)
    assert "own settings" in cli.error("tune", "--resume", "--hidden", 4)
    resumed = cli.json("tune", "--resume")
    assert resumed["trials"] == whole.trials
    assert cli.json("tune", "--resume", "--out", resumed["out"], "--trials", 9)["trials"][:8] == whole.trials


def test_compare_gives_every_run_the_same_number_of_trials(cli, graph):
    arguments = (
        "--models",
        "gcn,mlp",
        "--params",
        "3k",
        "--seeds",
        2,
        "--epochs",
        6,
        "--trials",
        3,
        "--out",
        "study",
    )
    result = cli.json("compare", "--dataset", graph, *arguments)
    assert "3 trials" in result["method"]
    for entry, seed in product(result["models"], (0, 1)):
        run = f"study/{entry['name']}-3k-seed{seed}"
        tuning = cli.json("tune", "--resume", "--out", f"{run}-tuning")
        assert len(tuning["trials"]) == 3 and tuning["valid"] == entry["valid_scores"][seed]
        assert json.loads(Path(run, "result.json").read_text())["params"] == pytest.approx(3000, rel=0.03)
    assert cli.json("compare", "--resume", "--out", "study") == result
    assert "cannot change" in cli.error("compare", "--resume", "--out", "study", "--trials", 4)
    assert "own settings" in cli.error("compare", "--resume", "--out", "study", "--epochs", 7)
