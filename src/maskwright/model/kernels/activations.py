"""Activation functions, by the names that config.json uses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def gelu(x: Tensor) -> Tensor:
    caches_kernels = x.is_cpu and x.is_contiguous() and not torch.compiler.is_compiling()
    result: Tensor = _Gelu.apply(x) if caches_kernels else functional.gelu(x)  # type: ignore[no-untyped-call]
    return result


class _Gelu(torch.autograd.Function):
    """PyTorch's own GELU, called with few distinct sizes.

    On a CPU it compiles and keeps a kernel for each size. Every packed batch has a new size, and
    the kernels that pile up among the freed tensors would make memory grow through a run.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        flat = x.reshape(-1)
        ctx.save_for_backward(flat)
        result = torch.empty_like(flat)
        for part in _covering(len(flat)):
            torch.ops.aten.gelu.out(flat[part], out=result[part])
        return result.view(x.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (flat,), incoming = ctx.saved_tensors, gradient.reshape(-1)
        result = torch.empty_like(flat)
        for part in _covering(len(flat)):
            torch.ops.aten.gelu_backward.grad_input(
                incoming[part], flat[part], grad_input=result[part]
            )
        return result.view(gradient.shape)


def _covering(size: int) -> list[slice]:
    """Covers `size` with at most two slices from a small set of sizes, so few kernels are cached.

    The first is 8 to 15 units of a power of two. The second is the last unit, and may overlap it.
    """
    unit = 1 << max(size.bit_length() - 4, 0)
    left = size % unit
    return [slice(size - left), *([slice(size - unit, size)] if left else [])]


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
    "tanh": torch.tanh,
}
