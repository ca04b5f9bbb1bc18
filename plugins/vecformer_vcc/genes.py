"""The measured genes, and which of them a name or a perturbation's label means."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from vecformer_cli.plugin import plain, plugin_log, some_of

log = plugin_log(__name__)

SYMBOL_COLUMNS = (
    *("gene_name", "gene_names", "gene_symbol", "gene_symbols", "symbol", "hgnc_symbol", "mgi_symbol"),
    *("feature_name", "gene_short_name", "external_gene_name", "gene", "name"),
)
ID_COLUMNS = ("gene_id", "gene_ids", "ensembl_id", "ensemble_id", "ensembl_gene_id", "ensembl", "feature_id")
_ENSEMBL = r"(?i)^(ENS[A-Z]*G\d+)(\.\d+)?$"
_ANY_ID = r"(\w*\d{5}|\d+)(\.\d+)?"
_GUIDE = re.compile(r"(?i)(sg|g|guide|grna|sgrna)?\d+")  # as in STAT1_g2
_GUIDE_SUFFIX = re.compile(r"(?:(?<![a-z])(?:sg|g)|[-.](?:sg|g|guide)?)\d+$")  # as in STAT1g2 and STAT1-2


def _column(var: pd.DataFrame, names: Iterable[str]) -> pd.Series | None:
    own = {re.sub(r"\W", "_", str(name).lower()): name for name in var.columns}
    found = next((own[name] for name in names if name in own), None)
    return None if found is None else var[found].astype("string").fillna("").str.strip()


def is_gene(var: pd.DataFrame) -> np.ndarray:
    """Cell Ranger lists guides and antibodies beside the genes. Their counts would skew each cell's total."""
    if (kinds := _column(var, ("feature_types", "feature_type"))) is None:
        return np.ones(len(var), bool)
    marked = (kinds.map(plain) == "geneexpression").to_numpy(bool)
    if marked.any() and not marked.all():
        log.info("Leaving out %s features that are not Gene Expression.", f"{(~marked).sum():,}")
    return marked | ~marked.any()


def gene_table(var: pd.DataFrame) -> pd.DataFrame:
    """`symbol` and `gene_id`, indexed by a unique name: the symbol, with -1, -2 after its repeats."""
    index = pd.Series(var.index.astype(str).str.strip(), var.index)
    symbols, ids = index, _column(var, ID_COLUMNS)
    if index.str.fullmatch(_ANY_ID).mean() > 0.5:
        only_counts = index.str.isdecimal().all() and index.str.len().min() <= 1
        ids = index if ids is None and not only_counts else ids
        if (named := _column(var, SYMBOL_COLUMNS)) is not None:
            symbols = named.where(~named.isin(["", "nan"]), index)
    names = pd.Index(symbols.to_numpy(object))
    if not names.is_unique:
        repeats = some_of(names[names.duplicated()].unique(), 5)
        log.info("Some symbols name several genes, which are kept apart by -1, -2: %s.", repeats)
    columns = {"symbol": names, "gene_id": "" if ids is None else ids.to_numpy(object)}
    return pd.DataFrame(columns, make_index_unique(names))


class GeneFinder:
    """By symbol or id, in any letter case unless that tells two genes apart."""

    def __init__(self, genes: pd.DataFrame) -> None:
        self.symbols = genes["symbol"].tolist()
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._loose: dict[str, set[int]] = defaultdict(set)
        every_name = zip(genes.index.tolist(), self.symbols, genes["gene_id"].tolist(), strict=True)
        for place, names in enumerate(every_name):
            for name in set(names) - {""}:
                self._exact[name].add(place)
                self._loose[_loose(name)].add(place)

    def find(self, name: str) -> list[int]:
        return sorted(self._exact.get(name) or self._loose.get(_loose(name), set()))

    def parts(self, label: str) -> list[str]:
        """The targets in `A`, `A+B` or `A_B`."""
        separator = "+" if "+" in label else "_"
        parts = [label] if self.find(label) else [part.strip() for part in label.split(separator)]
        return [part for part in parts if part] or [label]

    def target_names(self, label: str) -> list[str]:
        """The parts without the numbers of guides."""
        first, *others = self.parts(label)
        parts = [first, *(part for part in others if "+" in label or not _GUIDE.fullmatch(part))]
        return [part if self.find(part) else _GUIDE_SUFFIX.sub("", part) or part for part in parts]

    def targets(self, label: str) -> list[int]:
        """Those that were measured."""
        return sorted({place for name in self.target_names(label) for place in self.find(name)})

    def target_key(self, label: str) -> str:
        """Equal for all guides against the same genes, in this screen or another."""
        symbols = (
            self.symbols[found[0]] if (found := self.find(name)) else name
            for name in self.target_names(label)
        )
        return "+".join(sorted(set(map(str.casefold, symbols))))

    def mark_targets(self, labels: Collection[str]) -> np.ndarray:
        """Labels × genes."""
        marks = np.zeros((len(labels), len(self.symbols)), bool)
        for row, label in enumerate(labels):
            marks[row, self.targets(label)] = True
        return marks

    def identity(self, label: str) -> tuple[str, ...]:
        """Equal for two spellings of one perturbation."""
        parts = [
            f"gene {places}" if (places := self.find(part)) else part.casefold() for part in self.parts(label)
        ]
        has_guides = len(self.target_names(label)) < len(parts)  # STAT1_1_2 is not STAT1_2_1
        return tuple(parts if has_guides else sorted(set(parts)))


def _loose(name: str) -> str:
    is_ensembl = name[:3].upper() == "ENS" and re.match(_ENSEMBL, name)
    return (name.partition(".")[0] if is_ensembl else name).casefold()
