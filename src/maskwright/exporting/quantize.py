"""Int8 matmuls that cannot saturate and do not depend on the batch, and choosing their schemes.

Each token has its own scale, found as the graph runs. Weights keep to 7 bits, so that two
products with an unsigned byte fit the 16 bits in which a CPU without VNNI adds them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from maskwright.exporting.builder import FLOAT, RUNTIME_DOMAIN, Builder
from maskwright.grouping import by_budget
from maskwright.inference.backends.base import OutputKind
from maskwright.inference.backends.pytorch import TorchBackend
from maskwright.tasks.windows import Window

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


class Int8Matmuls:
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


_Watcher = Callable[[Any, tuple[Tensor], Tensor], None]


def schemes_for(
    backend: TorchBackend, output_kind: OutputKind, windows: Sequence[Window]
) -> dict[nn.Module, Scheme]:
    """For the encoder's products. The smoothing is SmoothQuant's, with a strength of a half."""
    layers: list[Any] = list(backend.model.encoder.layers)
    groups = [
        group
        for one in layers
        for group in ([one.key, one.value, one.query], [one.attention_out], [one.ffn_in])
    ]
    if backend.model.config.gated_ffn:  # a gated activation has both signs
        groups += [[one.ffn_out] for one in layers]
    peaks: dict[nn.Module, Tensor] = {}

    def note_peaks(linear: nn.Module, inputs: tuple[Tensor], _: Tensor) -> None:
        peak = inputs[0].abs().amax(0)
        peaks[linear] = torch.maximum(peaks.get(linear, peak), peak)

    with _watching([group[0] for group in groups], note_peaks):
        for batch in by_budget(windows, backend.batch_tokens):
            backend.run(output_kind, batch)
    schemes: dict[nn.Module, Scheme] = {layer.ffn_out: AFTER_ACTIVATION for layer in layers}
    for group in groups:
        weights = torch.cat([linear.weight.detach() for linear in group]).abs().amax(0)
        smoothing = (_floored(weights) / _floored(peaks[group[0]])).sqrt()
        schemes |= dict.fromkeys(group, Scheme(128, smoothing))
    return schemes


def by_harm(
    backend: TorchBackend,
    output_kind: OutputKind,
    windows: Sequence[Window],
    schemes: dict[nn.Module, Scheme],
) -> list[nn.Module]:
    """From the worst: by how far its rounding moves the outputs, to first order."""
    harm = dict.fromkeys(schemes, 0.0)

    def note_harm(linear: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> None:
        with torch.no_grad():
            error = schemes[linear].simulated(linear, inputs[0]) - output

        def add(gradient: Tensor) -> None:
            harm[linear] += float((gradient * error).square().sum())

        output.register_hook(add)  # type: ignore[no-untyped-call]

    generator = torch.Generator().manual_seed(0)
    below_all = backend.model.encoder.embeddings.norm.weight
    with _watching(schemes, note_harm), torch.enable_grad():
        for batch in by_budget(windows, backend.batch_tokens):
            outputs = backend.outputs(output_kind, batch)
            direction = torch.randn(outputs.shape, generator=generator)
            torch.autograd.grad((outputs * direction).sum(), below_all)
    return sorted(harm, key=harm.__getitem__, reverse=True)


def _floored(peaks: Tensor) -> Tensor:
    """A channel that was quiet in the sample may not be in other text."""
    return peaks.clamp(min=float(peaks.median()) / 2 + 1e-6)


@contextmanager
def _watching(modules: Iterable[nn.Module], watcher: _Watcher) -> Iterator[None]:
    handles = [module.register_forward_hook(watcher) for module in modules]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()
