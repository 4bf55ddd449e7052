"""From your own text to a tested RoBERTa-style encoder.

The names in `__all__` are the public interface. Each verb is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from maskwright.errors import InputError, Interrupted, MaskwrightError, RunError

if TYPE_CHECKING:
    from maskwright.tasks.labelled.prediction import Entity, Prediction
    from maskwright.verbs.demo import Demo, demo
    from maskwright.verbs.estimate import Estimate
    from maskwright.verbs.evaluate import evaluate
    from maskwright.verbs.evaluation import Evaluation
    from maskwright.verbs.extend import Extended, extend_tokenizer
    from maskwright.verbs.fill import Candidate, fill
    from maskwright.verbs.finetune import finetune
    from maskwright.verbs.finetune_outcome import Finetuned
    from maskwright.verbs.masks import MaskedExample, masks
    from maskwright.verbs.outcome import Pretrained
    from maskwright.verbs.predict import predict
    from maskwright.verbs.prepare import Prepared, TrainedTokenizer, prepare, train_tokenizer
    from maskwright.verbs.pretrain import pretrain

__all__ = [
    "Candidate",
    "Demo",
    "Entity",
    "Estimate",
    "Evaluation",
    "Extended",
    "Finetuned",
    "InputError",
    "Interrupted",
    "MaskedExample",
    "MaskwrightError",
    "Prediction",
    "Prepared",
    "Pretrained",
    "RunError",
    "TrainedTokenizer",
    "demo",
    "evaluate",
    "extend_tokenizer",
    "fill",
    "finetune",
    "masks",
    "predict",
    "prepare",
    "pretrain",
    "train_tokenizer",
]

_HOMES = {
    "tasks.labelled.prediction": ("Entity", "Prediction"),
    "verbs.demo": ("Demo", "demo"),
    "verbs.estimate": ("Estimate",),
    "verbs.evaluate": ("evaluate",),
    "verbs.evaluation": ("Evaluation",),
    "verbs.extend": ("Extended", "extend_tokenizer"),
    "verbs.fill": ("Candidate", "fill"),
    "verbs.finetune": ("finetune",),
    "verbs.finetune_outcome": ("Finetuned",),
    "verbs.masks": ("MaskedExample", "masks"),
    "verbs.outcome": ("Pretrained",),
    "verbs.predict": ("predict",),
    "verbs.prepare": ("Prepared", "TrainedTokenizer", "prepare", "train_tokenizer"),
    "verbs.pretrain": ("pretrain",),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"maskwright.{module}"), name)
        raise AttributeError(f"module 'maskwright' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
