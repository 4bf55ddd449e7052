"""What a fine-tuning run has read, what it would do, and how long that would take."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from maskwright.finetuning.fast.schedule import Schedule
from maskwright.finetuning.pace import Pace, pace_of, with_used_words
from maskwright.finetuning.plan import FinetunePlan
from maskwright.notices import counted, duration
from maskwright.results import Result
from maskwright.tasks.prediction import typed_label

_HEAD_ITERATIONS = 120  # over the whole sample, in choosing the strength and in the last fits


@dataclass(frozen=True, repr=False)
class FinetuneEstimate(Result):
    """What a fine-tuning run would do on this machine."""

    _shown = ("task", "examples", "recipe", "model", "minutes")

    task: str
    examples: int  # the usable rows, before any are held out
    labels: list[str | int | float | bool]
    recipe: str
    minutes: float
    model: str
    plan: list[str]


class Cost(NamedTuple):
    tokens: int
    flops: float
    seconds: float
    steps: list[str]  # in words


def estimate(plan: FinetunePlan) -> FinetuneEstimate:
    spec, cost = plan.task.spec, cost_of(plan)
    held_out = len(plan.valid.examples) if plan.valid.held_out else 0
    scoring = f"{plan.folds} folds" if plan.folds else counted(len(plan.valid.examples), "example")
    return FinetuneEstimate(
        task=spec.task,
        examples=len(plan.train.examples) + held_out,
        labels=typed_label(list(spec.labels), spec.label_type),
        recipe=str(plan.options.recipe),
        minutes=cost.seconds / 60,
        model=str(plan.model.location),
        plan=[f"score on {scoring}", *cost.steps],
    )


def cost_of(plan: FinetunePlan) -> Cost:
    """The paper's recipe is taken not to stop early, and the fast one to train one round."""
    cost = (_fast_cost if plan.is_fast else _roberta_cost)(plan, pace_of(plan))
    if not (minutes := plan.options.minutes):
        return cost
    share = 60 * minutes / cost.seconds
    steps = [*cost.steps, f"lengthen or shorten that to fit {duration(60 * minutes)}"]
    return Cost(round(cost.tokens * share), cost.flops * share, 60 * minutes, steps)


def _fast_cost(plan: FinetunePlan, pace: Pace) -> Cost:
    schedule, data = Schedule(plan), plan.encoded
    sample, first, fits = schedule.sample_size, schedule.round(0), plan.folds or 1
    read = sample + len(data.valid) if not plan.folds else len(data.valid)
    tokens, flops = read * data.example_tokens, read * schedule.pass_flops
    rows = sample * data.census.outputs / data.census.examples
    flops += 4 * _HEAD_ITERATIONS * rows * plan.config.width * plan.task.spec.outputs
    seconds = pace.seconds(flops, 0)
    steps = [f"fit a head to the frozen features of {counted(sample, 'example')}"] if sample else []
    steps = ["leave out the top layer", *steps] if plan.drops_top_layer else steps
    if first.layers:
        where = "unless the head is enough, " if schedule.head_may_suffice else ""
        training = fits * schedule.seconds(first, pace)
        steps.append(
            f"{where}train the top {first.layers} of {plan.config.layers} layers for "
            f"{first.epochs:.3g} epochs, at batch {first.batch_size} and rate {first.lr:g}"
            + (f"; that is {duration(training)} of the time" if where else "")
        )
        steps += [] if schedule.is_set_by_hand else ["train further only while that gains"]
        tokens += fits * first.epochs * data.epoch_size * data.example_tokens
        flops, seconds = flops + fits * schedule.flops(first), seconds + training
    return Cost(round(tokens), flops, seconds, steps)


def _roberta_cost(plan: FinetunePlan, pace: Pace) -> Cost:
    config, data, rows = plan.config, plan.encoded, len(plan.encoded.instances)
    epoch_tokens, length = rows * data.example_tokens, data.census.tokens / data.census.windows
    clean, fits = data.example_flops(config) / data.example_tokens, plan.folds or 1
    tokens = flops = updated = 0.0
    steps = []
    for stage in plan.stages:
        train, epoch_steps = stage.train, rows / stage.train.batch_size
        passes = [clean] if stage.learns_labels else []  # FLOPs per token of each pass
        if stage.masking:
            passes.append(config.training_flops(length, stage.masking.settings.rate_at(0.5)))
        if stage.teacher:
            flops += fits * rows * data.example_flops(stage.teacher.info.config) / 3
        epochs = train.epochs or (train.steps or 0) / epoch_steps
        tokens += fits * epochs * epoch_tokens * len(passes)
        flops += fits * epochs * epoch_tokens * sum(passes)
        parameters = (config if stage.masking else with_used_words(config)).parameters
        updated += fits * epochs * epoch_steps * parameters
        steps.append(
            f"train every layer{' on masked text' if stage.masking else ''} for up to {epochs:.3g} "
            f"epochs of {counted(math.ceil(epoch_steps), 'step')}, at batch {train.batch_size} "
            f"and rate {train.lr:g}"
        )
    return Cost(round(tokens), flops, pace.seconds(flops, updated), steps)
