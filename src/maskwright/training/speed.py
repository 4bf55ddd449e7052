"""How fast this machine trains, from timing a step of a shallow model."""

import math
import time
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from maskwright.model.batch import PackedBatch
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import MaskedLmHead, Model
from maskwright.model.init import init_usual
from maskwright.model.kernels.dropout import seeded
from maskwright.options.training import ComputeOptions
from maskwright.spec.config import EncoderConfig
from maskwright.training.devices import compute_config_for
from maskwright.training.optimizer import Optimizer
from maskwright.training.settings import TrainSettings

_PROBE_LAYERS, _PROBE_FLOPS = 2, 3e11


def shallow(config: EncoderConfig) -> EncoderConfig:
    return replace(config, layers=min(config.layers, _PROBE_LAYERS))


def step_speed(
    whole: EncoderConfig, train: TrainSettings, length: int, mask_rate: float, tokens: int
) -> tuple[float, float]:
    """Returns a shallow copy's forward-backward FLOP/s, and optimizer seconds per parameter."""
    config, device = shallow(whole), torch.device(train.device)
    flops_per_token = config.training_flops(length, mask_rate)
    if device.type == "cpu":
        tokens = min(tokens, int(_PROBE_FLOPS / flops_per_token))
    sequences = max(1, tokens // length)
    with seeded(0, device):
        # Keep only the settings that affect speed, so a study's arms share a cached timing.
        computing = replace(train.into(ComputeOptions), micro_batch_tokens=None, compile=False)
        plain = computing.into(TrainSettings, batch_size=1, lr=1, steps=1)
        passes, update = _timed_step(config, plain, sequences, length, mask_rate)
    return sequences * length * flops_per_token / passes, update / config.parameters


@cache
def _timed_step(
    config: EncoderConfig,
    train: TrainSettings,
    sequences: int,
    length: int,
    mask_rate: float,
) -> tuple[float, float]:
    model, device = Model(config), torch.device(train.device)
    init_usual(model, 0)
    model.set_compute(compute_config_for(train))
    optimizer = Optimizer(model.to(device), train, None)
    rng = np.random.default_rng(0)
    batch = PackedBatch.of(list(rng.integers(config.vocab_size, size=(sequences, length))))
    rows = np.sort(rng.permutation(len(batch.ids))[: math.ceil(mask_rate * len(batch.ids))])
    targets = on_device_of(model.words, batch.ids[rows])
    passes = update = math.inf
    for _ in range(2):  # the first step allocates memory that later steps reuse
        started = time.perf_counter()
        loss = model.head(MaskedLmHead).summed_loss(
            model.encoder(batch, rows), model.words, targets
        )
        torch.autograd.backward(loss)
        loss.item()  # waits for a GPU, as does the one below
        middle = time.perf_counter()
        optimizer.step(0.0, 1.0)
        model.words[0, 0].item()
        passes, update = min(passes, middle - started), min(update, time.perf_counter() - middle)
    return passes, update
