"""What a fine-tuning run would cost, found without running it."""

from dataclasses import replace

from maskwright.finetuning.plan import FinetunePlan
from maskwright.pretraining.speed import step_speed

_PROBE_WORDS = 2000


def tuning_cost(plan: FinetunePlan) -> tuple[int, float, float]:
    """Tokens, FLOPs and seconds, if no stage stops early."""
    config, masking, lessons = plan.config, plan.masking, plan.course.lessons
    windows = plan.course.windows
    an_epoch, steps_an_epoch = sum(map(len, windows)), len(lessons) / plan.train.batch_size
    length = an_epoch / len(windows)
    clean = sum(plan.course.flops(config, window) for window in windows) / an_epoch
    stages = [(plan.train, [clean])]  # each with its passes over the text
    if masking:
        passes = [config.training_flops(length, masking.settings.rate_at(0.5))]
        passes += [clean] * (masking.when == "beside")
        stages = (
            [*stages, (masking.first_stage, passes)]
            if masking.first_stage
            else [(plan.train, passes)]
        )
    # A task alone updates only the words that it uses.
    probe = replace(config, vocab_size=min(config.vocab_size, config.pad_id + _PROBE_WORDS))
    tokens = flops = updates = 0.0
    if plan.teacher:
        flops = sum(plan.course.flops(plan.teacher.stored.config, one) for one in windows) / 3
    for stage, passes in stages:
        epochs = stage.epochs or (stage.steps or 0) / steps_an_epoch
        tokens += epochs * an_epoch * len(passes)
        flops += epochs * an_epoch * sum(passes)
        updates += epochs * steps_an_epoch * (probe if passes == [clean] else config).parameters
    batch_tokens = min(int(an_epoch / steps_an_epoch), plan.train.micro_batch_tokens or an_epoch)
    rate, a_parameter = step_speed(probe, plan.train, round(length), 0.15, batch_tokens)
    return round(tokens), flops, flops / rate + updates * a_parameter
