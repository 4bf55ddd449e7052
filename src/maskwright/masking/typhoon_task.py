"""Typhoon's reading B: token types are scored by the task's own loss, on unmasked inputs."""

import numpy as np

from maskwright.arrays import Floats, Ints
from maskwright.masking.typhoon import Typhoon


class SignedTaskTyphoon(Typhoon):
    """By the first-order rise in the loss when the token is removed.

    No position is masked, so reading A's difference is already minus the mean gradient.
    """

    learns = "task"


class TaskTyphoon(SignedTaskTyphoon):
    """By the mean size of the gradient."""

    def observe(self, original_ids: Ints, positions: Ints, sensitivity: Floats) -> None:
        super().observe(original_ids, positions, -np.abs(sensitivity))


READINGS: dict[str, type[Typhoon]] = {
    "a": Typhoon,
    "b": TaskTyphoon,
    "b-signed": SignedTaskTyphoon,
}
