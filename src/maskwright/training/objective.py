"""What the loop asks of a task. It knows nothing else about one."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from torch import Tensor

from maskwright.arrays import Arrays, Ints, Pool
from maskwright.model.heads import Model
from maskwright.spec.config import EncoderConfig

Example = TypeVar("Example", bound=Sized)  # its length is its number of tokens
Metrics: TypeAlias = dict[str, Any]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
WHOLE = slice(None)


class MapFunction(Protocol):
    """Works as `map` does, though each item may be computed anywhere."""

    def __call__(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item], /
    ) -> Iterable[_Result]: ...


@dataclass(frozen=True)
class Batch(Generic[Example]):
    examples: list[Example]
    # For each term of the loss, its targets in all the examples: what its sum is divided by.
    counts: Mapping[str, float]

    @property
    def tokens(self) -> int:
        return sum(map(len, self.examples))


@dataclass(frozen=True)
class ObjectiveState:
    values: dict[str, Any]  # stored as JSON
    arrays: Arrays = field(default_factory=dict)


class Objective(Protocol[Example]):
    @property
    def epochs(self) -> float:
        """How much of the training data the updates so far have used."""

    @property
    def held_out_tokens(self) -> int:
        """What one evaluation reads, so that the loop can keep its cost in proportion."""

    @property
    def token_ids(self) -> Ints | None:
        """The only rows of the word table that can get a gradient, or None where any can."""

    @property
    def adapts(self) -> bool:
        """Whether an update depends on the gradients of the one before it."""

    def next_batch(
        self, batch_size: int, progress: float, last_epoch: float, part: slice = WHOLE
    ) -> Batch[Example]:
        """Moves past a whole batch, which ends early at `last_epoch`, and returns a part of it.

        `progress` is the share of the budget spent.
        """

    def flops(self, config: EncoderConfig, examples: Sequence[Example]) -> float: ...

    def begin_update(self, counts: Mapping[str, float], scale: float) -> None:
        """Gradients will be `scale` times the true ones. An update may have to begin again."""

    def losses(self, model: Model, examples: Sequence[Example]) -> dict[str, Tensor]:
        """Each term summed over some of the update's examples; absent where they have no target."""

    def finish_update(self, pool: Pool) -> None:
        """Follows an update that was applied, and no other."""

    def evaluate(self, model: Model, map_all: MapFunction) -> Metrics: ...

    def score(self, metrics: Metrics) -> float:
        """Higher is better."""

    def state(self) -> ObjectiveState: ...

    def restore(self, state: ObjectiveState) -> None: ...
