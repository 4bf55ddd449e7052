"""The options that pretraining and fine-tuning share."""

from typing import Annotated

from maskwright.locations import ModelLike
from maskwright.options.base import Options
from maskwright.options.inference import DeviceOptions


class OptimizerOptions(Options):
    """Optimisation"""

    batch_size: Annotated[int | None, "Examples in one update. It is split to fit memory."] = None
    lr: Annotated[float | None, "The peak learning rate. Default by model and batch."] = None
    warmup: Annotated[float, "The share of the budget over which the rate rises."] = 0.06
    decay: Annotated[
        float | None, "The last share of the budget, over which the rate falls to 0."
    ] = None
    weight_decay: Annotated[
        float | None, "AdamW's; biases and norms are exempt. Default by task."
    ] = None
    beta1: Annotated[float, "AdamW's."] = 0.9
    beta2: Annotated[float, "AdamW's."] = 0.98
    epsilon: Annotated[float, "AdamW's."] = 1e-6
    clip: Annotated[float | None, "Clip the gradient to this norm. Default none."] = None
    seed: Annotated[int, "Decides new weights, order, masks and dropout."] = 0


class RunOptions(Options):
    """Running"""

    eval_every: Annotated[
        int | None,
        "Steps between evaluations. Default: an epoch's; in pretraining, up to 20 a run.",
    ] = None
    save_every: Annotated[int | None, "Steps between checkpoints, beside those by time."] = None
    save_minutes: Annotated[float, "The most minutes between checkpoints."] = 10.0
    keep_checkpoints: Annotated[
        int | None, "How many to keep, beside the best. Default 1; in pretraining, 2."
    ] = None


class ComputeOptions(DeviceOptions):
    """Computing"""

    micro_batch_tokens: Annotated[
        int | None, "Tokens computed at once. Lower it to save memory."
    ] = None
    checkpoint_activations: Annotated[
        bool, "Compute each layer twice, to need far less memory."
    ] = False
    compile: Annotated[bool | None, "Use torch.compile. Default: for long runs on a CUDA GPU."] = (
        None
    )


class MaskOptions(Options):
    """Masking"""

    masking: Annotated[str | None, "dynamic, static, whole-word, span or typhoon."] = None
    mask_rate: Annotated[float | None, "The share of tokens to predict: 0.15 is 15%."] = None
    mask_rate_end: Annotated[float | None, "Move the rate to this, linearly over the run."] = None
    mask_share: Annotated[
        float | None, "Of those tokens, the share that becomes the mask. Usually 0.8."
    ] = None
    random_share: Annotated[float | None, "The share that becomes a random token. Usually 0.1."] = (
        None
    )
    static_copies: Annotated[int, "Static masking's number of fixed copies."] = 10
    typhoon_spread: Annotated[float, "How far Typhoon's rates may differ."] = 0.4
    typhoon_smoothing: Annotated[float, "The weight of Typhoon's newest score."] = 0.8


class StudentOptions(Options):
    """A smaller model"""

    keep_layers: Annotated[
        int | None, "Keep only so many of the model's layers, from the bottom."
    ] = None
    teacher: Annotated[ModelLike | None, "Learn this model's outputs too."] = None
    teacher_weight: Annotated[float | None, "The teacher's share of the loss. Default 0.5."] = None


class TrainingOptions(OptimizerOptions, RunOptions, ComputeOptions, MaskOptions, StudentOptions):
    """Optimisation"""

    dropout: Annotated[
        float | None, "Dropout, in attention too. Default: the model's own, or by recipe."
    ] = None
