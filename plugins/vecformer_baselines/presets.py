"""The named models."""

from vecformer_baselines.models.canet import CaNet
from vecformer_baselines.models.nodeformer import NodeFormer
from vecformer_baselines.models.polynormer import Polynormer
from vecformer_baselines.models.vqgraph import VQGraph
from vecformer_cli.plugin import TUNED, Level, Preset

# Small graphs afford the exact encoding and full attention.
_ON_GRAPHS: dict[Level, dict[str, str]] = {"graph": {"positions": "returns", "attention": "full"}}

SGC, SIGN, NAGPHORMER, SGFORMER, GOAT = (
    Preset(name, "linear", "mean", by_level=_ON_GRAPHS, by_dataset=TUNED[name])
    for name in ("sgc", "sign", "nagphormer", "sgformer", "goat")
)
GRAPHGPS, EXPHORMER = (
    Preset(name, "linear", "mean", settings={"residual": True}, by_level=_ON_GRAPHS, by_dataset=TUNED[name])
    for name in ("graphgps", "exphormer")
)

NODEFORMER = Preset(whole=NodeFormer, by_dataset=TUNED["nodeformer"])
POLYNORMER = Preset(whole=Polynormer, by_dataset=TUNED["polynormer"])
VQGRAPH = Preset(whole=VQGraph, by_dataset=TUNED["vqgraph"])

# Those of the CaNet paper's runs with a GAT backbone.
_CITATIONS = {"hidden": 64, "lr": 0.01, "weight_decay": 0, "dropout": 0.2, "temperature": 3}
_TWITCH = _CITATIONS | {"weight_decay": 5e-5, "dropout": 0, "input_dropout": 0, "temperature": 2}
CANET = Preset(
    whole=CaNet,
    settings={"input_dropout": 0.2},
    by_dataset={"cora-ood": _CITATIONS, "citeseer-ood": _CITATIONS, "twitch": _TWITCH},
)
