"""From a Perturb-seq screen to predicted differentially expressed genes (VecFormer's paper, appendix C).

Each function is imported on first use, so that the command line starts quickly.
"""

from typing import TYPE_CHECKING

from vecformer_cli.plugin import lazy_exports

if TYPE_CHECKING:
    from vecformer_vcc.building import build_graph
    from vecformer_vcc.differential import labels
    from vecformer_vcc.prediction import predict
    from vecformer_vcc.scoring import score

__all__ = ["build_graph", "labels", "predict", "score"]
__getattr__, __dir__ = lazy_exports(__name__), lambda: __all__
