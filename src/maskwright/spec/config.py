"""The shape of an encoder, and what follows from it by arithmetic."""

from dataclasses import dataclass

from maskwright.errors import require, require_below_one, require_positive

SIZES = {
    "tiny": {"layers": 2, "width": 128, "heads": 2},
    "small": {"layers": 4, "width": 256, "heads": 4},
    "base": {"layers": 12, "width": 768, "heads": 12},
    "large": {"layers": 24, "width": 1024, "heads": 16},
}
LONGEST_INPUT = 8192  # for a new model, unless --max-positions asks for more
LONGEST_KEPT = 512  # past it, attention's weights are made again for the backward pass
ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")


@dataclass(frozen=True)
class AttentionSpec:
    """What a layer's attention sees."""

    window_radius: int | None = None  # in tokens to each side; None for the whole input
    theta: float | None = None  # the base of its rotary frequencies, if it has any


@dataclass(frozen=True)
class EncoderConfig:
    vocab_size: int
    layers: int
    width: int
    heads: int
    ffn_width: int
    max_positions: int  # the longest input, frame included
    family: str = "roberta"
    pad_id: int = 1
    first_position: int = 2  # the row of the position table that a sequence's first token reads
    segments: int = 1  # rows of the token-type table; 0 for none
    norm_epsilon: float = 1e-5
    activation: str = "gelu"
    head_activation: str = "gelu"
    dropout: float = 0.1
    attention_dropout: float = 0.1
    drops_attention_output: bool = True
    # Rotary positions, pre-norm layers, a gated feed-forward block and no biases: ModernBERT.
    rotary: bool = False
    global_every: int = 1  # layers 0, n, 2n, … see the whole input, and the others a window
    local_window: int = 128  # half of it lies to each side
    global_theta: float = 160_000.0
    local_theta: float = 10_000.0
    sentence_pooling: str = "cls"  # what a sentence head reads: the first token, or the mean

    def __post_init__(self) -> None:
        require_positive(
            vocab_size=self.vocab_size,
            layers=self.layers,
            width=self.width,
            heads=self.heads,
            ffn_width=self.ffn_width,
            max_positions=self.max_positions,
            global_every=self.global_every,
        )
        require(
            self.width % self.heads == 0,
            f"--heads {self.heads} does not divide --width {self.width}",
        )
        require_below_one(dropout=self.dropout, attention_dropout=self.attention_dropout)
        require(self.activation in ACTIVATIONS, f"activation {self.activation!r} is not supported")
        require(
            self.head_activation in (*ACTIVATIONS, "silu"),
            f"activation {self.head_activation!r} is not supported",
        )
        require(
            not self.rotary or self.width // self.heads % 2 == 0,
            f"rotary positions need heads of an even width, not {self.width // self.heads}",
        )
        require(
            self.local_window >= 2, f"--local-window must be 2 or more, not {self.local_window}"
        )
        require(
            self.sentence_pooling in ("cls", "mean"),
            f"the pooling {self.sentence_pooling!r} is not supported",
        )

    def __str__(self) -> str:
        return f"{self.family}, {self.layers} layers x {self.width}, {self.heads} heads"

    @property
    def sentence_dropout(self) -> float:
        """Before a sentence head's output. DistilBERT's is 0.2 beside the encoder's 0.1."""
        return min(2 * self.dropout, 0.9) if self.family == "distilbert" else self.dropout

    @property
    def attention_specs(self) -> list[AttentionSpec]:
        """One for each layer."""
        if not self.rotary:
            return [AttentionSpec()] * self.layers
        whole, local = (
            AttentionSpec(None, self.global_theta),
            AttentionSpec(self.local_window // 2, self.local_theta),
        )
        return [local if number % self.global_every else whole for number in range(self.layers)]

    @property
    def has_local_layers(self) -> bool:
        return self.rotary

    def averages(self, head: str) -> bool:
        """Whether that head reads the mean of an input's tokens in place of its first."""
        return self.sentence_pooling == "mean" and head in ("sentence", "choice")

    @property
    def parameters(self) -> int:
        """Of the encoder and its masked-LM head."""
        width = self.width
        places = 0 if self.rotary else self.first_position + self.max_positions + self.segments
        head = width * width + self.vocab_size
        norms_and_bias = (3 if self.rotary else 5) * width
        return (self.vocab_size + places) * width + self.layer_parameters + head + norms_and_bias

    @property
    def layer_parameters(self) -> int:
        width = self.width
        matrices = 4 * width * width + self._ffn_products * width * self.ffn_width
        if self.rotary:
            return self.layers * (matrices + 2 * width) - width
        return self.layers * (matrices + 9 * width + self.ffn_width)

    @property
    def _ffn_products(self) -> int:
        return 3 if self.rotary else 2

    def training_flops(self, length: float, read_share: float, vocabulary: bool = True) -> float:
        """For one token, where a share of the rows is read: only the work that is really done."""
        width = self.width
        keys_and_values = 4 * width * width
        products = 4 * width * width + 2 * self._ffn_products * width * self.ffn_width
        *lower, last = (
            products
            + 4
            * width
            * min(
                length,
                2 * attention_spec.window_radius + 1 if attention_spec.window_radius else length,
            )
            for attention_spec in self.attention_specs
        )
        head = 2 * width * (width + self.vocab_size) * vocabulary
        return 3 * (self.layers * keys_and_values + sum(lower) + read_share * (last + head))

    def activation_bytes(self, length: int, read_share: float, recomputes: bool = False) -> float:
        """What one token keeps for the backward pass, in fp32."""
        layer = 4 * (9 * self.width + (4 if self.rotary else 2) * self.ffn_width)
        if self.attention_dropout:
            layer += 5 * self.heads * min(length, LONGEST_KEPT)
        layers = layer + 4 * self.width * self.layers if recomputes else self.layers * layer
        return layers + 8 * read_share * self.vocab_size
