"""Times every verb and the models' epochs beside their peers, and prints the ratios, worst first.

    pip install -e '.[bench]' && python benchmarks/speed.py --data-dir DIR

Run nothing else meanwhile. `--parts` reruns some, and keeps the others' records.
"""

import json
import logging
import math
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import epoch_speed
import typer
from epoch_floor import floors
from measure import RESULTS, Race, machine
from verb_speed import gene_verbs, graph_verbs


def show(races: Iterable[Race]) -> None:
    for race in sorted(races, key=lambda race: race.ratio or math.inf):
        ratio, peer = (f"{race.ratio:.1f}x", f"beside {race.peer:.4g}") if race.peer else ("", "")
        print(f"{ratio:>7}  {race.job}: {race.ours:.4g} {race.unit} {peer}")


def main(
    data_dir: Annotated[Path, typer.Option(help="A folder of the benchmarks' files.")],
    parts: str = "memory,vecformer,graphtrans,gnns,floor,graph-verbs,gene-verbs",
    peer: Annotated[Path, typer.Option(help="A script like stock_pyg.py.")] = epoch_speed.STOCK_PYG,
    out: Path = RESULTS / "speed.json",
) -> None:
    logging.getLogger("vecformer_cli").setLevel(logging.ERROR)
    records, data_dir = json.loads(out.read_text())["parts"] if out.exists() else {}, data_dir.absolute()
    with tempfile.TemporaryDirectory() as folder:
        epoch_speed.pyg_root(data_dir, root := Path(folder))
        races = {
            "memory": epoch_speed.peak_memory(data_dir, root, peer),
            "vecformer": epoch_speed.vecformer_epochs(data_dir, root, peer),
            "graphtrans": epoch_speed.graphtrans_epochs(data_dir, root, peer),
            "gnns": epoch_speed.gnn_epochs(data_dir, root),
            "floor": floors(data_dir),
            "graph-verbs": graph_verbs(data_dir),
            "gene-verbs": gene_verbs(),
        }
        for part in filter(None, parts.split(",")):
            records[part] = {
                race.job: [round(race.ours, 4), race.peer and round(race.peer, 4), race.unit]
                for race in races[part]
            }
            out.write_text(json.dumps({"machine": machine(), "parts": records}, indent=1) + "\n")
    show(Race(job, *figures) for part in records.values() for job, figures in part.items())


if __name__ == "__main__":
    typer.run(main)
