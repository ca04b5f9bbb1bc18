"""All that a plugin may import. docs/plugins.md says how the parts meet, and each name has its docstring.

A name is imported when it is first used, so that a plugin's command adds nothing to the time of `--help`.
"""

from typing import TYPE_CHECKING

from vecformer_cli.core import lazy_exports

if TYPE_CHECKING:
    from vecformer_cli.commands.console import note, print_file, print_json, stdout
    from vecformer_cli.commands.options import RUN, AsJson, ForceFile, Gpu, OutFile, option, with_flags
    from vecformer_cli.core import (
        Batch,
        Configurable,
        Kind,
        Level,
        Names,
        Options,
        Output,
        Predictions,
        Prior,
        Stage,
        Task,
        VecformerError,
        Widths,
        did_you_mean,
        plain,
        plugin_log,
        shell_word,
        some_of,
    )
    from vecformer_cli.datasets.base import (
        Dataset,
        FittedFeatures,
        Loader,
        Opener,
        Purpose,
        Split,
        Subset,
        is_labelled,
        no_labels,
    )
    from vecformer_cli.datasets.fields import Graph
    from vecformer_cli.datasets.graphs import make_graph
    from vecformer_cli.datasets.labels import LabelOptions, labels_of_array
    from vecformer_cli.datasets.mapped import write_mapped
    from vecformer_cli.datasets.splits import random_split
    from vecformer_cli.estimators.base import Context, Estimator
    from vecformer_cli.experiments import (
        compare,
        embed,
        evaluate,
        finetune,
        load,
        predict,
        pretrain,
        report,
        suggest,
        tune,
    )
    from vecformer_cli.files import (
        FileKind,
        PathLike,
        reading,
        require_out_to_force,
        require_readable_version,
        require_writable,
        writing,
    )
    from vecformer_cli.models.base import Encoder, Model, Preset, Readout
    from vecformer_cli.models.encoders.gat import GATConvolution
    from vecformer_cli.models.encoders.gcn import GCN
    from vecformer_cli.models.encoders.mlp import MLP
    from vecformer_cli.models.encoders.neighbours import degrees_with_self_loops, neighbours
    from vecformer_cli.models.encoders.norms import NORMS, BatchNorm
    from vecformer_cli.models.encoders.options import DepthOptions, HeadOptions, StackOptions, WidthOptions
    from vecformer_cli.models.encoders.propagation import neighbour_mean, smooth
    from vecformer_cli.models.encoders.sage import SAGE
    from vecformer_cli.models.encoders.stack import Stack
    from vecformer_cli.models.features import InputLayer, project_features
    from vecformer_cli.models.graphs import (
        Pooling,
        graph_of_node,
        graph_sizes,
        graph_spans,
        pool,
        sequences_of,
    )
    from vecformer_cli.models.presets import TUNED
    from vecformer_cli.ops.dense import Dropout, Linear, dropout, linear, product_type, take
    from vecformer_cli.ops.edge_softmax import edge_softmax
    from vecformer_cli.ops.jit import kernel
    from vecformer_cli.ops.packed_attention import attend
    from vecformer_cli.ops.sparse import SparsePattern, aggregate, entry_dots
    from vecformer_cli.reports.scores import score_cells, table
    from vecformer_cli.tables import Table, read_table, require_table_format, table_kind, write_table
    from vecformer_cli.training.batches import BatchSource, WholeGraph
    from vecformer_cli.training.folders import new_numbered
    from vecformer_cli.training.metrics import Metric
    from vecformer_cli.training.objectives.base import MAIN, Objective
    from vecformer_cli.training.objectives.reconstruction import (
        ReconstructionOptions,
        feature_loss,
        structure_loss,
    )
    from vecformer_cli.training.objectives.supervised import row_losses, supervised_loss, with_aux_loss

__getattr__ = lazy_exports(__name__)
