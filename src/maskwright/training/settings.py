"""Training settings and the learning-rate schedule."""

from dataclasses import field

from maskwright.errors import (
    flag,
    require,
    require_below_one,
    require_choice,
    require_positive,
    require_seed,
    require_share,
)
from maskwright.options.base import declared
from maskwright.options.inference import PRECISIONS, DeviceOptions
from maskwright.options.pretraining import BudgetOptions
from maskwright.options.training import ComputeOptions, OptimizerOptions, RunOptions

BUDGET_UNITS = tuple(declared(BudgetOptions))
OPTIMIZERS = ("adamw", "muon")


class TrainSettings(BudgetOptions, OptimizerOptions, RunOptions, ComputeOptions):
    """The training options, with all defaults resolved."""

    batch_size: int = field()
    lr: float = field()
    decay: float = 1.0
    optimizer: str = "adamw"
    embedding_lr: float | None = None  # the peak rate of the embedding tables, where it is not `lr`
    weight_decay: float = 0.01
    patience: int | None = None  # evaluations in a row without a new best that end the run
    keep_checkpoints: int = 2
    device: str = "cpu"

    def __post_init__(self) -> None:
        require_seed(self.seed)
        budgets = list(map(flag, self.given(BudgetOptions)))
        require(
            len(budgets) == 1,
            f"give one budget of {', '.join(map(flag, BUDGET_UNITS))}, "
            f"not {' and '.join(budgets) or 'none'}",
        )
        require_positive(
            batch_size=self.batch_size,
            eval_every=self.eval_every,
            patience=self.patience,
            save_every=self.save_every,
            keep_checkpoints=self.keep_checkpoints,
            micro_batch_tokens=self.micro_batch_tokens,
            lr=self.lr,
            embedding_lr=self.embedding_lr,
            epsilon=self.epsilon,
            clip=self.clip,
            save_minutes=self.save_minutes,
            **self.given(BudgetOptions),
        )
        require_share(warmup=self.warmup, decay=self.decay, weight_decay=self.weight_decay)
        require_below_one(beta1=self.beta1, beta2=self.beta2)
        require_choice("optimizer", self.optimizer, OPTIMIZERS)
        require_choice("precision", self.precision, PRECISIONS)

    @property
    def budget(self) -> tuple[str, float]:
        """The budget's unit and amount."""
        return next(iter(self.given(BudgetOptions).items()))

    @property
    def for_inference(self) -> DeviceOptions:
        """How the trained model runs: on the same device, and in fp32 if it trained so."""
        precision = "fp32" if self.precision == "fp32" and self.device != "cpu" else "auto"
        return DeviceOptions(device=self.device, precision=precision)

    def rate_at(self, progress: float) -> float:
        """Returns the learning rate: warm-up, constant, then linear to 0 over the last `decay`."""
        if progress < self.warmup:
            return self.lr * progress / self.warmup
        falling = min(self.decay, 1 - self.warmup)
        return self.lr * min(1.0, max(0.0, 1 - progress) / falling) if falling else self.lr


def rounded(rate: float) -> float:
    """Rounds to two significant digits."""
    return float(f"{rate:.2g}")
