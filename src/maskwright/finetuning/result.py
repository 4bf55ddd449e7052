"""What a fine-tuning run came to: its scores, its report, and its model with a card."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from maskwright.finetuning.plan import FinetunePlan
from maskwright.inference.evaluation import Evaluation, evaluation_of, with_best_threshold
from maskwright.model.heads import SentenceHead
from maskwright.model.io import ModelArtifact
from maskwright.notices import log
from maskwright.objectives.supervised import BatchItem, Supervised
from maskwright.reports.model_card import card_text
from maskwright.reports.run_report import write_report
from maskwright.scoring.assessment import Assessment
from maskwright.scoring.names import METRIC_TITLES
from maskwright.storage import staged
from maskwright.tasks.spec import TaskSpec
from maskwright.training.loop import Trainer
from maskwright.writers import writer_for

_MISTAKES_SHOWN = 20
_PIPELINES = {
    "sentence": "text-classification",
    "token": "token-classification",
    "span": "question-answering",
    "mlm": "fill-mask",
    "vector": "sentence-similarity",
}


@dataclass(frozen=True)
class SeedSpread:
    """Of the score that chose each run's model."""

    median: float
    mean: float
    deviation: float | None
    lowest: float
    highest: float
    scores: dict[int, float]  # by seed


@dataclass(frozen=True, kw_only=True)
class Finetuned(Evaluation):
    """The scores are those of the delivered model on the validation examples."""

    metric: str  # the score that chose it
    best_epoch: float
    epochs: float
    steps: int
    resumed_from_step: int
    minutes: float
    model: Path
    seeds: SeedSpread | None = None  # where this is the median run of several


def deliver(plan: FinetunePlan, trainer: Trainer[BatchItem], supervised: Supervised) -> Finetuned:
    dataset, progress, run = plan.dataset, trainer.progress, trainer.run
    if trainer.share < 1:
        log.info(f"stopped early: {plan.train.patience} evaluations in a row brought no new best")
    task, outputs = dataset.task, supervised.valid_outputs(trainer.artifact.model, progress.best)
    if plan.tune_threshold:
        task = with_best_threshold(task, dataset.valid, outputs)
    assessment = task.assess(dataset.valid, outputs)
    scores = evaluation_of(
        task, dataset.valid, dataset.valid_encoded, assessment, plan.tune_threshold
    )
    outcome = Finetuned(
        **vars(scores),
        metric=dataset.metric,
        best_epoch=next(one["epochs"] for one in run.log() if one["step"] == progress.best_step),
        epochs=progress.epochs,
        steps=progress.steps,
        resumed_from_step=trainer.resumed_from_step,
        minutes=progress.minutes,
        model=run.model,
    )
    run.store_result(vars(outcome))
    write = writer_for(run.path / "validation.jsonl", plan.splits.valid, task.spec)
    write(task.predictions(dataset.valid, outputs))
    warnings = _warnings(outcome, assessment)
    write_report(run, warnings, assessment.confusion, _worst_mistakes(plan, assessment))
    artifact = _for_sharing(trainer.artifact, task.spec)
    with staged(run.model) as folder:  # last, since it is what marks the run as finished
        artifact.save(folder)
        if task.spec.task == "similarity":
            task.spec.pooling.save(folder, plan.config.width, artifact.max_length)
        (folder / "README.md").write_text(_model_card(plan, artifact, outcome), encoding="utf-8")
    return outcome


def _warnings(outcome: Finetuned, assessment: Assessment) -> list[str]:
    if assessment.collapsed:
        return ["every prediction is the same"]
    metric = outcome.metric
    if metric == "loss" or getattr(outcome, metric) > assessment.baseline.get(metric, -1):
        return []
    message = f"the {METRIC_TITLES[metric]} is no better than that of {assessment.baseline_name}"
    log.warning(message)
    return [message]


def _worst_mistakes(plan: FinetunePlan, assessment: Assessment) -> list[dict[str, Any]]:
    worst = sorted(assessment.mistakes, key=lambda one: -one.confidence)[:_MISTAKES_SHOWN]
    valid, source = plan.dataset.valid, f"{plan.splits.valid.path}, "
    return [
        vars(one)
        | {"text": valid[one.index].shown, "place": valid[one.index].place.removeprefix(source)}
        for one in worst
    ]


@torch.no_grad()
def _for_sharing(artifact: ModelArtifact, spec: TaskSpec) -> ModelArtifact:
    """With the task's heads alone, and outputs on the labels' own scale."""
    model = artifact.model
    for name in set(model.heads) - set(spec.heads):
        del model.heads[name]
    if spec.task == "regression":
        out = model.head(SentenceHead).out
        out.weight.mul_(spec.target_scale)
        out.bias.mul_(spec.target_scale).add_(spec.target_mean)
    return replace(artifact, task=replace(spec, target_mean=0.0, target_scale=1.0))


def _model_card(plan: FinetunePlan, artifact: ModelArtifact, outcome: Finetuned) -> str:
    spec, location = plan.dataset.task.spec, plan.stored.location
    public = location.repository
    rows = {
        "Architecture": artifact.model.config,
        "Longest input": f"{plan.config.max_positions} tokens; trained at {artifact.max_length}",
        "Training": f"{len(plan.splits.training):,} examples, batch {plan.train.batch_size}, "
        f"rate {plan.train.lr:g}; the weights are those of epoch {outcome.best_epoch:.3g}",
        "Validation": f"{outcome.examples:,} examples, which also chose the epoch",
    }
    for name, (low, high) in (outcome.intervals or {}).items():
        score = getattr(outcome, name)
        rows[METRIC_TITLES[name]] = f"{score:.4f} (95% interval {low:.4f} to {high:.4f})"
    about = [
        f"It was fine-tuned from {public or 'another model'} with Maskwright, and loads with "
        + (
            "sentence-transformers."
            if spec.task == "similarity"
            else f"transformers' `AutoModel{spec.architecture}`."
        )
    ]
    if spec.answerable:
        about.append("Its answerability classifier is read by Maskwright alone.")
    if plan.tune_threshold or spec.threshold is not None:
        about.append(f"Maskwright decides at a threshold of {outcome.threshold:.4g}.")
    header = {"pipeline_tag": _PIPELINES.get(spec.heads[0]), "base_model": public}
    return card_text(f"A {spec.task} model", header, about, rows)
