import json
import os
import socket
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings
from safetensors.torch import load_file
from threadpoolctl import threadpool_limits
from torch.testing import assert_close

from vecformer_cli import experiments, registry
from vecformer_cli.commands.app import main
from vecformer_cli.datasets.base import find_loader
from vecformer_cli.datasets.encoded import EncodedData
from vecformer_cli.estimators.architecture import build_model
from vecformer_cli.experiments.request import layers_of
from vecformer_cli.runs.folder import Run
from vecformer_cli.runs.setup import for_dataset, resolve
from vecformer_cli.settings.layers import Layer
from vecformer_cli.settings.request import Request

if "PYTEST_XDIST_WORKER" in os.environ:  # threads that wait for a busy core make small tensors very slow
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    threadpool_limits(1)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

REPOSITORY = Path(__file__).parent.parent
# Read now, as tests change the environment and the working folder.
FOLDERS = {
    name: Path(os.environ[name]).absolute()
    for name in ("VECFORMER_DATA", "VECFORMER_SCREENS")
    if os.environ.get(name)
}
# For the test files that are also run as programs.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(REPOSITORY / "tests"), os.environ.get("PYTHONPATH")])
)
PROGRAM = (sys.executable, "-m", "vecformer_cli")
SMALL = ("--hidden", 16, "--codes", "8x6", "--tokens", "4x3", "--pretrain-epochs", 3, "--epochs", 5)


@pytest.fixture(params=["cpu", "cuda"], scope="session")
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


def files_in(variable, pattern, what):
    """Skips if the variable is not set, and fails if its folder lacks the files."""
    if variable not in FOLDERS:
        pytest.skip(f"set {variable} to a folder of {what}")
    if not (found := sorted(FOLDERS[variable].glob(pattern))):
        pytest.fail(f"{variable} names {FOLDERS[variable]}, which has none of {what}")
    return found


@pytest.fixture
def data_dir():
    return files_in("VECFORMER_DATA", "*", "the benchmarks' files")[0].parent


NODES_ONLY = {"goat", "vqgraph", "eerm", "srgnn"}


class Outcome(NamedTuple):
    code: int
    stdout: str
    stderr: str


class Cli:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments):
        self.capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *self.capsys.readouterr())

    def json(self, *arguments):
        outcome = self(*arguments, "--json")
        assert outcome.code == 0, outcome.stderr
        return json.loads(outcome.stdout)

    def error(self, *arguments):
        outcome = self(*arguments)
        assert (outcome.code, outcome.stdout) == (2, "")
        (message,) = (line for line in outcome.stderr.splitlines() if line.startswith("Error: "))
        return message


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """The real program, in an empty folder, with an empty cache and downloads sent to a closed local port."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VECFORMER_DATA", raising=False)
    monkeypatch.setenv("VECFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("VECFORMER_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield Cli(capsys)


def generated_arrays(nodes=150, features=12, classes=3, seed=0):
    """A generated graph whose features and edges both tell of the class."""
    random = np.random.RandomState(seed)
    labels = np.arange(nodes) % classes
    x = random.normal(size=(nodes, features)).astype(np.float32)
    x[np.arange(nodes), labels] += 2.5
    source = random.randint(nodes, size=3 * nodes)
    target = (source + classes * random.randint(1, 10, len(source))) % nodes
    return {"node_features": x, "node_labels": labels, "edges": np.stack([source, target], 1)}


def generated_communities(columns=4, seed=0, count=450):
    """Two tables. Most edges stay within one of three communities, of which the columns give a weak hint."""
    random = np.random.RandomState(seed)
    labels, ids = random.permutation(count) % 3, np.array([f"n{seed}-{row}" for row in range(count)])
    hints = random.normal(size=(count, columns)) + (labels[:, None] == np.arange(columns))
    source, target = random.randint(count, size=(2, 14 * count))
    kept = (labels[source] == labels[target]) | (random.random(len(source)) < 0.06)
    nodes = pd.DataFrame(hints).add_prefix("x").assign(id=ids, label=np.array([*"abc"])[labels])
    return nodes, pd.DataFrame({"source": ids[source[kept]], "target": ids[target[kept]]})


@pytest.fixture
def graph(tmp_path):
    np.savez(tmp_path / "graph.npz", **generated_arrays())
    return tmp_path / "graph.npz"


def history(run):
    """A run's log without the timings."""
    records = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in record.items() if key != "seconds"} for record in records]


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def assert_same_run(first, second):
    assert history(first) == history(second)
    assert_close(
        *(load_file(f"{run}/weights-finetune.safetensors") for run in (first, second)), atol=0, rtol=0
    )
    assert contents(first).keys() - {".lock"} == contents(second).keys() - {".lock"}


