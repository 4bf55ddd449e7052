"""The two kinds of transformer layer. Shapes are [rows, width] throughout."""

from torch import Tensor
from torch.utils.checkpoint import checkpoint

from maskwright.model.attention import Attention
from maskwright.model.kernels.activations import ACTIVATIONS
from maskwright.model.kernels.dropout import add_dropped, dropout
from maskwright.model.parts import Linear, Tuned, norm_for
from maskwright.spec.config import EncoderConfig


class Layer(Tuned):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        width, bias = config.width, not config.rotary
        self.query = Linear(width, width, bias)
        self.key = Linear(width, width, bias)
        self.value = Linear(width, width, bias)
        self.attention_out = Linear(width, width, bias)

    def forward(self, x: Tensor, attention: Attention, rows: Tensor | None = None) -> Tensor:
        """New values for those rows, or for all. Either way they attend to all."""
        if self.tuning.recomputes:
            result: Tensor = checkpoint(self._compute, x, attention, rows, use_reentrant=False)
            return result
        return self._compute(x, attention, rows)

    def _compute(self, x: Tensor, attention: Attention, rows: Tensor | None) -> Tensor:
        asking = context = self._attended(x)
        if rows is not None:
            asking = context.index_select(0, rows)
            x = asking if context is x else x.index_select(0, rows)
        # Attention stays out of what is compiled, since its plan is new for every batch.
        query, key, value = self.tuning.run(Layer._projected, self, asking, context)
        mixed = attention(query, key, value, self.config.attention_dropout * self.training)
        return self.tuning.run(type(self)._after_attention, self, x, mixed)

    def _projected(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.query(x), self.key(context), self.value(context)

    def _attended(self, x: Tensor) -> Tensor:
        return x

    def _after_attention(self, x: Tensor, mixed: Tensor) -> Tensor:
        raise NotImplementedError


class PostNormLayer(Layer):
    """BERT's."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.attention_norm = norm_for(config)
        self.ffn_in = Linear(config.width, config.ffn_width)
        self.ffn_out = Linear(config.ffn_width, config.width)
        self.ffn_norm = norm_for(config)

    def _after_attention(self, x: Tensor, mixed: Tensor) -> Tensor:
        config, rate = self.config, self.config.dropout * self.training
        x = add_dropped(x, self.attention_out(mixed), rate * config.drops_attention_output)
        x = self.attention_norm(x)
        inner = ACTIVATIONS[config.activation](self.ffn_in(x))
        return self.ffn_norm.forward(add_dropped(x, self.ffn_out(inner), rate))


class PreNormLayer(Layer):
    """ModernBERT's. The first has no norm before its attention, since the embeddings end in one."""

    def __init__(self, config: EncoderConfig, first: bool) -> None:
        super().__init__(config)
        self.attention_norm = None if first else norm_for(config)
        self.ffn_norm = norm_for(config)
        self.ffn_in = Linear(config.width, 2 * config.ffn_width, bias=False)
        self.ffn_out = Linear(config.ffn_width, config.width, bias=False)

    def _attended(self, x: Tensor) -> Tensor:
        return self.attention_norm.forward(x) if self.attention_norm else x

    def _after_attention(self, x: Tensor, mixed: Tensor) -> Tensor:
        config = self.config
        x = add_dropped(x, self.attention_out(mixed), config.attention_dropout * self.training)
        inner, gate = self.ffn_in(self.ffn_norm(x)).chunk(2, 1)
        inner = ACTIVATIONS[config.activation](inner) * gate
        change: Tensor = self.ffn_out(dropout(inner, config.dropout * self.training))
        return x + change
