"""The verbs, which `import vecformer` offers and the commands call. Each is imported on first use."""

from typing import TYPE_CHECKING

from vecformer_cli.core import lazy_exports

if TYPE_CHECKING:
    from vecformer_cli.experiments.comparing import compare
    from vecformer_cli.experiments.predicting import embed, evaluate, load, predict
    from vecformer_cli.experiments.predictor import Predictor
    from vecformer_cli.experiments.reporting import report
    from vecformer_cli.experiments.suggesting import suggest
    from vecformer_cli.experiments.training import finetune, pretrain
    from vecformer_cli.experiments.tuning import tune

__all__ = [
    "Predictor",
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
