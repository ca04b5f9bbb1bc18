"""`vecformer vcc`. Each command parses, calls one function and prints."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import vecformer_vcc as vcc
from vecformer_cli.plugin import (
    RUN,
    AsJson,
    ForceFile,
    Gpu,
    OutFile,
    PathLike,
    VecformerError,
    note,
    option,
    print_file,
    print_json,
    require_out_to_force,
    require_writable,
    some_of,
    stdout,
    with_flags,
)

CELLS, TESTS, GRAPH = (partial(option, panel) for panel in ("Cells", "Tests", "Graph"))

app = typer.Typer(
    help="Predict which genes a perturbation changes, from a Perturb-seq screen.", no_args_is_help=True
)

Fdr = Annotated[float | None, TESTS("A gene is called below this. Default: 0.05.")]


@dataclass
class ScreenFlags:
    source: Annotated[
        Path | None, CELLS("The screen. Default: the bundled one.", "--input", metavar="FILE.h5ad")
    ] = None
    target_column: Annotated[str | None, CELLS("The obs column of perturbations.", metavar="COL")] = None
    control: Annotated[list[str] | None, CELLS("The controls' label; may repeat.", metavar="LABEL")] = None
    where: Annotated[list[str] | None, CELLS("Keep these cells; may repeat.", metavar="COL=VALUE")] = None
    pool: Annotated[bool, CELLS("Test several kinds of cells together.", "--pool")] = False
    layer: Annotated[str | None, CELLS("Read this layer, or raw, in place of X.", metavar="NAME")] = None
    values: Annotated[str | None, CELLS("What the matrix holds.", metavar="auto|counts|log")] = None
    min_cells: Annotated[int | None, TESTS("Leave out smaller groups. Default: 3.")] = None
    p_values: Annotated[
        str | None, TESTS("normal is as in SciPy and pdex. Default: calibrated.", metavar="calibrated|normal")
    ] = None
    correction: Annotated[str | None, TESTS("Benjamini-Hochberg's scope.", metavar="perturbation|global")] = (
        None
    )
    threads: Annotated[int | None, option(RUN, "For the tests. Default: all cores, up to 16.")] = None

    def options(self) -> dict[str, Any]:
        where: dict[str, list[str]] = {}
        for condition in self.where or ():
            column, equals, value = condition.partition("=")
            if not equals:
                raise VecformerError(f"--where takes COL=VALUE, as in cell_line=K562, not '{condition}'.")
            where.setdefault(column.strip(), []).append(value)
        return {name: value for name, value in asdict(self).items() if name != "source"} | {"where": where}


def _in_new_folder(source: Path | None, name: str) -> Path:
    from vecformer_cli.plugin import new_numbered

    return new_numbered(source.stem if source else "ishikawa", Path(name).stem) / name


def _check_table_out(out: Path | None, force: bool, noun: str, header: str, *inputs: PathLike | None) -> None:
    from vecformer_cli.plugin import require_table_format, table_kind

    require_out_to_force(out, force)
    if out:
        require_table_format(out)
        require_writable(out, force, *inputs, kind=table_kind(noun, header))


@app.command()
@with_flags
def build_graph(
    flags: ScreenFlags,
    k: Annotated[int | None, GRAPH("Neighbours per gene. Default: 20.", "--k")] = None,
    components: Annotated[int | None, GRAPH("Principal components. Default: 128.")] = None,
    graph: Annotated[Path | None, GRAPH("Your own network: a table of gene pairs.", metavar="FILE")] = None,
    graph_cells: Annotated[int | None, GRAPH("Use at most this many control cells.")] = None,
    fdr: Fdr = None,
    out: OutFile = None,
    force: ForceFile = False,
    as_json: AsJson = False,
) -> None:
    """Write a screen's gene graph, features and labels as one .h5ad file to train on."""
    from vecformer_vcc.gene_graph import summarise, write_gene_graph

    settings = flags.options() | {"k": k, "components": components, "graph_cells": graph_cells, "fdr": fdr}
    genes = vcc.build_graph(flags.source, graph=graph, out=out, force=force, **settings)
    if not out:
        write_gene_graph(genes, out := _in_new_folder(flags.source, "genes.h5ad"))
    summary = summarise(genes)
    text = (
        "{genes:,} genes, {edges:,} edges and {components} components\n"
        "{perturbations:,} perturbations, with {calls:,} differentially expressed genes in all"
    )
    print_file({"out": out, **summary}, as_json, text.format(**summary), "vecformer finetune --dataset {out}")


