"""The transformer encoder, over packed rows. Shapes are [rows, width] throughout."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from torch import Tensor, nn

from maskwright.arrays import Ints
from maskwright.model.attention import Attention, plan_attention
from maskwright.model.batch import PackedBatch
from maskwright.model.kernels.dropout import dropout
from maskwright.model.layers import PostNormLayer, PreNormLayer
from maskwright.model.parts import Table, Tuned, norm_for, on_device_of
from maskwright.spec.config import EncoderConfig


class Embeddings(Tuned):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.words = Table(config.vocab_size, config.width)
        places = config.first_position + config.max_positions
        self.positions = None if config.rotary else Table(places, config.width)
        self.segments = Table(config.segments, config.width) if config.segments else None
        self.norm = norm_for(config)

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
        if self.positions is not None:
            x = x + self.positions.read(batch.positions + self.config.first_position)
        return dropout(self.norm(x), self.config.dropout * self.training)


class Encoder(Tuned):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        self.layers = nn.ModuleList(
            PreNormLayer(config, first=not number) if config.rotary else PostNormLayer(config)
            for number in range(config.layers)
        )
        self.norm = norm_for(config) if config.rotary else nn.Identity()

    def forward(
        self, batch: PackedBatch, rows: Ints | None = None, word_vectors: Tensor | None = None
    ) -> Tensor:
        """The final states of `rows`, or of all rows. The last layer computes no others.

        `word_vectors` replaces the lookup of the batch's ids, for a caller who needs its gradient.
        """
        x: Tensor = self.embeddings(batch, word_vectors)
        if rows is not None and not len(rows):
            return x[:0]
        *lower, (last, last_span) = zip(self.layers, self.config.spans, strict=True)
        plan = self._planner(batch, x)
        shared = cache(plan)
        with self.tuning.autocast(x.device):
            for layer, span in lower:
                x = layer(x, shared(span))
            if rows is None:
                x = last(x, shared(last_span))
            else:
                x = last(x, plan(last_span, rows), on_device_of(x, rows))
        return self.norm.forward(x)

    def mean_of(self, layers: Sequence[int], batch: PackedBatch, rows: Ints | None) -> Tensor:
        """Of those layers' states, where 0 is the embeddings. No layer above them is computed."""
        x: Tensor = self.embeddings(batch, None)
        shared, total = cache(self._planner(batch, x)), x * (0 in layers)
        for number, span in enumerate(self.config.spans[: max(layers)], 1):
            x = self.layers[number - 1](x, shared(span))
            if number in layers:
                total += self.norm(x) if number == len(self.layers) else x
        return (total if rows is None else total[on_device_of(x, rows)]) / len(layers)

    def _planner(self, batch: PackedBatch, x: Tensor) -> Callable[..., Attention]:
        return partial(plan_attention, self.config, batch, x.device, self.tuning.dtype)
