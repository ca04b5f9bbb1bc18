"""The Python API: the functions that the commands call."""

from vecformer_cli.experiments.comparison import compare
from vecformer_cli.experiments.evaluation import evaluate, reopen
from vecformer_cli.experiments.reporting import report
from vecformer_cli.experiments.training import finetune, pretrain

__all__ = ["compare", "evaluate", "finetune", "pretrain", "reopen", "report"]
