"""The transformer encoder, over packed rows. Shapes are [rows, width] throughout."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from maskwright.arrays import Ints
from maskwright.model.activations import ACTIVATIONS
from maskwright.model.attention import Attention, plan_attention
from maskwright.model.batch import PackedBatch
from maskwright.model.config import EncoderConfig
from maskwright.model.dropout import add_dropped, dropout
from maskwright.model.tuning import Tuning, to_device


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Weights are loaded or initialised later; drawing them here would only cost time."""


class Table(nn.Embedding):
    def reset_parameters(self) -> None:
        """As for `Linear`."""

    def read(self, rows: Ints, sparse: bool = False) -> Tensor:
        return functional.embedding(on_device_of(self.weight, rows), self.weight, sparse=sparse)


def on_device_of(tensor: Tensor, indices: Ints) -> Tensor:
    return to_device(indices.astype(np.int64, copy=False), tensor.device)


class Tuned(nn.Module):
    """Follows the `Tuning` that it is given while it trains, and is plain fp32 otherwise."""

    in_training = _PLAIN = Tuning()

    @property
    def tuning(self) -> Tuning:
        return self.in_training if self.training else self._PLAIN


class Embeddings(Tuned):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.words = Table(config.vocab_size, config.width)
        self.positions = Table(config.first_position + config.max_positions, config.width)
        self.segments = Table(config.segments, config.width) if config.segments else None
        self.norm = nn.LayerNorm(config.width, config.norm_epsilon)

    def word_vectors(self, ids: Ints) -> Tensor:
        # A sparse gradient is added to the output layer's without filling a second table.
        return self.words.read(ids, sparse=self.words.weight.is_cpu and not self.tuning.dense_words)

    def forward(self, batch: PackedBatch, word_vectors: Tensor | None) -> Tensor:
        x = self.word_vectors(batch.ids) if word_vectors is None else word_vectors
        if self.segments is not None:
            if batch.segments is None or self.config.segments == 1:
                x = x + self.segments.weight[0]
            else:
                x = x + self.segments.read(batch.segments)
        x = x + self.positions.read(batch.positions + self.config.first_position)
        return dropout(self.norm(x), self.config.dropout * self.training)


class Layer(Tuned):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.query = Linear(width, width)
        self.key = Linear(width, width)
        self.value = Linear(width, width)
        self.attention_out = Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, config.norm_epsilon)
        self.ffn_in = Linear(width, config.ffn_width)
        self.ffn_out = Linear(config.ffn_width, width)
        self.ffn_norm = nn.LayerNorm(width, config.norm_epsilon)

    def forward(self, x: Tensor, context: Tensor, attention: Attention) -> Tensor:
        """New values for the rows `x`, which attend to all the rows of `context`."""
        if self.tuning.recomputes:
            result: Tensor = checkpoint(self._compute, x, context, attention, use_reentrant=False)
            return result
        return self._compute(x, context, attention)

    def _compute(self, x: Tensor, context: Tensor, attention: Attention) -> Tensor:
        # Attention stays out of what is compiled, since its plan is new for every batch.
        query, key, value = self.tuning.run(Layer._before_attention, self, x, context)
        mixed = attention(query, key, value, self.config.attention_dropout * self.training)
        return self.tuning.run(Layer._after_attention, self, x, mixed)

    def _before_attention(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.query(x), self.key(context), self.value(context)

    def _after_attention(self, x: Tensor, mixed: Tensor) -> Tensor:
        config, rate = self.config, self.config.dropout * self.training
        x = add_dropped(x, self.attention_out(mixed), rate * config.drops_attention_output)
        x = self.attention_norm(x)
        inner = ACTIVATIONS[config.activation](self.ffn_in(x))
        return self.ffn_norm.forward(add_dropped(x, self.ffn_out(inner), rate))


class Encoder(Tuned):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))

    def forward(
        self, batch: PackedBatch, rows: Ints | None = None, word_vectors: Tensor | None = None
    ) -> Tensor:
        """The final states of `rows`, or of all rows. The last layer computes no others.

        `word_vectors` replaces the lookup of the batch's ids, for a caller who needs its gradient.
        """
        x: Tensor = self.embeddings(batch, word_vectors)
        if rows is not None and not len(rows):
            return x[:0]
        *lower, last = self.layers
        plan = partial(plan_attention, self.config, batch.bounds, x.device, self.tuning.dtype)
        attention = plan()
        with self.tuning.autocast(x.device):
            for layer in lower:
                x = layer(x, x, attention)
            read = x
            if rows is not None:
                read, attention = x.index_select(0, on_device_of(x, rows)), plan(rows)
            states: Tensor = last(read, x, attention)
        return states

    def mean_of(self, layers: Sequence[int], batch: PackedBatch, rows: Ints | None) -> Tensor:
        """Of those layers' states, where 0 is the embeddings. No layer above them is computed."""
        x: Tensor = self.embeddings(batch, None)
        attention = plan_attention(self.config, batch.bounds, x.device, x.dtype)
        total = x * (0 in layers)
        for number, layer in zip(range(1, max(layers) + 1), self.layers, strict=False):
            x = layer(x, x, attention)
            if number in layers:
                total += x
        return (total if rows is None else total[on_device_of(x, rows)]) / len(layers)
