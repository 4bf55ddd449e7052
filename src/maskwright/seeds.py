"""Randomness as a function of position: no stream ever has to be replayed."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """Keeps the uses of one seed apart. Stored runs depend on these numbers."""

    WEIGHTS = 0
    BLOCKS = 1
    PACKING = 2
    ORDER = 3
    MASKS = 4
    DROPOUT = 5
    HELD_OUT = 6


def generator(seed: int, purpose: Purpose, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *position)))


def derived_seed(seed: int, purpose: Purpose, *position: int) -> int:
    return int(generator(seed, purpose, *position).integers(2**63))
