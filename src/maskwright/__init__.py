"""From your own text to a tested RoBERTa-style encoder.

The names in `__all__` are the public interface. Each verb is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from maskwright.errors import InputError, Interrupted, MaskwrightError, RunError

if TYPE_CHECKING:
    from maskwright.verbs.demo import Demo, demo
    from maskwright.verbs.estimate import Estimate
    from maskwright.verbs.evaluate import Evaluation, evaluate
    from maskwright.verbs.extend import Extended, extend_tokenizer
    from maskwright.verbs.fill import Candidate, fill
    from maskwright.verbs.masks import MaskedExample, masks
    from maskwright.verbs.outcome import Pretrained
    from maskwright.verbs.prepare import Prepared, TrainedTokenizer, prepare, train_tokenizer
    from maskwright.verbs.pretrain import pretrain

__all__ = [
    "Candidate",
    "Demo",
    "Estimate",
    "Evaluation",
    "Extended",
    "InputError",
    "Interrupted",
    "MaskedExample",
    "MaskwrightError",
    "Prepared",
    "Pretrained",
    "RunError",
    "TrainedTokenizer",
    "demo",
    "evaluate",
    "extend_tokenizer",
    "fill",
    "masks",
    "prepare",
    "pretrain",
    "train_tokenizer",
]

_HOMES = {
    "demo": ("Demo", "demo"),
    "estimate": ("Estimate",),
    "evaluate": ("Evaluation", "evaluate"),
    "extend": ("Extended", "extend_tokenizer"),
    "fill": ("Candidate", "fill"),
    "masks": ("MaskedExample", "masks"),
    "outcome": ("Pretrained",),
    "prepare": ("Prepared", "TrainedTokenizer", "prepare", "train_tokenizer"),
    "pretrain": ("pretrain",),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"maskwright.verbs.{module}"), name)
        raise AttributeError(f"module 'maskwright' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
