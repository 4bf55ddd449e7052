"""What each recipe fixes. `choices.py` has the defaults that follow the text and the budget."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    family: str
    start: str
    mask_rate: float
    dropout: float | None  # None keeps the model's own
    tiny_lr: float  # AdamW's, for a width of 128 and a batch of 4,096 tokens
    decay: float = 1.0
    tuned: bool = False  # whether a new model's batch, optimizer and dropout follow the budget


RECIPES = {
    "fast": Recipe("modernbert", "counted", 0.3, 0.0, 1.5e-3, decay=0.6, tuned=True),
    "roberta": Recipe("roberta", "usual", 0.15, 0.1, 1e-3),
}
CONTINUING = Recipe("roberta", "usual", 0.15, None, 6e-4)
DEFAULT_MINUTES = 10.0
_WIDE = 512
_USUAL_BATCH_TOKENS = 4096
_TINY_MUON_LR = 8e-3
# By width, as the paper has it for base and large. No batch is large enough to pass these.
_HIGHEST_RATES = ((1024, 4e-4), (768, 6e-4))


def default_length(width: int) -> int:
    return 512 if width >= _WIDE else 128


def largest_vocabulary(width: int, published: int) -> int:
    """A narrow model would spend most of its work on a large one."""
    return published if width >= _WIDE else 8192


def usual_batch_tokens(width: int, on_gpu: bool) -> int:
    return _USUAL_BATCH_TOKENS if not on_gpu else 131_072 if width >= _WIDE else 32_768


def default_lr(recipe: Recipe, optimizer: str, width: int, batch_tokens: int) -> float:
    """Falls with the width, and rises with the root of the batch, up to a ceiling."""
    muon = optimizer == "muon" and recipe.tuned
    for_width = (_TINY_MUON_LR if muon else recipe.tiny_lr) * 128 / max(width, 128)
    highest = next((rate for least, rate in _HIGHEST_RATES if width >= least), recipe.tiny_lr)
    # What a model has learned is easily erased, so a larger batch buys it no higher rate.
    if muon or recipe is CONTINUING:
        highest = for_width
    return rounded(min(for_width * math.sqrt(batch_tokens / _USUAL_BATCH_TOKENS), highest))


def rounded(rate: float) -> float:
    return float(f"{rate:.2g}")
