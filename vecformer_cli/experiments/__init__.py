"""The Python API: the functions that the commands call."""

from vecformer_cli.experiments.comparison import compare
from vecformer_cli.experiments.evaluation import evaluate, reopen
from vecformer_cli.experiments.prediction import embed, predict
from vecformer_cli.experiments.reporting import report
from vecformer_cli.experiments.training import finetune, pretrain
from vecformer_cli.experiments.tuning import tune

__all__ = ["compare", "embed", "evaluate", "finetune", "predict", "pretrain", "reopen", "report", "tune"]
