"""The encoder and its heads as an ONNX graph. docs/exporting.md has the signature.

It is written out and not traced, so that products see no padding and no shape is baked in.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from maskwright.exporting.builder import FLOAT, INTEGER, Builder
from maskwright.exporting.int8 import Int8Products, Scheme
from maskwright.exporting.layout import Layout
from maskwright.model.description import Description
from maskwright.model.heads import MaskedLmHead, Model
from maskwright.model.pooling import Pooling
from maskwright.model.task_heads import SentenceHead, TokenHead

_AT_MASKS = -1


def write_graph(
    path: Path, model: Model, stored: Description, schemes: Mapping[nn.Module, Scheme]
) -> None:
    """The products that have a scheme are in int8."""
    _Graph(model, stored, schemes).g.save(path)


class _Graph:
    def __init__(
        self, model: Model, stored: Description, schemes: Mapping[nn.Module, Scheme]
    ) -> None:
        self.g = g = Builder()
        self.model, self.tokenizer = model, stored.tokenizer
        self.int8, config = Int8Products(g, schemes), model.config
        self.ids = g.input("input_ids")
        self.layout = Layout(g, g.input("attention_mask"), config.heads, config.width)
        # The output layer is this table too, and is too sensitive to be rounded.
        self.words = None if schemes and "mlm" not in model.heads else g.constant(model.words)

        head = next(iter(model.heads.values()), None)
        *lower, last = model.encoder.layers
        x = self._embeddings()
        for layer in lower:
            x = self._layer(layer, x)
        x = self._layer(last, x, firsts_only=isinstance(head, SentenceHead))
        if isinstance(head, SentenceHead):
            g.output("logits", self._sentence(head, x), ["batch", head.out.out_features])
        elif isinstance(head, TokenHead):
            self._token_logits(head, x)
        else:
            if isinstance(head, MaskedLmHead):
                g.output("logits", self._vocabulary(head, x), ["masks", config.vocab_size])
            self._vectors(self.layout.padded(x), stored.pooling)

    def _embeddings(self) -> str:
        g, layout, tables = self.g, self.layout, self.model.encoder.embeddings
        ids = layout.packed(self.ids)
        x = g.Gather(self.words, ids) if self.words else self.int8.lookup(self.model.words, ids)
        if tables.segments and self.model.config.segments > 1 and self.tokenizer.second_segment:
            # The second text of a pair is what follows the first separator.
            separators = g.Cast(g.Equal(self.ids, self.tokenizer.special.sep), to=INTEGER)
            segments = layout.packed(g.Min(g.CumSum(separators, 1, exclusive=1), 1))
            x = g.Add(x, g.Gather(tables.segments.weight, segments))
        elif tables.segments:
            x = g.Add(x, tables.segments.weight[0])
        positions = g.Add(layout.packed(layout.places), self.model.config.first_position - 1)
        return self._norm(tables.norm, g.Add(x, g.Gather(tables.positions.weight, positions)))

    def _layer(self, layer: Any, context: str, firsts_only: bool = False) -> str:
        g, linear = self.g, self._linear
        x = g.Gather(context, self.layout.first_rows) if firsts_only else context
        key, value = linear(layer.key, context), linear(layer.value, context)
        mixed = self.layout.attend(linear(layer.query, x), key, value, firsts_only)
        x = self._norm(layer.attention_norm, g.Add(x, linear(layer.attention_out, mixed)))
        inner = self._activation(self.model.config.activation, linear(layer.ffn_in, x))
        return self._norm(layer.ffn_norm, g.Add(x, linear(layer.ffn_out, inner)))

    def _sentence(self, head: Any, x: str) -> str:
        activation = self.g.Relu if head.activation is torch.relu else self.g.Tanh
        return self._linear(head.out, activation(self._linear(head.dense, x)))

    def _token_logits(self, head: TokenHead, x: str) -> None:
        g, layout, columns = self.g, self.layout, head.out.out_features
        logits = layout.padded(self._linear(head.out, x))
        if "answerable" in self.model.heads:
            judged = self._sentence(self.model.heads["answerable"], g.Gather(x, layout.first_rows))
            at_first = g.Mul(g.Unsqueeze(judged, [1]), self._is_place(1))
            logits, columns = g.Concat(logits, at_first, axis=2), columns + 1
        g.output("logits", logits, ["batch", "tokens", columns])

    def _vocabulary(self, head: MaskedLmHead, x: str) -> str:
        g = self.g
        asked = g.input("read_mask", default=_AT_MASKS)
        masks = g.Cast(g.Equal(self.ids, self.tokenizer.special.mask), to=INTEGER)
        read = self.layout.packed(g.Where(g.Equal(asked, _AT_MASKS), masks, asked))
        x = self._linear(head.dense, g.Gather(x, g.Reshape(g.NonZero(read), [-1])))
        x = self._norm(head.norm, self._activation(self.model.config.head_activation, x))
        return g.Gemm(x, self.words, head.bias, transB=1)

    def _vectors(self, states: str, pooling: Pooling) -> None:
        g, width = self.g, self.model.config.width
        g.output("token_embeddings", states, ["batch", "tokens", width])
        vectors = g.Concat(*(self._pooled(mode, states) for mode in pooling.modes), axis=1)
        if pooling.normalize:
            vectors = g.Div(vectors, g.Max(g.ReduceL2(vectors, [1]), 1e-12))
        g.output("sentence_embedding", vectors, ["batch", width * len(pooling.modes)])

    def _pooled(self, mode: str, states: str) -> str:
        g, real, places = self.g, self.layout.real, self.layout.places
        if mode == "max":
            return g.ReduceMax(g.Add(states, g.Mul(g.Sub(real, 1.0), 1e30)), [1], keepdims=0)
        weights = real
        if mode in ("first", "last"):
            weights = self._is_place(1 if mode == "first" else g.ReduceMax(places, [1]))
        elif mode == "weighted":
            weights = g.Mul(g.Unsqueeze(g.Cast(places, to=FLOAT), [2]), real)
        total = g.ReduceSum(weights, [1], keepdims=0)
        summed = g.Squeeze(g.MatMul(g.Transpose(weights, perm=[0, 2, 1]), states), [1])
        return g.Div(summed, g.Sqrt(total) if mode == "root" else total)

    def _is_place(self, place: int | str) -> str:
        g, layout = self.g, self.layout
        return g.Mul(g.Unsqueeze(g.Cast(g.Equal(layout.places, place), to=FLOAT), [2]), layout.real)

    def _linear(self, linear: nn.Linear, x: str) -> str:
        if linear in self.int8.schemes:
            return self.int8.product(linear, x)
        return self.g.Add(self.g.MatMul(x, linear.weight.T), linear.bias)

    def _norm(self, norm: nn.LayerNorm, x: str) -> str:
        return self.g.LayerNormalization(x, norm.weight, norm.bias, epsilon=norm.eps)

    def _activation(self, name: str, x: str) -> str:
        if name == "relu":
            return self.g.Relu(x)
        return self.g.Gelu(x, approximate="none" if name == "gelu" else "tanh")
