"""What the fast recipe would do for a model and its data: the head's sample, and the rounds."""

import math
from dataclasses import dataclass, replace

from maskwright.finetuning.fast.suitability import has_few_a_label, head_may_suffice
from maskwright.finetuning.pace import Pace
from maskwright.finetuning.plan import FinetunePlan, default_rate
from maskwright.training.settings import TrainSettings, rounded

_SMALL_SAMPLE, _A_LABEL, _LARGEST_SAMPLE, _SAMPLE_OUTPUTS = 1000, 50, 100_000, 20_000
_BATCH, _LARGE_BATCH, _LARGE_FILE = 16, 32, 20_000
_FEWEST_STEPS, _MOST_STEPS, _MOST_EPOCHS = 120, 1500, 10.0
_RATE_FACTOR, _HIGHEST_RATE = 2.5, 1e-3
_SHALLOW = 3  # layers; such a model has too little above any frozen part


@dataclass(frozen=True)
class Round:
    """One rise and fall of the learning rate."""

    layers: int  # from the top; with all of them, the embeddings train too
    epochs: float
    batch_size: int
    lr: float
    minutes: float | None = None  # for each fit, where the epochs would not fit --minutes

    def settings(self, base: TrainSettings) -> TrainSettings:
        epochs = None if self.minutes else self.epochs
        budget = {"steps": None, "epochs": epochs, "minutes": self.minutes}
        return replace(base, batch_size=self.batch_size, lr=self.lr, **budget)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Schedule:
    plan: FinetunePlan

    @property
    def fits_head(self) -> bool:
        return self.plan.task.head.trained_on_labels and not self.plan.keeps_head

    @property
    def is_set_by_hand(self) -> bool:
        """Whether flags ask for one round of some length, whatever the head scores."""
        return bool(self.plan.options.epochs or self.plan.options.steps)

    @property
    def head_may_suffice(self) -> bool:
        return head_may_suffice(self.plan.model, self.plan.task.spec, self.plan.train.examples)

    @property
    def sample_size(self) -> int:
        """The examples that the head is fitted to. A head that is only a start needs few."""
        plan, census = self.plan, self.plan.encoded.census
        if not self.fits_head:
            return 0
        wanted = _LARGEST_SAMPLE
        if plan.task.head.per_token:
            outputs = _SAMPLE_OUTPUTS * (5 if plan.options.train_layers == 0 else 1)
            wanted = math.ceil(outputs * census.examples / census.outputs)
        elif not (self.head_may_suffice or plan.folds or plan.options.train_layers == 0):
            few = has_few_a_label(plan.task.spec, plan.train.examples)
            a_label = _A_LABEL if few else _A_LABEL // 5
            windows = min(wanted, max(_SMALL_SAMPLE, a_label * plan.task.spec.outputs))
            wanted = math.ceil(windows * census.examples / census.windows)
        return min(wanted, len(plan.encoded.instances))

    def round(self, number: int) -> Round:
        """Returns that round, counted from 0. Each later one is longer, and on every layer."""
        plan, options, depth = self.plan, self.plan.options, self.plan.config.layers
        rows = plan.encoded.epoch_size
        usual = _LARGE_BATCH if rows >= _LARGE_FILE or plan.task.joins_batch else _BATCH
        batch_size = options.batch_size or usual
        layers = depth if number or depth <= _SHALLOW else math.ceil(depth / 2)
        layers = layers if options.train_layers is None else options.train_layers
        steps = min(
            max(plan.task.defaults.fast_epochs * rows / batch_size, _FEWEST_STEPS), _MOST_STEPS
        )
        epochs = min(steps * batch_size / rows, _MOST_EPOCHS)
        epochs *= (2 if epochs >= 1 else 3) ** number
        if options.steps:
            epochs = _epochs_of(options.steps, rows, batch_size)
        rate = default_rate(plan.task.defaults, plan.config, batch_size) * _RATE_FACTOR
        rate = rounded(min(rate * (1 if layers < depth else 0.6), _HIGHEST_RATE))
        return Round(layers, options.epochs or round(epochs, 6), batch_size, options.lr or rate)

    def frozen(self, one: Round) -> int:
        return self.plan.config.layers - one.layers if one.layers else 0

    @property
    def pass_flops(self) -> float:
        """The FLOPs of one example's forward pass."""
        return self.plan.encoded.example_flops(self.plan.config) / 3

    def flops(self, one: Round) -> float:
        """The FLOPs of a round on all the training examples, with its frozen layers run once."""
        data, frozen = self.plan.encoded, self.frozen(one)
        upper = data.example_flops(self.plan.config, frozen)
        read = one.epochs * data.epoch_size
        once = min(read, len(data.instances)) if data.is_held else read
        return read * upper + once * (self.pass_flops - upper / 3)

    def seconds(self, one: Round, pace: Pace) -> float:
        config, rows = self.plan.config, self.plan.encoded.epoch_size
        updates = one.epochs * rows / one.batch_size * config.layer_parameters
        return pace.seconds(self.flops(one), updates * one.layers / config.layers)


def _epochs_of(steps: int, rows: int, batch_size: int) -> float:
    whole, rest = divmod(steps, math.ceil(rows / batch_size))
    return whole + max(0, rest * batch_size - 0.5) / rows
