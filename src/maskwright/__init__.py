"""From your own text to a tested RoBERTa-style encoder.

The names in `__all__` are the public interface. Each verb is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from maskwright.errors import InputError, Interrupted, MaskwrightError, RunError

if TYPE_CHECKING:
    from maskwright.exporting.export import Exported, export
    from maskwright.finetuning.result import Finetuned
    from maskwright.finetuning.run import finetune
    from maskwright.inference.embed import Embeddings, Hit, embed, search
    from maskwright.inference.evaluate import evaluate
    from maskwright.inference.evaluation import Evaluation
    from maskwright.inference.fill import fill, score
    from maskwright.inference.filling import Candidate
    from maskwright.inference.likelihood import Scored
    from maskwright.inference.loaded import Loaded, load
    from maskwright.inference.predict import iter_predictions, predict
    from maskwright.pretraining.demo import Demo, demo
    from maskwright.pretraining.estimate import Estimate
    from maskwright.pretraining.extend import Extended, extend_tokenizer
    from maskwright.pretraining.masks import MaskedExample, masks
    from maskwright.pretraining.prepare import Prepared, TrainedTokenizer, prepare, train_tokenizer
    from maskwright.pretraining.result import Pretrained
    from maskwright.pretraining.run import pretrain
    from maskwright.serving.server import serve
    from maskwright.studies.analysis.compare import compare
    from maskwright.studies.analysis.comparisons import Comparison
    from maskwright.studies.analysis.findings import Findings
    from maskwright.studies.analysis.scaling import ScalingFit, fit_scaling
    from maskwright.studies.runner.dry_run import PlannedRun
    from maskwright.studies.study import StudyEstimate, report, study
    from maskwright.tasks.prediction import Entity, Prediction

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
    "studies.analysis.compare": ("compare",),
    "studies.analysis.comparisons": ("Comparison",),
    "studies.analysis.findings": ("Findings",),
    "studies.runner.dry_run": ("PlannedRun",),
    "studies.analysis.scaling": ("ScalingFit", "fit_scaling"),
    "studies.study": ("StudyEstimate", "report", "study"),
    "tasks.prediction": ("Entity", "Prediction"),
    "pretraining.demo": ("Demo", "demo"),
    "pretraining.estimate": ("Estimate",),
    "inference.evaluate": ("evaluate",),
    "inference.evaluation": ("Evaluation",),
    "pretraining.extend": ("Extended", "extend_tokenizer"),
    "inference.filling": ("Candidate",),
    "inference.likelihood": ("Scored",),
    "inference.embed": ("Embeddings", "Hit", "embed", "search"),
    "exporting.export": ("Exported", "export"),
    "inference.fill": ("fill", "score"),
    "inference.loaded": ("Loaded", "load"),
    "inference.predict": ("iter_predictions", "predict"),
    "serving.server": ("serve",),
    "finetuning.run": ("finetune",),
    "finetuning.result": ("Finetuned",),
    "pretraining.masks": ("MaskedExample", "masks"),
    "pretraining.result": ("Pretrained",),
    "pretraining.prepare": ("Prepared", "TrainedTokenizer", "prepare", "train_tokenizer"),
    "pretraining.run": ("pretrain",),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"maskwright.{module}"), name)
        raise AttributeError(f"module 'maskwright' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
