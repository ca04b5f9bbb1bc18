"""The named models."""

from dataclasses import replace

from vecformer_cli.models.base import Preset

# Table 5 of the VecFormer paper. Its other datasets have the readout's defaults, 256 and 64x64.
_TABLE_5 = {
    "chameleon": {"codes": 256, "tokens": "32x32"},
    "squirrel": {"codes": 128, "tokens": "32x32"},
    "cora-ood": {"codes": 64, "tokens": "16x16"},
    "citeseer-ood": {"codes": 64, "tokens": "16x16"},
    "twitch": {"codes": 512, "tokens": "64x64"},
}

VECFORMER = Preset("gat", "token-attention", by_dataset=_TABLE_5)
VECFORMER_PAPER = replace(
    VECFORMER, settings={"encoder_skip": False, "structure_weighting": "uniform", "spread_weight": 0}
)

GAT = Preset("gat", "linear")
GCN = Preset("gcn", "linear")
SAGE = Preset("sage", "linear")
MLP = Preset("mlp", "linear")
