"""A generated graph of customers, as two tables."""

import numpy as np
import pandas as pd

QUICK = ("--model", "gcn", "--hidden", 16, "--epochs", 40, "--lr", 0.02)
TABLES = ("--nodes", "nodes.csv", "--edges", "edges.csv", "--id", "id", "--label", "churned")


def generated_customers(count=400, seed=0):
    """Churn shows in the plan, the spending and the neighbours."""
    random = np.random.default_rng(seed)
    churned = random.random(count) < 0.35
    nodes = pd.DataFrame(
        {
            "id": ["NA", "2.10", "2.1", "C#", *(f"{number:05}" for number in range(4, count))],
            "age": np.where(random.random(count) < 0.1, np.nan, random.integers(18, 80, count)),
            "spend": np.exp(random.normal(3 - 1.5 * churned, 1.2)).round(2),
            "plan": np.where(
                random.random(count) < 0.25 + 0.5 * churned, "basic", random.choice(["plus", "pro"], count)
            ),
            "active": random.choice(["true", "false"], count),
            "joined": (
                pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(1200, size=count), "D")
            ).strftime("%Y-%m-%d"),
            "email": [f"user{number}@example.com" for number in range(count)],
            "note": [f"called about order {number}, said hello" for number in range(count)],
            "churned": np.where(np.arange(count) % 10 == 9, "", np.where(churned, "yes", "no")),
        }
    )
    source, target = random.integers(count, size=(2, 6 * count))
    kept = (churned[source] == churned[target]) | (random.random(len(source)) < 0.3)
    ids = nodes["id"].to_numpy()
    return nodes, pd.DataFrame({"a": ids[source[kept]], "b": ids[target[kept]]})


def write(nodes, edges, prefix=""):
    nodes.to_csv(f"{prefix}nodes.csv", index=False)
    edges.to_csv(f"{prefix}edges.csv", index=False)


def read(path):
    return pd.read_csv(path, dtype={"id": str, "prediction": str}, keep_default_na=False)
