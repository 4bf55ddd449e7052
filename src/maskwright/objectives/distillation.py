"""Distillation: a teacher's outputs as targets, beside the true ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from maskwright.arrays import Floats
from maskwright.errors import refuse_set, require, require_share
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import Model
from maskwright.model.kernels.compute import to_device
from maskwright.model.kernels.shapes import padded
from maskwright.objectives.masked_inputs import MaskedBatch, MaskedInput, masked_flops
from maskwright.objectives.outputs import each_output
from maskwright.options.training import StudentOptions
from maskwright.spec.info import ModelInfo
from maskwright.tasks.base import TaskSpec
from maskwright.tasks.windows import Window
from maskwright.tokenizer.core import Tokenizer
from maskwright.training.objective import MapFunction

_DEFAULT_WEIGHT = 0.5


@dataclass(frozen=True)
class Teacher:
    info: ModelInfo
    weight: float

    @classmethod
    def named_in(cls, options: StudentOptions) -> "Teacher | None":
        weight = options.teacher_weight
        if options.teacher is None:
            refuse_set("needs --teacher", teacher_weight=weight)
            return None
        require_share(teacher_weight=weight)
        info = ModelInfo(options.teacher)
        require(
            not info.exported,
            f"--teacher {info.location} is exported; name the model that it came from",
        )
        return cls(info, _DEFAULT_WEIGHT if weight is None else weight)

    def __str__(self) -> str:
        return f"--teacher {self.info.location}"

    @property
    def half_depth(self) -> int:
        return max(1, self.info.config.layers // 2)

    def require_student(self, tokenizer: Tokenizer, max_length: int) -> None:
        require(
            tokenizer.fingerprint == self.info.tokenizer.fingerprint,
            f"{self} and its student need one tokenizer, and that of {tokenizer.name} differs",
        )
        self.info.require_length(max_length)
        require(
            max_length <= self.info.trained_length,
            f"{self} was trained on up to {self.info.trained_length} tokens; lower --max-length",
        )


def kept_layers(options: StudentOptions, info: ModelInfo, usual: int | None = None) -> int:
    layers = usual or info.config.layers if options.keep_layers is None else options.keep_layers
    require(
        1 <= layers <= info.config.layers,
        f"--keep-layers must be 1 to {info.config.layers} for {info.location}, not {layers}",
    )
    return layers


@dataclass(frozen=True)
class MaskedTeacher:
    model: Model
    weight: float
    vocabulary: int  # the tokenizer's size; either embedding table may have extra rows

    def summed_loss(self, student: Model, states: Tensor, batch: MaskedBatch) -> Tensor:
        """Returns the cross-entropy with a mix of the teacher's distribution and the label."""
        with student.encoder.compute.autocast(states.device):
            logits = student.token_logits(padded(states))
            with torch.no_grad():
                teacher_states = padded(self.model.encoder(batch.packed, batch.rows))
                teacher_logits = self.model.token_logits(teacher_states)[:, : self.vocabulary]
            truths = padded(on_device_of(states, batch.targets))[:, None]
        mixed = torch.zeros_like(logits, dtype=torch.float32)
        mixed[:, : self.vocabulary] = teacher_logits.float().softmax(1) * self.weight
        mixed.scatter_add_(1, truths, mixed.new_full(truths.shape, 1 - self.weight))
        mixed[len(states) :] = 0
        return cross_entropy(logits.float(), mixed, reduction="sum")

    def flops(self, examples: Sequence[MaskedInput]) -> float:
        return masked_flops(self.model.config, examples) / 3


class TaskTeacher:
    """A fine-tuned teacher. Its outputs are fixed, so they are computed once, before training."""

    def __init__(
        self,
        model: Model,
        spec: TaskSpec,
        student: TaskSpec,
        windows: Sequence[Window],
        weight: float,
        map_all: MapFunction,
    ) -> None:
        self.weight = weight
        outputs = each_output(model, spec.heads, windows, map_all)
        self._outputs = {
            id(window): _on_students_scale(rows, spec, student).astype(np.float32)
            for window, rows in zip(windows, outputs, strict=True)
        }

    def summed_loss(self, outputs: Tensor, windows: Sequence[Window]) -> Tensor:
        """Returns the logits' squared error, which needs no temperature and suits every task."""
        rows = np.concatenate([self._outputs[id(window)] for window in windows])
        shared = min(rows.shape[1], outputs.shape[1])  # one may lack the answerable logit
        errors = outputs[:, :shared] - to_device(rows[:, :shared].copy(), outputs.device)
        return errors.square().mean(1).sum()


def _on_students_scale(rows: Floats, teacher: TaskSpec, student: TaskSpec) -> Floats:
    if student.kind.standardises_targets:
        values = teacher.target_mean + teacher.target_scale * rows
        return (values - student.target_mean) / student.target_scale
    return rows
