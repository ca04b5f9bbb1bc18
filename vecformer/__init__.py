"""Fast graph transformers. Each name is imported when it is first used.

>>> import vecformer
>>> result = vecformer.finetune(nodes=nodes, edges=edges, label="churned")
>>> vecformer.load(result.run).predict(nodes=later_nodes, edges=later_edges)
"""

from typing import TYPE_CHECKING

from vecformer_cli.core import VecformerError, lazy_exports

if TYPE_CHECKING:
    from vecformer_cli.experiments import (
        Predictor,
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

__all__ = [
    "Predictor",
    "VecformerError",
    "compare",
    "embed",
    "evaluate",
    "finetune",
    "load",
    "predict",
    "pretrain",
    "report",
    "suggest",
    "tune",
]
__getattr__, __dir__ = lazy_exports(__name__), lambda: __all__
