"""vcc score: a predicted table against a true one."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import anndata
import numpy as np
import pandas as pd

from vecformer_cli.core import VecformerError, plugin_log, some_of
from vecformer_cli.files import PathLike, reading
from vecformer_cli.tables import Table, read_table
from vecformer_vcc.cells import as_perturbation
from vecformer_vcc.differential import long_table
from vecformer_vcc.gene_graph import FIX, SETTINGS, read_gene_graph
from vecformer_vcc.genes import GeneFinder, gene_table
from vecformer_vcc.history import frequency_rules, smoothed_frequency
from vecformer_vcc.options import ScoreOptions, checked
from vecformer_vcc.set_scores import SCORES, Guess, average_precision, mean_defined

log = plugin_log(__name__)

TARGET, FEATURE = ("target", "target_gene", "perturbation"), ("feature", "gene")
FDR, FOLD_CHANGE = ("fdr", "p_adj", "pvals_adj"), ("log2_fold_change", "logfoldchanges", "log2fc")
SMALLEST_FDR = 1e-10  # cell-eval ranks smaller ones alike

Source: TypeAlias = PathLike | pd.DataFrame | anndata.AnnData
Scores = dict[str, float | None]


@dataclass(frozen=True)
class Scorecard:
    metrics: Scores  # means over the perturbations
    rules: dict[str, Scores]  # each perturbation's rules count the calls of the truth's other ones
    per_perturbation: dict[str, Scores]


class _Pairs:
    """A table with one row per perturbation and gene."""

    def __init__(self, source: Source, called: str) -> None:
        if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".h5ad":
            source = read_gene_graph(Path(source))
        self.graph = graph = source if isinstance(source, anndata.AnnData) else None
        if graph is not None:
            with reading(called, FIX):
                layers = {name: graph.layers[name] for name in (FDR[0], FOLD_CHANGE[0])}
            source = long_table(list(graph.obs_names), graph.var_names, **layers)
        self.table = table = read_table(source, called)
        if not len(table):
            raise VecformerError(f"{table.source} has no rows. Give a table of perturbations and genes.")
        (self.target, self.targets), (self.gene, self.genes) = (
            pd.factorize(table.filled(table.place(*names)).cast("string").dictionary_encode().to_pandas())
            for names in (TARGET, FEATURE)
        )

    def align(self, finder: GeneFinder, genes: pd.Index) -> dict[tuple[str, ...], list[np.ndarray]]:
        """Each perturbation's rows, and their places among `genes`."""
        identities = [finder.identity(as_perturbation(name, finder)) for name in self.targets]
        places = genes.get_indexer(self.genes)[self.gene]
        codes, distinct = pd.factorize(pd.Series(identities))
        codes = codes[self.target]
        if (repeats := pd.Index(codes * len(genes) + places).duplicated()).any():
            row = repeats.argmax()
            raise VecformerError(
                f"{self.table.source} has {self.targets[self.target[row]]}, {self.genes[self.gene[row]]} "
                "twice. Keep one row for each perturbation and gene."
            )
        return {
            distinct[code]: [rows, places[rows]]
            for code, rows in pd.Series(codes).groupby(codes).indices.items()
        }

    def name_of(self, rows: np.ndarray) -> str:
        return self.targets[self.target[rows[0]]]


def _fractions(table: Table, names: tuple[str, ...], blank: float) -> np.ndarray:
    values = table.numbers(place := table.place(*names))
    if len(outside := values[(values < 0) | (values > 1)]):
        raise VecformerError(
            f"{table.source}: '{table.names[place]}' must be from 0 to 1, not {outside[0]}. Mend it."
        )
    return np.nan_to_num(values, nan=blank)


