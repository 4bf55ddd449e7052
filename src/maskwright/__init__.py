"""From your own text to a tested RoBERTa-style encoder.

The names in `__all__` are the public interface. Each verb is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from maskwright.errors import InputError, Interrupted, MaskwrightError, RunError

if TYPE_CHECKING:
    from maskwright.inference.filling import Candidate
    from maskwright.inference.likelihood import Scored
    from maskwright.serving.server import serve
    from maskwright.studies.compare import compare
    from maskwright.studies.comparisons import Comparison
    from maskwright.studies.findings import Findings
    from maskwright.studies.rehearsal import PlannedRun
    from maskwright.studies.scaling import ScalingFit, fit_scaling
    from maskwright.studies.study import StudyEstimate, report, study
    from maskwright.tasks.labelled.prediction import Entity, Prediction
    from maskwright.verbs.demo import Demo, demo
    from maskwright.verbs.embed import Embeddings, Hit, embed, search
    from maskwright.verbs.estimate import Estimate
    from maskwright.verbs.evaluate import evaluate
    from maskwright.verbs.evaluation import Evaluation
    from maskwright.verbs.export import Exported, export
    from maskwright.verbs.extend import Extended, extend_tokenizer
    from maskwright.verbs.fill import fill, score
    from maskwright.verbs.finetune import finetune
    from maskwright.verbs.finetune_outcome import Finetuned
    from maskwright.verbs.loaded import Loaded, load
    from maskwright.verbs.masks import MaskedExample, masks
    from maskwright.verbs.outcome import Pretrained
    from maskwright.verbs.predict import iter_predictions, predict
    from maskwright.verbs.prepare import Prepared, TrainedTokenizer, prepare, train_tokenizer
    from maskwright.verbs.pretrain import pretrain

__all__ = [
    "Candidate",
    "Comparison",
    "Demo",
    "Embeddings",
    "Entity",
    "Estimate",
    "Evaluation",
    "Exported",
    "Extended",
    "Findings",
    "Finetuned",
    "Hit",
    "InputError",
    "Interrupted",
    "Loaded",
    "MaskedExample",
    "MaskwrightError",
    "PlannedRun",
    "Prediction",
    "Prepared",
    "Pretrained",
    "RunError",
    "ScalingFit",
    "Scored",
    "StudyEstimate",
    "TrainedTokenizer",
    "compare",
    "demo",
    "embed",
    "evaluate",
    "export",
    "extend_tokenizer",
    "fill",
    "finetune",
    "fit_scaling",
    "iter_predictions",
    "load",
    "masks",
    "predict",
    "prepare",
    "pretrain",
    "report",
    "score",
    "search",
    "serve",
    "study",
    "train_tokenizer",
]

_HOMES = {
    "studies.compare": ("compare",),
    "studies.comparisons": ("Comparison",),
    "studies.findings": ("Findings",),
    "studies.rehearsal": ("PlannedRun",),
    "studies.scaling": ("ScalingFit", "fit_scaling"),
    "studies.study": ("StudyEstimate", "report", "study"),
    "tasks.labelled.prediction": ("Entity", "Prediction"),
    "verbs.demo": ("Demo", "demo"),
    "verbs.estimate": ("Estimate",),
    "verbs.evaluate": ("evaluate",),
    "verbs.evaluation": ("Evaluation",),
    "verbs.extend": ("Extended", "extend_tokenizer"),
    "inference.filling": ("Candidate",),
    "inference.likelihood": ("Scored",),
    "verbs.embed": ("Embeddings", "Hit", "embed", "search"),
    "verbs.export": ("Exported", "export"),
    "verbs.fill": ("fill", "score"),
    "verbs.loaded": ("Loaded", "load"),
    "verbs.predict": ("iter_predictions", "predict"),
    "serving.server": ("serve",),
    "verbs.finetune": ("finetune",),
    "verbs.finetune_outcome": ("Finetuned",),
    "verbs.masks": ("MaskedExample", "masks"),
    "verbs.outcome": ("Pretrained",),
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
