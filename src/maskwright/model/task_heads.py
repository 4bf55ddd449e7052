"""The heads of fine-tuned models. Each has the arithmetic of its family's class in transformers."""

from torch import Tensor, nn

from maskwright.model.kernels.activations import ACTIVATIONS
from maskwright.model.kernels.dropout import dropout
from maskwright.model.parts import Linear, norm_for
from maskwright.spec.config import EncoderConfig


class TaskHead(nn.Module):
    """An output layer, after a hidden one if there is an `activation`."""

    def __init__(
        self,
        config: EncoderConfig,
        outputs: int,
        activation: str | None,
        rate: float,
        input_rate: float = 0.0,
    ) -> None:
        super().__init__()
        self.activation, self.rate, self.input_rate = activation, rate, input_rate
        if config.rotary:  # every ModernBERT head begins as its masked-LM head does
            self.activation, self.rate = config.head_activation, config.dropout
        if self.activation:
            self.dense = Linear(config.width, config.width, bias=not config.rotary)
        self.norm = norm_for(config) if config.rotary else nn.Identity()
        self.out = Linear(config.width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        if self.activation:
            x = self.dense(dropout(x, self.input_rate * self.training))
            x = self.norm(ACTIVATIONS[self.activation](x))
        return self.out.forward(dropout(x, self.rate * self.training))


class SentenceHead(TaskHead):
    """Scores a whole input."""

    def __init__(self, config: EncoderConfig, outputs: int, pooled: bool = False) -> None:
        """RoBERTa drops its input too, except where it goes through the pooler."""
        activation = "relu" if config.family == "distilbert" else "tanh"
        input_rate = 0.0 if pooled or "roberta" not in config.family else config.dropout
        super().__init__(config, outputs, activation, config.sentence_dropout, input_rate)


class TokenHead(TaskHead):
    def __init__(self, config: EncoderConfig, outputs: int, drops: bool = True) -> None:
        super().__init__(config, outputs, None, config.dropout * drops)
