"""Inside a graph: from a padded batch to packed rows, and attention over those."""

import numpy as np

from maskwright.exporting.builder import FLOAT, INTEGER, Builder

# A sum over keys then falls into the same vector lanes in any batch, and so rounds the same way.
# That matters in int8, where the smallest difference can move a value by a whole step.
_LANES = 16
_UNSEEN = -1e30


class Layout:
    def __init__(self, g: Builder, attention_mask: str, heads: int, width: int) -> None:
        self.g, self._heads, self._width = g, heads, width
        real = g.Greater(attention_mask, 0)
        counted = g.Cast(real, to=INTEGER)
        self.real = g.Unsqueeze(g.Cast(real, to=FLOAT), [2])
        self.places = g.CumSum(counted, 1)  # from 1
        self._cells = g.Reshape(g.NonZero(g.Reshape(real, [-1])), [-1])
        running = g.Reshape(g.CumSum(g.Reshape(counted, [-1]), 0), g.Shape(real))
        self._slots = g.Max(g.Sub(running, 1), 0)
        first = g.ArgMax(counted, axis=1, keepdims=1)
        self.first_rows = g.Reshape(g.GatherElements(self._slots, first, axis=1), [-1])

        tokens = g.Gather(g.Shape(real), [1])
        extra = g.Mod(g.Neg(tokens), _LANES)
        margins = g.Concat([0, 0, 0], extra, axis=0)
        seen = g.Greater(g.Pad(counted, margins), 0)
        self._key_bias = g.Unsqueeze(g.Where(seen, 0.0, _UNSEEN), [1, 2])
        # A piece is one head's part of one row. These gather them as [batch, heads, tokens].
        first_pieces = g.Unsqueeze(g.Mul(g.Pad(self._slots, margins), heads), [1])
        self._spread = g.Add(first_pieces, np.arange(heads)[:, None])

        length = g.Add(tokens, extra)
        text, place = g.Div(self._cells, tokens), g.Mod(self._cells, tokens)
        start = g.Add(g.Mul(text, g.Mul(length, heads)), place)
        self._collect = g.Add(g.Unsqueeze(start, [1]), g.Mul(np.arange(heads), length))

    def packed(self, by_token: str) -> str:
        return self.g.Gather(self.g.Reshape(by_token, [-1]), self._cells)

    def padded(self, rows: str) -> str:
        """[batch, tokens, columns], with zeros for padding."""
        return self.g.Mul(self.g.Gather(rows, self._slots), self.real)

    def attend(self, query: str, key: str, value: str, firsts_only: bool) -> str:
        g, size = self.g, self._width // self._heads

        def by_head(rows: str) -> str:
            return g.Gather(g.Reshape(rows, [-1, size]), self._spread)

        query = g.Reshape(query, [-1, self._heads, 1, size]) if firsts_only else by_head(query)
        scores = g.Mul(g.MatMul(query, g.Transpose(by_head(key), perm=[0, 1, 3, 2])), size**-0.5)
        mixed = g.MatMul(g.Softmax(g.Add(scores, self._key_bias)), by_head(value))
        if not firsts_only:
            mixed = g.Gather(g.Reshape(mixed, [-1, size]), self._collect)
        return g.Reshape(mixed, [-1, self._width])
