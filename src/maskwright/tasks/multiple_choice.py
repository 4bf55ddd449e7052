"""One of several options, each read with the question and the same part of the passage."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from maskwright.arrays import Floats, Ints
from maskwright.data.examples import Choice
from maskwright.scoring.assessment import Assessment, Mistake
from maskwright.scoring.metrics import mean
from maskwright.tasks.base import LabelledTask, Lesson, Recipe
from maskwright.tasks.losses import class_losses, padded_rows, softmax, surprise, weighted_sum
from maskwright.tasks.prediction import Prediction
from maskwright.tasks.windows import Window, Windowed, shares_of

if TYPE_CHECKING:
    from torch import Tensor

_BLANK_OR_NAME = re.compile(r"_{3,}|(?P<name>\b_+[^\W_]\w*)|_+(?!\w)")
_LONGEST_OPTION = 128  # with its question


class MultipleChoice(LabelledTask[Choice, Windowed]):
    """The windows run over the options, for one part of the passage after another."""

    metrics = ("accuracy", "loss")
    recipe = Recipe(batch_size=16, epochs=4)

    @classmethod
    def strata(cls, examples: Sequence[Choice]) -> Sequence[Hashable]:
        return [example.subset for example in examples]

    def encode(self, examples: Sequence[Choice]) -> list[Windowed]:
        passages = list(dict.fromkeys(example.text for example in examples))
        tokens = dict(zip(passages, self.framing.ids(passages), strict=True))
        return [self._windows(example, tokens[example.text]) for example in examples]

    def lessons(
        self, examples: Sequence[Choice], encoded: Sequence[Windowed]
    ) -> list[list[Lesson]]:
        return [
            [
                Lesson(text.windows[part * count : (part + 1) * count], example.label, share)
                for part, share in enumerate(text.shares.tolist())
            ]
            for example, text in zip(examples, encoded, strict=True)
            for count in [len(example.options)]
        ]

    def loss(self, outputs: Tensor, lessons: Sequence[Lesson]) -> Tensor:
        logits = padded_rows(outputs[:, 0], [len(one.windows) for one in lessons])
        return weighted_sum(class_losses(logits, [one.target for one in lessons]), lessons)

    def belief(self, encoded: Windowed, outputs: Sequence[Floats]) -> Floats:
        logits = np.concatenate(outputs).reshape(len(encoded.shares), -1)
        return np.asarray(np.average(softmax(logits), 0, encoded.shares))

    def predictions(
        self, examples: Sequence[Choice], beliefs: Sequence[Floats]
    ) -> list[Prediction]:
        return [
            Prediction(
                label=_letter(int(belief.argmax())),
                answer=example.options[belief.argmax()],
                score=float(belief.max()),
                scores={_letter(index): share for index, share in enumerate(belief.tolist())},
            )
            for example, belief in zip(examples, beliefs, strict=True)
        ]

    def assess(self, examples: Sequence[Choice], beliefs: Sequence[Floats]) -> Assessment:
        pairs = list(zip(examples, beliefs, strict=True))
        right = np.array([belief.argmax() == example.label for example, belief in pairs])
        losses = surprise(np.array([belief[example.label] for example, belief in pairs]))
        subsets = sorted({example.subset for example in examples if example.subset})
        return Assessment(
            lambda weights: {"accuracy": mean(right, weights), "loss": mean(losses, weights)},
            baseline={"accuracy": float(np.mean([1 / len(belief) for belief in beliefs]))},
            baseline_name="chance",
            mistakes=[
                Mistake(
                    i, one.options[one.label], one.options[belief.argmax()], float(belief.max())
                )
                for i, (one, belief) in enumerate(pairs)
                if not right[i]
            ],
            subsets={
                name: np.array([e.subset == name for e in examples], float) for name in subsets
            },
        )

    def _windows(self, example: Choice, passage: Ints) -> Windowed:
        framing, frame = self.framing, self.framing.frame
        options = framing.ids([_stated(example.question, option) for option in example.options])
        limit = min(_LONGEST_OPTION, frame.pair_room // 2) if len(passage) else frame.room
        longest = max(map(len, options))
        cut = framing.cuts(example, "question with an option", longest, limit)
        options, longest = [ids[:limit] for ids in options], min(longest, limit)
        if not len(passage):
            return Windowed([Window(frame.single(ids)) for ids in options], np.ones(1), cut)
        long = framing.policy(example, longest + len(passage), frame.pair_room)
        parts = framing.parts(passage, frame.pair_room - longest)
        windows = [Window(frame.pair(ids, part)) for part in parts for ids in options]
        return Windowed(windows, shares_of(list(map(len, parts))), cut or long)


def _stated(question: str, option: str) -> str:
    filled = _BLANK_OR_NAME.sub(lambda found: found["name"] or option, question)
    return " ".join((f"{question} {option}" if filled == question else filled).split())


def _letter(index: int) -> str:
    return chr(ord("A") + index) if index < 26 else str(index + 1)
