"""The named models."""

from vecformer_baselines.models.canet import CaNet
from vecformer_cli.models.base import Preset

SGC, SIGN, NAGPHORMER, SGFORMER = (
    Preset(name, "linear", "mean") for name in ("sgc", "sign", "nagphormer", "sgformer")
)
GOAT = Preset("goat", "linear", "mean")
EXPHORMER = Preset("exphormer", "linear", "mean", settings={"residual": True})
GRAPHGPS = Preset(
    "graphgps", "linear", "mean", settings={"residual": True}, by_level={"graph": {"attention": "full"}}
)

# Those of the CaNet paper's runs with a GAT backbone.
_CITATIONS = {"hidden": 64, "lr": 0.01, "weight_decay": 0, "dropout": 0.2, "temperature": 3}
_TWITCH = _CITATIONS | {"weight_decay": 5e-5, "dropout": 0, "temperature": 2}
CANET = Preset(
    whole=CaNet, by_dataset={"cora-ood": _CITATIONS, "citeseer-ood": _CITATIONS, "twitch": _TWITCH}
)
