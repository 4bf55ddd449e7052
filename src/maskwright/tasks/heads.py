"""The kinds of head that tasks read. `model/heads.py` has their arithmetic."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HeadKind:
    name: str
    architecture: str  # the end of the name of transformers' class that has it
    pipeline: str | None  # the hub's tag for such a model
    trained_on_labels: bool = True  # or else a pretrained model has it already
    names_outputs: bool = False  # whether config.json has `id2label` for it
    per_token: bool = False


SENTENCE = HeadKind(
    "sentence", "ForSequenceClassification", "text-classification", names_outputs=True
)
TOKEN = HeadKind(
    "token", "ForTokenClassification", "token-classification", names_outputs=True, per_token=True
)
SPAN = HeadKind("span", "ForQuestionAnswering", "question-answering", per_token=True)
CHOICE = HeadKind("choice", "ForMultipleChoice", None)
MASKED_LM = HeadKind("mlm", "ForMaskedLM", "fill-mask", trained_on_labels=False)
VECTOR = HeadKind("vector", "Model", "sentence-similarity", trained_on_labels=False)
