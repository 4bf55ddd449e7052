"""What the loop asks of a task. It knows nothing else about one."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from torch import Tensor

from maskwright.arrays import Arrays, Ints
from maskwright.model.heads import Model

Example = TypeVar("Example", bound=Sized)  # its length is its number of tokens
Metrics: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Update(Generic[Example]):
    examples: list[Example]
    # For each term of the loss, its targets in all the examples: what its sum is divided by.
    counts: Mapping[str, float]

    @property
    def tokens(self) -> int:
        return sum(map(len, self.examples))


@dataclass(frozen=True)
class TaskState:
    values: dict[str, Any]  # stored as JSON
    arrays: Arrays = field(default_factory=dict)


class Task(Protocol[Example]):
    @property
    def epochs(self) -> float:
        """How much of the training data the updates so far have used."""

    @property
    def held_out_tokens(self) -> int:
        """What one evaluation reads, so that the loop can keep its cost in proportion."""

    @property
    def word_ids(self) -> Ints | None:
        """The only rows of the word table that can get a gradient, or None where any can."""

    def next_update(self, batch_size: int, progress: float, last_epoch: float) -> Update[Example]:
        """`progress` is the share of the budget spent. The batch ends early at `last_epoch`."""

    def losses(self, model: Model, examples: Sequence[Example]) -> dict[str, Tensor]:
        """Each term summed over some of the update's examples; absent where they have no target."""

    def finish_update(self, applied: bool) -> None: ...

    def evaluate(self, model: Model) -> Metrics: ...

    def score(self, metrics: Metrics) -> float:
        """Higher is better."""

    def state(self) -> TaskState: ...

    def restore(self, state: TaskState) -> None: ...
