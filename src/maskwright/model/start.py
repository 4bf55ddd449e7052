"""Initial weights: the usual ones, and a start that skips the plateau."""

import math

import torch
from torch import Tensor, nn

from maskwright.arrays import Ints
from maskwright.model.encoder import Layer
from maskwright.model.heads import MaskedLmHead, Model

STARTS = ("usual", "neighbour")
_DEVIATION = 0.02
_FREQUENCIES = 12
_PEAK_LOGIT = 6.0


@torch.no_grad()
def draw_weights(module: nn.Module, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    for part in module.modules():
        if isinstance(part, nn.Linear | nn.Embedding):
            part.weight.normal_(0, _DEVIATION, generator=generator)
        if isinstance(part, nn.Linear):
            part.bias.zero_()


@torch.no_grad()
def start_usual(model: Model, seed: int) -> None:
    draw_weights(model, seed)
    model.words[model.config.pad_id] = 0
    if model.config.first_position:
        model.encoder.embeddings.positions.weight[model.config.pad_id] = 0


@torch.no_grad()
def add_neighbour_start(model: Model, token_counts: Ints) -> None:
    """Makes each head look at one nearby token, and the output predict token frequencies.

    A masked model can use context only once attention has found the neighbours, which from
    random weights takes tens of millions of tokens. docs/pretraining.md gives the construction.
    """
    config, embeddings = model.config, model.encoder.embeddings
    head_width = config.width // config.heads
    count = max(1, min(_FREQUENCIES, head_width // 2, config.width // 4))
    reserved = 2 * count
    frequencies = 2 * 0.7 ** torch.arange(count, dtype=torch.float64)

    model.words[:, :reserved] = 0
    if embeddings.segments is not None:
        embeddings.segments.weight[:, :reserved] = 0
    angles = torch.arange(config.max_positions)[:, None] * frequencies
    amplitude = math.sqrt(config.width / count)
    table = embeddings.positions.weight.zero_()
    table[config.first_position :, :reserved] = 0.01 * amplitude * _waves(angles)

    # 0.447 is what the embedding norm makes of 0.01 beside word vectors of deviation 0.02.
    gain = math.sqrt(math.sqrt(head_width) * _PEAK_LOGIT / count) / (0.447 * amplitude)
    for layer in model.encoder.layers:
        assert isinstance(layer, Layer)
        for head in range(config.heads):
            offset = (head // 2 + 1) * (-1) ** head
            rows = slice(head * head_width, head * head_width + reserved)
            layer.query.weight[rows, :reserved] += gain * torch.eye(reserved)
            layer.key.weight[rows, :reserved] += gain * _rotation(frequencies * offset)

    counts = torch.from_numpy(token_counts) + 1.0
    model.head(MaskedLmHead).bias.copy_((counts / counts.sum()).log())


def _waves(angles: Tensor) -> Tensor:
    return torch.cat([angles.cos(), angles.sin()], dim=-1).float()


def _rotation(angles: Tensor) -> Tensor:
    """Turns the waves of position q into those of q + offset."""
    cos, sin = angles.cos().diag(), angles.sin().diag()
    return torch.cat([torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)]).float()
