"""What a model says of one example."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entity:
    """A span of a text that a tagger has labelled."""

    text: str
    label: str
    start: int  # code points of the input; the end is left out
    end: int
    score: float


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """A field that the task lacks is None, and is left out of JSON."""

    label: str | float | bool | list[str] | None = None
    answer: str | None = None  # a span of the passage, or the chosen option
    start: int | None = None
    end: int | None = None
    score: float | None = None  # the probability of what is predicted; for regression, the value
    scores: dict[str, float] | None = None  # that of every label
    no_answer_score: float | None = None
    entities: list[Entity] | None = None
    tags: list[str] | None = None  # one for each word
    long: str | None = None  # `window` or `truncate`, where the input was past the limit
