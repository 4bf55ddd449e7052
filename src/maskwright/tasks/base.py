"""What a labelled task is. None imports torch: a loss uses the methods of the tensor it is given.

An example is encoded as windows. Their outputs become a belief, which no longer depends on the
tokenizer, so an ensemble can average it. Predictions and scores follow from beliefs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from maskwright.arrays import Floats
from maskwright.data.examples import Example
from maskwright.data.labels import names_in
from maskwright.errors import require, require_choice
from maskwright.scoring.assessment import Assessment
from maskwright.tasks.prediction import Prediction
from maskwright.tasks.spec import TaskSpec
from maskwright.tasks.windows import InputEncoder, Window

if TYPE_CHECKING:
    from torch import Tensor


class Encoded(Protocol):
    @property
    def windows(self) -> list[Window]: ...
    @property
    def long(self) -> str | None: ...


_Example = TypeVar("_Example", bound=Example)
_Encoded = TypeVar("_Encoded", bound=Encoded)


@dataclass(frozen=True)
class TrainingInstance:
    """Windows that one term of the loss reads together, so that no micro-batch parts them."""

    windows: Sequence[Window]
    target: Any
    weight: float = 1.0  # an update's loss is a weighted sum, divided by the sum of these


def joined(instances: Sequence[TrainingInstance]) -> TrainingInstance:
    return TrainingInstance(
        [window for instance in instances for window in instance.windows],
        [target for instance in instances for target in instance.target],
        sum(instance.weight for instance in instances),
    )


@dataclass(frozen=True)
class LossSettings:
    class_weights: bool = False
    pronoun_loss: str = "cross-entropy"
    margin_weight: float = 1.0
    margin: float = 0.0

    def __post_init__(self) -> None:
        require_choice("pronoun_loss", self.pronoun_loss, ("cross-entropy", "margin"))


@dataclass(frozen=True)
class TaskDefaults:
    """The paper's settings, which are for a large model on a large data set."""

    lr: float = 1e-5
    batch_size: int = 32
    epochs: int = 10
    weight_decay: float = 0.1
    max_length: int | None = None


class LabelledTask(ABC, Generic[_Example, _Encoded]):
    metrics: ClassVar[tuple[str, ...]]  # those that can choose the best epoch
    defaults: ClassVar[TaskDefaults] = TaskDefaults()
    weighs_classes: ClassVar[bool] = False

    def __init__(
        self, spec: TaskSpec, input_encoder: InputEncoder, loss: LossSettings | None = None
    ) -> None:
        self.spec, self.input_encoder, self.loss_settings = (
            spec,
            input_encoder,
            loss or LossSettings(),
        )
        self.index_of = {name: index for index, name in enumerate(spec.labels)}

    @classmethod
    def spec_for(cls, name: str, examples: Sequence[_Example]) -> TaskSpec:
        """Refuses examples from which nothing could be learned."""
        return TaskSpec(name)

    @classmethod
    def scorable(cls, examples: Sequence[_Example]) -> Sequence[_Example]:
        """Says aloud which labelled examples it leaves out, if any."""
        return examples

    @classmethod
    def ties(cls, example: _Example) -> str:
        """Examples that share this stay on one side of a split, and are drawn together."""
        return example.key

    @classmethod
    def strata(cls, examples: Sequence[_Example]) -> Sequence[Hashable]:
        """By default an example goes by its rarest label."""
        counts = Counter(name for example in examples for name in names_in(example))
        return [
            min(names_in(e), key=lambda name: (counts[name], name), default="") for e in examples
        ]

    def require_scorable(self, examples: Sequence[_Example]) -> None:
        """Refuses examples that could not be scored by this task's metric."""

    @property
    def usable_metrics(self) -> Sequence[str]:
        return self.metrics

    @property
    def metric(self) -> str:
        return self.usable_metrics[0]

    @property
    def joins_batch(self) -> bool:
        """Whether a batch's examples are each other's negatives. Their targets are then lists."""
        return False

    @property
    def has_threshold(self) -> bool:
        return False

    @property
    def threshold(self) -> float:
        return 0.5 if self.spec.threshold is None else self.spec.threshold

    @abstractmethod
    def encode(self, examples: Sequence[_Example]) -> list[_Encoded]: ...

    @abstractmethod
    def instances(
        self, examples: Sequence[_Example], encoded: Sequence[_Encoded]
    ) -> list[list[TrainingInstance]]:
        """An inner list counts as one example of a batch."""

    @abstractmethod
    def loss(self, outputs: Tensor, instances: Sequence[TrainingInstance]) -> Tensor:
        """The weighted sum. `outputs` has a row for each position that each window reads."""

    @abstractmethod
    def aggregate(self, encoded: _Encoded, outputs: Sequence[Floats]) -> Any:
        """`outputs` has an array for each of the example's windows."""

    def averaged(self, outputs: Sequence[Any]) -> Any:
        """Several models' beliefs about one example, as one."""
        return np.mean(outputs, 0)

    @abstractmethod
    def predictions(
        self, examples: Sequence[_Example], outputs: Sequence[Any]
    ) -> list[Prediction]: ...

    @abstractmethod
    def assess(self, examples: Sequence[_Example], outputs: Sequence[Any]) -> Assessment: ...


def require_classes(labels: Sequence[str], examples: Sequence[Example]) -> None:
    rows = f"{examples[0].place} and every later row"
    require(labels, f"{rows}: no label is given")
    require(
        len(labels) > 1,
        f"{rows}: there is one class only, {labels[0]!r}, and training needs at least two",
    )