def interrupted(at, **arguments):
    def interrupt(record, _):
        if (record["stage"], record["epoch"]) == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        experiments.finetune(**arguments, on_epoch=interrupt)


def load(name, data_dir=None, seed=0, **options):
    loader = find_loader(str(name))
    return loader(str(name), loader.options_class(**options), data_dir).load(seed)


def counts(dataset):
    graph = dataset.graph
    return len(graph.x), graph.num_edges // 2, graph.x.shape[1], len(dataset.task.outputs)


def generated_tu_files(graphs=80, seed=0):
    """Generated paths of 1 to 12 nodes, whose class shows in their nodes' labels."""
    random = np.random.RandomState(seed)
    labels, sizes = np.arange(graphs) % 2, random.randint(1, 13, graphs)
    indicator = np.arange(graphs).repeat(sizes)
    firsts = np.flatnonzero(np.diff(indicator) == 0) + 1
    edges = np.stack([firsts, firsts + 1], 1)
    return {
        "A": np.vstack([edges, edges[:, ::-1]]),
        "graph_indicator": indicator + 1,
        "graph_labels": 2 * labels - 1,
        "node_labels": 2 * labels[indicator] + random.randint(2, size=len(indicator)),
        "edge_labels": np.tile(random.randint(3, size=len(edges)), 2),
    }


def write_tu(folder, files):
    Path(folder).mkdir(parents=True)
    for part, values in files.items():
        if values is not None:
            np.savetxt(Path(folder, f"TOY_{part}.txt"), values, "%s", ", ")
    return Path(folder)


@pytest.fixture
def collection(tmp_path):
    return write_tu(tmp_path / "toy", generated_tu_files())


@pytest.fixture
def register(cli, monkeypatch):
    """Writes the metadata that an installed package has."""

    def register(package, **groups):
        folder = Path(f"site/{package}-1.0.dist-info")
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text(
            "".join(f"[vecformer.{kind}]\n{lines}\n" for kind, lines in groups.items())
        )
        monkeypatch.syspath_prepend(Path("site").absolute())
        registry._installed.cache_clear()

    yield register
    registry._installed.cache_clear()


@pytest.fixture
def parts(register):
    register(
        "parts",
        models="rule = plugin_parts:FirstColumns\nwarmed-up = plugin_parts:WarmedUp\n"
        "late-failure = plugin_parts:LateFailure\ngreedy = plugin_parts:GREEDY",
        estimators="centroids = plugin_parts:Centroids",
        objectives="probe = plugin_parts:WithProbe",
        datasets="columns = plugin_parts:Columns",
        openers="columns = plugin_parts:ColumnsFile",
        batch_sources="rows = plugin_parts:RowBatches",
        metrics="groups = plugin_parts:GROUPS",
        commands="greet = plugin_parts:greetings",
    )


@pytest.fixture
def real_screens():
    return files_in("VECFORMER_SCREENS", "*.h5ad", "the real screens")


@pytest.fixture(autouse=True)
def same_threads():
    """scanpy's and pdex's parallel kernels reset torch's thread count, on which exact repeats depend."""
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def split_of(run):
    return Run.open(Path(run)).split()


def settings_with(**given):
    return resolve(layers_of(given))


def model_with(features, task, **given):
    return build_model(settings_with(**given), features, task)


def reopened(run, **given):
    """A run's network, ready to train on, and its data."""
    setup = experiments.load(run).set_up(**given)
    settings = for_dataset(resolve([Layer.of(setup.settings.dump(), "stored")]), setup.data.dataset)
    data = EncodedData(setup.data.dataset, setup.data.split, setup.data.encoding)
    setup.estimator.attach(settings, data, Request((), torch.device("cpu")))
    return setup.estimator, data
