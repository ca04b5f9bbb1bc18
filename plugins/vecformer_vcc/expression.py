"""Log expression, gene by gene: a screen's values as they are, or its counts normalised as scanpy does."""

import math
from collections.abc import Iterator

import numpy as np

from vecformer_cli.plugin import VecformerError, plugin_log, some_of
from vecformer_vcc.by_gene import ByGene, Piece
from vecformer_vcc.screen import Screen

log = plugin_log(__name__)

LARGEST_LOG = 20  # no cell has 2^20 counts of one gene


class Expression:
    def __init__(self, matrix: ByGene, screen: Screen, values: str) -> None:
        _require_expression(matrix, screen)
        self.matrix = matrix
        sums = matrix.totals[matrix.totals > 0]
        is_only_scaled = len(sums) > 20 and np.ptp(sums) < 1e-4 * sums[0]  # logs of equal totals are unequal
        seems_log = not (matrix.is_whole or is_only_scaled) and matrix.largest < LARGEST_LOG
        self.values = values if values != "auto" else "log" if seems_log else "counts"
        self._size_factors, self.to_natural_log = None, math.log(screen.log_base)
        if self.values == "counts":  # scanpy's normalize_total, to the last bit
            totals: np.ndarray = matrix.totals.astype(np.float32 if matrix.is_float32 else np.float64)
            self._size_factors, self.to_natural_log = totals / np.median(totals[totals > 0]), 1
        elif matrix.largest > 700 / self.to_natural_log:
            raise VecformerError(
                f"Values up to {matrix.largest:g} are no logarithms. Leave out --values log."
            )
        kind = "whole numbers" if matrix.is_whole else "fractions"
        reason = f"{kind} up to {matrix.largest:.6g}; --values overrides" if values == "auto" else "--values"
        taken = (
            "raw counts, scaled to the median cell total and then log1p"
            if self.values == "counts"
            else "log-normalised, and tested as they are"
        )
        log.info("The values are taken as %s (%s).", taken, reason)

    def pieces(self, genes: slice) -> Iterator[Piece]:
        for piece in self.matrix.pieces(genes):
            if self._size_factors is not None:
                values = piece.values / self._size_factors.take(piece.cells)
                piece = piece._replace(values=np.log1p(values, out=values))
            yield piece


def _require_expression(matrix: ByGene, screen: Screen) -> None:
    fix = "Give raw counts or log-normalised values"
    fix += f", perhaps with --layer: there is {some_of(screen.other_layers)}." if screen.other_layers else "."
    if not np.isfinite([matrix.smallest, matrix.largest]).all():
        raise VecformerError(f"{screen.name} has NaN or infinite values. {fix}")
    if matrix.smallest < 0:
        raise VecformerError(
            f"{screen.name} has negative values, down to {matrix.smallest:.3g}, so it was scaled or "
            f"corrected. Fold changes and expression levels cannot be had from that. {fix}"
        )
    if matrix.largest == 0:
        raise VecformerError(f"{screen.name} has only zeros. {fix}")
