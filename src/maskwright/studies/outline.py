"""What a study stores: which run gives which score, and each run's figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

LOSS_TASK = "held-out loss"


@dataclass(frozen=True)
class Cell:
    """Where one score of the study comes from."""

    arm: str
    model: str
    task: str
    point: str  # of the search
    seed: int
    run: str
    score: str | None = None
    submit: Sequence[str] = field(default=(), hash=False)
    wnli: str | None = None


@dataclass(frozen=True)
class Record:
    error: str | None = None
    metric: str = "loss"  # that chose its weights
    valid: Mapping[str, float] = field(default_factory=dict)
    test: Mapping[str, float] | None = None
    basis: str = ""  # a digest of what its scores depend on, beside the model
    parameters: int = 0  # without the embeddings
    tokens: int = 0
    flops: float = 0.0
    seconds: float = 0.0
    curve: list[Mapping[str, float]] = field(default_factory=list)  # a point an evaluation
    warnings: list[str] = field(default_factory=list)
    drifted: bool = False  # it was run again for its weights, and came out otherwise


@dataclass(frozen=True)
class Outline:
    """All that a report needs, beside the records."""

    title: str
    baselines: list[str]
    margins: dict[str, float]
    ensemble: int
    scaling: dict[str, Any] | None
    cells: list[Cell]
    parents: dict[str, str | None]  # of every run
    labels: dict[str, str]

    def chain(self, key: str) -> list[str]:
        """That run, and those that it goes on from."""
        return [*self.chain(parent), key] if (parent := self.parents[key]) else [key]


Records: TypeAlias = Mapping[str, Record]
