"""One kind of example for each shape of task. A `label` of None is a row without one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


class Span(NamedTuple):
    """Code points of the untouched text, with the end left out."""

    start: int
    end: int
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class Example:
    place: str  # the file and the row
    cells: Mapping[str, object]  # the user's row
    text: str
    label: Any = None
    group: str | None = None

    @property
    def key(self) -> str:
        """Examples that share it give each other away, so a split keeps them on one side."""
        return self.text

    @property
    def shown(self) -> str:
        return self.text


@dataclass(frozen=True, kw_only=True)
class TextExample(Example):
    """Its label is a name, a tuple of names, or a number."""

    pair: str | None = None

    @property
    def key(self) -> str:
        return "\0".join(sorted([self.text, self.pair or ""]))

    @property
    def shown(self) -> str:
        return self.text if self.pair is None else f"{self.text}\n{self.pair}"


@dataclass(frozen=True, kw_only=True)
class TaggedText(Example):
    """Its label is a tag for each word."""

    words: list[Span]
    entities: list[Span] | None = None  # where the file gives offsets, which may cut a word


@dataclass(frozen=True, kw_only=True)
class Question(Example):
    """`text` is the passage. Its label is a list of spans, empty where there is no answer."""

    question: str
    id: str
    may_lack_answer: bool = False  # whether its file has such questions

    @property
    def shown(self) -> str:
        return f"{self.question}\n{self.text}"


@dataclass(frozen=True, kw_only=True)
class Choice(Example):
    """`text` is the passage, which may be empty. Its label is the index of the right option."""

    question: str
    options: list[str]
    subset: str | None = None

    @property
    def key(self) -> str:
        return self.text or "\0".join([self.question, *sorted(self.options)])

    @property
    def shown(self) -> str:
        return f"{self.question}\n{self.text}"


@dataclass(frozen=True, kw_only=True)
class Pronoun(Example):
    """Its label says whether the pronoun means the query."""

    pronoun: Span
    query: str
    rivals: tuple[str, ...] = ()

    @property
    def shown(self) -> str:
        start, end, _ = self.pronoun
        return f"{self.text[:start]}[{self.text[start:end]} = {self.query}?]{self.text[end:]}"
