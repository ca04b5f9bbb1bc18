"""The control cells' expression as one dense matrix, gathered while the genes are tested."""

import numpy as np
import psutil

from vecformer_cli.plugin import VecformerError, kernel, plugin_log
from vecformer_vcc.by_gene import Piece
from vecformer_vcc.cells import CONTROL, Groups

log = plugin_log(__name__)

COPIES = 2.5  # of the matrix, at the peak of the PCA


class Controls:
    def __init__(self, groups: Groups, genes: int, most_cells: int | None) -> None:
        cells = np.flatnonzero(groups.of_cell == CONTROL)
        if most_cells and most_cells < len(cells):
            log.info("The graph is made from %s random control cells.", f"{most_cells:,}")
            cells = np.sort(np.random.RandomState(0).choice(cells, most_cells, replace=False))
        fitting = int(psutil.virtual_memory().total / COPIES / 4 / genes)
        if len(cells) > fitting:
            raise VecformerError(
                f"{len(cells):,} control cells by {genes:,} genes do not fit in this machine's memory. "
                f"Make the graph from some of them with --graph-cells {fitting * 2 // 3}; the tests still "
                "use all."
            )
        self.expression = np.zeros((genes, len(cells)), np.float32)
        self._column_of_cell = np.full(len(groups.of_cell), -1, np.int32)
        self._column_of_cell[cells] = np.arange(len(cells))

    def gather(self, genes: slice, piece: Piece) -> None:
        _fill(self.expression[genes], *piece, self._column_of_cell)


@kernel
def _fill(
    out: np.ndarray, values: np.ndarray, cells: np.ndarray, starts: np.ndarray, column_of_cell: np.ndarray
) -> None:
    for gene in range(len(out)):
        for entry in range(starts[gene], starts[gene + 1]):
            column = column_of_cell[cells[entry]]
            if column >= 0:
                out[gene, column] = values[entry]
