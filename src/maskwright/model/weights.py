"""Reading a folder's tensors: safetensors or PyTorch's format, whole or in shards."""

import re
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from maskwright.errors import InputError, first_line, require
from maskwright.locations import ModelLocation
from maskwright.spec.info import weight_files

_OLD_NORM_NAMES = {"gamma": "weight", "beta": "bias"}


def read_weights(location: ModelLocation) -> dict[str, Tensor]:
    tensors = {}
    for path in weight_files(location):
        for name, tensor in read_tensors(path).items():
            tensors[re.sub(r"\b(gamma|beta)$", lambda old: _OLD_NORM_NAMES[old[0]], name)] = tensor
    return tensors


def read_tensors(path: Path) -> dict[str, Tensor]:
    safe = path.suffix == ".safetensors"
    try:
        # `weights_only` rebuilds tensors and plain containers, and refuses to run anything else.
        tensors = load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        cause = first_line(error) if safe else "it is damaged, or holds code, which is never run"
        raise InputError(f"{path}: cannot be read as weights: {cause}") from None
    require(
        isinstance(tensors, dict) and all(isinstance(t, Tensor) for t in tensors.values()),
        f"{path}: is not a plain table of weights",
    )
    return dict(tensors)
