"""Every flag of every verb has an effect, is refused, or is skipped with the documented warning."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from conftest import history
from customers import TABLES, generated_customers, write

from vecformer_cli import registry
from vecformer_cli.commands.app import _as_command

NODES, EDGES = generated_customers(120)
NODES = NODES[["id", "spend", "plan", "churned"]].assign(
    shop=NODES.index % 4, other=NODES.index % 2, key=NODES["id"][::-1].array
)
EDGES = EDGES.assign(amount=1 + EDGES.index % 5, c=EDGES["a"][::-1].array)
TINY = ("--hidden", 4, "--codes", 4, "--tokens", 2, "--pretrain-epochs", 1, "--epochs", 4)
VALUES = {
    "--dataset": "citeseer",
    "--nodes": "other_nodes.csv",
    "--edges": "other_edges.csv",
    "--features": "x.npy",
    "--id": "key",
    "--label": "other",
    "--ignore": "spend",
    "--source": "c",
    "--target": "c",
    "--weight": "amount",
    "--encoding": "utf-16",
    "--set": "scale=rms",
    "--precision": "bf16",
    "--split": "3-fold",
    "--positive": "no",
    "--categorical": "shop",
    "--environment": "shop",
    "--task": "regression",
    "--directed": None,
    "--hidden": 6,
    "--layers": 1,
    "--heads": 2,
    "--dropout": 0.1,
    "--codes": 5,
    "--tokens": 3,
    "--grow": "depth",
    "--epochs": 3,
    "--pretrain-epochs": 2,
    "--patience": 1,
    "--lr": 1,
    "--batching": "partitions",
    "--batch-size": 16,
    "--objective": "mixup",
    "--seed": 1,
    "--split-seed": 1,
    "--config": "config.toml",
    "--model": "vecformer-gcn",
    "--encoder": "sage",
    "--readout": "linear",
    "--params": "9k",
}
# What these do is to where and how the work is done, and has tests of its own.
OF_THE_RUN = {"--out", "--resume", "--force", "--json", "--gpu", "--data-dir", "--tensorboard", "--from"}
OF_THE_VERB = {"compare": {"--models", "--seeds", "--trials"}, "tune": {"--trials"}, "embed": {"--codes"}}
STORED = {"pretrain": "run.json", "tune": "tuning.json", "compare": "vecformer-seed?/run.json"}


def flags_of(verb):
    parameters = _as_command(verb, registry.commands.load(verb)).params
    flags = {name for parameter in parameters for name in parameter.opts if name.startswith("--")}
    return sorted(flags - OF_THE_RUN - OF_THE_VERB.get(verb, set()))


@pytest.fixture
def files(cli):
    write(NODES, EDGES)
    write(NODES.assign(spend=NODES["spend"][::-1].array), EDGES[50:], "other_")
    np.save("x.npy", np.random.RandomState(0).normal(size=(120, 2)))
    Path("config.toml").write_text("norm = 'batch'")


def idle_flags(verb, outcome_with):
    plain = outcome_with()
    assert plain is not None
    words = {flag: [flag, *[VALUES[flag]] * (VALUES[flag] is not None)] for flag in flags_of(verb)}
    return [flag for flag in words if outcome_with(*words[flag]) == plain]


@pytest.mark.parametrize("verb", ["finetune", "pretrain", "tune", "compare"])
def test_no_flag_of_training_is_idle(cli, files, monkeypatch, verb):
    """finetune shows that each setting changes the work. The others must hand it the same settings."""
    monkeypatch.setattr("vecformer_cli.reports.pages.comparison_page", lambda *_: "")  # drawing is slow
    own = {"tune": ("--trials", 1), "compare": ("--models", "vecformer", "--seeds", 1)}.get(verb, ())

    def outcome_with(*flag):
        out = f"out{flag[0] if flag else ''}"
        tiny = TINY[:6] + TINY[8:] if verb == "pretrain" else TINY
        done = cli(verb, *TABLES, *tiny, *own, *flag, "--out", out, "--json")
        if done.code:
            assert done.code == 2
            return None
        if verb == "finetune":
            return history(out), json.loads(done.stdout)["metrics"]
        return json.loads(next(Path(out).glob(STORED[verb])).read_text())["settings"]

    assert idle_flags(verb, outcome_with) == []


@pytest.mark.parametrize("verb", ["evaluate", "predict", "embed"])
def test_no_flag_of_a_trained_run_is_idle(cli, files, verb):
    cli.json("finetune", *TABLES, *TINY, "--out", "run")

    def outcome_with(*flag):
        out = () if verb == "evaluate" else ("--out", "out.csv", "--force")
        done = cli(verb, "run", *TABLES[:4], *flag, *out, "--json")
        assert done.code in (0, 2)
        return None if done.code else Path("out.csv").read_text() if out else done.stdout

    assert idle_flags(verb, outcome_with) == []


def test_a_split_counts_however_it_is_given(cli, files):
    cli.json("finetune", *TABLES, *TINY, "--out", "run")
    by_flag = cli.json("evaluate", "run", "--split", "degree")
    assert "ood" in by_flag["metrics"] and cli.json("evaluate", "run", "--set", "split=degree") == by_flag
    assert "no effect" in cli.error("predict", "run", "--set", "split=degree")


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (("--label", "y"), "setting of tables"),
        (("--directed",), "setting of tables"),
        (("--batching", "whole", "--batch-size", 8), "no effect"),
        (("--set", "monitor=none", "--patience", 8), "no effect"),
    ],
)
def test_flags_that_cannot_apply_are_refused(cli, graph, flags, says):
    assert re.search(says, cli.error("finetune", "--dataset", graph, *flags))
