"""Initial weights: the usual ones, and two schemes that skip the early plateau."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from maskwright.arrays import Ints
from maskwright.model import attention as rotary
from maskwright.model.encoder import Layer
from maskwright.model.heads import MaskedLmHead, Model
from maskwright.model.kernels.dropout import seeded

STARTS = ("usual", "neighbour", "counted")
_DEVIATION = 0.02
_FREQUENCIES = 12
_PEAK_LOGIT = 6.0
_COUNTED_SHARE = 0.9  # of a word vector's variance; the rest stays random, to tell twins apart
_COUNTED_LENGTH = 1.35  # of a word vector, and so the deviation of the first logits
_WIDEST_AT_FULL_GAIN = 320
_MARK = 0.01  # the deviation of what the start adds to each token's vector
_NORMED_MARK = _MARK / math.hypot(_MARK, _DEVIATION)


@torch.no_grad()
def init_weights(module: nn.Module, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    for part in module.modules():
        if isinstance(part, nn.Linear | nn.Embedding):
            part.weight.normal_(0, _DEVIATION, generator=generator)
        if isinstance(part, nn.Linear) and part.bias is not None:
            part.bias.zero_()


@torch.no_grad()
def init_usual(model: Model, seed: int) -> None:
    init_weights(model, seed)
    model.words[model.config.pad_id] = 0
    if model.config.first_position and (positions := model.encoder.embeddings.positions):
        positions.weight[model.config.pad_id] = 0


@torch.no_grad()
def add_neighbour_init(model: Model, token_counts: Ints) -> None:
    """Makes each head look at one nearby token, and the output predict token frequencies.

    A masked model can use context only once attention has found the neighbours, which from
    random weights takes tens of millions of tokens. docs/recipes.md gives the construction.
    A model without positions gets only the output bias.
    """
    if model.config.positions == "rotary":
        _aim_rotary_heads(model)
    elif model.config.positions == "table":
        _aim_by_position_table(model)
    counts = torch.from_numpy(token_counts) + 1.0
    model.head(MaskedLmHead).bias.copy_((counts / counts.sum()).log())


@torch.no_grad()
def add_counted_init(model: Model, token_counts: Ints, text: Ints, seed: int) -> None:
    """The neighbour start, on word vectors that already say which tokens are alike.

    Training would find those last, since each token is seen in few of its steps.
    """
    width = model.config.width
    with seeded(seed, model.words.device):
        words, vectors = counted_vectors(text, width)
    drawn = model.words[words] * math.sqrt(1 - _COUNTED_SHARE)
    model.words[words] = drawn + vectors * _DEVIATION * math.sqrt(_COUNTED_SHARE)
    add_neighbour_init(model, token_counts)
    # All alike, so that the norm after them, and thus each head's aim, is as it was.
    for table in model.encoder.embeddings.children():
        if isinstance(table, nn.Embedding):
            table.weight *= _COUNTED_LENGTH / (_DEVIATION * math.sqrt(width))
    # The first logits are noise, which a wide model's low rate would take long to quieten.
    model.head(MaskedLmHead).norm.weight.fill_(min(1, _WIDEST_AT_FULL_GAIN / width))


def _aim_by_position_table(model: Model) -> None:
    config, embeddings = model.config, model.encoder.embeddings
    assert embeddings.positions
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
    table[config.first_position :, :reserved] = _MARK * amplitude * _waves(angles)

    gain = _gain(head_width, count) / amplitude
    for layer in model.encoder.layers:
        assert isinstance(layer, Layer)
        for head in range(config.heads):
            rows = slice(head * head_width, head * head_width + reserved)
            layer.query.weight[rows, :reserved] += gain * torch.eye(reserved)
            layer.key.weight[rows, :reserved] += gain * _rotation(frequencies * _offset(head))


def _aim_rotary_heads(model: Model) -> None:
    """Every word shares one direction, from which queries and keys get constants to turn."""
    config = model.config
    head_width = config.width // config.heads
    count = min(_FREQUENCIES, head_width // 2)
    shared = (-1.0) ** torch.arange(config.width) / math.sqrt(config.width)  # a norm keeps it
    model.words.add_(_MARK * math.sqrt(config.width) * shared)
    reading = _gain(head_width, count) / math.sqrt(config.width) * shared
    for layer, attention_spec in zip(model.encoder.layers, config.attention_specs, strict=True):
        assert isinstance(layer, Layer) and attention_spec.theta
        frequencies = rotary.frequencies(attention_spec.theta, head_width)[:count]
        for head in range(config.heads):
            firsts = head * head_width + torch.arange(count)
            rows = torch.cat([firsts, firsts + head_width // 2])
            layer.query.weight[firsts] += reading
            layer.key.weight[rows] += _waves(frequencies * _offset(head))[:, None] * reading


def _offset(head: int) -> int:
    return (head // 2 + 1) * (-1 if head % 2 else 1)


def _gain(head_width: int, frequencies: int) -> float:
    return math.sqrt(math.sqrt(head_width) * _PEAK_LOGIT / frequencies) / _NORMED_MARK


def _waves(angles: Tensor) -> Tensor:
    return torch.cat([angles.cos(), angles.sin()], dim=-1).float()


def _rotation(angles: Tensor) -> Tensor:
    """Turns the waves of position q into those of q + offset."""
    cos, sin = angles.cos().diag(), angles.sin().diag()
    return torch.cat([torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)]).float()


_WEIGHT_BY_OFFSET = {1: 1.0, -1: 1.0, 2: 0.6, -2: 0.6}
_CONTEXTS = 512  # neighbours that are told apart; all rarer ones count as one
_MOST_WORDS, _LEAST_COUNT = 32_768, 2


def counted_vectors(text: Ints, width: int) -> tuple[Ints, Tensor]:
    """The tokens that recur, and a vector of unit deviation for each. It draws from torch."""
    counts = np.bincount(text)
    by_count = np.argsort(-counts, kind="stable")
    words = by_count[: min(_MOST_WORDS, int((counts >= _LEAST_COUNT).sum()))]
    if len(words) < 2:
        return words[:0], torch.zeros(0, width)
    ranks = np.argsort(by_count)[text]
    contexts = min(max(_CONTEXTS, width // 2), len(words))
    profiles = torch.cat(
        [
            _profiles(ranks, offset, len(words), contexts) * weight
            for offset, weight in _WEIGHT_BY_OFFSET.items()
        ],
        1,
    )
    # A frequent word's profile is surer, and so has more say in which directions are kept.
    says = torch.from_numpy(counts[words]).float()[:, None] ** 0.25
    profiles.sub_(says.square().T @ profiles / says.square().sum()).mul_(says)
    rank = min(width, *profiles.shape)
    left, values, _ = torch.svd_lowrank(profiles, rank)
    # Turned at random, so that no coordinate of the model carries more than another.
    turn = torch.linalg.qr(torch.randn(width, rank)).Q.T
    vectors = (left * values.sqrt()) @ turn
    return words, torch.nn.functional.normalize(vectors, dim=1) * width**0.5


def _profiles(ranks: Ints, offset: int, words: int, contexts: int) -> Tensor:
    """[words, contexts]: the root of how often each stands there, with common contexts damped."""
    own, other = (
        (ranks[:-offset], ranks[offset:]) if offset > 0 else (ranks[-offset:], ranks[:offset])
    )
    cells = np.minimum(own, words) * contexts + np.minimum(other, contexts - 1)
    table = np.bincount(cells, minlength=(words + 1) * contexts).reshape(-1, contexts)[:words]
    pairs = torch.from_numpy(table).float()
    overall = pairs.sum(0) / pairs.sum().clamp(min=1) + 1e-4
    return (pairs / (pairs.sum(1, keepdim=True) + 1)).sqrt_().div_(overall**0.25)
