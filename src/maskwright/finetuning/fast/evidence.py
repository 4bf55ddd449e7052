"""Comparing two models on the same held-out examples, with the noise in mind."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from maskwright.arrays import Floats
from maskwright.data.examples import Example
from maskwright.objectives.labelled import EncodedDataset
from maskwright.scoring.assessment import Assessment, bootstrap
from maskwright.scoring.names import LOWER_IS_BETTER, METRIC_TITLES

_SURE = 80  # percent; a lead of one or two examples never reaches it


@dataclass(frozen=True)
class Scored:
    data: EncodedDataset
    outputs: dict[int, Any]

    @cached_property
    def examples(self) -> Sequence[Example]:
        return [self.data.valid[row] for row in self.outputs]

    @cached_property
    def assessment(self) -> Assessment:
        return self.data.task.assess(self.examples, list(self.outputs.values()))

    @cached_property
    def scores(self) -> dict[str, float]:
        return self.assessment.measure(np.ones(len(self.outputs)))

    def __str__(self) -> str:
        return f"{METRIC_TITLES[self.data.metric]} {self.scores[self.data.metric]:.4f}"

    def lead_over(self, other: "Scored") -> int:
        """Returns 1 for a clear lead, -1 for a clear deficit, and 0 for what could be noise."""
        metric, task = self.data.metric, self.data.task
        sign = -1 if metric in LOWER_IS_BETTER else 1

        def lead(weights: Floats) -> dict[str, float]:
            ours, theirs = (one.assessment.measure(weights) for one in (self, other))
            return {"lead": sign * (ours.get(metric, 0) - theirs.get(metric, 0))}

        units = [example.group or task.ties(example) for example in self.examples]
        low, high = bootstrap(lead, units, _SURE)["lead"]
        return (low > 0) - (high < 0)

    def loss_ratio(self, other: "Scored") -> float:
        """Returns this loss over the other's, or 1 for a task that has none."""
        return max(self.scores.get("loss", 1), 1e-12) / max(other.scores.get("loss", 1), 1e-12)
