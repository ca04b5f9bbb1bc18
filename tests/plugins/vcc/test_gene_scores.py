"""DES and its companions, against their definitions and against cell-eval."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import vecformer_vcc as vcc
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score
from vecformer_vcc.set_scores import SCORES, Guess, average_precision, des


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2)), min_size=1, max_size=6))
def test_ties_score_as_the_mean_over_all_orders(genes):
    truth, score = map(np.array, zip(*genes, strict=True))
    size, guess = truth.sum(), Guess(truth, score.astype(float), score > 0, truth & False)
    orders = (sorted(order, key=lambda gene: -score[gene]) for order in permutations(range(len(genes))))
    assert des(guess) == pytest.approx(
        np.mean([truth[order[:size]].sum() / max(size, 1) for order in orders])
    )
    expected = pytest.approx(average_precision_score(truth, score)) if 0 < size < len(genes) else None
    assert average_precision(guess) == expected


def test_each_score_on_a_worked_example():
    probability = np.array([0.9, 0.6, 0.4, 0.3, 0.2])
    guess = Guess(np.array([1, 0, 1, 1, 0], bool), probability, probability > 0.5, np.arange(5) == 0)
    assert {name: score(guess) for name, score in SCORES.items()} == pytest.approx(
        {
            "des": 2 / 3,
            "des_without_target": 1 / 2,
            "des_at_threshold": 1 / 3,
            "jaccard": 0,
            "average_precision": (1 + 2 / 3 + 3 / 4) / 3,
        }
    )


@pytest.fixture(scope="module")
def tables():
    """The bundled screen's tests on its last day, and on its earlier ones."""
    return vcc.labels(where={"day": 5}), vcc.labels(where={"day": [2, 3, 4]})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("variant", ["as they are", "swapped", "more calls", "significant only"])
def test_two_tables_score_as_in_cell_eval(cli, tables, variant):
    import polars
    from cell_eval import initialize_de_comparison
    from cell_eval.metrics import compute_pr_auc, de_overlap_metric

    predicted, truth = tables[::-1] if variant == "swapped" else tables
    if variant == "more calls":
        predicted = predicted.assign(fdr=predicted["fdr"] / 10)
    if variant == "significant only":
        predicted = predicted[(predicted["fdr"] < 0.05) | (predicted["feature"] == "MYC")]
    predicted.to_csv("predicted.csv", index=False)
    truth.to_csv("truth.csv", index=False)
    ours = cli.json("vcc", "score", "--predicted", "predicted.csv", "--truth", "truth.csv")
    theirs = initialize_de_comparison(polars.read_csv("truth.csv"), polars.read_csv("predicted.csv"))
    for name, expected in {
        "des": de_overlap_metric(theirs, None),
        "average_precision": compute_pr_auc(theirs),
    }.items():
        expected, own = pd.Series(expected), pd.DataFrame(ours["per_perturbation"], dtype=float).loc[name]
        np.testing.assert_allclose(own[expected.index], expected, rtol=1e-6)
        assert 0 < ours["metrics"][name] == pytest.approx(expected.mean())


def test_rules_beside_the_score(tables):
    truth = vcc.labels()
    card = vcc.score(truth, truth)
    assert (card.metrics["des"], card.metrics["jaccard"]) == (pytest.approx(19 / 23), 1)
    assert card.rules["random"]["des"] == pytest.approx(303 / 23 / 103)
    assert (
        card.rules["random"]["des"]
        < card.rules["frequency"]["des"]
        < card.rules["target-then-frequency"]["des"]
        < 0.55
    )


def test_tables_as_people_save_them(cli, tables):
    predicted, truth = tables
    messy = predicted.assign(target=predicted["target"].astype(str) + "+ctrl").rename(columns=str.title)
    Path("messy.csv").write_text("Day 5;;;;\n\n" + messy.to_csv(sep=";", decimal=",", index=False) + ";;;;\n")
    assert vcc.score("messy.csv", truth) == vcc.score(predicted, truth)


def test_tables_that_cannot_be_scored(cli, tables):
    predicted, truth = tables
    truth.to_csv("truth.csv", index=False)
    for cause, table in {
        "no column 'fdr'": predicted.drop(columns="fdr"),
        "twice": pd.concat([predicted, predicted[:1]]),
        "lacks the predicted TP53": predicted[:103].assign(target="TP53"),
        "Most predicted genes": predicted.assign(feature="x" + predicted["feature"].astype(str)),
        "from 0 to 1": predicted.assign(fdr=2),
        "'low' in 'fdr' is not a number": predicted.assign(fdr="low"),
        "no rows": predicted[:0],
    }.items():
        table.to_csv("predicted.csv", index=False)
        assert cause in cli.error("vcc", "score", "--predicted", "predicted.csv", "--truth", "truth.csv")


def test_a_gene_graph_as_the_truth_brings_its_own_threshold():
    genes, tests = vcc.build_graph(fdr=0.2), vcc.labels()
    assert vcc.score(tests, genes) == vcc.score(tests, tests, fdr=0.2) != vcc.score(tests, tests)