@app.command()
@with_flags
def labels(
    flags: ScreenFlags, out: OutFile = None, force: ForceFile = False, as_json: AsJson = False
) -> None:
    """Test every perturbation against the controls, and write the results as CSV or Parquet."""
    from vecformer_cli.plugin import write_table
    from vecformer_vcc.screen import file_of

    header = r"target\tfeature\t.*\bp_value\tfdr\b.*"
    _check_table_out(out, force, "a table of tests", header, file_of(flags.source))
    tests = vcc.labels(flags.source, **flags.options())
    write_table(tests, out := out or _in_new_folder(flags.source, "labels.csv"))
    targets, genes = tests["target"].nunique(), tests["feature"].nunique()
    calls = int((tests["fdr"] < 0.05).sum())
    summary = {"out": out, "perturbations": targets, "genes": genes, "calls": calls}
    text = f"{targets:,} perturbations by {genes:,} genes, with {calls:,} at an FDR below 0.05"
    print_file(summary, as_json, text, "vecformer vcc score --predicted FILE --truth {out}")


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(help="A run that was trained on a gene graph.")],
    targets: Annotated[list[str], typer.Option(help="Genes to perturb; A+B is a pair.", metavar="A,B")],
    dataset: Annotated[
        Path | None, typer.Option(help="The gene graph, if it has moved.", metavar="FILE")
    ] = None,
    allow_unmeasured: Annotated[
        bool, typer.Option("--allow-unmeasured", help="Accept targets that the screen does not know.")
    ] = False,
    out: OutFile = None,
    force: ForceFile = False,
    gpu: Gpu = None,
    as_json: AsJson = False,
) -> None:
    """Rank the genes by how likely each target is to change them."""
    from vecformer_cli.plugin import write_table

    header = r"target\tfeature\trank\tprobability(\ttrained_on)?"
    _check_table_out(out, force, "a ranking of genes", header, dataset)
    ranked = vcc.predict(run, ",".join(targets), dataset=dataset, allow_unmeasured=allow_unmeasured, gpu=gpu)
    write_table(ranked, out := out or _in_new_folder(run, "predicted.csv"))
    top = ranked[ranked["rank"] <= 10].groupby("target", sort=False)["feature"].agg(list).to_dict()
    text = "\n".join(f"{target}: {some_of(genes)}, ..." for target, genes in top.items())
    print_file({"out": out, "top": top}, as_json, text, "vecformer vcc score --predicted {out} --truth FILE")


@app.command()
def score(
    predicted: Annotated[Path, typer.Option(help="What predict wrote, or a table of tests.", metavar="FILE")],
    truth: Annotated[Path, typer.Option(help="A table of tests, or a gene graph.", metavar="FILE")],
    fdr: Fdr = None,
    include_trained: Annotated[
        bool, typer.Option("--include-trained", help="Also score the targets that the run was trained on.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Score predicted genes against the true ones. Two tables of tests are scored as cell-eval does."""
    from vecformer_cli.plugin import score_cells, table

    card = vcc.score(predicted, truth, fdr=fdr, include_trained=include_trained)
    if as_json:
        print_json(asdict(card))
    else:
        title = f"mean of {len(card.per_perturbation):,}"
        stdout.print(table(*score_cells(title, {"predicted": card.metrics, **card.rules})))
        stdout.out("\nFor each perturbation, the rules count the calls of the truth's other targets.")
    note("Next: vecformer compare --dataset GENES.h5ad")
