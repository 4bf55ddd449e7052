"""What can be told before any work of how well a model's features suit a task."""

from collections.abc import Sequence

from maskwright.data.examples import Example
from maskwright.spec.info import ModelInfo
from maskwright.tasks.base import TaskSpec
from maskwright.tasks.heads import SENTENCE, TOKEN, VECTOR

_FEW_A_LABEL = 300  # rows; with more, training is likely to gain even where the head is good
_DEEP = 6  # layers


def is_single(spec: TaskSpec, examples: Sequence[Example]) -> bool:
    """Whether each example is one text, with one output for all of it."""
    return spec.head is SENTENCE and getattr(examples[0], "pair", None) is None


def has_few_a_label(spec: TaskSpec, examples: Sequence[Example]) -> bool:
    return is_single(spec, examples) and len(examples) < _FEW_A_LABEL * spec.outputs


def head_may_suffice(model: ModelInfo, spec: TaskSpec, examples: Sequence[Example]) -> bool:
    """Whether the features were made for texts like these, with few rows to improve them."""
    return bool(model.task and model.task.head is VECTOR) and has_few_a_label(spec, examples)


def top_layer_hinders(model: ModelInfo, spec: TaskSpec, examples: Sequence[Example]) -> bool:
    """Whether the top layer serves only the model's earlier objective, and layers will train."""
    config, earlier = model.config, model.task
    is_pretrained = earlier is None or earlier.head is VECTOR
    # A final norm was fitted to the top layer's scale.
    is_cuttable = config.layers >= _DEEP and config.norm_position == "post"
    trains = spec.head in (SENTENCE, TOKEN) and not head_may_suffice(model, spec, examples)
    return is_pretrained and is_cuttable and trains