def _evidence(table: Table, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per row: whether it is called, its score for DES, and its score for average precision."""
    if table.find("probability") is not None:
        probability = _fractions(table, ("probability",), 0)
        return probability > 0.5, probability, probability
    # As cell-eval: the significant genes by |log2 fold change|, and all genes by their FDR in 32 bits.
    fdr, change = _fractions(table, FDR, 1), np.nan_to_num(abs(table.numbers(table.place(*FOLD_CHANGE))))
    confidence = np.where(fdr < 1, -fdr.astype(np.float32).clip(min=SMALLEST_FDR), -np.inf)
    return fdr < threshold, np.where(fdr < threshold, change, -np.inf), confidence


def score(predicted: Source, truth: Source, *, fdr: float | None = None) -> Scorecard:
    """`truth` is a table of tests or a gene graph. `predicted` is either, or what `predict` returns."""
    guessed, true = _Pairs(predicted, "the prediction"), _Pairs(truth, "the truth")
    genes = pd.Index(dict.fromkeys([*true.genes, *guessed.genes]))
    _check_genes(guessed, true, len(genes) - len(true.genes))
    about_genes = gene_table(pd.DataFrame(index=genes))
    if true.graph is not None:
        about_genes.update(true.graph.var[list(about_genes)].astype(str))
        fdr = true.graph.uns[SETTINGS]["fdr"] if fdr is None else fdr
    finder, threshold = GeneFinder(about_genes), checked(ScoreOptions, {"fdr": fdr}).fdr
    guessed_rows, true_rows = guessed.align(finder, genes), true.align(finder, genes)
    if unknown := [guessed.name_of(rows) for key, (rows, _) in guessed_rows.items() if key not in true_rows]:
        raise VecformerError(
            f"{true.table.source} lacks the predicted {some_of(unknown)}. It has: {some_of(true.targets)}."
        )
    if len(guessed_rows) < len(true_rows):
        log.warning(
            "Scoring only the %d of %d perturbations that were predicted.", len(guessed_rows), len(true_rows)
        )

    def spread(values: np.ndarray, rows_and_places: list[np.ndarray], absent: float | bool) -> np.ndarray:
        per_gene = np.full(len(genes), absent)
        per_gene[rows_and_places[1]] = values[rows_and_places[0]]
        return per_gene

    is_true = _fractions(true.table, FDR, 1) < threshold
    calls_per_gene = np.bincount(true.gene[is_true], minlength=len(genes))
    called, rank_score, confidence = _evidence(guessed.table, threshold)
    own: dict[str, Scores] = {}
    of_rules: dict[str, list[Scores]] = {}
    for key, at in guessed_rows.items():
        name, true_set = true.name_of(true_rows[key][0]), spread(is_true, true_rows[key], False)
        (is_target,) = finder.mark_targets([name])
        guess = Guess(true_set, spread(rank_score, at, -np.inf), spread(called, at, False), is_target)
        by_confidence = guess._replace(rank_score=spread(confidence, at, -np.inf))
        own[name] = _all_scores(guess) | {"average_precision": average_precision(by_confidence)}
        frequency = smoothed_frequency(calls_per_gene - true_set, len(true_rows) - 1)
        for rule, logits in frequency_rules(frequency, is_target).items():
            of_rules.setdefault(rule, []).append(_all_scores(Guess(true_set, logits, logits > 0, is_target)))
    return Scorecard(_means(list(own.values())), {rule: _means(each) for rule, each in of_rules.items()}, own)


def _check_genes(guessed: _Pairs, true: _Pairs, unknown: int) -> None:
    if unknown > len(guessed.genes) / 2:
        raise VecformerError(
            f"Most predicted genes are not in {true.table.source}: one has {some_of(guessed.genes, 3)}, and "
            f"the other {some_of(true.genes, 3)}. Name them alike, and give the truth's tests of all genes."
        )
    if unknown:
        log.warning("%d predicted genes are not in %s, and count as wrong.", unknown, true.table.source)


def _all_scores(guess: Guess) -> Scores:
    return {name: score(guess) for name, score in SCORES.items()}


def _means(scores: list[Scores]) -> Scores:
    return {name: mean_defined(each[name] for each in scores) for name in SCORES}
