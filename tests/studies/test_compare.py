"""Parameter budgets, the comparison, its verdict and its files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import NODES_ONLY, SMALL, contents, generated_arrays, history, settings_with
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy import stats

from vecformer_cli import experiments, registry
from vecformer_cli.core import Task, Widths
from vecformer_cli.estimators.architecture import build_model
from vecformer_cli.estimators.sizing import size_to_budget
from vecformer_cli.models.base import count_parameters
from vecformer_cli.models.budget import Shape, nearest_shape
from vecformer_cli.runs.results import Entry
from vecformer_cli.settings.budget import parse_budget, spell_budget
from vecformer_cli.studies.verdict import judge, paired_interval

QUICK = ("--epochs", 4, "--seeds", 2)


@pytest.mark.parametrize(
    ("text", "value"),
    [("500k", 500_000), ("1.3M", 1_300_000), ("500000", 500_000), ("5e5", 500_000), (" .5 m", 500_000)],
)
def test_budgets_as_people_write_them(text, value):
    assert parse_budget(text) == value


@given(st.integers(1, 200_000_000))
def test_a_spelt_budget_reads_back(budget):
    assert parse_budget(spell_budget(budget)) == budget


@given(st.integers(1, 10**6), st.integers(1, 8), st.integers(0, 5000))
def test_the_search_finds_the_nearest_valid_width(budget, heads, features):
    def count(shape):
        return None if shape.width % heads else features * shape.width + shape.depth * shape.width**2

    nearest = min(abs(count(Shape(width, 2)) - budget) for width in range(heads, 1000, heads))
    assert abs(count(nearest_shape(count, Shape(128, 2), budget, "width")) - budget) == nearest


@pytest.mark.parametrize("grow", ["width", "both"])
@pytest.mark.parametrize(
    ("dataset", "features", "level"), [("citeseer", 3703, "node"), ("nci1", 37, "graph")]
)
@pytest.mark.parametrize("model", registry.models.names())
def test_every_model_meets_500k(model, dataset, features, level, grow):
    settings = settings_with(dataset=dataset, model=model, params="500k", grow=grow)
    if model in NODES_ONLY and level == "graph":
        pytest.skip("it cannot do this task")
    task = Task.of_classes("ab", level)
    settings = size_to_budget(settings, Widths(features), task)
    assert count_parameters(build_model(settings, Widths(features), task)) == pytest.approx(500_000, rel=0.03)


@pytest.mark.parametrize("budget", ["50k", "100k", "200k", "800k", "1.3m"])
@pytest.mark.parametrize("model", ["transformer", "graphtrans-gcn", "graphtrans-gin"])
def test_attention_heads_do_not_make_a_model_miss_its_budget(cli, collection, model, budget):
    result = cli.json(
        "finetune", "--dataset", collection, "--model", model, "--params", budget, "--epochs", 1
    )
    assert result["params"] == pytest.approx(parse_budget(budget), rel=0.03)
    assert cli.json("evaluate", result["run"]) == result


def test_finetune_grows_the_depth_alone_and_the_run_opens_again(cli, graph):
    flags = ["--model", "gcn", "--hidden", 10, "--params", "3k", "--grow", "depth", "--epochs", 1]
    result = cli.json("finetune", "--dataset", graph, *flags)
    encoder = json.loads(Path(result["run"], "run.json").read_text())["settings"]["encoder"]
    assert (encoder["hidden"], encoder["layers"], result["params"]) == (10, 12, 13 * 10 + 12 * 230 + 33)
    assert cli.json("evaluate", result["run"]) == result


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("finetune --model mlp --params 1k", "The nearest it can is 3,724"),
        ("finetune --params 500k --hidden 64", "sets 'hidden' itself"),
        ("finetune --params lots", "as 500k"),
        ("finetune --params 9000m", "up to 200m"),
        ("finetune --params 500k --grow up", "'width'"),
        ("compare --params 500,000", "Commas separate budgets"),
        ("compare --params 1k", "No model could be compared"),
        ("compare --params 500k --hidden 64", "sets 'hidden' itself"),
        ("compare --models gcn,sgae", "Did you mean 'sage'"),
        ("compare --models ,", "is empty"),
        ("compare --seeds 0", "--seeds"),
        ("compare --set temprature=1", "Did you mean 'temperature'"),
        ("compare --set encoder=gcn", "--models"),
        ("compare --split missing.npz", "is no file"),
        ("compare --resume", "No unfinished"),
        ("report .", "not a run"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(cli, arguments, says):
    assert says in cli.error(*arguments.split())
    assert not list(Path().iterdir())


def test_without_overlap_the_interval_is_the_paired_t():
    a, b = [0.81, 0.79, 0.84, 0.8], [0.78, 0.8, 0.8, 0.77]
    assert paired_interval(np.subtract(a, b).tolist(), 0) == pytest.approx(
        stats.ttest_rel(a, b).confidence_interval()
    )


def test_overlap_widens_the_interval_as_nadeau_and_bengio_say():
    # Mean 2, variance 1, t = 4.3027 at 2 degrees of freedom, and 20 test rows to 60 training rows.
    half = 4.3027 * (1 / 3 + 20 / 60) ** 0.5
    assert paired_interval([1, 2, 3], 20 / 60) == pytest.approx((2 - half, 2 + half), abs=1e-3)


@pytest.mark.parametrize(
    ("rival_scores", "says"),
    [
        ([0.70, 0.72, 0.715], "At 500k parameters a wins"),
        ([0.70, 0.82, 0.75], "no clear winner: a leads on validation, but on test it cannot be told from b"),
        ([0.90, 0.92, 0.915], "no clear winner: a leads on validation, but on test it loses to b"),
        ([0.79, 0.80, 0.81], "no clear winner"),  # equal differences say nothing of their spread
        ([0.1], "one seed gives no interval"),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_verdict(rival_scores, says, sign):
    fields = {"a": (0.9, [0.8, 0.81, 0.82][: len(rival_scores)]), "b": (0.5, rival_scores)}
    entries = [
        Entry(name, 500_000, valid_scores=[sign * valid], scores=[sign * score for score in scores])
        for name, (valid, scores) in fields.items()
    ]
    assert says in judge(entries, higher_is_better=sign > 0, overlap=1 / 3)
    assert [entry.leader for entry in entries] == [True, False]


def test_the_bare_command_compares_six_models_on_the_bundled_example(cli):
    outcome = cli("compare", "--params", "500k", "--epochs", 1, "--pretrain-epochs", 1, "--seeds", 1)
    assert outcome.code == 0
    assert outcome.stderr.index("Estimated time") < outcome.stderr.index("seed0")
    assert "vecformer compare --dataset nci1 --params 500k" in outcome.stderr
    (folder,) = Path("runs").iterdir()
    models = json.loads((folder / "results.json").read_text())["models"]
    assert [model["name"] for model in models] == ["mlp", "gcn", "gat", "sage", "graphtrans-gcn", "vecformer"]
    for model in models:
        assert model["params"] == pytest.approx(500_000, rel=0.03)
        assert model["input_params"] == (3703 + 44 * (model["name"] == "vecformer")) * int(
            model["shape"].split("×")[0]
        )
        assert f"{model['input_params'] / model['params']:.0%}" in outcome.stdout
    assert "no clear winner" in outcome.stdout
    assert "further inputs of vecformer" in outcome.stdout + outcome.stderr


def test_a_graph_task_gets_the_studys_models(cli, collection):
    result = cli.json("compare", "--dataset", collection, *SMALL, "--epochs", 1, "--seeds", 1)
    names = ["transformer", "gcn", "gcn-virtual", "graphtrans-gcn", "graphtrans-gin", "vecformer"]
    assert [(model["name"], model["error"]) for model in result["models"]] == [(name, None) for name in names]


def test_models_share_splits_and_encoding_and_each_run_equals_finetune(cli, graph):
    result = cli.json(
        "compare", "--dataset", graph, "--models", "gcn,mlp", "--params", "2k,8k", *QUICK, "--out", "out"
    )
    assert [(model["name"], model["budget"]) for model in result["models"]] == [
        ("gcn", 2000),
        ("mlp", 2000),
        ("gcn", 8000),
        ("mlp", 8000),
    ]
    splits = [
        [load_file(f"out/{run}/split.safetensors")["test"] for run in model["runs"]]
        for model in result["models"]
    ]
    assert all(torch.equal(each[seed], splits[0][seed]) for each in splits for seed in (0, 1))
    assert not torch.equal(*splits[0])
    alone = cli.json(
        "finetune", "--dataset", graph, "--model", "mlp", "--params", "8k", "--epochs", 4, "--seed", 1
    )
    last = result["models"][-1]
    assert history(alone["run"]) == history(f"out/{last['runs'][1]}")
    assert (last["scores"][1], last["params"]) == (alone["metrics"]["test"]["accuracy"], alone["params"])
    assert (last["mean"], last["std"]) == pytest.approx(
        (np.mean(last["scores"]), np.std(last["scores"], ddof=1))
    )
    leader, other = sorted(result["models"][2:], key=lambda model: not model["leader"])
    differences = np.subtract(other["scores"], leader["scores"]).tolist()
    assert leader["valid"] >= other["valid"]
    assert other["interval"] == pytest.approx(paired_interval(differences, 30 / 90))
    assert other["interval"] is not None
    assert result["verdict"].count("parameters") == 2


def test_one_fixed_split_is_said_to_cover_training_noise_only(cli, graph):
    np.savez("split.npz", train=np.arange(90), valid=np.arange(90, 120), test=np.arange(120, 150))
    result = cli.json("compare", "--dataset", graph, "--split", "split.npz", "--models", "gcn,mlp", *QUICK)
    assert "training noise only" in result["method"]


def test_a_tuned_preset_is_used_only_if_every_model_has_one(cli):
    def input_dropout(models):
        flags = ["--epochs", 1, "--seeds", 1, "--hidden", 4]
        result = cli.json("compare", "--dataset", "citeseer-ood", "--models", models, *flags)
        assert list(result["models"][0]["held_out"]) == ["ood", "ood-unseen"]
        return json.loads(Path(result["out"], "gat-seed0/run.json").read_text())["settings"]["encoder"][
            "input_dropout"
        ]

    assert (input_dropout("gat"), input_dropout("gat,gcn")) == (0.3, 0)


def test_it_resumes_from_its_finished_runs_and_may_grow(cli, graph):
    def interrupt(record, _):
        if Path("broken/mlp-seed1").exists() and record["epoch"] == 2:
            raise KeyboardInterrupt

    settings = {"dataset": graph, "models": "gcn,mlp", "epochs": 4, "seeds": 2}
    with pytest.raises(KeyboardInterrupt):
        experiments.compare(**settings, out="broken", on_epoch=interrupt)
    assert "vecformer compare --resume --out broken" in cli.error("report", "broken")
    assert "--resume" in cli.error("compare", "--out", "broken")
    assert "finetune.lr" in cli.error(
        "compare", "--out", "broken", "--resume", "--lr", 0.1, "--models", "sage"
    )
    finished = contents("broken/gcn-seed1")
    assert "1 runs to train" in cli("compare", "--resume", "--out", "broken").stderr
    assert contents("broken/gcn-seed1") == finished
    grown = cli.json("compare", "--resume", "--out", "broken", "--seeds", 3)
    unbroken = experiments.compare(**settings | {"seeds": 3})
    assert [model["scores"] for model in grown["models"]] == [model.scores for model in unbroken.models]
    assert all(model["memory_mb"] is not None for model in grown["models"])
    forced = cli.json(
        "compare", "--dataset", graph, "--models", "gcn", "--epochs", 2, "--out", "broken", "--force"
    )
    assert len(history(f"broken/{forced['models'][0]['runs'][0]}")) == 2


def test_force_leaves_no_old_run_for_a_later_resume(cli, graph):
    cli.json("compare", "--dataset", graph, "--models", "gcn,mlp", "--hidden", 4, *QUICK, "--out", "out")
    cli.json(
        "compare",
        "--dataset",
        graph,
        "--models",
        "gcn",
        "--epochs",
        1,
        "--seeds",
        1,
        "--out",
        "out",
        "--force",
    )
    models = cli.json("compare", "--resume", "--out", "out", "--models", "mlp", "--seeds", 2)["models"]
    assert [model["name"] for model in models] == ["gcn", "mlp"]
    for model in models:
        assert {cli.json("evaluate", f"out/{run}")["params"] for run in model["runs"]} == {model["params"]}


def test_force_keeps_the_users_own_runs_in_the_folder(cli, graph):
    command = ["compare", "--dataset", graph, "--models", "gcn", *QUICK, "--out", "out"]
    cli.json(*command)
    mine = ["out/mine-seed0", "out/gcn-seed0-kept"]
    before = [contents(shutil.copytree("out/gcn-seed0", folder)) for folder in mine]
    cli.json(*command, "--force")
    assert [contents(folder) for folder in mine] == before


def test_a_refused_command_loses_nothing_and_moved_data_is_found(cli, graph):
    scores = cli.json("compare", "--dataset", graph, "--models", "gcn", *QUICK, "--out", "out")["models"][0][
        "scores"
    ]
    before = {path: path.read_bytes() for path in Path("out").rglob("*.*")}
    shutil.move(graph, "moved.npz")
    np.savez(graph, **generated_arrays(seed=1))
    assert "not what the run" in cli.error("compare", "--resume", "--out", "out")
    assert "holds a comparison" in cli.error("finetune", "--out", "out", "--force")
    assert "runs inside it" in cli.error("evaluate", "out")
    assert {path: path.read_bytes() for path in Path("out").rglob("*.*")} == before
    assert (
        cli.json("compare", "--resume", "--out", "out", "--dataset", "moved.npz")["models"][0]["scores"]
        == scores
    )


def test_growing_both_tries_the_neighbouring_depths():
    shape = nearest_shape(lambda shape: shape.depth * shape.width**2, Shape(4, 4), 200, "both")
    assert shape.depth * shape.width**2 == pytest.approx(200, rel=0.03)


def test_models_that_fail_do_not_stop_the_others(cli, graph, parts):
    result = cli.json(
        "compare", "--dataset", graph, "--models", "late-failure,vecformer,gcn", "--params", "2k", *QUICK
    )
    late, too_large, gcn = result["models"]
    assert "ZeroDivisionError" in late["error"] and late["mean"] is None
    assert "The nearest it can is" in too_large["error"]
    assert gcn["error"] is None and len(gcn["scores"]) == 2
    assert "no clear winner" in result["verdict"]


def test_a_preset_cannot_give_itself_more_epochs_or_another_encoding(cli, graph, parts):
    result = cli.json(
        "compare", "--dataset", graph, "--models", "greedy,mlp", "--seeds", 1, "--hidden", 4, "--out", "out"
    )
    assert history("out/greedy-seed0") == history("out/mlp-seed0")
    assert result["models"][1]["difference"] == 0
