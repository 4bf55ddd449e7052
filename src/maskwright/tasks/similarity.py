"""Sentence embeddings for cosine similarity, trained on scored pairs or on positive pairs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from maskwright.arrays import Floats
from maskwright.data.examples import TextExample
from maskwright.data.schemas.texts import NUMBER
from maskwright.errors import require
from maskwright.scoring.assessment import Assessment, Mistake
from maskwright.scoring.metrics import RankedValues, mean, pearson
from maskwright.tasks.base import Task, TaskDefaults, TaskSpec, TrainingInstance
from maskwright.tasks.heads import VECTOR
from maskwright.tasks.losses import class_losses, floats_beside
from maskwright.tasks.pooling import token_weights, unit_length
from maskwright.tasks.prediction import Prediction
from maskwright.tasks.regression import Regression
from maskwright.tasks.windows import Window, Windowed

if TYPE_CHECKING:
    from torch import Tensor

_LOGIT_SCALE = 20.0  # the inverse temperature of the contrastive softmax
_MASKED_LOGIT = -1e4
_COMPARED_AT_ONCE = 256


@dataclass(frozen=True)
class TwoTexts:
    sides: tuple[Windowed, Windowed]

    @property
    def windows(self) -> list[Window]:
        return [window for side in self.sides for window in side.windows]

    @property
    def long(self) -> str | None:
        return self.sides[0].long or self.sides[1].long


@dataclass(frozen=True)
class _Pair:
    texts: TwoTexts
    score: float | None  # from 0 to 1; None for an unscored positive pair
    words: tuple[str, str | None]


class Similarity(Task[TextExample, TwoTexts]):
    """An example's output is its two unit vectors. An instance's target is a list of pairs."""

    name = "similarity"
    schema, head = replace(NUMBER, needs_pairs=True, needs_labels=False), VECTOR
    metrics = ("spearman", "pearson", "accuracy")
    rows_are_independent = True
    defaults = TaskDefaults(lr=2e-5, epochs=4, weight_decay=0.01)

    @classmethod
    def spec_for(cls, examples: Sequence[TextExample]) -> TaskSpec:
        if examples[0].label is None:
            return TaskSpec(cls, matching=True)
        Regression.spec_for(examples)
        scores = [example.label for example in examples]
        return TaskSpec(cls, target_mean=min(scores), target_scale=max(scores) - min(scores))

    @classmethod
    def strata(cls, examples: Sequence[TextExample]) -> Sequence[Hashable]:
        return [0] * len(examples) if examples[0].label is None else Regression.strata(examples)

    def require_scorable(self, examples: Sequence[TextExample]) -> None:
        own, other = ("have", "have none") if self.spec.matching else ("lack", "have them")
        require(
            (examples[0].label is None) == self.spec.matching,
            f"{examples[0].place}: these pairs {own} scores, and the training pairs {other}",
        )

    @property
    def usable_metrics(self) -> Sequence[str]:
        return self.metrics[2:] if self.spec.matching else self.metrics[:2]

    @property
    def joins_batch(self) -> bool:
        return self.spec.matching

    def encode(self, examples: Sequence[TextExample]) -> list[TwoTexts]:
        pooling = self.spec.pooling
        firsts = self.input_encoder.whole([one.text for one in examples], examples, pooling)
        seconds = self.input_encoder.whole([one.pair or "" for one in examples], examples, pooling)
        return list(map(TwoTexts, zip(firsts, seconds, strict=True)))

    def instances(
        self, examples: Sequence[TextExample], encoded: Sequence[TwoTexts]
    ) -> list[list[TrainingInstance]]:
        modes = self.spec.pooling.modes
        lowest, spread = self.spec.target_mean, self.spec.target_scale
        require(
            len(modes) == 1 and modes[0] != "max",
            f"a model that pools by {' and '.join(modes)} cannot be tuned for similarity",
        )
        instances = []
        for one, texts in zip(examples, encoded, strict=True):
            score = None if one.label is None else (one.label - lowest) / spread
            instances.append(
                [TrainingInstance(texts.windows, [_Pair(texts, score, (one.text, one.pair))])]
            )
        return instances

    def loss(self, outputs: Tensor, instances: Sequence[TrainingInstance]) -> Tensor:
        pairs: list[_Pair] = [pair for instance in instances for pair in instance.target]
        sides = [side for pair in pairs for side in pair.texts.sides]
        vectors = floats_beside(outputs, self._pooling_matrix(sides)) @ outputs
        vectors = vectors / vectors.square().sum(1, keepdim=True).sqrt().clamp(min=1e-12)
        firsts, seconds = vectors[::2], vectors[1::2]
        if not self.spec.matching:
            scores = floats_beside(outputs, np.array([pair.score for pair in pairs]))
            return ((firsts * seconds).sum(1) - scores).square().sum()
        excluded = _false_negatives([pair.words for pair in pairs])
        mask = floats_beside(outputs, _MASKED_LOGIT * excluded)
        return class_losses(_LOGIT_SCALE * firsts @ seconds.T + mask, range(len(pairs))).sum()

    def aggregate(self, encoded: TwoTexts, outputs: Sequence[Floats]) -> Floats:
        pooled, count = list(map(self.spec.pooling.pooled, outputs)), len(encoded.sides[0].windows)
        parts = zip((pooled[:count], pooled[count:]), encoded.sides, strict=True)
        return unit_length(np.array([np.average(part, 0, side.weights) for part, side in parts]))

    def averaged(self, outputs: Sequence[Floats]) -> Floats:
        """Concatenates the models' vectors, so that the cosine is the mean of their cosines."""
        return unit_length(np.concatenate(outputs, 1))

    def predictions(
        self, examples: Sequence[TextExample], outputs: Sequence[Floats]
    ) -> list[Prediction]:
        return [Prediction(label=cosine, score=cosine) for cosine in _cosines(outputs).tolist()]

    def assess(self, examples: Sequence[TextExample], outputs: Sequence[Floats]) -> Assessment:
        if examples[0].label is None:
            return _retrieval(examples, np.array(outputs))
        gold, cosines = np.array([example.label for example in examples]), _cosines(outputs)
        gold_ranks, cosine_ranks = RankedValues(gold), RankedValues(cosines)
        ones = np.ones(len(gold))
        gaps = np.abs(gold_ranks(ones) - cosine_ranks(ones)) / len(gold)
        return Assessment(
            lambda weights: {
                "spearman": pearson(gold_ranks(weights), cosine_ranks(weights), weights),
                "pearson": pearson(gold, cosines, weights),
            },
            baseline={"spearman": 0.0, "pearson": 0.0},
            baseline_name="chance",
            mistakes=[
                Mistake(i, f"{gold[i]:.4g}", f"cosine {cosines[i]:.2f}", float(gaps[i]))
                for i in np.flatnonzero(gaps).tolist()
            ],
        )

    def _pooling_matrix(self, texts: Sequence[Windowed]) -> Floats:
        """Returns the matrix that pools the output rows into one vector per text."""
        (mode,) = self.spec.pooling.modes
        weights = [
            np.concatenate(
                [
                    weight * token_weights(mode, len(window.output_positions))[:, 0]
                    for window, weight in zip(text.windows, text.weights, strict=True)
                ]
            )
            for text in texts
        ]
        owners = np.arange(len(texts)).repeat(list(map(len, weights)))
        mixing: Floats = np.eye(len(texts))[:, owners] * np.concatenate(weights)
        return mixing


