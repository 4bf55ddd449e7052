"""A fine-tuning run's result: its scores, its report, and its model with a card."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from maskwright.finetuning.plan import FinetunePlan
from maskwright.inference.evaluation import Evaluation, evaluation_of
from maskwright.inference.loaded import ModelResult
from maskwright.model.heads import SentenceHead
from maskwright.model.io import ModelArtifact
from maskwright.notices import log
from maskwright.objectives.supervised import BatchItem
from maskwright.reports.pages import card_text
from maskwright.reports.run_report import write_report
from maskwright.results import short
from maskwright.scoring.assessment import Assessment
from maskwright.scoring.names import METRIC_TITLES
from maskwright.spec.info import CARD
from maskwright.storage import staged, write_files
from maskwright.tasks.base import AnyTask, TaskSpec
from maskwright.tasks.heads import VECTOR
from maskwright.tasks.prediction import Prediction
from maskwright.training.loop import Trainer
from maskwright.training.run_folder import VALIDATION, RunFolder
from maskwright.writers import writer_for

_MISTAKES_SHOWN = 20


@dataclass(frozen=True)
class SeedSpread:
    """The spread, over seeds, of the score that chose each run's model."""

    median: float
    mean: float
    deviation: float | None
    lowest: float
    highest: float
    scores: dict[int, float]  # by seed


@dataclass(frozen=True, kw_only=True, repr=False)
class Finetuned(Evaluation, ModelResult):
    """A fine-tuned model, with its scores on the validation examples. It predicts and saves."""

    metric: str  # the score that chose it
    best_epoch: float
    epochs: float
    steps: int
    resumed_from_step: int
    minutes: float
    model: Path | None  # None for a run with no folder
    seeds: SeedSpread | None = None  # where this is the median run of several

    def __repr__(self) -> str:
        score = self._with_interval(self.metric)
        folder = f", model={short(self.model)}" if self.model else ""
        return f"Finetuned(task={self.task!r}, {score}, examples={self.examples}{folder})"


def summarise(
    plan: FinetunePlan, task: AnyTask, assessment: Assessment, trainer: Trainer[BatchItem]
) -> tuple[Finetuned, list[str]]:
    """Returns the run's scores with their intervals, and any warnings about them."""
    data, progress, tuned = plan.encoded, trainer.progress, plan.options.tune_threshold
    summary = Finetuned(
        **vars(evaluation_of(task, data.valid, data.valid_encoded, assessment, tuned)),
        metric=data.metric,
        best_epoch=trainer.best_epochs(),
        epochs=progress.epochs,
        steps=progress.steps,
        resumed_from_step=trainer.resumed_from_step,
        minutes=progress.minutes,
        model=trainer.run.model if trainer.run else None,
    )
    return summary, _warnings(summary, assessment)


def model_files(
    plan: FinetunePlan, artifact: ModelArtifact, spec: TaskSpec, summary: Finetuned
) -> dict[str, bytes]:
    """Returns the files of the model's Hugging Face folder, with its card."""
    artifact = _for_sharing(artifact, spec)
    files = artifact.files() | {CARD: _model_card(plan, artifact, summary).encode()}
    if spec.head is VECTOR:
        files |= spec.pooling.files(plan.config.width, artifact.max_length)
    return files


def write_run(
    run: RunFolder,
    plan: FinetunePlan,
    summary: Finetuned,
    predictions: list[Prediction],
    assessment: Assessment,
    warnings: list[str],
    files: dict[str, bytes],
) -> None:
    run.store_result(vars(summary))
    writer_for(run.path / VALIDATION, plan.valid, plan.task.spec)(predictions)
    write_report(run, warnings, assessment.confusion, _worst_mistakes(plan, assessment))
    with staged(run.model) as folder:  # last, since it is what marks the run as finished
        write_files(folder, files)


def _warnings(summary: Finetuned, assessment: Assessment) -> list[str]:
    if assessment.collapsed:
        return ["every prediction is the same"]
    metric = summary.metric
    if metric == "loss" or getattr(summary, metric) > assessment.baseline.get(metric, -1):
        return []
    message = f"the {METRIC_TITLES[metric]} is no better than that of {assessment.baseline_name}"
    log.warning(message)
    return [message]


def _worst_mistakes(plan: FinetunePlan, assessment: Assessment) -> list[dict[str, Any]]:
    worst = sorted(assessment.mistakes, key=lambda one: -one.confidence)[:_MISTAKES_SHOWN]
    valid, source = plan.valid.examples, f"{plan.valid.name}, "
    return [
        vars(one)
        | {"text": valid[one.index].shown, "place": valid[one.index].place.removeprefix(source)}
        for one in worst
    ]


@torch.no_grad()
def _for_sharing(artifact: ModelArtifact, spec: TaskSpec) -> ModelArtifact:
    """Keeps only the task's heads, and puts their outputs on the labels' own scale."""
    model = artifact.model
    for name in set(model.heads) - set(spec.heads):
        del model.heads[name]
    if spec.kind.standardises_targets:
        out = model.head(SentenceHead).out
        out.weight.mul_(spec.target_scale)
        out.bias.mul_(spec.target_scale).add_(spec.target_mean)
    return replace(artifact, task=replace(spec, target_mean=0.0, target_scale=1.0))


def _model_card(plan: FinetunePlan, artifact: ModelArtifact, summary: Finetuned) -> str:
    spec, location = plan.task.spec, plan.model.location
    public, train = location.repository, plan.stages[-1].train
    rows = {
        "Architecture": artifact.model.config,
        "Longest input": f"{plan.config.max_positions} tokens; trained at {artifact.max_length}",
        "Training": f"{len(plan.train.examples):,} examples, batch {train.batch_size}, "
        f"rate {train.lr:g}; the weights are those of epoch {summary.best_epoch:.3g}",
        "Validation": f"{summary.examples:,} examples, which also chose the epoch",
    }
    for name, (low, high) in (summary.intervals or {}).items():
        score = getattr(summary, name)
        rows[METRIC_TITLES[name]] = f"{score:.4f} (95% interval {low:.4f} to {high:.4f})"
    about = [
        f"It was fine-tuned from {public or 'another model'} with Maskwright, and loads with "
        + (
            "sentence-transformers."
            if spec.head is VECTOR
            else f"transformers' `AutoModel{spec.head.architecture}`."
        )
    ]
    if spec.answerable:
        about.append("Its answerability classifier is read by Maskwright alone.")
    if plan.options.tune_threshold or spec.threshold is not None:
        about.append(f"Maskwright decides at a threshold of {summary.threshold:.4g}.")
    header = {"pipeline_tag": spec.head.pipeline, "base_model": public}
    return card_text(f"A {spec.task} model", header, about, rows)
