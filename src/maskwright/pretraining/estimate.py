"""Estimating a run's time and memory without running it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from maskwright.errors import require
from maskwright.pretraining.pace import feeding_seconds
from maskwright.pretraining.plan import Plan
from maskwright.results import Result
from maskwright.training import muon
from maskwright.training.devices import BYTES_A_PARAMETER, memory_bytes
from maskwright.training.speed import shallow, step_speed

_PROCESS_BYTES = 400_000_000


@dataclass(frozen=True, repr=False)
class Estimate(Result):
    """What a pretraining run would cost on this machine."""

    _shown = ("parameters", "steps", "tokens", "memory_bytes", "seconds")

    settings: dict[str, Any]
    parameters: int
    steps: int
    tokens: int  # with every input full
    flops: float
    memory_bytes: int
    tokens_per_second: float
    seconds: float


def estimate(plan: Plan) -> Estimate:
    train, length = plan.train, plan.inputs.max_length
    mask_rate = plan.masks.rate_at(0.5)
    scored = min(plan.sampled_words or math.inf, plan.config.vocab_size)
    flops_per_token = replace(plan.config, vocab_size=int(scored)).training_flops(length, mask_rate)
    if plan.teacher:
        flops_per_token += plan.teacher.info.config.training_flops(length, mask_rate) / 3
    batch_tokens = train.batch_size * length
    require_memory(replace(plan, config=shallow(plan.config)))
    speed = step_speed(plan.config, train, length, mask_rate, _micro_batch_tokens(plan))
    flop_rate, seconds_per_parameter = speed
    step_seconds = (
        batch_tokens * flops_per_token / flop_rate + plan.config.parameters * seconds_per_parameter
    )
    step_seconds += batch_tokens * feeding_seconds(plan.inputs, plan.masks)
    if train.optimizer == "muon":
        step_seconds += muon.flops(plan.config.width, plan.config.layer_parameters) / flop_rate
    unit, amount = train.budget
    steps_per_unit = {
        "steps": lambda: 1.0,
        "tokens": lambda: 1 / batch_tokens,
        "epochs": lambda: plan.sources.tokens() / batch_tokens,
        "minutes": lambda: 60 / step_seconds,
    }
    steps = math.ceil(amount * steps_per_unit[unit]())
    return Estimate(
        settings=plan.settings(),
        parameters=plan.config.parameters,
        steps=steps,
        tokens=steps * batch_tokens,
        flops=steps * batch_tokens * flops_per_token,
        memory_bytes=_memory(plan),
        tokens_per_second=batch_tokens / step_seconds,
        seconds=steps * step_seconds,
    )


def require_memory(plan: Plan) -> None:
    """Raises if the run cannot fit. A GPU can shrink its micro-batch; a host may just kill it."""
    device = torch.device(plan.train.device)
    least = replace(plan, train=replace(plan.train, micro_batch_tokens=1))
    needed, present = _memory(least if device.type == "cuda" else plan), memory_bytes(device)
    require(
        present is None or needed <= present,
        f"this run needs about {needed / 1e9:,.0f} GB of memory, and {plan.train.device} has "
        f"{(present or 0) / 1e9:,.0f}; lower the size, --max-length or --micro-batch-tokens, "
        "or give --checkpoint-activations",
    )


def _micro_batch_tokens(plan: Plan) -> int:
    length, whole = plan.inputs.max_length, plan.train.batch_size * plan.inputs.max_length
    return max(length, min(plan.train.micro_batch_tokens or whole, whole))


def _memory(plan: Plan) -> int:
    per_token = plan.config.activation_bytes(
        plan.inputs.max_length, plan.masks.mask_rate, plan.train.checkpoint_activations
    )
    weights = BYTES_A_PARAMETER * plan.config.parameters
    weights += 4 * plan.teacher.info.config.parameters if plan.teacher else 0
    return int(_PROCESS_BYTES + weights + _micro_batch_tokens(plan) * per_token)
