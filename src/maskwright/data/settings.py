"""What a user may say about a labelled file. Whatever is left unsaid is found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from maskwright.data.formats.text import require_encoding
from maskwright.errors import require, require_choice

TASKS = (
    "classification",
    "multi-label",
    "regression",
    "tagging",
    "question-answering",
    "multiple-choice",
    "ranking",
    "pronouns",
    "similarity",
)
_TASK_ALIASES = {
    "multilabel": "multi-label",
    "ner": "tagging",
    "pos": "tagging",
    "qa": "question-answering",
    "squad": "question-answering",
    "choice": "multiple-choice",
    "race": "multiple-choice",
    "wsc": "pronouns",
}


@dataclass(frozen=True)
class DataSettings:
    task: str | None = None
    text: Sequence[str] = ()
    text_pair: Sequence[str] = ()
    label: Sequence[str] = ()
    choices: Sequence[str] = ()
    group: str | None = None
    label_separator: str | None = None
    decimal: str | None = None
    delimiter: str | None = None
    quoting: bool | None = None
    header: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    skip_bad: bool = False
    # The columns of a model's training file, by flag. They are used where this file has them too.
    remembered: Mapping[str, Sequence[str]] = field(default_factory=dict)
    class_names: Sequence[str] = ()  # that model's labels

    def __post_init__(self) -> None:
        if self.task is not None:
            object.__setattr__(self, "task", _TASK_ALIASES.get(self.task, self.task))
            require_choice("task", self.task, TASKS)
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        require(
            self.delimiter is None or (len(self.delimiter) == 1 and self.delimiter not in '"\r\n'),
            f"--delimiter must be one character, or `tab`, not {self.delimiter!r}",
        )
        require(self.label_separator != "", "--label-separator is empty")
        if self.decimal is not None:
            require_choice("decimal", self.decimal, ("point", "comma"))
        require_encoding(self.encoding)
