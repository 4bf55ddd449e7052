"""Choosing each product's int8 scheme from sample inputs, and finding those it would hurt most."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from maskwright.exporting.int8 import AFTER_ACTIVATION, Scheme
from maskwright.grouping import by_budget
from maskwright.inference.backends.base import Readout
from maskwright.inference.backends.pytorch import NativeEngine
from maskwright.tasks.windows import Window

_Watcher = Callable[[Any, tuple[Tensor], Tensor], None]


def schemes_for(
    engine: NativeEngine, readout: Readout, windows: Sequence[Window]
) -> dict[nn.Module, Scheme]:
    """For the encoder's products. The smoothing is SmoothQuant's, with a strength of a half."""
    layers: list[Any] = list(engine.model.encoder.layers)
    groups = [
        group
        for one in layers
        for group in ([one.key, one.value, one.query], [one.attention_out], [one.ffn_in])
    ]
    if engine.model.config.rotary:  # a gated activation has both signs
        groups += [[one.ffn_out] for one in layers]
    peaks: dict[nn.Module, Tensor] = {}

    def note_peaks(linear: nn.Module, inputs: tuple[Tensor], _: Tensor) -> None:
        peak = inputs[0].abs().amax(0)
        peaks[linear] = torch.maximum(peaks.get(linear, peak), peak)

    with _watching([group[0] for group in groups], note_peaks):
        for batch in by_budget(windows, engine.batch_tokens):
            engine.run(readout, batch)
    schemes: dict[nn.Module, Scheme] = {layer.ffn_out: AFTER_ACTIVATION for layer in layers}
    for group in groups:
        weights = torch.cat([linear.weight.detach() for linear in group]).abs().amax(0)
        smoothing = (_floored(weights) / _floored(peaks[group[0]])).sqrt()
        schemes |= dict.fromkeys(group, Scheme(128, smoothing))
    return schemes


def by_harm(
    engine: NativeEngine,
    readout: Readout,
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
    below_all = engine.model.encoder.embeddings.norm.weight
    with _watching(schemes, note_harm), torch.enable_grad():
        for batch in by_budget(windows, engine.batch_tokens):
            outputs = engine.outputs(readout, batch)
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
