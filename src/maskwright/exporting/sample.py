"""The examples that an export is checked on."""

from collections.abc import Sequence
from itertools import islice

from maskwright.corpus.python_prose import python_prose
from maskwright.data.dataset import datasets_of_rows
from maskwright.data.examples import Example
from maskwright.data.settings import DataSettings
from maskwright.seeds import Purpose, generator
from maskwright.tasks.spec import TaskSpec
from maskwright.tokenizer.core import Tokenizer

_MOST_EXAMPLES, _MOST_TOKENS, _STAND_INS = 1000, 32_000, 200


def drawn_from(examples: Sequence[Example], tokenizer: Tokenizer) -> list[Example]:
    """From all over the file, since it may be sorted by label."""
    order = generator(0, Purpose.HELD_OUT).permutation(len(examples))[:_MOST_EXAMPLES].tolist()
    wanted = set(order)
    found = {index: example for index, example in enumerate(examples) if index in wanted}
    drawn: list[Example] = []
    tokens = 0
    while len(drawn) < len(order) and tokens < _MOST_TOKENS:
        drawn.append(example := found[order[len(drawn)]])
        tokens += len(tokenizer.encode(example.shown)) * len(getattr(example, "options", "1"))
    return drawn


def stand_ins(spec: TaskSpec) -> Sequence[Example]:
    """Python's own prose, in the shape that the task reads."""
    lines = (line for text in python_prose() for line in text.splitlines() if 60 < len(line) < 300)
    rows: list[dict[str, object]] = []
    for line in islice(lines, _STAND_INS):
        words = line.split()
        opening = " ".join(words[:5])
        if spec.task == "multiple-choice":
            rows.append({"question": opening, "context": line, "options": words[-3:]})
        elif spec.task == "question-answering":
            rows.append({"question": opening, "context": line})
        elif spec.task == "ranking" or "text_pair" in spec.columns:
            rows.append({"text": opening, "text_pair": line})
        else:
            rows.append({"text": line})
    return next(datasets_of_rows(rows, DataSettings(task=spec.task), whole=True)).examples
