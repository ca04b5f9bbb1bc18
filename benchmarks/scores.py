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
from presets import BASELINES
from score_book import Row, ScoreBook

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
FEW_LABELS = ("cora", "citeseer", "photo")
BUDGETS = dict(zip(FEW_LABELS, (14, 12, 16), strict=True))
PARTS: dict[str, dict[str, Any]] = {
    "vecformer": {},
    "no stage 1": {"pretrain.epochs": 0},
    "no feature codebook": {"codebooks": 1, "only_codebook": "structure"},
    "no structure codebook": {"codebooks": 1},
    "no token attention": {"token_attention": False},
    "none of the four, same inputs": {"readout": "linear"},
}
_FEW = {"split": "2-per-class", "monitor": "none", "epochs": 50, "pretrain.epochs": 30, "tuned": False}
CANDIDATES = (("cora", _FEW), ("citeseer", _FEW))
DEPARTURES: dict[str, dict[str, Any]] = {
    "vecformer": {},
    "structure=all": {"structure": "all"},
    "structure=none": {"structure": "none"},
    "structure_codes=false": {"structure_codes": False},
    "feature_target=raw": {"feature_target": "raw"},
    "cosine_attention=false": {"cosine_attention": False},
    "residual_dropout=true": {"residual_dropout": True},
    "standardise=false": {"standardise": False},
    "encoder_skip=false": {"encoder_skip": False},
    "structure_weighting=uniform": {"structure_weighting": "uniform"},
    "spread_weight=0": {"spread_weight": 0},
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
    """CiteSeer has no tuned preset, so it borrows the others' patience."""
    return [
        Row(name, model, range(5), {"patience": 50} | settings if name == "citeseer" else settings)
        for name in SMALL_SETS
    ]


def ablation(
    changes: Mapping[str, dict[str, Any]],
    seeds: range,
    *regimes: tuple[str, dict[str, Any]],
    split: str = "test",
) -> Table:
    lines = {
        label: [Row(name, "vecformer", seeds, own | change) for name, own in regimes]
        for label, change in changes.items()
    }
    return Table(lines, (split,), paired=True)


def tables() -> dict[str, Table]:
    kept = {"unstable": "keep"}
    return {
        "few-labels": Table(
            {
                "5 a class": line(FEW_LABELS, "vecformer", 10, labels="5 a class"),
                "20 a class": line(FEW_LABELS, "vecformer", 5, labels="20 a class"),
                "suggested": [
                    Row(name, "vecformer", range(5), {"labels": f"{count} suggested"})
                    for name, count in BUDGETS.items()
                ],
            }
        ),
        "published": Table(
            {
                model: [
                    *(
                        Row(name, model, range(3), {"split": Path(f"splits/{name}.npz")})
                        for name in FIXED[:3] * (model != "gcn")
                    ),
                    *line(HETEROPHILOUS, model, 10, split="published"),
                ]
                for model in ("vecformer", "gat", "gcn")
            }
        ),
        "own-graphs": Table({"vecformer": line(["tolokers"], "vecformer", 3)}),
        "strict": Table(
            {
                **{model: line(STRICT, model, seeds) for model, seeds in (("vecformer", 5), ("gat", 3))},
                "gat, unstable=keep": line(STRICT, "gat", 3, **kept),
                "gat, denied the columns": line(STRICT, "gat", 3, spurious=False),
            },
            ("test", "ood"),
        ),
        "graphs": Table(
            {
                "vecformer": line(["nci1"], "vecformer", 3),
                "graphtrans-gcn": line(["nci1"], "graphtrans-gcn", 3, precision="fp32"),
            }
        ),
        "nodes": Table(
            {
                model: line(NODE_SETS, model, 1 if model == "vecformer" else 3)
                for model in ("vecformer", "gat", "vecformer-paper", "gcn", "sage")
            }
        ),
        "baselines": Table({model: line(("photo", "chameleon"), model, 3) for model in BASELINES}),
        "ood": Table(
            {
                model: line(SHIFTED, model, 2 if model == "vecformer" else 3)
                for model in ("vecformer", "gat", "vecformer-paper")
            },
            ("test", "ood", "ood-unseen"),
        ),
        "methods": Table(
            {
                **{model: line((SHIFTED[1], STRICT[1]), model, 3, **kept) for model in METHODS},
                "canet, without column scaling": line(SHIFTED[1:], "canet", 3, scale="none", **kept),
            },
            ("test", "ood", "ood-unseen"),
        ),
        "twitch": Table({"gat": line(["twitch"], "gat", 3, **kept)}, ("test", "ood-es", "ood-fr", "ood-en")),
        "precision": Table(
            {
                precision: line(["nci1"], "graphtrans-gcn", 5, epochs=10, **setting)
                for precision, setting in (("auto", {}), ("fp32", {"precision": "fp32"}))
            },
            ("valid", "test"),
        ),
        "parts-choice": ablation(PARTS, range(100, 103), *CANDIDATES, split="valid"),
        "parts": ablation(PARTS, range(6), CANDIDATES[1]),
        "departures": ablation(DEPARTURES, range(3), ("chameleon", {})),
        "extras": Table(
            {label: on_small_sets("gcn", **changes) for label, changes in EXTRAS.items()}, paired=True
        ),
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
    gpu: int | None = None,
) -> None:
    book, every = ScoreBook(RESULTS / "scores.jsonl"), tables()
    chosen = {name: every[name] for name in (names.split(",") if names else every)}
    if data_dir:
        book.complete(
            (row for table in chosen.values() for rows in table.lines.values() for row in rows),
            data_dir,
            gpu=gpu,
        )
    for name, table in chosen.items():
        print(f"## {name}\n\n{as_markdown(table, book)}\n")


if __name__ == "__main__":
    typer.run(main)
