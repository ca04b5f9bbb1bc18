"""Trains and prints the tables in docs/results. It resumes; to start anew, delete results/scores.jsonl.

    python benchmarks/scores.py --data-dir DIR [--tables nodes,ood]

DIR also needs splits/*.npz, the fixed splits of Luo et al. (2024), and the files of score_book.OWN_GRAPHS.
Without --data-dir it prints what has finished.
"""

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from statistics import mean, stdev
from typing import Annotated, Any, NamedTuple

import typer
from measure import RESULTS
from presets import BASELINES, OF_VECFORMER, winners
from score_book import OWN_GRAPHS, Row, ScoreBook

FIXED = ("computers", "photo", "cs", "physics")
HETEROPHILOUS = ("chameleon", "squirrel")
NODE_SETS = ("pubmed", *FIXED, *HETEROPHILOUS)
SHIFTED, STRICT = ("cora-ood", "citeseer-ood"), ("cora-ood-strict", "citeseer-ood-strict")
METHODS = (
    "gat",
    *(f"gat+{name}" for name in ("irm", "coral", "dann", "groupdro", "mixup", "srgnn", "eerm")),
    "canet",
)
SMALL_SETS = ("citeseer", "photo", "chameleon")
SPARED = {"undecayed": "readout.attention.*,*.codebook"}
ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "vecformer": ("vecformer", {}),
    "no stage 1": ("vecformer", {"pretrain.epochs": 0}),
    "no token attention": ("vecformer", {"token_attention": False}),
    "one codebook": ("vecformer", {"codebooks": 1}),
    "hard quantisation": ("vecformer", {"quantisation": "hard"}),
    "attention spared weight decay": ("vecformer", SPARED),
    "its encoder alone": ("vecformer", {"readout": "linear"}),
    "gcn": ("gcn", {}),
}
EXTRAS: dict[str, dict[str, Any]] = {
    "as it is": {},
    "edge_dropout=0.3": {"edge_dropout": 0.3},
    "label_input=0.5": {"label_input": 0.5},
}


class Table(NamedTuple):
    lines: Mapping[str, list[Row]]  # by label: one row per dataset
    splits: tuple[str, ...] = ("test",)  # of each dataset, those that it has
    paired: bool = False  # whether lines show their difference from the first, seed by seed


def line(datasets: Iterable[str], model: str, seeds: int, **settings: Any) -> list[Row]:
    return [Row(dataset, model, range(seeds), settings) for dataset in datasets]


def on_small_sets(model: str, **settings: Any) -> list[Row]:
    """CiteSeer has no tuned preset, so it borrows the sizes and the patience of the others'."""
    borrowed = {"patience": 50} | (OF_VECFORMER if model == "vecformer" else {})
    return [
        Row(name, model, range(5), (borrowed if name == "citeseer" else {}) | settings) for name in SMALL_SETS
    ]


def ablation(**split: str) -> Table:
    lines = {label: on_small_sets(model, **changes, **split) for label, (model, changes) in ABLATIONS.items()}
    return Table(lines, paired=True)


