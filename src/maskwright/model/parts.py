"""What the layers and heads are made of."""

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from maskwright.arrays import Ints
from maskwright.model.kernels.compute import Tuning, to_device
from maskwright.model.kernels.matmul import linear
from maskwright.spec.config import EncoderConfig


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Weights are loaded or initialised later; drawing them here would only cost time."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Table(nn.Embedding):
    def reset_parameters(self) -> None:
        """As for `Linear`."""

    def read(self, rows: Ints, sparse: bool = False) -> Tensor:
        return functional.embedding(on_device_of(self.weight, rows), self.weight, sparse=sparse)


class Tuned(nn.Module):
    """Follows the `Tuning` that it is given while it trains, and is plain fp32 otherwise."""

    in_training = _PLAIN = Tuning()

    @property
    def tuning(self) -> Tuning:
        return self.in_training if self.training else self._PLAIN


def norm_for(config: EncoderConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.width, config.norm_epsilon, bias=not config.rotary)


def on_device_of(tensor: Tensor, indices: Ints) -> Tensor:
    return to_device(indices.astype(np.int64, copy=False), tensor.device)
