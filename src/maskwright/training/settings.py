"""How long to train, and at what rate."""

from dataclasses import dataclass

from maskwright.errors import (
    flag,
    require,
    require_below_one,
    require_choice,
    require_positive,
    require_share,
)

BUDGET_UNITS = ("steps", "tokens", "epochs", "minutes")
OPTIMIZERS = ("adamw", "muon")
PRECISIONS = ("auto", "fp32", "bf16", "fp16")


@dataclass(frozen=True)
class TrainSettings:
    batch_size: int
    lr: float
    steps: int | None = None
    tokens: int | None = None
    epochs: float | None = None
    minutes: float | None = None
    warmup: float = 0.06  # shares of the budget
    decay: float = 1.0
    optimizer: str = "adamw"
    embedding_lr: float | None = None  # the peak rate of the tables, where it is not `lr`
    weight_decay: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.98
    epsilon: float = 1e-6
    clip: float | None = None
    seed: int = 0
    eval_every: int | None = None
    patience: int | None = None  # evaluations in a row without a new best that end the run
    save_every: int | None = None
    save_minutes: float = 10.0
    keep_checkpoints: int = 2
    micro_batch_tokens: int | None = None
    device: str = "cpu"
    precision: str = "auto"
    compile: bool | None = None  # None leaves it to the device
    checkpoint_activations: bool = False

    def __post_init__(self) -> None:
        given = [flag(unit) for unit in BUDGET_UNITS if getattr(self, unit) is not None]
        require(
            len(given) == 1,
            f"give one budget of {', '.join(map(flag, BUDGET_UNITS))}, "
            f"not {' and '.join(given) or 'none'}",
        )
        counts = (
            "batch_size",
            "eval_every",
            "patience",
            "save_every",
            "keep_checkpoints",
            "micro_batch_tokens",
        )
        amounts = ("lr", "embedding_lr", "epsilon", "clip", "save_minutes", *BUDGET_UNITS)
        require_positive(**{name: getattr(self, name) for name in (*counts, *amounts)})
        require_share(warmup=self.warmup, decay=self.decay, weight_decay=self.weight_decay)
        require_below_one(beta1=self.beta1, beta2=self.beta2)
        require_choice("optimizer", self.optimizer, OPTIMIZERS)
        require_choice("precision", self.precision, PRECISIONS)

    @property
    def budget(self) -> tuple[str, float]:
        """Its unit and its amount."""
        return next((unit, amount) for unit in BUDGET_UNITS if (amount := getattr(self, unit)))

    def rate_at(self, progress: float) -> float:
        """Rises over the warm-up, holds, and falls to 0 over the last `decay` of the budget."""
        if progress < self.warmup:
            return self.lr * progress / self.warmup
        falling = min(self.decay, 1 - self.warmup)
        return self.lr * min(1.0, max(0.0, 1 - progress) / falling) if falling else self.lr
