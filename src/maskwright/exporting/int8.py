"""Matrix products in int8 that cannot saturate, and do not depend on the batch.

Each token has its own scale, found as the graph runs. Weights keep to 7 bits, so that two
products with an unsigned byte fit the 16 bits in which a CPU without VNNI adds them.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from maskwright.exporting.builder import FLOAT, RUNTIME_DOMAIN, Builder

LARGEST_WEIGHT = 63
_LOWEST_ACTIVATION = -0.17  # of GELU, and so of ReLU
_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Scheme:
    """How a product's input becomes bytes."""

    zero: int  # the byte that stands for 0
    # Multiplies each input channel, and divides its weights: outliers are shared between the two.
    smoothing: Tensor | None = None

    @property
    def is_signed(self) -> bool:
        return self.zero == 128

    @property
    def least_step(self) -> float:
        return _TINY if self.is_signed else -_LOWEST_ACTIVATION / self.zero

    def rounded_weights(self, linear: nn.Linear) -> tuple[Tensor, Tensor]:
        weights = linear.weight.detach()
        return _rounded(weights if self.smoothing is None else weights / self.smoothing)

    def simulated(self, linear: nn.Linear, x: Tensor) -> Tensor:
        """What the graph would compute."""
        x = x if self.smoothing is None else x * self.smoothing
        peak = (x.abs() if self.is_signed else x).amax(1, keepdim=True)
        step = (peak / (255 - self.zero)).clamp(min=self.least_step)
        weights, weight_steps = self.rounded_weights(linear)
        return nn.functional.linear((x / step).round() * step, weights * weight_steps, linear.bias)


AFTER_ACTIVATION = Scheme(zero=16)


class Int8Products:
    def __init__(self, g: Builder, schemes: Mapping[nn.Module, Scheme]) -> None:
        self.g, self.schemes = g, schemes
        self._bytes: dict[tuple[str, Scheme], tuple[str, str]] = {}

    def product(self, linear: nn.Linear, x: str) -> str:
        g, scheme = self.g, self.schemes[linear]
        if (x, scheme) not in self._bytes:
            self._bytes[x, scheme] = self._as_bytes(x, scheme)
        (x, steps), (weights, weight_steps) = self._bytes[x, scheme], scheme.rounded_weights(linear)
        operands = x, weights.T, 1.0, weight_steps[:, 0], np.uint8(scheme.zero)
        unscaled = g.MatMulIntegerToFloat(*operands, domain=RUNTIME_DOMAIN)
        product = g.Mul(unscaled, steps)
        return product if linear.bias is None else g.Add(product, linear.bias)

    def lookup(self, table: Tensor, ids: str) -> str:
        g, (rows, steps) = self.g, _rounded(table.detach(), 127)
        return g.Mul(g.Cast(g.Gather(rows, ids), to=FLOAT), g.Gather(steps, ids))

    def _as_bytes(self, x: str, scheme: Scheme) -> tuple[str, str]:
        g = self.g
        x = x if scheme.smoothing is None else g.Mul(x, scheme.smoothing)
        peak = g.ReduceMax(x, [1])
        if scheme.is_signed:
            peak = g.Max(peak, g.Neg(g.ReduceMin(x, [1])))
        steps = g.Max(g.Div(peak, 255.0 - scheme.zero), scheme.least_step)
        zeros = g.Expand(np.uint8(scheme.zero), g.Shape(x, end=1))
        return g.QuantizeLinear(x, g.Reshape(steps, [-1]), zeros, axis=0), steps


def _rounded(rows: Tensor, largest: int = LARGEST_WEIGHT) -> tuple[Tensor, Tensor]:
    steps = (rows.abs().amax(1, keepdim=True) / largest).clamp(min=_TINY)
    return (rows / steps).round().to(torch.int8), steps