def tables() -> dict[str, Table]:
    gnns = {"vecformer": 10, "gat": 3, "vecformer-paper": 3, "gcn": 3, "sage": 3}
    tuned = winners().get("vecformer", {})
    return {
        "nodes": Table({model: line(NODE_SETS, model, seeds) for model, seeds in gnns.items()}),
        "baselines": Table({model: line(("photo", "chameleon"), model, 3) for model in BASELINES}),
        "ood": Table(
            {
                model: line(SHIFTED, model, seeds)
                for model, seeds in (("vecformer", 5), ("gat", 5), ("vecformer-paper", 3))
            },
            ("test", "ood", "ood-unseen"),
        ),
        "strict": Table(
            {
                **{model: line(STRICT, model, 3) for model in ("vecformer", "gat")},
                "gat, denied the columns": line(STRICT, "gat", 3, spurious=False),
            },
            ("test", "ood"),
        ),
        "methods": Table(
            {
                **{model: line((SHIFTED[1], STRICT[1]), model, 3) for model in METHODS},
                "canet, without column scaling": line(SHIFTED[1:], "canet", 3, scale="none"),
            },
            ("test", "ood", "ood-unseen"),
        ),
        "precision": Table(
            {
                precision: [
                    *line(("photo", "cs"), "vecformer", 5, **setting),
                    *line(["nci1"], "graphtrans-gcn", 5, epochs=10, **setting),
                ]
                for precision, setting in (("auto", {}), ("fp32", {"precision": "fp32"}))
            },
            ("valid", "test"),
        ),
        "published": Table(
            {
                model: [
                    *(
                        Row(name, model, range(3), {"split": Path(f"splits/{name}.npz")})
                        for name in FIXED * fixed
                    ),
                    *line(HETEROPHILOUS, model, 10, split="published"),
                ]
                for model, fixed in (
                    ("vecformer", True),
                    ("gat", True),
                    ("vecformer-gcn", False),
                    ("gcn", False),
                )
            }
        ),
        "graphs": Table({"graphtrans-gcn": line(["nci1"], "graphtrans-gcn", 3, precision="fp32")}),
        "twitch": Table(
            {model: line(["twitch"], model, 3) for model in ("vecformer", "gat")},
            ("test", "ood-es", "ood-fr", "ood-en"),
        ),
        "defaults": Table(
            {
                "tuned": [
                    *line(NODE_SETS, "vecformer", 3),
                    *(Row(name, "vecformer", range(3), tuned.get(name, {})) for name in OWN_GRAPHS),
                ],
                "untuned": line((*NODE_SETS, *OWN_GRAPHS), "vecformer", 3, tuned=False),
            }
        ),
        "ablation": ablation(),
        "ablation-20": ablation(split="20-per-class"),
        "ablation-5": ablation(split="5-per-class"),
        **{
            f"extras-{model}": Table(
                {label: on_small_sets(model, **changes) for label, changes in EXTRAS.items()}, paired=True
            )
            for model in ("vecformer", "gcn")
        },
    }


def _cell(values: list[float], baseline: list[float] | None) -> str:
    if baseline is None:
        return f"{mean(values):.2f}" + (f" ± {stdev(values):.2f}" if len(values) > 1 else "")
    gains = [own - other for own, other in zip(values, baseline, strict=False)]
    return (
        f"{mean(gains):+.2f} ({stdev(gains) / len(gains) ** 0.5:.2f})"
        if len(values) == len(baseline) > 1
        else ""
    )


def as_markdown(table: Table, book: ScoreBook) -> str:
    """Mean ± sd, or in a paired table the mean difference with its standard error."""
    cells: dict[str, dict[str, str]] = {label: {} for label in table.lines}
    first: dict[str, list[float]] = {}
    for label, rows in table.lines.items():
        for row in rows:
            scores, wanted = book.scores(row), len(list(row.seeds))
            for split in (split for split in table.splits if scores and split in scores[0]):
                values = [each[split] for each in scores]
                title = row.dataset + f" {split}" * (len(table.splits) > 1)
                text = _cell(values, first.get(title) if table.paired else None)
                cells[label][title] = text + f" ({len(values)} of {wanted} seeds)" * (len(values) < wanted)
                first.setdefault(title, values)
    titles = list(dict.fromkeys(chain(*cells.values())))
    body = [[label, *(row.get(title, "") for title in titles)] for label, row in cells.items()]
    lines = ["| " + " | ".join(each) + " |" for each in (["", *titles], *body)]
    return "\n".join([lines[0], "|---|" + "--:|" * len(titles), *lines[1:]])


def main(
    data_dir: Annotated[Path | None, typer.Option(help="A folder of the benchmarks' files.")] = None,
    names: Annotated[str, typer.Option("--tables", help="Default: all.")] = "",
) -> None:
    book, every = ScoreBook(RESULTS / "scores.jsonl"), tables()
    chosen = {name: every[name] for name in (names.split(",") if names else every)}
    if data_dir:
        book.complete(
            (row for table in chosen.values() for rows in table.lines.values() for row in rows), data_dir
        )
    for name, table in chosen.items():
        print(f"## {name}\n\n{as_markdown(table, book)}\n")


if __name__ == "__main__":
    typer.run(main)
