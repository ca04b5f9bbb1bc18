"""vcc score: a predicted table against a true one."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy.special import logit

from vecformer_cli.plugin import PathLike, Table, VecformerError, plugin_log, read_table, reading, some_of
from vecformer_vcc.cells import as_perturbation
from vecformer_vcc.differential import long_table
from vecformer_vcc.gene_graph import FIX, SETTINGS, read_gene_graph
from vecformer_vcc.genes import GeneFinder, gene_table
from vecformer_vcc.guides import TargetFinder
from vecformer_vcc.history import rule_logits, smoothed_frequency
from vecformer_vcc.options import ScoreOptions, checked
from vecformer_vcc.rankings import report_if_alike
from vecformer_vcc.set_scores import SCORES, Guess, average_precision, mean_defined

log = plugin_log(__name__)

TARGET, FEATURE = ("target", "target_gene", "perturbation"), ("feature", "gene")
FDR, FOLD_CHANGE = ("fdr", "p_adj", "pvals_adj"), ("log2_fold_change", "logfoldchanges", "log2fc")
TRUE = ("true", "t", "yes", "1", "1.0")
SMALLEST_FDR = 1e-10  # cell-eval ranks smaller ones alike

type Source = PathLike | pd.DataFrame | anndata.AnnData
Key = tuple[str, ...]
Scores = dict[str, float | None]


@dataclass(frozen=True)
class Scorecard:
    metrics: Scores  # means over the perturbations
    rules: dict[str, Scores]  # each perturbation's rules count the calls of the truth's other targets
    per_perturbation: dict[str, Scores]
    trained_on: list[str]  # those that the run had seen, which are scored only if asked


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

    def align(self, finder: GeneFinder, genes: pd.Index) -> dict[Key, list[np.ndarray]]:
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
        by_code = pd.Series(codes).groupby(codes).indices
        return {distinct[code]: [rows, places[rows]] for code, rows in by_code.items()}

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


def _trained_on(guessed: _Pairs, rows: dict[Key, list[np.ndarray]], is_included: bool) -> dict[Key, str]:
    """The perturbations that `predict` marked, with their names."""
    table = guessed.table
    if (place := table.find("trained_on")) is None:
        if is_included:
            raise VecformerError(
                f"--include-trained needs the column trained_on, which {table.source} lacks. Leave it out."
            )
        if table.find("probability") is not None:
            effect = "If the model was trained on these targets, the scores are too high."
            log.warning("%s has no column trained_on. %s", table.source, effect)
        return {}
    marks = table.text(place).to_pandas()
    marked = marks.isin([mark for mark in marks.dropna().unique() if mark.strip().lower() in TRUE]).to_numpy()
    seen = {key: guessed.name_of(own) for key, (own, _) in rows.items() if marked[own].any()}
    if len(seen) == len(rows) and not is_included:
        log.warning(
            "The run was trained or selected on every predicted target, so none is scored: %s. Predict those "
            "that it held out, or add --include-trained for a score that is no test.",
            some_of(seen.values()),
        )
    elif seen:
        effect = "so the scores are too high" if is_included else "so they are left out (--include-trained)"
        log.warning("The run was trained or selected on %s, %s.", some_of(seen.values()), effect)
    return seen


def score(
    predicted: Source, truth: Source, *, fdr: float | None = None, include_trained: bool = False
) -> Scorecard:
    """`truth` is a table of tests or a gene graph. `predicted` is either, or what `predict` returns.

    Targets that the run was trained or selected on are left out, unless `include_trained`.
    """
    guessed, true = _Pairs(predicted, "the prediction"), _Pairs(truth, "the truth")
    genes = pd.Index(dict.fromkeys([*true.genes, *guessed.genes]))
    _check_genes(guessed, true, len(genes) - len(true.genes))
    about_genes = gene_table(pd.DataFrame(index=genes))
    if true.graph is not None:
        about_genes.update(true.graph.var[list(about_genes)].astype(str))
        fdr = true.graph.uns[SETTINGS]["fdr"] if fdr is None else fdr
        if true.graph.uns[SETTINGS].get("p_values") == "calibrated" and guessed.table.find(*FDR) is not None:
            log.info("The truth has calibrated p-values. To match cell-eval, make it with --p-values normal.")
    finder, threshold = TargetFinder(about_genes, true.targets), checked(ScoreOptions, {"fdr": fdr}).fdr
    guessed_rows, true_rows = guessed.align(finder, genes), true.align(finder, genes)
    if unknown := [guessed.name_of(rows) for key, (rows, _) in guessed_rows.items() if key not in true_rows]:
        raise VecformerError(
            f"{true.table.source} lacks the predicted {some_of(unknown)}. It has: {some_of(true.targets)}."
        )
    seen = _trained_on(guessed, guessed_rows, include_trained)
    if len(guessed_rows) < len(true_rows):
        log.warning("Only %d of the %d perturbations were predicted.", len(guessed_rows), len(true_rows))

    def spread(values: np.ndarray, rows_and_places: list[np.ndarray], absent: float | bool) -> np.ndarray:
        per_gene = np.full(len(genes), absent)
        per_gene[rows_and_places[1]] = values[rows_and_places[0]]
        return per_gene

    is_true = _fractions(true.table, FDR, 1) < threshold
    calls_per_gene = np.bincount(true.gene[is_true], minlength=len(genes))
    called, rank_score, confidence = _evidence(guessed.table, threshold)
    own: dict[str, Scores] = {}
    of_rules: dict[str, list[Scores]] = {"random": [], "frequency": [], "target-then-frequency": []}
    # A rule must not count the calls of the other guides against the same genes.
    guides: dict[str, list[np.ndarray]] = defaultdict(list)
    for rows, places in true_rows.values():
        guides[finder.target_key(true.name_of(rows))].append(places[is_true[rows]])
    guesses: dict[str, Guess] = {}
    for key, at in guessed_rows.items():
        if key in seen and not include_trained:
            continue
        name, true_set = true.name_of(true_rows[key][0]), spread(is_true, true_rows[key], False)
        (is_target,) = finder.mark_targets([name])
        guess = Guess(true_set, spread(rank_score, at, -np.inf), spread(called, at, False), is_target)
        by_confidence = guess._replace(rank_score=spread(confidence, at, -np.inf))
        own[name] = _all_scores(guess) | {"average_precision": average_precision(by_confidence)}
        guesses[finder.target_key(name)], related = guess, guides[finder.target_key(name)]
        own_calls = np.bincount(np.concatenate(related), minlength=len(genes))
        frequency = logit(smoothed_frequency(calls_per_gene - own_calls, len(true_rows) - len(related)))
        for rule, scores in of_rules.items():
            logits = rule_logits(rule, {"frequency": frequency}, is_target)
            scores.append(_all_scores(Guess(true_set, logits, logits > 0, is_target)))
    if guesses and guessed.table.find("probability") is not None:
        _, ranks, _, targets = zip(*guesses.values(), strict=True)
        report_if_alike(np.array(ranks), np.array(targets))
    rules = {rule: _means(each) for rule, each in of_rules.items()}
    return Scorecard(_means(list(own.values())), rules, own, list(seen.values()))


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
