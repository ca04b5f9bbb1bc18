"""`import vecformer`."""

import doctest
import inspect
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import history, split_of
from customers import generated_customers
from pandas.testing import assert_frame_equal

import vecformer
from vecformer_cli import plugin

NODES, EDGES = generated_customers()
QUICK = {"nodes": NODES, "edges": EDGES, "label": "churned", "model": "gcn", "hidden": 8, "epochs": 2}
VERBS = (
    "compare",
    "embed",
    "evaluate",
    "finetune",
    "load",
    "predict",
    "pretrain",
    "report",
    "suggest",
    "tune",
)


def test_the_import_is_lazy_and_lists_the_verbs():
    code = "import sys, vecformer, vecformer_cli.plugin; print(*dir(vecformer), 'torch' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert printed == ["Predictor", "VecformerError", *VERBS, "False"]


def test_every_name_that_a_plugin_may_import_exists():
    names = [line.strip(" ,") for line in inspect.getsource(plugin).splitlines() if line.startswith(" " * 8)]
    assert len(names) > 20 and all(getattr(plugin, name) is not None for name in names)


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_has_an_example_that_fits_its_signature(verb):
    function, calls = getattr(vecformer, verb), []

    class Recorder:
        def __getattr__(self, name):
            def call(*arguments, **keywords):
                if name == verb:
                    calls.append(inspect.signature(function).bind(*arguments, **keywords).arguments)
                return self

            return self if name in ("metrics", "verdict") else call

        def __getitem__(self, _):
            return self

    names = dict.fromkeys(("nodes", "edges", "later_nodes", "later_edges")) | {"vecformer": Recorder()}
    for example in doctest.DocTestParser().get_examples(function.__doc__):
        exec(example.source, names)
    assert calls and not any("more" in call for call in calls)


@pytest.mark.parametrize("label_input", [0, 0.5])
def test_a_predictor_keeps_its_model_and_touches_no_file(cli, label_input):
    result = vecformer.finetune(**QUICK, label_input=label_input, out="run")
    later = {"nodes": NODES[::-1], "edges": EDGES[40:]}
    expected, vectors = vecformer.predict(result, **later), vecformer.embed(result, **later)
    predictor = vecformer.load(result)
    shutil.rmtree("run")
    for each in (predictor, result, predictor):
        assert_frame_equal(each.predict(**later), expected)
        assert_frame_equal(each.embed(**later), vectors)
    assert not list(Path().iterdir())


def test_a_result_is_accepted_wherever_a_run_is(cli, graph):
    small = {"dataset": graph, "hidden": 8, "codes": 4, "tokens": 2, "epochs": 1}
    result = vecformer.finetune(start_from=vecformer.pretrain(**small), epochs=2)
    assert vecformer.evaluate(result) == result and vecformer.report(result).parent == result.run
    assert vecformer.finetune(out=result, resume=True) == result
    assert pickle.loads(pickle.dumps(result)).as_json() == result.as_json()
    tuning = vecformer.tune(dataset=graph, model="mlp", epochs=2, trials=2)
    assert vecformer.finetune(config=tuning).metrics["valid"]["accuracy"] == tuning.valid


def test_results_show_as_tables_in_which_names_stay_text(cli):
    settings = QUICK | {"nodes": NODES.replace("yes", "<b>yes</b>")}
    results = vecformer.finetune(**settings), vecformer.tune(**settings, trials=1)
    del settings["model"]
    for result in (*results, vecformer.compare(**settings, models="gcn", seeds=1)):
        page = result._repr_html_()
        assert "<table>" in page and "&lt;b&gt;yes" in page and "<b>" not in page


def test_the_split_and_the_weights_have_a_seed_each(cli, graph):
    def run(**seeds):
        result = vecformer.finetune(dataset=graph, model="gcn", epochs=2, **seeds)
        return split_of(result)["test"].tolist(), history(result)

    plain, weights, split = run(seed=1), run(seed=2, split_seed=1), run(seed=1, split_seed=2)
    assert run(seed=1, split_seed=1) == plain and weights[0] == plain[0] and weights[1] != plain[1]
    assert split[0] == run(seed=2)[0] != plain[0]
    study = vecformer.compare(dataset=graph, models="gcn", epochs=1, seeds=2, split_seed=1)
    assert "share one split" in study.method
    assert all(split_of(study.out / name)["test"].tolist() == plain[0] for name in study.models[0].runs)


def test_a_pretrained_run_hands_on_its_split_unless_another_is_drawn(cli, graph):
    first = vecformer.pretrain(dataset=graph, hidden=8, codes=4, tokens=2, epochs=1, split_seed=5)
    same, other = (
        vecformer.finetune(start_from=first, epochs=1, **seed) for seed in ({"seed": 3}, {"split_seed": 3})
    )
    assert split_of(same)["test"].equal(split_of(first)["test"])
    assert not split_of(other)["test"].equal(split_of(first)["test"])