def _cosines(outputs: Sequence[Floats]) -> Floats:
    return np.array([(first * second).sum() for first, second in outputs])


def _false_negatives(pairs: Sequence[tuple[str, str | None]]) -> Floats:
    """Returns a mask of false negatives: 1 where two different pairs share a text."""
    return np.array(
        [
            [i != j and not {*a}.isdisjoint(b) for j, b in enumerate(pairs)]
            for i, a in enumerate(pairs)
        ],
        float,
    )


def _retrieval(examples: Sequence[TextExample], vectors: Floats) -> Assessment:
    """Scores top-1 retrieval: whether each first text's nearest second text is paired with it."""
    pairs = {(one.text, one.pair) for one in examples}
    starts = range(0, len(examples), _COMPARED_AT_ONCE)
    nearest = np.concatenate(
        [(vectors[at : at + _COMPARED_AT_ONCE, 0] @ vectors[:, 1].T).argmax(1) for at in starts]
    )
    found = [examples[index].pair or "" for index in nearest]
    right = np.array([(one.text, text) in pairs for one, text in zip(examples, found, strict=True)])
    combinations = len({one.text for one in examples}) * len({one.pair for one in examples})
    return Assessment(
        lambda weights: {"accuracy": mean(right, weights)},
        baseline={"accuracy": len(pairs) / combinations},
        baseline_name="chance",
        mistakes=[
            Mistake(
                i,
                examples[i].pair or "",
                found[i],
                float((vectors[i, 0] * vectors[nearest[i], 1]).sum()),
            )
            for i in np.flatnonzero(~right).tolist()
        ],
    )
