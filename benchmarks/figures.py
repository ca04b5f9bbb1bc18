"""Figures 1, 5, 6 and 7 of the VecFormer paper: trains the runs, and takes the plots from their reports.

    python benchmarks/figures.py --data-dir DIR

It resumes from runs/figures. The plots go to docs/figures, and their numbers to results/figures.json.
"""

import json
import re
from itertools import product
from pathlib import Path
from typing import Annotated

import typer
from measure import PAPERS, RESULTS

from vecformer_cli import experiments

RUNS, FIGURES = Path("runs/figures"), Path(__file__).parent.parent / "docs/figures"
SEEDS = range(3)
SPARED = {"undecayed": "readout.attention.*,*.codebook"}
# By file: the folder that is reported on, and how the plot's caption starts.
PLOTS = {
    "codes": ("codes", "vecformer on citeseer"),
    "codes-paper": ("codes", "vecformer-paper on citeseer"),
    "tokens": ("tokens", "The test accuracy"),
    "spread": ("attention", "The spread of attention"),
    "spread-scores": ("attention", "The scores of the same runs"),
    "attention": ("attention", "vecformer: t-SNE"),
    "attention-nodes": ("attention", "graphtrans-gcn: t-SNE"),
}


def train(data_dir: Path) -> None:
    for model, codes, seed in product(("vecformer", "vecformer-paper"), (2, 4, 8, 16, 32, 64), SEEDS):
        out = RUNS / f"codes/{model}-{codes}-seed{seed}"
        experiments.pretrain(
            dataset="citeseer",
            model=model,
            codes=codes,
            seed=seed,
            tokens=64,
            settings=PAPERS,
            out=out,
            resume=True,
        )
    for tokens, seed, (name, extra) in product((1, 2, 4, 8, 16), SEEDS, {"": {}, "-spared": SPARED}.items()):
        out, given = (
            RUNS / f"tokens/{tokens}{name}-seed{seed}",
            {"tokens": tokens, "seed": seed, **extra, **PAPERS},
        )
        experiments.finetune(dataset="photo", data_dir=data_dir, settings=given, out=out, resume=True)
    # One head on both sides, so that their weights compare. Neither readout's attention decays.
    shared = {
        "dataset": "citeseer-ood",
        "heads": 1,
        "epochs": 100,
        "undecayed": "readout.*",
        "codes": 256,
        "tokens": 64,
        **PAPERS,
    }
    experiments.compare(
        models="vecformer,graphtrans-gcn", settings=shared, out=RUNS / "attention", resume=True
    )
    experiments.finetune(
        dataset="citeseer-ood", settings=PAPERS, out=RUNS / "default/citeseer-ood", resume=True
    )


def numbers() -> dict[str, object]:
    found = {}
    for result in sorted(RUNS.glob("*/*/result.json")):
        figures, attention = json.loads(result.read_bytes())["metrics"], result.with_name("attention.json")
        if attention.exists():
            figures["spread"] = json.loads(attention.read_bytes())["spreads"]
        found[result.parent.relative_to(RUNS).as_posix()] = figures
    return found


def main(data_dir: Annotated[Path, typer.Option(help="A folder of the benchmarks' files.")]) -> None:
    train(data_dir)
    (RESULTS / "figures.json").write_text(json.dumps(numbers(), indent=1) + "\n")
    pages = {name: experiments.report(RUNS / name).read_text("utf-8") for name, _ in PLOTS.values()}
    FIGURES.mkdir(exist_ok=True)
    for name, (folder, caption) in PLOTS.items():
        plots = re.findall(r"<figure>(.*?)<figcaption>(.*?)</figcaption>", pages[folder], re.DOTALL)
        (svg,) = (svg for svg, text in plots if text.startswith(caption))
        (FIGURES / f"{name}.svg").write_text(svg, "utf-8")


if __name__ == "__main__":
    typer.run(main)
