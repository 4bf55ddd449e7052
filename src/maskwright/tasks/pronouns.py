"""Pronoun resolution: the masked-LM head scores each candidate in the pronoun's place."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from maskwright.arrays import Flags, Floats
from maskwright.data.examples import Pronoun
from maskwright.data.schemas.pronouns import PRONOUNS
from maskwright.errors import require, require_choice
from maskwright.notices import counted, log
from maskwright.scoring.assessment import Assessment, Mistake, confusion, per_class
from maskwright.scoring.metrics import Tallies, mean
from maskwright.tasks.base import Task, TaskDefaults, TrainingInstance
from maskwright.tasks.heads import MASKED_LM
from maskwright.tasks.losses import floats_beside, softmax
from maskwright.tasks.prediction import Prediction
from maskwright.tasks.windows import Window

if TYPE_CHECKING:
    from torch import Tensor

_NAMES = ("false", "true")


@dataclass(frozen=True)
class Phrases:
    windows: list[Window]  # the query's, then each other candidate's
    long: str | None


class Pronouns(Task[Pronoun, Phrases]):
    name, aliases = "pronouns", ("wsc",)
    schema, head = PRONOUNS, MASKED_LM
    loss_options = ("pronoun_loss", "margin", "margin_weight")
    metrics = ("accuracy", "f1", "matthews")
    defaults = TaskDefaults(lr=2e-5, batch_size=64)

    @classmethod
    def strata(cls, examples: Sequence[Pronoun]) -> Sequence[Hashable]:
        return [example.label for example in examples]

    def encode(self, examples: Sequence[Pronoun]) -> list[Phrases]:
        return [self._phrases(example) for example in examples]

    def instances(
        self, examples: Sequence[Pronoun], encoded: Sequence[Phrases]
    ) -> list[list[TrainingInstance]]:
        loss = self.loss_settings.pronoun_loss
        require_choice("pronoun_loss", loss, ("cross-entropy", "margin"))
        pairs = zip(examples, encoded, strict=True)
        instances = [
            [TrainingInstance(phrases.windows, None)]
            for one, phrases in pairs
            if one.label and one.rivals
        ]
        log.info(
            f"only true examples with another candidate train: {len(instances):,} of "
            + counted(len(examples), "example")
        )
        return instances

    def loss(self, outputs: Tensor, instances: Sequence[TrainingInstance]) -> Tensor:
        settings, total, start = self.loss_settings, outputs.new_zeros(()), 0
        for instance in instances:
            sizes = np.array([len(window.output_positions) for window in instance.windows])
            means = floats_beside(outputs, (np.eye(len(sizes)) / sizes).repeat(sizes, 1))
            scores = means @ outputs[start : start + sizes.sum(), 0]
            start += sizes.sum()
            if settings.pronoun_loss == "margin":
                shortfalls = (scores[1:] - scores[0] + settings.margin).relu()
                total = total + (settings.margin_weight * shortfalls - scores[0]).sum()
            else:
                total = total + scores.logsumexp(0) - scores[0]
        return total

    def aggregate(self, encoded: Phrases, outputs: Sequence[Floats]) -> Floats:
        return softmax(np.array([log_probs.mean() for log_probs in outputs]))

    def predictions(
        self, examples: Sequence[Pronoun], outputs: Sequence[Floats]
    ) -> list[Prediction]:
        predictions = []
        for example, output in zip(examples, outputs, strict=True):
            best, p_true = int(output.argmax()), float(output[0])
            answer, score = (example.query, *example.rivals)[best], 1 - p_true if best else p_true
            predictions.append(Prediction(label=not best, answer=answer, score=score))
        return predictions

    def assess(self, examples: Sequence[Pronoun], outputs: Sequence[Floats]) -> Assessment:
        predicted, ones = self.predictions(examples, outputs), np.ones(len(examples))
        gold = np.array([example.label for example in examples])
        chosen = np.array([one.label for one in predicted])

        def tallies(chosen: Flags, weights: Floats) -> Tallies:
            return Tallies.of_classes(gold.astype(int), chosen.astype(int), 2, weights)

        def scores(chosen: Flags, weights: Floats) -> dict[str, float]:
            counts, accuracy = tallies(chosen, weights), mean(gold == chosen, weights)
            return {"accuracy": accuracy, **counts.of_class(1), "matthews": counts.matthews}

        majority = bool(gold.mean() > 0.5)
        true, guessed = ([_NAMES[truth] for truth in one.tolist()] for one in (gold, chosen))
        return Assessment(
            lambda weights: scores(chosen, weights),
            baseline=scores(np.full_like(gold, majority), ones),
            baseline_name=f"always {_NAMES[majority]}",
            mistakes=[
                Mistake(
                    i, true[i], f"{guessed[i]} ({predicted[i].answer})", predicted[i].score or 0
                )
                for i in np.flatnonzero(gold != chosen).tolist()
            ],
            per_class=per_class(_NAMES, tallies(chosen, ones)),
            confusion=confusion(true, guessed),
            collapsed=len(set(guessed)) == 1 < len(set(true)),
        )

    def _phrases(self, example: Pronoun) -> Phrases:
        """Builds a masked window per candidate. A long text is truncated alike for all."""
        input_encoder, tokenizer = self.input_encoder, self.input_encoder.tokenizer
        start, end, _ = example.pronoun
        before = example.text[:start]
        space = before[len(before.rstrip()) :][:1] and " "
        phrases = input_encoder.ids([space + phrase for phrase in (example.query, *example.rivals)])
        phrases = [ids if len(ids) else np.array([tokenizer.special.unk]) for ids in phrases]
        left = tokenizer.encode(before.rstrip())
        right = tokenizer.encode_continuation(example.text[end:])
        longest, room = max(map(len, phrases)), input_encoder.frame.max_content_tokens
        require(longest <= room, f"{example.place}: a phrase is longer than --max-length")
        long = input_encoder.policy(example, len(left) + longest + len(right), room)
        right = right[: max((room - longest) // 2, room - longest - len(left))]
        left = left[max(0, len(left) - (room - longest - len(right))) :]
        windows = []
        for ids in phrases:
            masked = np.array([*left, *[tokenizer.special.mask] * len(ids), *right])
            positions = 1 + len(left) + np.arange(len(ids))
            windows.append(Window(input_encoder.frame.single(masked), positions, ids))
        return Phrases(windows, long and "truncate")
