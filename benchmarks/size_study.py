"""Does GraphTrans beat a GCN of its own size? Each table is one `vecformer compare`. It resumes.

    python benchmarks/size_study.py --data-dir DIR [--tables nci1-500k,nci109-500k]

The runs go to runs/size-study, and the scores to results/size_study.jsonl; delete both to start anew.
Without --data-dir it prints what has finished.
"""

import json
import os
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Annotated, Any

import typer
from measure import RESULTS, run_python

RECORDS, RUNS = RESULTS / "size_study.jsonl", Path("runs/size-study")
SHORT = "--epochs 25"
OF_THE_STUDY = "--models transformer,gcn,gcn-virtual,graphtrans-gcn,graphtrans-gin"
DEEP, WIDE = (f"--models gcn --params 800k --grow {way} --set residual=true" for way in ("depth", "width"))
COMPARISONS = {
    "nci1-own": f"--dataset nci1 {OF_THE_STUDY} {SHORT}",
    "nci1-500k": f"--dataset nci1 {OF_THE_STUDY} --params 500k {SHORT}",
    "nci109-500k": f"--dataset nci109 {OF_THE_STUDY} --params 500k {SHORT}",
    "nci1-curve": f"--dataset nci1 --models gcn,graphtrans-gcn --params 800k,1.3m,5.3m --seeds 1 {SHORT}",
    "nci1-800k": f"--dataset nci1 --models gcn,graphtrans-gin --params 800k {SHORT}",
    "nci1-800k-deep": f"--dataset nci1 {DEEP} {SHORT}",
    "nci1-800k-deep-undropped": f"--dataset nci1 {DEEP} --dropout 0 {SHORT}",
    "nci1-800k-wide-undropped": f"--dataset nci1 {WIDE} --dropout 0 {SHORT}",
    "nci1-dropout": f"--dataset nci1 --models gcn --dropout 0.5 {SHORT}",
    "nci1-500k-long": "--dataset nci1 --models gcn,gin,graphtrans-gin --params 500k",
}
# Not the costs, as the comparisons share the machine.
KEPT = (
    "name",
    "budget",
    "params",
    "shape",
    "valid",
    "mean",
    "std",
    "scores",
    "leader",
    "difference",
    "interval",
)


def compare(name: str, data_dir: Path) -> dict[str, Any]:
    flags = (*COMPARISONS[name].split(), "--data-dir", data_dir, "--out", RUNS / name, "--resume", "--json")
    result = run_python("-m", "vecformer_cli", "compare", *flags, environment={"OMP_NUM_THREADS": "1"})
    models = [{key: entry[key] for key in KEPT} for entry in result["models"]]
    return {"table": name, "flags": COMPARISONS[name], "verdict": result["verdict"], "models": models}


def finished() -> dict[str, dict[str, Any]]:
    records = map(json.loads, RECORDS.read_text().splitlines() if RECORDS.exists() else [])
    return {each["table"]: each for each in records if each["flags"] == COMPARISONS.get(each["table"])}


def _line(entry: dict[str, Any]) -> str:
    if entry["mean"] is None:
        return f"| `{entry['name']}` | failed |"
    test = f"{100 * entry['mean']:.1f}" + (f" ± {100 * entry['std']:.1f}" if entry["std"] else "")
    difference = "leader" if entry["leader"] else f"{100 * entry['difference']:+.1f}"
    if entry["interval"]:
        difference += " [{:+.1f}, {:+.1f}]".format(*(100 * end for end in entry["interval"]))
    cells = (f"`{entry['name']}`", f"{entry['params']:,}", entry["shape"], f"{100 * entry['valid']:.1f}")
    return f"| {' | '.join((*cells, test, difference))} |"


def as_markdown(record: dict[str, Any]) -> str:
    header = "| Model | Parameters | Width×layers | Validation | Test | From the leader, 95% |"
    return "\n".join([header, "|---|" + "--:|" * 5, *map(_line, record["models"])])


def main(
    data_dir: Annotated[Path | None, typer.Option(help="A folder of the benchmarks' files.")] = None,
    names: Annotated[str, typer.Option("--tables", help="Default: all.")] = "",
    processes: Annotated[int, typer.Option(help="Comparisons at a time.")] = os.cpu_count() or 1,
) -> None:
    chosen = names.split(",") if names else list(COMPARISONS)
    if data_dir:
        waiting = [name for name in chosen if name not in finished()]
        with ThreadPool(processes) as pool:
            for record in pool.imap_unordered(lambda name: compare(name, data_dir), waiting):
                with RECORDS.open("a") as file:
                    print(json.dumps(record), file=file)
    for record in filter(None, map(finished().get, chosen)):
        print(f"## vecformer compare {record['flags']}\n\n{as_markdown(record)}\n\n{record['verdict']}\n")


if __name__ == "__main__":
    typer.run(main)
