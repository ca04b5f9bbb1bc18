"""Which genes a screen's labels target, however its guides are named."""

import re
from collections.abc import Collection

import pandas as pd

from vecformer_cli.plugin import VecformerError, did_you_mean, plugin_log, some_of
from vecformer_vcc.genes import GeneFinder

log = plugin_log(__name__)

_PLUS, _BREAKS = re.compile(r"(?<!_)\+(?!_)"), re.compile(r"[\s_|:;,#/()]+")  # _+_ is a strand
_PREFIX = re.compile(r"^(?:sgRNA|gRNA|sg|sh|si|g)[-.]?(?=[A-Z])")  # as in sgSTAT1
_TAG = r"[ACGT]{15,}|P\d(?:P\d)?|[a-z]+[A-Z]+\d+|(?i:(?:sg|g|guide|grna|sgrna)\d*)"
_SUFFIX = re.compile(rf"(?:[-.](?:{_TAG}|[a-z]))+$")
_NO_GENE = re.compile(rf"{_TAG}|.|[\d.]+(?:-.*)?")


class TargetFinder(GeneFinder):
    """Of a label's words, the targets are those that are measured genes or are targets alone in `labels`.

    Any other word may name a guide. To take it for one only keeps more labels on one side of a split.
    """

    def __init__(self, genes: pd.DataFrame, labels: Collection[str]) -> None:
        super().__init__(genes)
        self._labels = labels
        words = [set(self._words(piece)) for label in labels for piece in _PLUS.split(label)]
        self._everywhere = set.intersection(*words) if len(words) > 1 else set()  # a library's name
        self._alone = {word.casefold() for own in words if len(own) == 1 for word in own}

    def target_names(self, label: str) -> list[str]:
        if self.find(label):
            return [label]
        names = []
        for piece in filter(str.strip, _PLUS.split(label)):
            words = self._words(piece)
            known = [word for word in words if self.find(word) or word.casefold() in self._alone]
            names += known or [next((word for word in words if word not in self._everywhere), words[0])]
        return list(dict.fromkeys(names)) or [label]

    def require_known(self, names: list[str], allow_unmeasured: bool) -> None:
        """A name that the screen knows in no way is likelier a slip than a gene."""
        unmeasured: list[str] = []
        for name in names:  # outside the screen's own labels, an unknown word is not taken for a guide's name
            parts = self.target_names(name) if name in self._labels else super().target_names(name)
            unmeasured += [part for part in parts if not self.find(part)]
        known = {part.casefold() for label in self._labels for part in self.target_names(label)}
        for name in unmeasured:
            if name.casefold() not in known and not allow_unmeasured:
                raise VecformerError(
                    f"'{name}' is neither a measured gene nor a target of the screen."
                    f"{did_you_mean(name, [*self.symbols, *self._labels])} If it is right, add "
                    "--allow-unmeasured."
                )
        if unmeasured:
            listed = some_of(dict.fromkeys(unmeasured))
            log.warning("Not measured, so that only the genes' usual response is predicted: %s.", listed)

    def _words(self, piece: str) -> list[str]:
        """Those that may be genes, without a guide's prefix or suffix."""
        whole = piece.strip()
        numberless = "_".join(super().target_names(whole))
        if self.find(numberless):
            return [numberless]
        words = [self._bare(word) for word in _BREAKS.split(numberless) if word]
        genes = [
            word
            for place, word in enumerate(words)
            if not _NO_GENE.fullmatch(word) or (self.find(word) and (place == 0 or len(word) > 2))
        ]
        return genes or words[:1] or [whole]

    def _bare(self, word: str) -> str:
        if self.find(word):
            return word
        bare = super().target_names(_SUFFIX.sub("", _PREFIX.sub("", word)) or word)[0]
        lettered = re.sub(r"[-.][A-Z]$", "", bare)  # STAT1-A is a guide, but HLA-A a gene
        return lettered if self.find(lettered) and not self.find(bare) else bare
