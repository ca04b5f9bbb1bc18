import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PROGRAM, REPOSITORY, SMALL, assert_same_run, history, interrupted

from vecformer_cli import experiments


def test_an_installed_outside_plugin_is_listed_and_trains(cli, graph):
    shutil.copytree(REPOSITORY / "plugins/example", "example")
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", "site", "./example"], check=True
    )

    def vecformer(*arguments):
        command = [*PROGRAM, *map(str, arguments), "--json"]
        return json.loads(
            subprocess.check_output(
                command, env=os.environ | {"PYTHONPATH": f"site{os.pathsep}{os.environ['PYTHONPATH']}"}
            )
        )

    assert "diffusion" in vecformer("list")["encoders"]
    result = vecformer(
        "finetune", "--dataset", graph, "--model", "diffusion-vecformer", "--set", "step=0.5", "--epochs", 30
    )
    assert result["metrics"]["test"]["accuracy"] > 0.8
    assert "Unknown model 'diffusion-vecformer'" in cli.error("evaluate", result["run"])


def test_a_broken_plugin_is_reported_with_its_cause_and_stops_nothing_else(cli, graph, register):
    register(
        "faulty",
        encoders="bad = faulty_module:Encoder\nwrong = json:loads",
        openers="a-bad-one = faulty_module:Opener",
        commands="oops = faulty_module:command",
        metrics="gone = no_such_module:METRIC",
    )
    Path("site/faulty_module.py").write_text("import some_missing_library")
    message = cli.error("finetune", "--encoder", "bad")
    assert "faulty" in message and "some_missing_library" in message
    assert "json:loads" in cli.error("finetune", "--encoder", "wrong")
    assert "some_missing_library" in cli.error("oops", "--any", "thing")
    helped, listed, checked = cli("--help"), cli("list"), cli("list", "--check")
    assert helped.code == 0 and "Broken" in helped.stdout and "pretrain" in helped.stdout
    assert listed.code == 0 and "bad (faulty)" in listed.stdout and "no_such_module" in listed.stderr
    assert checked.code == 2 and checked.stderr.count("some_missing_library") == 3
    assert cli.json("finetune", "--dataset", graph, *SMALL)["epochs"] == 5


def test_a_plugin_cannot_take_a_name_silently(cli, graph, register):
    register("first", models="gcn = plugin_parts:FirstColumns\nrule = plugin_parts:FirstColumns")
    register("second", models="rule = plugin_parts:WarmedUp")
    assert "using vecformer's own" in cli("list").stderr
    assert cli.json("finetune", "--dataset", graph, "--model", "gcn", "--epochs", 1)["params"] > 0
    assert "each register" in cli.error("finetune", "--model", "rule")


def test_a_fixed_rule_needs_no_stage(cli, graph, parts):
    result = cli.json("finetune", "--dataset", graph, "--model", "rule")
    assert (result["params"], result["epochs"]) == (0, 0)
    assert result["metrics"]["test"]["accuracy"] > 0.8
    assert cli.json("evaluate", result["run"]) == result


def test_a_stage_that_used_labels_cannot_serve_another_split(cli, graph, parts):
    cli.json("pretrain", "--dataset", graph, "--model", "warmed-up", "--out", "run")
    assert "leak" in cli.error("finetune", "--from", "run", "--seed", 1)
    assert cli.json("finetune", "--from", "run")["epochs"] == 2


def test_an_objective_with_two_groups_on_random_batches_resumes_exactly(cli, parts):
    settings = {
        "dataset": "columns",
        "model": "mlp",
        "hidden": 8,
        "objective": "probe",
        "epochs": 20,
        "batch_size": 50,
    }
    experiments.finetune(out="unbroken", **settings)
    interrupted(("finetune", 3), out="broken", **settings)
    cli.json("finetune", "--resume", "--out", "broken")
    assert_same_run("broken", "unbroken")
    first, *_, last = history("broken")
    assert last["probe_loss"] < first["probe_loss"]


@pytest.mark.parametrize(
    ("kind", "metric", "low", "high"), [("regression", "rmse", 0, 0.4), ("multilabel", "roc_auc", 0.95, 1)]
)
def test_tasks_with_label_columns_and_gaps(cli, parts, kind, metric, low, high):
    Path("my.columns").touch()
    flags = ["--model", "mlp", "--dropout", 0, "--epochs", 30, "--batch-size", 16, "--set", f"kind={kind}"]
    scores = cli.json("finetune", "--dataset", "my.columns", *flags)["metrics"]["test"]
    assert low <= scores[metric] <= high
    assert scores["groups"] == 5


def test_a_plugin_adds_subcommands(cli, parts):
    assert cli("greet", "hello", "graph").stdout == "Hello, graph\n"
    assert "Greets." in cli("--help").stdout
