"""Calibrated p-values, against exact tails and against the plain form of the saddlepoint."""

import anndata
import numpy as np
import pandas as pd
import pytest
import vecformer_vcc as vcc
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import root
from scipy.special import expit, logit
from scipy.stats import hypergeom, norm, rankdata
from screens import CONTROL


def screen_of(x, labels):
    return anndata.AnnData(x, pd.DataFrame({"target_gene": labels}, np.arange(len(x)).astype(str)))


def both_p_values(x, cells):
    """The first `cells` rows against the rest."""
    screen = screen_of(x, np.where(np.arange(len(x)) < cells, "A", CONTROL))
    return (
        vcc.labels(screen, values="log", p_values=kind)["p_value"].to_numpy()
        for kind in ("calibrated", "normal")
    )


def raised_genes(cells, controls, share, genes, levels=10**6):
    """Generated, with ever more of the first cells expressing them."""
    random = np.random.default_rng(0)
    chance = np.full((cells + controls, genes), float(share))
    chance[:cells] += np.linspace(1, 6, genes) * np.sqrt(share * (1 - share) / cells)
    return (random.random(chance.shape) < chance) * (1 + random.integers(levels, size=chance.shape) / levels)


def exact_upper_tail(values, cells):
    """Counts the ways in which `cells` of the midranks reach the first ones' sum."""
    ranks = (2 * rankdata(values)).astype(int)
    scores = ranks - ranks.min()
    observed = scores[:cells].sum()
    ways = np.zeros((cells + 1, np.sort(scores)[-cells:].sum() + 1))
    ways[0, 0] = 1
    for score in (positive := scores[scores > 0]):
        ways[1:, score:] += ways[:-1, :-score].copy()
    some = np.flatnonzero(ways.sum(1))
    given_count = ways[some, observed:].sum(1) / ways[some].sum(1)
    return hypergeom.pmf(some, len(values), len(positive), cells) @ given_count


def plain_saddlepoint_tail(values, cells):
    """Skovgaard's formula, with a term for every cell."""
    scores = rankdata(values) / len(values)
    design = np.stack([np.ones(len(values)), scores - scores.mean()])
    observed, null = design[:, :cells].sum(1), np.array([logit(cells / len(values)), 0])
    tilt = root(lambda at: design @ expit(at @ design) - observed, null).x
    fit, null_fit = (at @ observed - np.logaddexp(0, at @ design).sum() for at in (tilt, null))
    chance, w = expit(tilt @ design), np.sqrt(2 * (fit - null_fit))
    information = np.linalg.det(design * chance * (1 - chance) @ design.T)
    u = tilt[1] * np.sqrt(information / (cells * (1 - cells / len(values))))
    return norm.sf(w) + norm.pdf(w) * (1 / u - 1 / w)


@pytest.mark.parametrize(
    ("cells", "share", "levels"), [(12, 0.01, 10**6), (20, 0.05, 10**6), (20, 0.05, 2), (15, 0.3, 10**6)]
)
def test_small_p_values_are_near_the_exact_ones(cells, share, levels):
    x = raised_genes(cells, 250, share, 16, levels)
    calibrated, normal = both_p_values(x, cells)
    small = (normal < 0.05) & (x[:cells].mean(0) > x[cells:].mean(0))
    exact = np.array([2 * exact_upper_tail(gene, cells) for gene in x.T[small]])
    assert small.sum() > 4 and (normal[small] / exact).min() < 0.5
    np.testing.assert_allclose(calibrated[small], np.maximum(exact, normal[small]), rtol=0.25)


@pytest.mark.parametrize(("cells", "controls", "share"), [(100, 3000, 0.3), (400, 5000, 0.2), (40, 900, 0.4)])
def test_the_saddlepoint_equals_its_plain_form(cells, controls, share):
    x = raised_genes(cells, controls, share, 20)
    calibrated, normal = both_p_values(x, cells)
    changed = calibrated > normal
    assert changed.sum() > 8
    plain = [2 * plain_saddlepoint_tail(gene, cells) for gene in x.T[changed]]
    np.testing.assert_allclose(calibrated[changed], plain, rtol=0.01)


@given(
    seed=st.integers(0, 10**6),
    sizes=st.tuples(st.integers(3, 200), st.integers(3, 200)),
    levels=st.sampled_from([1, 3, 1000]),
)
def test_neither_the_side_nor_an_offset_matters_and_no_p_value_falls(seed, sizes, levels):
    random = np.random.default_rng(seed)
    chance = (random.random((2, 30)) ** 3).repeat(sizes, 0)
    x = (random.random(chance.shape) < chance) * random.integers(1, levels + 1, chance.shape) / 128
    calibrated, normal = both_p_values(x, sizes[0])
    assert ((normal <= calibrated) & (calibrated <= 1)).all()
    assert np.array_equal(calibrated[normal > 0.051], normal[normal > 0.051])
    np.testing.assert_allclose(next(both_p_values(x[::-1], sizes[1])), calibrated, rtol=1e-6)
    has_zeros = (x == 0).any(0)
    np.testing.assert_allclose(
        next(both_p_values(x + 1, sizes[0]))[has_zeros], calibrated[has_zeros], rtol=1e-6
    )


def test_groups_that_differ_in_nothing_are_seldom_called():
    random = np.random.default_rng(0)
    labels = [*np.arange(200).repeat(25).astype(str), *[CONTROL] * 1500]
    screen = screen_of(random.poisson(np.geomspace(0.001, 3, 300), (len(labels), 300)), labels)
    calibrated, normal = (
        (vcc.labels(screen, **options).groupby("target", observed=True)["fdr"].min() < 0.05).mean()
        for options in ({}, {"p_values": "normal"})
    )
    assert calibrated <= 0.05 and normal > 0.5
