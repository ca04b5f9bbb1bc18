"""Table 7 of the VecFormer paper on small real screens, cross-validated. Finished rows are kept.

python benchmarks/gene_scores.py ISHIKAWA.h5ad PAPALEXI.h5ad
"""

import json
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import typer
from measure import PAPERS, PAPERS_SIZES, RESULTS, as_flags, run_python

# Five seeds are one round of the folds. Without a prior to start from, a model needs more patience.
FEATURES = {"full": ("--seeds", 15), "paper": ("--seeds", 5, "--set", "features=paper", "--patience", 100)}


def compare(screen: Path, k: int, features: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        genes, program = Path(folder, "genes.h5ad"), ("-m", "vecformer_cli")
        build = ("vcc", "build-graph", "--input", screen, "--k", k, "--p-values", "normal")
        run_python(*program, *build, "--out", genes, "--json")
        flags = (
            "--models",
            "gcn,vecformer-gcn,gat,vecformer",
            *FEATURES[features],
            *as_flags(PAPERS | PAPERS_SIZES),
        )
        result = run_python(
            *program, "compare", "--dataset", genes, *flags, "--out", Path(folder, "runs"), "--json"
        )
    kept = ("valid", "mean", "std", "scores")
    return {
        "des": {entry["name"]: {key: entry[key] for key in kept} for entry in result["models"]},
        "verdict": result["verdict"],
    }


def main(screens: list[Path], out: Path = RESULTS / "gene_scores.jsonl") -> None:
    rows = map(json.loads, out.read_text().splitlines() if out.exists() else [])
    done = {(row["features"], row["screen"], row["k"]): row for row in rows}
    for features, screen, k in [*product(["full"], screens, (5, 10, 20)), *product(["paper"], screens, [5])]:
        if not (row := done.get((features, screen.stem, k))):
            row = {"features": features, "screen": screen.stem, "k": k, **compare(screen, k, features)}
            with out.open("a") as file:
                print(json.dumps(row), file=file)
        print(
            features,
            screen.stem,
            k,
            {name: round(des["mean"], 3) for name, des in row["des"].items()},
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
