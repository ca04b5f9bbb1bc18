"""Finds pooled kinds of cells, such as cell lines, whose differences would pass for effects.

That takes two things: a perturbation has other shares of the kinds than the controls, and the kinds differ
in expression. The first is seen in `obs` alone, so a balanced screen costs next to nothing.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtrc, xlogy

from vecformer_cli.plugin import VecformerError, plain, shell_word, some_of
from vecformer_vcc.cells import BLANKS, CONTROL, LEFT_OUT, Groups, as_labels
from vecformer_vcc.expression import Expression

NAMES_KINDS = r"cell(line|type)s?(name|id)?|context"
MOST_KINDS, MOST_NUMBERED = 300, 30  # a column with more values is an id or a measurement
CHANCE = 0.001  # that a balanced column is looked into
SAMPLED_GENES, DETECTED = 200, 0.1
# A mix misleads if it gets this share of the genes called, and its kinds differ in them by this many
# standard deviations. Where a true effect could look the same, they must be as far apart as cell lines:
# it moves cells between kinds that are computed from expression, and is all that is seen of a kind apart.
LIMITS, LIMITS_IN_DOUBT = (0.05, 0.3), (0.25, 0.8)
COMPUTED = r"leiden|louvain|cluster|kmeans|snnres|phase|cycle|mixscape"
CLEAR_Z = 3


class _Column(NamedTuple):
    name: str
    kinds: pd.Index
    of_cell: np.ndarray
    counts: np.ndarray  # groups × kinds
    uneven: np.ndarray  # the groups whose shares are not the controls'
    apart: np.ndarray  # of those, whether no chain of groups joins their kinds to the controls'


def require_one_named_kind(obs: pd.DataFrame, groups: Groups) -> None:
    """A column that says that it holds cell lines or types is taken at its word."""
    for name in obs:
        if name != groups.column and re.fullmatch(NAMES_KINDS, plain(name)):
            present = as_labels(obs[name][groups.of_cell != LEFT_OUT]).categories
            kinds = {kind.casefold(): kind for kind in present if kind.casefold() not in BLANKS}
            if len(kinds) > 1:
                raise _pooled(name, list(kinds.values()), "")


def require_no_confounding(obs: pd.DataFrame, groups: Groups, expression: Expression) -> None:
    if not (columns := list(_uneven_columns(obs, groups))):
        return
    partitions = [(groups.of_cell, len(groups.sizes)), *((each.of_cell, len(each.kinds)) for each in columns)]
    (by_group, *by_kind), squares = _sums(expression, partitions)
    for column, sums in zip(columns, by_kind, strict=True):
        in_doubt = column.apart | bool(re.search(COMPUTED, plain(column.name)))
        most, gap = np.where(in_doubt[:, None], LIMITS_IN_DOUBT, LIMITS).T
        shares = _misled_shares(column, by_group, sums, squares, gap)
        if (shares := shares * (shares > most)).any():
            target = groups.perturbations[column.uneven[shares.argmax()] - 1]
            kinds = column.kinds[np.argsort(-column.counts[CONTROL], kind="stable")]
            evidence = f" {target} has other shares of them than the controls, which could account for"
            evidence += f" changes in {shares.max():.0%} of the well-detected genes."
            raise _pooled(column.name, list(kinds), evidence)


def _pooled(name: str, kinds: list[str], evidence: str) -> VecformerError:
    return VecformerError(
        f"The cells are of several kinds in '{name}': {some_of(kinds)}.{evidence} Tested together, their "
        f"differences would pass for effects. Choose one with --where {shell_word(f'{name}={kinds[0]}')}, "
        "or add --pool if the perturbations cause the kinds, as with clusters."
    )


def _uneven_columns(obs: pd.DataFrame, groups: Groups) -> Iterator[_Column]:
    tested = groups.of_cell != LEFT_OUT
    for name, column in obs.items():
        most = MOST_NUMBERED if pd.api.types.is_numeric_dtype(column) else MOST_KINDS
        if name == groups.column or not pd.api.types.is_hashable(column.iloc[0]):
            continue
        # The first cells spare us counting the values of most ids and measurements.
        if column.iloc[:2000].nunique() > most or column[tested].nunique() > most:
            continue
        labels = as_labels(column[tested])
        of_cell = np.zeros(len(obs), np.intp)
        of_cell[tested], shape = labels.codes, (len(groups.sizes), len(labels.categories))
        counts = sp.coo_array((np.ones(tested.sum()), (groups.of_cell[tested], of_cell[tested])), shape)
        parts = connected_components(sp.block_array([[None, counts], [counts.T, None]]))[1]
        apart = parts[: shape[0]] != parts[CONTROL]
        if apart[1:].all():  # the column only restates the perturbations, as one of guides does
            continue
        counts = counts.toarray()
        if len(uneven := np.flatnonzero(_chance_of_shares(counts, counts[CONTROL]) < CHANCE / shape[0])):
            yield _Column(str(name), labels.categories, of_cell, counts, uneven, apart[uneven])


def _chance_of_shares(counts: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """A G-test of each row against the controls'."""

    def fit(rows: np.ndarray) -> np.ndarray:
        return xlogy(rows, rows / rows.sum(-1, keepdims=True)).sum(-1)

    freedom = np.maximum(np.count_nonzero(counts + controls, axis=1) - 1, 1)
    return chdtrc(freedom, 2 * np.maximum(fit(counts) + fit(controls) - fit(counts + controls), 0))


