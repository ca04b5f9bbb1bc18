"""From a Perturb-seq screen to predicted differentially expressed genes (VecFormer's paper, appendix C).

Each function is imported on first use, so that the command line starts quickly.
"""

from typing import TYPE_CHECKING

from vecformer_cli.core import lazy_exports

if TYPE_CHECKING:
    from vecformer_vcc.building import build_graph
    from vecformer_vcc.differential import labels
    from vecformer_vcc.prediction import predict
    from vecformer_vcc.scoring import score

__all__ = ["build_graph", "labels", "predict", "score"]
_MODULES = {"build_graph": "building", "labels": "differential", "predict": "prediction", "score": "scoring"}

__getattr__ = lazy_exports(__name__, _MODULES)
