"""Makes a classifier's probabilities agree with how often it is right on the validation rows."""

from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vecformer_cli.core import Options, Predictions

MOST_LOGITS = 2_000_000  # an even sample of the rows serves beyond this


class CalibrationOptions(Options):
    calibration: Literal["temperature", "bias", "none"] = "temperature"
    """A temperature changes no predicted class. `bias` also fits one offset per class."""


class Calibration(NamedTuple):
    scale: Tensor
    bias: Tensor

    def apply(self, logits: Tensor) -> Tensor:
        return logits * self.scale + self.bias


UNCALIBRATED = Calibration(torch.ones(1), torch.zeros(1))


def calibrate(valid: Predictions, method: str) -> Calibration:
    """Log scale and offsets have a standard normal prior, so that a few rows move them little."""
    if method == "none" or valid.task.kind == "regression":
        return UNCALIBRATED
    from scipy.optimize import minimize  # slow to import

    step = -(-valid.logits.numel() // MOST_LOGITS)
    logits, y = valid.logits[::step].double(), valid.y[::step]
    has_classes, offsets = valid.task.has_classes, logits.shape[1] if method == "bias" else 0

    def calibration(values: Tensor) -> Calibration:
        return Calibration(values[:1].exp(), values[1:] if offsets else values.new_zeros(1))

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = torch.tensor(point, requires_grad=True)
        with torch.enable_grad():
            fitted = calibration(values).apply(logits)
            if has_classes:
                loss = F.cross_entropy(fitted, y, reduction="sum")
            else:
                known = ~y.isnan()
                loss = F.binary_cross_entropy_with_logits(fitted[known], y[known].double(), reduction="sum")
            loss = (loss + values.square().sum() / 2) / len(y)
            return loss.item(), torch.autograd.grad(loss, values)[0].numpy()

    start = np.zeros(1 + offsets)
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=[(-10, 10)] * len(start))
    return calibration(torch.from_numpy(best.x).float())
