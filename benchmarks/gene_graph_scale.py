"""build-graph on a large screen, and epochs on the result, through the command line.

python benchmarks/generated_screen.py screen.h5ad && python benchmarks/gene_graph_scale.py screen.h5ad
"""

import json
import tempfile
from pathlib import Path

import typer
from measure import RESULTS, finetune, machine, run_python


def main(screen: Path, out: Path = RESULTS / "gene_graph_scale.json") -> None:
    with tempfile.TemporaryDirectory() as folder:
        genes = Path(folder, "genes.h5ad")
        built = run_python(
            "-m", "vecformer_cli", "vcc", "build-graph", "--input", screen, "--out", genes, "--json"
        )
        del built["out"]
        sizes = {"input_mb": screen.stat().st_size >> 20, "output_mb": genes.stat().st_size >> 20}
        record = {"machine": machine(), "build-graph": built | sizes}
        for model, flags in {"gcn": (), "gat": (), "vecformer": ("--pretrain-epochs", 2)}.items():
            result = finetune("--dataset", genes, "--model", model, "--epochs", 2, *flags)
            record[model] = {
                **{stage: round(about["seconds_per_epoch"], 2) for stage, about in result["stages"].items()},
                "peak_mb": result["peak_mb"],
            }
    out.write_text(json.dumps(record, indent=2) + "\n")
    print(out.read_text())


if __name__ == "__main__":
    typer.run(main)
