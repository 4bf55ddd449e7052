"""Matmuls with a weight matrix, by the fastest library on this processor.

PyTorch hands fp32 matmuls to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN does
not, but compiles and keeps a kernel for each shape, so it gets the rows rounded up to a few sizes.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from maskwright.model.kernels.compute import uses_cpu_kernels
from maskwright.model.kernels.shapes import bucket

_MIN_ROWS, _MIN_WIDTH = 32, 256  # below which the call costs what it saves
_USUAL_ROWS = 1024


@cache
def prefers_onednn() -> bool:
    if not torch.backends.mkldnn.is_available() or not torch.backends.mkl.is_available():  # type: ignore[no-untyped-call]
        return False
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Computes `functional.linear`, through oneDNN where that is faster."""
    if not _suits_onednn(x, weight):
        return functional.linear(x, weight, bias)
    result: Tensor = _Linear.apply(x, weight, bias)  # type: ignore[no-untyped-call]
    return result


def weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """Computes `gradient.T @ x`."""
    if not _suits_onednn(x, gradient.T):
        return gradient.T @ x
    return _by_onednn(_transposed(_padded(gradient)), _padded(x).T, None)


def arrange_for_inference(module: nn.Module) -> None:
    """Stores the weights in this processor's fastest layout. The module can no longer train."""
    for parent in list(module.modules()):
        for name, part in parent.named_children():
            if not isinstance(part, nn.Linear):
                continue
            if prefers_onednn() and min(part.weight.shape) >= _MIN_WIDTH:
                setattr(parent, name, _Prepacked(part))
            else:  # column-major weights make MKL up to 1.5 times as fast on AMD
                part.weight.data = part.weight.data.T.contiguous().T


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _by_onednn(_padded(x), weight, bias)[: len(x)].detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            linear(gradient, weight.T) if wanted[0] else None,
            weight_gradient(gradient, x) if wanted[1] else None,
            gradient.sum(0) if wanted[2] else None,
        )


class _Prepacked(nn.Module):
    def __init__(self, plain: nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(plain.weight.detach(), _USUAL_ROWS)
        self.bias = plain.bias

    def forward(self, x: Tensor) -> Tensor:
        return _by_onednn(_padded(x), self._packed, self.bias)[: len(x)]


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        uses_cpu_kernels(x)
        and x.dtype == torch.float32
        and x.dim() == 2
        and len(x) >= _MIN_ROWS
        and x.shape[1] >= _MIN_WIDTH
        and len(weight) >= _MIN_WIDTH
        and not torch.is_autocast_enabled("cpu")
        and prefers_onednn()
    )


def _padded(x: Tensor) -> Tensor:
    """Pads with rows of zeros, to one of 16 sizes between a power of two and the next."""
    extra = bucket(len(x), 16) - len(x)
    return torch.cat([x, x.new_zeros(extra, x.shape[1])]) if extra else x


def _transposed(x: Tensor) -> Tensor:
    """Transposes with `channel_shuffle`, which is several times faster than `.T.contiguous()`."""
    pixel = x.reshape(1, 1, 1, -1).permute(0, 3, 1, 2)
    return functional.channel_shuffle(pixel, len(x)).view(-1, len(x))


def _by_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return result
