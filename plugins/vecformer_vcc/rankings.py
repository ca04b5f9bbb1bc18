"""Says so when a prediction hardly depends on the target."""

import numpy as np

from vecformer_cli.plugin import plugin_log

log = plugin_log(__name__)

FIRST_GENES, ALIKE = 10, 0.8


def report_if_alike(scores: np.ndarray, is_target: np.ndarray) -> None:
    """Both are different targets × genes. That each target ranks itself first tells nothing."""
    if len(scores) < 2 or not (first := min(FIRST_GENES, scores.shape[1] // 4)):
        return
    tops = np.argsort(-np.where(is_target, -np.inf, scores), axis=1, kind="stable")[:, :first]
    times = np.bincount(tops.ravel())
    if (shared := (times * (times - 1)).sum() / tops.size / (len(tops) - 1)) >= ALIKE:
        log.warning(
            "The ranking hardly depends on the target: but for the targets themselves, two of them have "
            f"{shared:.0%} the same genes among their first {first}. Read it as the genes' usual response."
        )
