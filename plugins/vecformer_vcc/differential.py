"""The labels: which genes each perturbation changes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy.special import ndtr
from scipy.stats import false_discovery_control

from vecformer_cli.plugin import VecformerError, plugin_log
from vecformer_vcc.blocks import Blocks
from vecformer_vcc.by_gene import ByGene, Piece
from vecformer_vcc.cells import CONTROL, LEFT_OUT, NO_PSEUDOBULK, Groups, group_cells
from vecformer_vcc.expression import Expression
from vecformer_vcc.genes import GeneFinder, gene_table, is_gene
from vecformer_vcc.options import FDR, LabelOptions, checked
from vecformer_vcc.pooling import require_no_confounding, require_one_named_kind
from vecformer_vcc.progress import in_threads
from vecformer_vcc.rank_sum import rank_sum_tests
from vecformer_vcc.screen import Screen, Source, open_screen

log = plugin_log(__name__)

MOST_TESTS = 1_000_000_000  # perturbations × genes; a genome-wide screen has 200 to 700 million
MOST_THREADS = 16  # by default, as each holds a block in memory
PSEUDOCOUNT = 1e-9  # pdex's; it keeps the fold change finite where one side is all zero


@dataclass(frozen=True)
class Design:
    """What will be tested. It is known before any value is read."""

    screen: Screen
    is_gene: np.ndarray  # of the screen's columns
    genes: pd.DataFrame
    finder: GeneFinder
    groups: Groups

    @classmethod
    def of(cls, screen: Screen, options: LabelOptions) -> "Design":
        marks = is_gene(screen.var)
        genes = gene_table(screen.var[marks])
        finder = GeneFinder(genes)
        groups = group_cells(screen.obs, finder, options)
        if not options.pool:
            require_one_named_kind(screen.obs, groups)
        if not 0 < len(groups.perturbations) * len(genes) <= MOST_TESTS:
            raise VecformerError(
                f"{len(groups.perturbations):,} perturbations by {len(genes):,} genes is outside the limit "
                f"of 1 to {MOST_TESTS:,} tests. Check --target-column, or raise --min-cells."
            )
        return cls(screen, marks, genes, finder, groups)

    def lack_of_cells(self, fdr: float) -> str | None:
        """What to say if no gene could be called by itself, even with all its cells above all controls."""
        n1, n2 = float(self.groups.sizes[1:].max()), float(self.groups.sizes[CONTROL])
        if 2 * ndtr(-np.sqrt(3 * n1 * n2 / (n1 + n2 + 1))) * len(self.genes) < fdr:
            return None
        return (
            f"Too few cells for rank-sum tests of {len(self.genes):,} genes: a perturbation has at most "
            f"{n1:,.0f}, and the controls have {n2:,.0f}. {NO_PSEUDOBULK}"
        )


@dataclass(frozen=True)
class Tests:
    """Perturbations × genes."""

    p_value: np.ndarray
    fdr: np.ndarray
    log2_fold_change: np.ndarray
    mean: np.ndarray  # of the log expression, with the controls' as the first row
    values: str  # what the input was taken for


def run_tests(
    design: Design, options: LabelOptions, on_piece: Callable[[slice, Piece], None] | None = None
) -> Tests:
    """`on_piece` is shown all the log expression on its way, so that nothing need be read twice."""
    groups, threads = design.groups, options.threads or min(cpu_count(), MOST_THREADS)
    blocks, shape = Blocks(design.screen.matrix), (len(groups.of_cell), len(design.is_gene))
    if blocks.shape != shape:
        raise ValueError(f"its matrix is {blocks.shape}, for {shape[0]} cells and {shape[1]} genes")
    mean = np.empty((len(groups.sizes), len(design.genes)))
    p_value, log2_fold_change = np.empty_like(mean[1:]), np.empty_like(mean[1:])
    with ByGene(blocks, groups.of_cell != LEFT_OUT, design.is_gene, threads) as matrix:
        expression = Expression(matrix, design.screen, options.values)
        if not options.pool:
            require_no_confounding(design.screen.obs, groups, expression)

        def pieces(genes: slice) -> Iterator[Piece]:
            for piece in expression.pieces(genes):
                if on_piece:
                    on_piece(genes, piece)
                yield piece

        def test(genes: slice) -> None:
            starts = matrix.starts[genes.start : genes.stop + 1] - matrix.starts[genes.start]
            calibrated = options.p_values == "calibrated"
            p, means = rank_sum_tests(pieces(genes), starts, groups, matrix.is_float32, calibrated)
            p_value[:, genes], mean[:, genes] = p.T, means.T * expression.to_natural_log
            level = np.expm1(mean[:, genes]) + PSEUDOCOUNT
            log2_fold_change[:, genes] = np.log2(level[1:] / level[CONTROL])

        in_threads("Testing the genes", test, matrix.gene_spans, threads)
    fdr = _correct(p_value, options.correction, threads)
    return Tests(p_value, fdr, log2_fold_change, mean, expression.values)


def _correct(p_value: np.ndarray, correction: str, threads: int) -> np.ndarray:
    """Benjamini-Hochberg."""
    if correction == "global":
        return false_discovery_control(p_value, axis=None).reshape(p_value.shape)
    fdr, step = np.empty_like(p_value), max(1, (1 << 15) // p_value.shape[1])

    def correct(first: int) -> None:
        fdr[first : first + step] = false_discovery_control(p_value[first : first + step], axis=1)

    in_threads("Correcting the p-values", correct, range(0, len(p_value), step), threads)
    return fdr


def report_power(design: Design, tests: Tests, fdr: float) -> None:
    if lack := design.lack_of_cells(fdr):
        log.warning("%s", lack)
    if tests.fdr.min() >= fdr:
        log.warning("No gene is called under any perturbation, at an FDR of %g.", fdr)


def long_table(targets: list[str], genes: pd.Index, **columns: np.ndarray) -> pd.DataFrame:
    """From perturbations × genes to one row for each pair."""
    target, feature = np.indices((len(targets), len(genes)), np.int32).reshape(2, -1)
    names = {
        "target": pd.Categorical.from_codes(target, targets),
        "feature": pd.Categorical.from_codes(feature, genes),
    }
    return pd.DataFrame(names | {name: values.ravel() for name, values in columns.items()}, copy=False)


def labels(adata: Source = None, **options: Any) -> pd.DataFrame:
    """Test every perturbation against the controls. Returns one row per perturbation and gene, as pdex does.

    `adata` is an AnnData, in memory or backed, or an .h5ad file's path, and is left as it is. The options are
    the command's flags, as in `control="NT", where={"cell_line": "K562"}`.
    """
    chosen = checked(LabelOptions, options)
    with open_screen(adata, chosen.layer) as screen:
        design = Design.of(screen, chosen)
        tests = run_tests(design, chosen)
    report_power(design, tests, FDR)
    columns = {"p_value": tests.p_value, "fdr": tests.fdr, "log2_fold_change": tests.log2_fold_change}
    return long_table(design.groups.perturbations, design.genes.index, **columns)
