"""The kinds of task head. `model/heads.py` implements them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HeadKind:
    name: str
    architecture: str  # the suffix of the transformers class name
    pipeline: str | None  # the Hub's pipeline tag
    trained_on_labels: bool = True  # False if a pretrained model already has this head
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
