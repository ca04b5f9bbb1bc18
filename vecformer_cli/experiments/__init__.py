"""The Python API: the functions that the commands call. Each is imported when it is first used."""

from typing import TYPE_CHECKING

from vecformer_cli.core import lazy_exports

if TYPE_CHECKING:
    from vecformer_cli.experiments.comparison import compare
    from vecformer_cli.experiments.embedding import embed
    from vecformer_cli.experiments.evaluation import evaluate, reopen
    from vecformer_cli.experiments.prediction import predict
    from vecformer_cli.experiments.reporting import report
    from vecformer_cli.experiments.training import finetune, pretrain
    from vecformer_cli.experiments.tuning import tune

__all__ = ["compare", "embed", "evaluate", "finetune", "predict", "pretrain", "reopen", "report", "tune"]

_MODULES = {
    **{"compare": "comparison", "evaluate": "evaluation", "reopen": "evaluation", "embed": "embedding"},
    **{"predict": "prediction", "report": "reporting", "finetune": "training", "pretrain": "training"},
    "tune": "tuning",
}

__getattr__ = lazy_exports(__name__, _MODULES)
