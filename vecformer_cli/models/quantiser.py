"""From an encoder's vectors to graph tokens: equations 5-7 of the VecFormer paper."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from vecformer_cli.models.encoders.norms import BatchNorm
from vecformer_cli.ops.dense import linear

# On a CPU the nodes × codes temporaries are then small enough for the cache, and for the gaps in the heap.
BLOCK_ROWS = 4096
Quantisation = Literal["soft", "hard"]


class SoftVQ(nn.Module):
    """Equation 5:  a_ij = softmax_j(h_i · e_j / T),  ĥ_i = Σ_j a_ij e_j.

    If `hard`, a_i picks its likeliest code alone, and the gradient is the softmax's (straight through).
    """

    def __init__(self, codes: int, width: int, temperature: float, hard: bool = False) -> None:
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(codes, width) / width**0.5)
        self.temperature, self.hard = temperature, hard

    def forward(self, h: Tensor, first: nn.Linear | None = None) -> tuple[Tensor, list[Tensor]]:
        """ĥ, and a in blocks of rows. A map that h passes `first` is folded into the codes."""
        keys, blocks = self.codebook / self.temperature, h.split(BLOCK_ROWS) if h.is_cpu else [h]
        keys, bias = (keys @ first.weight, keys @ first.bias) if first else (keys, None)
        assignment = [linear(block, keys, bias).softmax(-1) for block in blocks]
        if self.hard:
            assignment = list(map(_straight_through, assignment))
        return torch.cat([linear(block, self.codebook.T) for block in assignment]), assignment


def _straight_through(soft: Tensor) -> Tensor:
    return torch.zeros_like(soft).scatter_(1, soft.argmax(1, keepdim=True), 1) + (soft - soft.detach())


class TokenFusion(nn.Module):
    """Equation 7:  g = α₁ f + α₂ s,  (α₁, α₂) = φ(f, s), with φ linear."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.phi = nn.Linear(2 * width, 2)
        nn.init.constant_(self.phi.bias, 0.5)  # start near the mean of the two tokens

    def alphas(self, f: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        """α₁ and α₂. `f` and `s` broadcast against each other, and are never concatenated."""
        on_f, on_s = self.phi.weight.chunk(2, 1)
        both = linear(f, on_f) + linear(s, on_s, self.phi.bias)
        return both[..., 0], both[..., 1]

    def forward(self, f: Tensor, s: Tensor) -> Tensor:
        alpha_1, alpha_2 = self.alphas(f, s)
        return torch.addcmul(alpha_1[..., None] * f, alpha_2[..., None], s)


class Tokens(NamedTuple):
    h: Tensor  # what was quantised
    feature: Tensor  # f
    structure: Tensor  # s
    graph: Tensor  # g
    feature_assignment: list[Tensor]  # nodes × m, in blocks of rows
    structure_assignment: list[Tensor]  # nodes × n


class Quantiser(nn.Module):
    """Equations 6 and 7: each node's feature token and structure token, and their fusion."""

    def __init__(
        self,
        width: int,
        codes: tuple[int, ...],
        temperature: float,
        standardise: bool,
        quantisation: Quantisation = "soft",
        structure_width: int = 0,
    ) -> None:
        """With one size in `codes`, one codebook serves as both. With a `structure_width`, the structure
        codebook reads each node's roles and position in place of h."""
        super().__init__()
        # After a ReLU all nodes share one large component, which would pick the same codes for each.
        self.standardise = BatchNorm(width, affine=False) if standardise else nn.Identity()
        books = [SoftVQ(size, width, temperature, quantisation == "hard") for size in codes]
        self.feature, self.structure = books[0], books[-1]
        self.fusion = TokenFusion(width)
        self.structure_input = nn.Linear(structure_width, width) if structure_width else None
        if self.structure_input:
            nn.init.normal_(self.structure_input.weight, std=0.5)  # so that it varies about as much as h

    def forward(self, h: Tensor, structure: Tensor | None = None) -> Tokens:
        h = self.standardise(h)
        s, structure_assignment = self.structure(
            structure if self.structure_input else h, self.structure_input
        )
        is_shared = self.structure is self.feature
        f, feature_assignment = (s, structure_assignment) if is_shared else self.feature(h)
        return Tokens(h, f, s, self.fusion(f, s), feature_assignment, structure_assignment)
