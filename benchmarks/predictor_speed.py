"""How long a loaded Predictor takes on generated graphs of 1,000 nodes."""

import statistics
import tempfile
import timeit
from functools import partial

import numpy as np
import pandas as pd

import vecformer

NODES, EDGES, CALLS = 1000, 5000, 30


def generated_tables(seed: int) -> dict[str, pd.DataFrame]:
    random = np.random.default_rng(seed)
    ids = np.array([f"c{number}" for number in range(NODES)])
    nodes = pd.DataFrame(random.normal(size=(NODES, 8)).round(3)).add_prefix("x")
    nodes = nodes.assign(id=ids, spend=random.lognormal(size=NODES), plan=random.choice([*"abc"], NODES))
    edges = pd.DataFrame(random.choice(ids, (EDGES, 2)), columns=["source", "target"])
    return {"nodes": nodes.assign(churned=nodes["x0"] + nodes["x1"] > 0), "edges": edges}


def later_tables(seed: int) -> dict[str, pd.DataFrame]:
    """The training graph, with a tenth of its edges changed."""
    tables, fresh = generated_tables(0), generated_tables(seed)["edges"][: EDGES // 10]
    return tables | {"edges": pd.concat([tables["edges"][EDGES // 10 :], fresh])}


def main() -> None:
    for settings in ({"model": "vecformer"}, {"model": "vecformer", "structure": "none"}, {"model": "gcn"}):
        with tempfile.TemporaryDirectory() as folder:
            vecformer.finetune(
                **generated_tables(0), label="churned", settings=settings, epochs=5, out=folder
            )
            predictors = vecformer.load(folder), vecformer.load(folder)
        for predictor, tables in zip(predictors, (later_tables, generated_tables), strict=True):
            _, second, *later = (
                1000 * timeit.timeit(partial(predictor.predict, **tables(seed)), number=1)
                for seed in range(1, CALLS + 1)
            )
            median = statistics.median(later)
            print(f"{settings}, {tables.__name__}: second {second:.0f} ms, then {median:.0f} ms")


if __name__ == "__main__":
    main()