def _sums(
    expression: Expression, partitions: list[tuple[np.ndarray, int]]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Of some well-detected genes: their sums in each part of each partition, and their sums of squares."""
    detected = np.diff(expression.matrix.starts)
    (good,) = np.nonzero(detected >= min(DETECTED * detected.max(), np.sort(detected)[-20:][0]))
    genes = good[:: -(-len(good) // SAMPLED_GENES)]
    sums, squares = [np.zeros((size, len(genes))) for _, size in partitions], np.zeros(len(genes))
    for place, gene in enumerate(genes):
        for values, cells, _ in expression.pieces(slice(gene, gene + 1)):
            squares[place] += np.square(values, dtype=np.float64).sum()
            for own, (of_cell, size) in zip(sums, partitions, strict=True):
                own[:, place] += np.bincount(of_cell[cells], values, size)
    return sums, squares


def _misled_shares(
    column: _Column, by_group: np.ndarray, by_kind: np.ndarray, squares: np.ndarray, gap: np.ndarray
) -> np.ndarray:
    """For each uneven group, the share of the genes that its mix of kinds alone would get called.

    It fits expression = group + kind, so kinds are compared within groups, where no perturbation differs.
    """
    counts, sizes = column.counts, column.counts.sum(1)
    shares = counts / sizes[:, None]
    inverse = np.linalg.pinv(np.diag(counts.sum(0)) - counts.T @ shares, 1e-10, hermitian=True)
    within = by_kind - shares.T @ by_group
    effects = inverse @ within
    residual = squares - (by_group**2 / sizes[:, None]).sum(0) - (effects * within).sum(0)
    sd = np.sqrt(np.maximum(residual / sizes.sum(), 1e-12))
    surplus = shares[column.uneven] - shares[CONTROL]
    for_a_call = CLEAR_Z * np.sqrt(1 / sizes[column.uneven] + 1 / sizes[CONTROL])
    error_of_fit = CLEAR_Z * np.sqrt(((surplus @ inverse) * surplus).sum(1))
    least = np.maximum.reduce([gap * abs(surplus).sum(1) / 2, for_a_call, error_of_fit])
    means = by_group / sizes[:, None]
    shifts = np.where(column.apart[:, None], means[column.uneven] - means[CONTROL], surplus @ effects)
    return (abs(shifts) > least[:, None] * sd).mean(1)
