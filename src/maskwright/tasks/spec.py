"""What a fine-tuned model does, and how a Hugging Face folder says so."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from maskwright.errors import require
from maskwright.tasks.pooling import Pooling

# For each task: the head that it reads, and the class of transformers that has that head.
_FORMS = {
    "classification": ("sentence", "ForSequenceClassification"),
    "multi-label": ("sentence", "ForSequenceClassification"),
    "regression": ("sentence", "ForSequenceClassification"),
    "ranking": ("sentence", "ForSequenceClassification"),
    "tagging": ("token", "ForTokenClassification"),
    "question-answering": ("span", "ForQuestionAnswering"),
    "multiple-choice": ("choice", "ForMultipleChoice"),
    "pronouns": ("mlm", "ForMaskedLM"),
    "similarity": ("vector", "Model"),
}
_PROBLEM_TYPES = {
    "classification": "single_label_classification",
    "multi-label": "multi_label_classification",
    "regression": "regression",
}
_OUTPUT_FOR_EACH_LABEL = ("classification", "multi-label", "tagging")


@dataclass(frozen=True)
class TaskSpec:
    task: str
    labels: tuple[str, ...] = ()
    positive: str | None = None  # of two labels, the one that F1 and the threshold are about
    threshold: float | None = None
    answerable: bool = False  # whether it has SQuAD 2.0's classifier
    # Scores are learned on a standard scale. Only checkpoints have other values than these.
    target_mean: float = 0.0
    target_scale: float = 1.0
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # of its training file, by flag
    pooling: Pooling = field(default_factory=Pooling)
    matching: bool = False  # whether similarity was learned from pairs with no scores

    @property
    def heads(self) -> list[str]:
        return [_FORMS[self.task][0], *(["answerable"] if self.answerable else [])]

    @property
    def architecture(self) -> str:
        return _FORMS[self.task][1]

    @property
    def outputs(self) -> int:
        return len(self.labels) if self.task in _OUTPUT_FOR_EACH_LABEL else 1

    def their_config(self) -> dict[str, Any]:
        if self.heads[0] not in ("sentence", "token"):
            return {}
        names = self.labels if self.task in _OUTPUT_FOR_EACH_LABEL else [self.positive or "value"]
        return {
            "id2label": {str(index): name for index, name in enumerate(names)},
            "label2id": {name: index for index, name in enumerate(names)},
            **({"problem_type": _PROBLEM_TYPES[self.task]} if self.task in _PROBLEM_TYPES else {}),
        }


def read_task_spec(theirs: Mapping[str, Any], ours: Mapping[str, Any] | None) -> TaskSpec | None:
    """None for a model that was not fine-tuned. Label names are config.json's, which users edit."""
    labels = _label_names(theirs)
    if ours:
        require(ours.get("task") in _FORMS, f"the task {ours.get('task')!r} is not known")
        stated = {one.name: ours[one.name] for one in fields(TaskSpec) if one.name in ours}
        trained = tuple(stated.get("labels", ()))
        stated["labels"] = labels if ours["task"] in _OUTPUT_FOR_EACH_LABEL else trained
        if stated.get("positive") in trained and len(trained) == len(stated["labels"]):
            stated["positive"] = stated["labels"][trained.index(stated["positive"])]
        stated["pooling"] = Pooling(**stated.get("pooling", {}))
        return TaskSpec(**stated)
    architecture = str((theirs.get("architectures") or [""])[0])
    task = next((task for task, form in _FORMS.items() if architecture.endswith(form[1])), None)
    if task == "classification":
        if theirs.get("problem_type") == _PROBLEM_TYPES["multi-label"]:
            return TaskSpec("multi-label", labels)
        if len(labels) == 1:
            return TaskSpec("regression")
        regression = theirs.get("problem_type") == "regression"
        require(not regression, "regression with several outputs is not supported")
    if task is None or task in ("pronouns", "similarity"):
        return None
    return TaskSpec(task, labels if task in _OUTPUT_FOR_EACH_LABEL else ())


def _label_names(theirs: Mapping[str, Any]) -> tuple[str, ...]:
    names = theirs.get("id2label")
    if not names:
        return tuple(f"LABEL_{index}" for index in range(theirs.get("num_labels", 2)))
    indices = list(map(str, range(len(names))))
    require(
        isinstance(names, dict) and set(names) == set(indices),
        "id2label must name each class from 0 upward",
    )
    return tuple(str(names[index]) for index in indices)
