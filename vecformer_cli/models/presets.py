"""The named models."""

import tomllib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from typing import Any

from vecformer_cli.datasets.base import Loader
from vecformer_cli.models.base import Preset

_SIZES = {"readout.codes": 64, "readout.tokens": 16}

# What every model starts from in a node task.
NODE_TASK_DEFAULTS = {"self_weight": True, **_SIZES}

# What every model starts from in a graph task, so that none has the better schedule.
GRAPH_TASK_DEFAULTS = {
    **{"layers": 5, "norm": "batch", "residual": False, "dropout": 0.1},
    **{"epochs": 100, "patience": 0, "lr": 5e-4, "schedule": "cosine", "weight_decay": 0},
    "pretrain": {"epochs": 10, "lr": 1e-3},
    **_SIZES,
}

# In batches an epoch has tens to hundreds of steps, where on the whole graph it has one.
BATCHED_DEFAULTS = {"pretrain": {"epochs": 10}, "epochs": 200, "patience": 10}
WHOLE_GRAPH_DEFAULTS = {"lr": 0.005, "averaging": 0.95}

# Hundreds of features, such as words, are easily overfitted. Of a few columns, none can be spared.
MANY_COLUMNS = 256
MANY_COLUMNS_DEFAULTS = {"input_dropout": 0.3, "weight_decay": 0.003}


def shared_defaults(loader: type[Loader]) -> list[Mapping[str, Any]]:
    """What every model starts from on this data."""
    return [GRAPH_TASK_DEFAULTS if loader.level == "graph" else NODE_TASK_DEFAULTS, loader.settings]


def whole_graph_defaults(columns: int) -> Mapping[str, Any]:
    return WHOLE_GRAPH_DEFAULTS | (MANY_COLUMNS_DEFAULTS if columns >= MANY_COLUMNS else {})


def few_label_defaults(columns: int) -> Mapping[str, Any]:
    """No validation row says when to stop, and more noise keeps a network from learning labels by heart."""
    return {"epochs": 50, "pretrain.epochs": 30} | ({"input_dropout": 0.6} if columns >= MANY_COLUMNS else {})


# Table 5 of the VecFormer paper. Its other datasets have 256 and 64x64.
_TABLE_5: dict[str, dict[str, Any]] = {
    "chameleon": {"codes": 256, "tokens": "32x32"},
    "squirrel": {"codes": 128, "tokens": "32x32"},
    "cora-ood": {"codes": 64, "tokens": "16x16"},
    "citeseer-ood": {"codes": 64, "tokens": "16x16"},
    "ogbn-proteins": {"codes": 64, "tokens": "16x16"},
    "twitch": {"codes": 512, "tokens": "64x64"},
}

# By model and dataset, the settings that did best on validation.
TUNED: Mapping[str, Mapping[str, Mapping[str, Any]]] = defaultdict(
    dict, tomllib.loads(files(__package__).joinpath("tuned.toml").read_text())
)

VECFORMER = Preset(
    "gat",
    "token-attention",
    graph_encoder="gin",
    settings={
        **{"structure": "all", "structure_codes": True, "feature_target": "smoothed"},
        **{"cosine_attention": True, "residual_dropout": False, "finetune.self_training": True},
    },
    by_dataset={**_TABLE_5, **TUNED["vecformer"], **TUNED["vecformer-on-top"]},
)
VECFORMER_GCN = replace(
    VECFORMER, encoder="gcn", graph_encoder=None, by_dataset={**_TABLE_5, **TUNED["vecformer-gcn"]}
)
# It keeps the paper's sizes and residuals, and has our other settings where it has none of its own.
_OF_THE_PAPER = ("codes", "tokens", "pretrain.epochs", "residual")
VECFORMER_PAPER = replace(
    VECFORMER,
    graph_encoder=None,
    about="VecFormer as published, without our departures.",
    settings={
        **{"codes": 256, "tokens": 64},
        **{"residual": True, "self_weight": False, "standardise": False, "encoder_skip": False},
        **{"structure_weighting": "uniform", "spread_weight": 0, "loss_share": 1},
    },
    by_dataset={
        name: {key: value for key, value in settings.items() if key not in _OF_THE_PAPER}
        | _TABLE_5.get(name, {})
        for name, settings in {**_TABLE_5, **TUNED["vecformer"], **TUNED["vecformer-paper"]}.items()
    },
)

GAT, GCN, GIN, MLP, SAGE = (
    Preset(name, "linear", "mean", by_dataset=TUNED[name]) for name in ("gat", "gcn", "gin", "mlp", "sage")
)
GCN_VIRTUAL, GIN_VIRTUAL = (
    Preset(name, "linear", "mean", settings={"virtual_node": True}, about="With a virtual node per graph.")
    for name in ("gcn", "gin")
)


def _with_transformer(encoder: str, **on_graphs: int) -> Preset:
    # Attention over one large graph is quadratic, and only without dropout does it store no weights.
    on_nodes = {"attention_layers": 1, "attention_dropout": 0}
    return Preset(encoder, "graphtrans", by_level={"node": on_nodes, "graph": on_graphs})


# The sizes of the GraphTrans paper's NCI models.
GRAPHTRANS_GCN = _with_transformer("gcn", attention_layers=3)
GRAPHTRANS_GIN = _with_transformer("gin", attention_layers=4)
TRANSFORMER = _with_transformer("embedding", attention_layers=5, hidden=256)
