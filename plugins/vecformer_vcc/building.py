"""build-graph: from a screen's cells to the one small file that training reads."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd

from vecformer_cli.plugin import (
    FileKind,
    PathLike,
    VecformerError,
    plugin_log,
    require_out_to_force,
    require_writable,
    some_of,
)
from vecformer_vcc import coexpression, gene_graph
from vecformer_vcc.cells import CONTROL
from vecformer_vcc.controls import Controls
from vecformer_vcc.differential import Design, Tests, report_power, run_tests
from vecformer_vcc.network import read_network
from vecformer_vcc.options import GraphOptions, checked
from vecformer_vcc.screen import Source, file_of, open_screen

log = plugin_log(__name__)

MOST_GENES = 100_000  # every pair is correlated; a full human annotation has under 80,000


def build_graph(
    adata: Source = None,
    *,
    graph: PathLike | pd.DataFrame | None = None,
    out: PathLike | None = None,
    force: bool = False,
    **options: Any,
) -> anndata.AnnData:
    """Returns the gene graph, whose obs are perturbations, and writes it to `out` if that is given.

    `adata` and the options are as for `labels`, with `k`, `components`, `fdr` and `graph_cells` besides.
    `graph` is a table of gene pairs to use in place of the co-expression graph.
    """
    chosen = checked(GraphOptions, options)
    if graph is not None and "k" in chosen.model_fields_set:
        raise VecformerError("--k shapes the co-expression graph, which --graph replaces. Leave one out.")
    require_out_to_force(out, force)
    if out is not None:
        _check_out(Path(out), force, file_of(adata), None if isinstance(graph, pd.DataFrame) else graph)
    with open_screen(adata, chosen.layer) as screen:
        design = Design.of(screen, chosen)
        if not 2 <= len(design.genes) <= MOST_GENES:
            raise VecformerError(
                f"A gene graph has 2 to {MOST_GENES:,} genes, not {len(design.genes):,}. Check the input."
            )
        network = None if graph is None else read_network(graph, design.finder)
        controls = Controls(design.groups, len(design.genes), chosen.graph_cells)
        tests = run_tests(design, chosen, controls.gather)
    if tests.fdr.min() >= chosen.fdr and (lack := design.lack_of_cells(chosen.fdr)):
        raise VecformerError(f"No gene is called, so there is nothing to learn. {lack}")
    report_power(design, tests, chosen.fdr)
    result = _labelled(design, tests, chosen)
    _add_gene_features(result, controls.expression, chosen, network)
    if out is not None:
        gene_graph.write_gene_graph(result, Path(out))
    return result


def _check_out(out: Path, force: bool, *inputs: PathLike | None) -> None:
    if out.suffix.lower() != ".h5ad":
        raise VecformerError(f"--out {out} must end in .h5ad. Rename it.")
    require_writable(out, force, *inputs, kind=FileKind("a gene graph", gene_graph.is_gene_graph))


def _labelled(design: Design, tests: Tests, options: GraphOptions) -> anndata.AnnData:
    groups = design.groups
    settings = options.model_dump(exclude={"threads"}, exclude_none=True)
    settings.update(format_version=gene_graph.FORMAT_VERSION, vecformer=version("vecformer"))
    settings.update(input=design.screen.name, values=tests.values, where=json.dumps(options.where))
    settings.update(target_column=groups.column, control=groups.controls, control_cells=groups.sizes[CONTROL])
    result = anndata.AnnData(
        tests.mean[1:].astype(np.float32),
        pd.DataFrame({"cells": groups.sizes[1:]}, groups.perturbations),
        design.genes.assign(control_mean=tests.mean[CONTROL]),
        {gene_graph.SETTINGS: settings | {gene_graph.ANY_GUIDES: True}},
        layers={"p_value": tests.p_value, "fdr": tests.fdr, "log2_fold_change": tests.log2_fold_change},
    )
    result.obs["target_measured"] = gene_graph.finder_of(result).mark_targets(result.obs_names).any(1)
    result.obs["de_genes"] = gene_graph.calls(result).sum(1)
    if unmeasured := result.obs_names[~result.obs["target_measured"]].tolist():
        names = some_of(unmeasured, 5)
        log.info("%d targets are not among the genes, and stay in as they are: %s.", len(unmeasured), names)
    return result


def _add_gene_features(
    result: anndata.AnnData, expression: np.ndarray, options: GraphOptions, network: Any
) -> None:
    """This uses `expression` up."""
    log.info("Finding the principal components and the correlations of %s genes.", f"{result.n_vars:,}")
    result.var["control_detected"] = [np.count_nonzero(gene) / len(gene) for gene in expression]
    result.varm["pca"] = coexpression.principal_components(expression, options.components)
    unit, varying = coexpression.standardise_in_place(expression)
    if len(varying) < 2:
        raise VecformerError("Fewer than two genes vary among the controls. Check --control and --layer.")
    factors = coexpression.correlation_factors(unit)
    result.varm["correlation_factors"] = np.zeros((result.n_vars, factors.shape[1]), np.float32)
    result.varm["correlation_factors"][varying] = factors
    result.uns[gene_graph.SETTINGS]["graph"] = "pearson" if network is None else "given"
    if network is None:
        neighbours, correlations = coexpression.nearest_neighbours(unit, options.k)
        sources, targets = varying.repeat(neighbours.shape[1]), varying[neighbours.ravel()]
        network = coexpression.undirected(sources, targets, correlations.ravel(), result.n_vars)
        if constant := result.n_vars - len(varying):
            log.info("%s genes are constant in the controls, and so have no edges.", f"{constant:,}")
    result.varp[gene_graph.GRAPH] = network
