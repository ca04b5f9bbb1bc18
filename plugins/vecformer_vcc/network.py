"""A user's own gene network, in the place of the co-expression graph."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from vecformer_cli.plugin import PathLike, VecformerError, plugin_log, read_table, some_of
from vecformer_vcc.coexpression import undirected
from vecformer_vcc.genes import GeneFinder

log = plugin_log(__name__)


def read_network(source: PathLike | pd.DataFrame, genes: GeneFinder) -> sp.csr_matrix:
    """Each row is an edge between the genes in the first two columns that name any. A header is optional."""
    table = read_table(source, "the network")
    if table.may_lack_header and any(map(genes.find, table.names)):
        table = table.without_header()
    ends: list[sp.csr_array] = []
    unknown: set[str] = set()
    for place in table.named_places():
        codes, names = pd.factorize(table.text(place).to_pandas())
        found = [(code, gene) for code, name in enumerate(names) for gene in genes.find(name)]
        if found and len(ends) < 2:
            # Rows × genes: a symbol may stand for several.
            entries = np.ones(len(found)), tuple(np.transpose(found))
            meaning = sp.csr_array(entries, (len(names) + 1, len(genes.symbols)))
            ends.append(meaning[codes])
            unknown |= {name for name in names if not genes.find(name)}
    if len(ends) == 2:
        links = (ends[0].T @ ends[1]).tocoo()
        network = undirected(links.row.astype(np.int64), links.col, np.ones(links.nnz), len(genes.symbols))
    if len(ends) < 2 or not network.nnz:
        first = some_of(table.text(0)[:3].to_pylist())
        raise VecformerError(
            f"No row of {table.source} joins two measured genes. It starts with {first}, and the screen's "
            f"genes with {some_of(genes.symbols[:3])}. Give two columns of gene symbols or Ensembl ids."
        )
    if unknown:
        log.warning("Leaving out the edges of unmeasured genes: %s.", some_of(sorted(unknown), 10))
    return network
