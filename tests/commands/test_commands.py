"""The commands, end to end."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import PROGRAM, SMALL, contents, generated_arrays, history
from safetensors.torch import load_file

from vecformer_cli import experiments, registry
from vecformer_cli.experiments.listing import describe


def settings_of(run):
    return json.loads((Path(run) / "run.json").read_text())["settings"]


def parameters_in(path):
    """Without the statistics and random features, which no optimiser sets."""
    fixed = re.compile(r"\.(standardise|centroids|phi\.directions)\b")
    return {name: value for name, value in load_file(path).items() if not fixed.search(name)}


def test_each_command_names_the_next_and_the_chain_learns_the_bundled_shift(cli):
    def next_command(outcome):
        assert outcome.code == 0, outcome.stderr
        return shlex.split(outcome.stderr.splitlines()[-1].removeprefix("Next: vecformer "))

    pretrained = cli("pretrain", "--dataset", "citeseer-ood", "--gpu", 0, "--epochs", 10, "--hidden", 32)
    assert torch.cuda.is_available() or "runs on the CPU" in pretrained.stderr
    finetuned = cli(*next_command(pretrained), "--epochs", 60)
    scores = cli.json(*next_command(finetuned))["metrics"]
    assert list(scores) == ["valid", "test", "ood", "ood-unseen"]
    assert scores["ood"]["accuracy"] > scores["ood-unseen"]["accuracy"] > 0.6
    assert scores["ood"]["majority_accuracy"] < 0.22


def test_a_bare_command_says_that_it_runs_the_bundled_example(cli):
    assert "bundled example, citeseer" in cli("finetune", *SMALL).stderr


@pytest.mark.parametrize("command", [["--help"], ["list"], ["finetune", "--help"], ["--version"]])
def test_help_and_list_import_no_heavy_library(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vecformer_cli", *command],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "numba", "scipy"}


def test_list_names_every_kind_and_all_of_them_import(cli):
    names = cli.json("list", "--check")
    assert {"gcn", "gat", "sage"} <= set(names["encoders"])
    assert {"vecformer", "gcn", "gat", "sage", "mlp"} <= set(names["models"])
    assert cli.json("list", "readouts") == {"readouts": names["readouts"]}


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("model", registry.models.names())
def test_every_model_learns_and_evaluates_to_the_same_scores(cli, graph, model, precision, device):
    gpu = ["--gpu", 0] if device.type == "cuda" else []
    flags = [
        "--model",
        model,
        "--precision",
        precision,
        *SMALL,
        "--epochs",
        80,
        "--dropout",
        0.1,
        "--lr",
        0.01,
    ]
    result = cli.json("finetune", "--dataset", graph, *flags, *gpu)
    assert result["metrics"]["test"]["accuracy"] > 0.7
    assert cli.json("evaluate", result["run"], *gpu) == result


@pytest.mark.parametrize("readout", ["linear", "token-attention", "graphtrans"])
@pytest.mark.parametrize("encoder", registry.encoders.names())
def test_any_encoder_goes_with_any_readout(cli, graph, encoder, readout):
    result = cli.json("finetune", "--dataset", graph, "--encoder", encoder, "--readout", readout, *SMALL)
    weights = parameters_in(Path(result["run"], "weights-finetune.safetensors"))
    assert result["params"] == sum(tensor.numel() for tensor in weights.values())


def test_pretrain_logs_each_loss_and_the_codes_in_use(cli, graph):
    result = cli.json("pretrain", "--dataset", graph, "--hidden", 16, "--codes", 8, "--epochs", 40)
    first, *_, last = history(result["run"])
    assert result["epochs"] == last["epoch"] == 40
    assert all(last[name] < first[name] for name in ("feature_loss", "structure_loss", "graph_loss"))
    assert 1 < last["feature_codes_used"] <= 8
    assert 1 < last["structure_codes_used"] <= 8


def test_two_commands_equal_one_and_leave_the_pretraining_as_it_is(cli, graph):
    cli.json("pretrain", "--dataset", graph, *SMALL, "--out", "first")
    before = contents("first")
    two = cli.json("finetune", "--from", "first", "--out", "two")
    one = cli.json("finetune", "--dataset", graph, *SMALL, "--out", "one")
    assert (two["metrics"], history("two")) == (one["metrics"], history("one"))
    assert contents("first") == before


def test_from_starts_at_the_pretrained_weights_and_may_change_the_rest(cli, graph):
    cli.json("finetune", "--dataset", graph, *SMALL, "--out", "first")
    cli.json(
        *("finetune", "--from", "first", "--out", "second", "--tokens", "2x5", "--seed", 1),
        *("--set", "trainable=readout.attention.*,readout.classifier.*"),
    )
    before, after = (
        parameters_in("first/weights-pretrain.safetensors"),
        parameters_in("second/weights-finetune.safetensors"),
    )
    kept = {name for name in before if torch.equal(before[name], after[name])}
    assert kept == {name for name in before if name.startswith(("encoder.", "readout.quantiser."))}
    assert not torch.equal(*(load_file(f"{run}/split.safetensors")["test"] for run in ("first", "second")))
    assert cli.json("evaluate", "second")["epochs"] == 5


def test_the_seed_decides_every_number(cli):
    runs = [
        cli.json("finetune", "--dataset", "citeseer-ood", *SMALL, "--seed", seed)["run"] for seed in (1, 1, 2)
    ]
    assert len(set(runs)) == 3
    assert history(runs[0]) == history(runs[1]) != history(runs[2])


def test_early_stopping_keeps_the_best_validation_epoch(cli, graph):
    result = cli.json("finetune", "--dataset", graph, "--model", "mlp", "--patience", 7, "--lr", 0.05)
    scores = [record["valid_accuracy"] for record in history(result["run"])]
    assert len(scores) == result["epochs"] == scores.index(max(scores)) + 1 + 7
    assert result["metrics"]["valid"]["accuracy"] == max(scores)
    assert (
        cli.json("finetune", "--dataset", graph, "--model", "mlp", "--patience", 0, "--epochs", 130)["epochs"]
        == 130
    )


def test_test_labels_change_nothing_that_is_learned(cli, graph):
    cli.json("finetune", "--dataset", graph, *SMALL, "--out", "true")
    arrays, test = generated_arrays(), load_file("true/split.safetensors")["test"].numpy()
    arrays["node_labels"][test] = 0
    np.savez("changed.npz", **arrays)
    cli.json("finetune", "--dataset", "changed.npz", *SMALL, "--out", "changed")
    assert history("changed") == history("true")


def test_flags_beat_the_config_which_beats_the_presets(cli):
    Path("settings.toml").write_text(
        'dataset = "citeseer-ood"\ntokens = "5x4"\nhidden = 8\ndropout = 0.1\nlr = 0.02\n'
        "[readout]\ndropout = 0.2\n[pretrain]\nepochs = 1\n"
    )
    run = cli.json(
        "finetune", "--config", "settings.toml", "--hidden", 4, "--epochs", 1, "--set", "scale=none"
    )["run"]
    used = settings_of(run)
    assert used["readout"]["codes"] == [64, 64]  # table 5
    assert (used["readout"]["tokens"], used["encoder"]["hidden"]) == ([5, 4], 4)
    assert (used["encoder"]["dropout"], used["readout"]["dropout"]) == (0.1, 0.2)
    assert used["finetune"]["lr"] == 0.02 != used["pretrain"]["lr"]
    assert used["features"]["scale"] == "none"


def test_the_papers_model_is_one_option_away(cli, graph):
    run = cli.json("finetune", "--dataset", graph, "--model", "vecformer-paper", *SMALL)["run"]
    assert settings_of(run)["readout"]["encoder_skip"] is False
    assert settings_of(run)["reconstruction"]["structure_weighting"] == "uniform"
    first = history(run)[0]
    assert first["loss"] == pytest.approx(
        first["feature_loss"] + first["structure_loss"] + first["graph_loss"]
    )


def test_a_flag_that_does_not_apply_is_named(cli, graph):
    outcome = cli("finetune", "--dataset", graph, "--model", "gcn", "--heads", 4, "--epochs", 1)
    assert outcome.code == 0
    assert "Ignoring heads" in outcome.stderr


def test_evaluate_scores_a_binary_task_and_prints_class_names_as_text(cli):
    arrays = generated_arrays(classes=2)
    arrays["node_labels"] = np.array(["[bold]yes[/x]", "no"])[arrays["node_labels"]]
    np.savez("binary.npz", **arrays)
    cli.json("finetune", "--dataset", "binary.npz", "--model", "gcn", "--epochs", 30, "--out", "run")
    result = cli.json("evaluate", "run")
    scores, classes = result["metrics"]["test"], list(result["per_class"]["test"].values())
    split = {
        part: arrays["node_labels"][rows.numpy()] for part, rows in load_file("run/split.safetensors").items()
    }
    majority = max(sorted(set(split["train"])), key=list(split["train"]).count)
    assert scores["majority_accuracy"] == pytest.approx((split["test"] == majority).mean())
    assert scores["macro_f1"] == pytest.approx(np.mean([each["f1"] for each in classes]))
    assert scores["accuracy"] == pytest.approx(sum(each["recall"] * each["support"] for each in classes) / 30)
    assert scores["roc_auc"] > 0.9
    assert "[bold]yes[/x]" in cli("evaluate", "run").stdout


def test_evaluate_matches_another_graphs_classes_by_name(cli, graph):
    cli.json("finetune", "--dataset", graph, "--model", "mlp", "--epochs", 40, "--out", "run")
    other = generated_arrays(nodes=300, seed=1)
    other["node_labels"][other["node_labels"] == 0] = -1
    np.savez("other.npz", **other)
    result = cli.json("evaluate", "run", "--dataset", "other.npz")
    assert result["metrics"]["test"]["accuracy"] > 0.75
    assert [each["support"] for each in result["per_class"]["test"].values()] == [0, 100, 100]


def test_evaluate_on_another_split_leaves_out_the_rows_that_the_run_has_seen(cli, graph):
    cli.json("finetune", "--dataset", graph, *SMALL, "--out", "run")
    np.savez("split.npz", train=np.arange(10), valid=np.arange(10, 50), test=np.arange(50, 150))
    classes = cli.json("evaluate", "run", "--split", "split.npz")["per_class"]["test"]
    assert (
        sum(each["support"] for each in classes.values())
        == (load_file("run/split.safetensors")["test"] >= 50).sum()
    )


def test_the_python_api_gives_what_the_command_gives(cli, graph):
    printed = cli.json("finetune", "--dataset", graph, "--model", "sage", "--epochs", 4)
    result = experiments.finetune(dataset=graph, model="sage", epochs=4)
    assert result.metrics == experiments.evaluate(result.run).metrics == printed["metrics"]


def test_progress_is_plain_lines_in_a_log(cli, graph):
    log = cli("finetune", "--dataset", graph, *SMALL).stderr
    assert "finetune 5/5  loss" in log
    assert "\x1b" not in log and "\r" not in log


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_is_live_in_a_terminal(cli, graph):
    screen, terminal = os.openpty()
    command = [*PROGRAM, "finetune", "--dataset", graph, *map(str, SMALL), "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        shown = b""
        while b"Next:" not in shown and b"Error" not in shown:
            shown += os.read(screen, 65536)
        assert json.load(process.stdout)["epochs"] == 5
    os.close(screen), os.close(terminal)
    assert b"\x1b[2K" in shown and b"5/5" in shown


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("finetune --dataset citeser", "Did you mean 'citeseer'"),
        ("finetune --dataset missing.npz", "does not exist"),
        ("finetune --dataset .", "Cannot open"),
        ("finetune --model vecfromer", "Did you mean 'vecformer'"),
        ("finetune --encoder sgae", "Did you mean 'sage'"),
        ("finetune --readout token", "Unknown readout"),
        ("finetune --objective supervized", "Did you mean 'supervised'"),
        ("finetune --model gcn --objective reconstruction", "needs codebooks"),
        ("finetune --set temprature=2", "Did you mean 'temperature'"),
        ("finetune --set encoder.hiden=2", "Did you mean 'encoder.hidden'"),
        ("finetune --set hidden", "KEY=VALUE"),
        ("finetune --set monitor=rmse", "does not apply"),
        ("finetune --set trainable=encodr.*", "matches none"),
        ("finetune --hidden 10 --heads 3", "multiple of heads"),
        ("finetune --hidden 10000000", "less than or equal to 16384"),
        ("finetune --tokens 8by8", "as 64x32"),
        ("finetune --tokens 0x8", "Invalid --tokens"),
        ("finetune --dropout 1", "less than 1"),
        ("finetune --lr nan", "finite"),
        ("finetune --epochs 0", "at least 1 epoch"),
        ("finetune --seed -1", "Invalid --seed"),
        ("finetune --precision fp8", "'fp32'"),
        ("finetune --gpu -1", "not a GPU"),
        ("finetune --split randon", "Did you mean 'random'"),
        ("finetune --config missing.toml", "missing.toml"),
        ("finetune --data-dir missing", "does not exist"),
        ("finetune --resume", "No unfinished"),
        ("finetune --resume --force", "only one"),
        ("finetune --from missing", "no run at"),
        ("pretrain --model gcn", "nothing to pretrain"),
        ("evaluate .", "not a run"),
        ("list encodres", "Did you mean 'encoders'"),
        ("finetnue", "Did you mean 'finetune'"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(cli, arguments, says):
    assert says in cli.error(*arguments.split())
    assert not list(Path().iterdir())


def test_a_gpu_past_the_last_is_refused(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert "0 to 1" in cli.error("finetune", "--gpu", 2)


@pytest.mark.parametrize("kind", ["models", "estimators", "encoders", "readouts"])
def test_list_tells_its_entries_apart(kind):
    sentences = [about for _, _, about in describe(registry.BY_KIND[kind])]
    assert len(set(sentences)) == len(sentences)
    assert all(about.endswith(".") and about != "Broken." for about in sentences)


def test_list_models_points_to_the_estimators(cli):
    assert "vecformer list estimators" in cli("list", "models").stderr
