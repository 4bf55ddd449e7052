"""Extractive question answering. The outputs are start, end and optionally answerable logits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from maskwright.arrays import Floats, Ints
from maskwright.data.examples import Question
from maskwright.data.schemas.questions import QUESTIONS
from maskwright.errors import require
from maskwright.notices import counted, log
from maskwright.scoring.assessment import Assessment, Mistake
from maskwright.scoring.metrics import mean
from maskwright.scoring.spans import answer_scores
from maskwright.tasks.base import Task, TaskDefaults, TaskSpec, TrainingInstance
from maskwright.tasks.heads import SPAN
from maskwright.tasks.losses import (
    binary_losses,
    class_losses,
    floats_beside,
    padded_rows,
    sigmoid,
    softmax,
    weighted_sum,
)
from maskwright.tasks.prediction import Prediction
from maskwright.tasks.windows import Window

if TYPE_CHECKING:
    from torch import Tensor

_LONGEST_QUESTION, _LONGEST_ANSWER, _STRIDE, _BEST = 64, 30, 128, 20


@dataclass(frozen=True)
class PassageWindows:
    windows: list[Window]
    spans: list[range]  # the passage's tokens in each window
    lead: int  # the position in each window where the passage starts
    offsets: Ints
    long: str | None


@dataclass(frozen=True)
class AnswerSpans:
    probabilities: dict[tuple[int, int], float]  # of the top character spans; sums to 1
    no_answer: float  # the classifier's probability; without a classifier, BERT's null score

    @property
    def best(self) -> tuple[int, int]:
        return max(self.probabilities, key=self.probabilities.__getitem__, default=(0, 0))


class QuestionAnswering(Task[Question, PassageWindows]):
    name, aliases = "question-answering", ("qa", "squad")
    schema, head = QUESTIONS, SPAN
    metrics = ("f1", "exact_match")
    defaults = TaskDefaults(lr=1.5e-5, batch_size=48, epochs=2, weight_decay=0.01, max_length=384)

    @classmethod
    def spec_for(cls, examples: Sequence[Question]) -> TaskSpec:
        answered = [bool(example.label) for example in examples]
        require(any(answered), f"{examples[0].place} and every later row: no answer is given")
        return TaskSpec(cls, answerable=not all(answered))

    @classmethod
    def strata(cls, examples: Sequence[Question]) -> Sequence[Hashable]:
        return [bool(example.label) for example in examples]

    @classmethod
    def sample_row(cls, text: str, pair: bool) -> dict[str, object]:
        return {"question": " ".join(text.split()[:5]), "context": text}

    @property
    def threshold_is_probability(self) -> bool:
        return self.spec.answerable  # without that classifier it is a difference of logits

    def announce(self, first: Question) -> None:
        if not self.spec.answerable and self.spec.threshold is None:
            log.info(
                "the file has unanswerable questions, so the model may decline to answer"
                if first.may_lack_answer
                else "every question gets an answer; --threshold 0 lets a SQuAD 2.0 model decline"
            )

    @property
    def has_threshold(self) -> bool:
        return True

    def encode(self, examples: Sequence[Question]) -> list[PassageWindows]:
        passages = list(dict.fromkeys(example.text for example in examples))
        tokens = dict(
            zip(passages, self.input_encoder.tokenizer.encode_with_offsets(passages), strict=True)
        )
        questions = self.input_encoder.ids([example.question for example in examples])
        return [
            self._windows(e, q, *tokens[e.text]) for e, q in zip(examples, questions, strict=True)
        ]

    def instances(
        self, examples: Sequence[Question], encoded: Sequence[PassageWindows]
    ) -> list[list[TrainingInstance]]:
        instances, missed = [], []
        for example, passage in zip(examples, encoded, strict=True):
            targets = [_target(example, passage, span) for span in passage.spans]
            if example.label and not any(start for start, _ in targets):
                missed.append(example.place)
            instances.append(
                [TrainingInstance([w], t) for w, t in zip(passage.windows, targets, strict=True)]
            )
        if missed:
            log.warning(
                f"no window holds the whole answer of {counted(len(missed), 'question')}, such as "
                f"{missed[0]}; a larger --max-length or a smaller --stride may"
            )
        return instances

    def loss(self, outputs: Tensor, instances: Sequence[TrainingInstance]) -> Tensor:
        rows = padded_rows(outputs, [len(one.windows[0]) for one in instances])
        starts, ends = zip(*(one.target for one in instances), strict=True)
        losses = (class_losses(rows[..., 0], starts) + class_losses(rows[..., 1], ends)) / 2
        if self.spec.answerable:
            has_answer = floats_beside(outputs, [start > 0 for start in starts])
            losses = losses + binary_losses(rows[:, 0, 2], has_answer)
        return weighted_sum(losses, instances)

    def aggregate(self, encoded: PassageWindows, outputs: Sequence[Floats]) -> AnswerSpans:
        logits: dict[tuple[int, int], float] = {}
        for span, rows in zip(encoded.spans, outputs, strict=True):
            offsets = encoded.offsets[span.start : span.stop]
            inside = rows[encoded.lead : encoded.lead + len(span), :2]
            nonempty = np.flatnonzero(offsets[:, 0] < offsets[:, 1])
            starts, ends = nonempty[np.argsort(-inside[nonempty], 0, kind="stable")[:_BEST]].T
            lengths = ends - starts[:, None]
            for i, j in np.argwhere((lengths >= 0) & (lengths < _LONGEST_ANSWER)):
                key = int(offsets[starts[i], 0]), int(offsets[ends[j], 1])
                logit = float(inside[starts[i], 0] + inside[ends[j], 1])
                logits[key] = max(logit, logits.get(key, logit))
        best = sorted(logits, key=logits.__getitem__, reverse=True)[:_BEST]
        if not best:
            return AnswerSpans({}, 1.0)
        firsts = np.array([rows[0] for rows in outputs])
        if self.spec.answerable:
            no_answer = sigmoid(-firsts[:, 2]).min()
        else:
            no_answer = (firsts[:, 0] + firsts[:, 1]).min() - logits[best[0]]
        probabilities = softmax(np.array([logits[key] for key in best])).tolist()
        return AnswerSpans(dict(zip(best, probabilities, strict=True)), float(no_answer))

    def averaged(self, outputs: Sequence[AnswerSpans]) -> AnswerSpans:
        probabilities: defaultdict[tuple[int, int], float] = defaultdict(float)
        for output in outputs:
            for key, probability in output.probabilities.items():
                probabilities[key] += probability / len(outputs)
        return AnswerSpans(
            dict(probabilities), float(np.mean([output.no_answer for output in outputs]))
        )

    def predictions(
        self, examples: Sequence[Question], outputs: Sequence[AnswerSpans]
    ) -> list[Prediction]:
        threshold, predictions = self._threshold(examples), []
        for example, output in zip(examples, outputs, strict=True):
            (start, end), null_score = output.best, output.no_answer
            score = output.probabilities.get((start, end), 0.0)
            if threshold is not None and null_score > threshold:
                start = end = 0
                score = null_score if self.spec.answerable else float(sigmoid(np.array(null_score)))
            predictions.append(
                Prediction(
                    answer=example.text[start:end],
                    start=start,
                    end=end,
                    score=score,
                    no_answer_score=None if threshold is None else null_score,
                )
            )
        return predictions

    def assess(self, examples: Sequence[Question], outputs: Sequence[AnswerSpans]) -> Assessment:
        predicted, ones = self.predictions(examples, outputs), np.ones(len(examples))
        gold = [[one.text[span.start : span.end] for span in one.label] for one in examples]
        answered = np.array([bool(answers) for answers in gold])

        def scored(answers: list[str]) -> Floats:
            pairs = zip(answers, gold, strict=True)
            return np.array([answer_scores(*pair, examples[0].may_lack_answer) for pair in pairs])

        def means(scores: Floats, weights: Floats) -> dict[str, float]:
            return {"exact_match": mean(scores[:, 0], weights), "f1": mean(scores[:, 1], weights)}

        scores = scored([one.answer or "" for one in predicted])
        abstaining = scored([""] * len(gold))
        threshold, tuned = self._threshold(examples), None
        if threshold is not None:
            spans = [one.text[slice(*b.best)] for one, b in zip(examples, outputs, strict=True)]
            null_scores = np.array([output.no_answer for output in outputs])
            tuned = _best_threshold(null_scores, scored(spans)[:, 1] - abstaining[:, 1])
        subsets = {"has_answer": ones * answered, "no_answer": ones * ~answered}
        return Assessment(
            lambda weights: means(scores, weights),
            baseline=means(abstaining, ones),
            baseline_name="never answering",
            mistakes=[
                Mistake(
                    i,
                    " | ".join(dict.fromkeys(gold[i])) or "(none)",
                    predicted[i].answer or "(none)",
                    predicted[i].score or 0,
                )
                for i in np.flatnonzero(scores[:, 0] == 0).tolist()
            ],
            subsets={} if answered.all() else subsets,
            threshold=threshold,
            best_threshold=tuned,
            collapsed=bool(answered.any()) and not any(one.answer for one in predicted),
        )

    def _threshold(self, examples: Sequence[Question]) -> float | None:
        """Returns the no-answer threshold, or None for a model that may not know to abstain."""
        if self.spec.threshold is not None or self.spec.answerable:
            return self.threshold
        return 0.0 if examples[0].may_lack_answer else None

    def _windows(
        self, example: Question, question: Ints, ids: Ints, offsets: Ints
    ) -> PassageWindows:
        input_encoder, frame = self.input_encoder, self.input_encoder.frame
        longest = min(_LONGEST_QUESTION, frame.max_pair_tokens // 2)
        cut = input_encoder.cuts(example, "question", len(question), longest)
        question = question[:longest]
        long = input_encoder.policy(example, len(question) + len(ids), frame.max_pair_tokens)
        spans = input_encoder.overlapping(len(ids), frame.max_pair_tokens - len(question), _STRIDE)
        inputs = [frame.pair(question, ids[span.start : span.stop]) for span in spans]
        windows = [Window(one, np.arange(len(one))) for one in inputs]
        lead = 1 + len(question) + frame.pair_separators
        return PassageWindows(windows, spans, lead, offsets, cut or long)


def _target(example: Question, passage: PassageWindows, span: range) -> tuple[int, int]:
    """Returns the answer's first and last position, or (0, 0) if the window lacks any of it."""
    if not example.label:
        return 0, 0
    (start, end, _), (starts, ends) = example.label[0], passage.offsets.T
    tokens = np.flatnonzero((starts < end) & (ends > start) & (starts < ends)).tolist()
    if not tokens or tokens[0] not in span or tokens[-1] not in span:
        return 0, 0
    return tokens[0] - span.start + passage.lead, tokens[-1] - span.start + passage.lead


def _best_threshold(null_scores: Floats, gains: Floats) -> float:
    """Returns the no-answer threshold with the best F1. Tied scores fall on the same side."""
    levels, level_of = np.unique(null_scores, return_inverse=True)
    answering = int(np.append(0, np.bincount(level_of, gains).cumsum()).argmax())
    edges = np.concatenate([levels[:1] - 1e-6, levels, levels[-1:] + 1e-6])
    return float(edges[answering : answering + 2].mean())
