"""From a Perturb-seq screen to predicted differentially expressed genes (VecFormer's paper, appendix C).

Each function is imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vecformer_vcc.building import build_graph
    from vecformer_vcc.differential import labels
    from vecformer_vcc.prediction import predict
    from vecformer_vcc.scoring import score

__all__ = ["build_graph", "labels", "predict", "score"]
_MODULES = {"build_graph": "building", "labels": "differential", "predict": "prediction", "score": "scoring"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
