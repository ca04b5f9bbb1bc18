"""An epoch through the command line, beside the same model on stock PyG, in fp32.

python benchmarks/epoch_speed.py --data-dir DIR
"""

import json
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from measure import RESULTS, REUSE_MEMORY, finetune, machine, run_python
from stock_pyg import CODES, DATASETS, DROPOUT, LAYERS, TOKENS, WIDTH

FLAGS = {
    "vecformer": f"--hidden {WIDTH} --layers {LAYERS} --heads 1 --codes {CODES} --tokens {TOKENS}x{TOKENS} "
    f"--dropout {DROPOUT} --precision fp32 --pretrain-epochs 10 --epochs 20 --patience 0",
    "graphtrans": "--model graphtrans-gcn --precision fp32 --epochs 6",
}
STOCK_PYG, PEER_EPOCHS = Path(__file__).with_name("stock_pyg.py"), 3


def compare(name: str, data_dir: Path, peer: Path, rounds: int) -> dict[str, Any]:
    _, folder, model = DATASETS[name]
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as root:  # PyG writes beside the files
        raw = Path(folder, "raw")
        (root / raw).mkdir(parents=True)
        for file in (data_dir / raw).iterdir():
            shutil.copyfile(file, root / raw / file.name)
        for _ in range(rounds):
            theirs.append(run_python(peer, root, name, model, PEER_EPOCHS, environment=REUSE_MEMORY))
            ours.append(finetune("--dataset", name, "--data-dir", data_dir, *FLAGS[model].split()))
        peer_peak = run_python(peer, root, name, model, 1)["peak_mb"]
    if ours[0]["params"] != theirs[0]["params"]:
        raise SystemExit(f"The models differ: {ours[0]['params']} and {theirs[0]['params']} parameters.")
    seconds, peer_seconds = (
        statistics.median(run["seconds_per_epoch"] for run in runs) for runs in (ours, theirs)
    )
    stage_1 = [run["stages"]["pretrain"]["seconds_per_epoch"] for run in ours if "pretrain" in run["stages"]]
    return {
        "speed_up": round(peer_seconds / seconds, 1),
        "seconds": round(seconds, 3),
        "peer_seconds": round(peer_seconds, 3),
        "stage_1_seconds": round(statistics.median(stage_1), 3) if stage_1 else None,
        "peak_mb": max(run["peak_mb"] for run in ours),
        "peer_peak_mb": peer_peak,
    }


def main(
    data_dir: Annotated[Path, typer.Option(help="A folder of the benchmarks' files.")],
    datasets: str = "computers,pubmed,nci1",
    peer: Annotated[Path, typer.Option(help="A script like stock_pyg.py.")] = STOCK_PYG,
    rounds: int = 2,
    out: Path = RESULTS / "epoch_speed.json",
) -> None:
    rows = {}
    for name in datasets.split(","):
        rows[name] = compare(name, data_dir, peer, rounds)
        print(name, rows[name], flush=True)
    out.write_text(json.dumps({"machine": machine(), "flags": FLAGS, "datasets": rows}, indent=2) + "\n")


if __name__ == "__main__":
    typer.run(main)
