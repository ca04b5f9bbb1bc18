"""The normalisations that the `norm` option names."""

import torch.nn.functional as F
from torch import Tensor, nn


class BatchNorm(nn.BatchNorm1d):
    def forward(self, h: Tensor) -> Tensor:
        if len(h) > 1:
            return super().forward(h)
        # One row has no variance, so it is normalised as at prediction.
        return F.batch_norm(h, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


NORMS = {"layer": nn.LayerNorm, "batch": BatchNorm, "none": nn.Identity}
