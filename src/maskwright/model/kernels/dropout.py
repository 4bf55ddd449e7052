"""Dropout whose masks are cheap on a CPU, where PyTorch's Bernoulli draws are slow."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from maskwright.model.kernels.compute import uses_cpu_kernels

_LEVELS = 1 << 16


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch for the block, and leaves the caller's random state as it was."""
    on_cpu = device.type == "cpu"
    with torch.random.fork_rng([] if on_cpu else [device], device_type=device.type):
        (torch.default_generator if on_cpu else torch).manual_seed(seed)
        yield


def keep_mask(shape: torch.Size, rate: float) -> tuple[Tensor, float]:
    """Returns a byte mask of the values to keep, and their scale. Each takes 16 random bits."""
    # Seeded from torch's own generator, so that it remains the one thing to seed.
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((shape.numel() + 3) // 4)
    threshold = min(round(rate * _LEVELS), _LEVELS - 1)
    kept = bits.view(np.uint16)[: shape.numel()] >= threshold
    return torch.from_numpy(kept.view(np.uint8)).view(shape), _LEVELS / (_LEVELS - threshold)


def dropout(x: Tensor, rate: float) -> Tensor:
    if not rate or not uses_cpu_kernels(x):
        return torch.nn.functional.dropout(x, rate) if rate else x
    kept, scale = keep_mask(x.shape, rate)
    return (x * kept).mul_(scale)


def add_dropped(residual: Tensor, x: Tensor, rate: float) -> Tensor:
    """`residual + dropout(x)`, in one pass."""
    if not rate or not uses_cpu_kernels(x):
        return residual + dropout(x, rate)
    kept, scale = keep_mask(x.shape, rate)
    return torch.addcmul(residual, x, kept, value=scale)
