"""Weighted scores of predicted classes and numbers. A ratio whose denominator is 0 is 0."""

from typing import NamedTuple

import numpy as np

from maskwright.arrays import Flags, Floats, Ints

_Rows = Floats | Flags


class Tallies(NamedTuple):
    """Weighted counts per class: true positives, predictions and gold examples."""

    right: Floats
    predicted: Floats
    true: Floats

    @classmethod
    def of_classes(cls, gold: Ints, predicted: Ints, classes: int, weights: Floats) -> "Tallies":
        def count(labels: Ints, weights: Floats) -> Floats:
            return np.bincount(labels, weights, classes).astype(np.float64)

        right = count(gold, weights * (gold == predicted))
        return cls(right, count(predicted, weights), count(gold, weights))

    @classmethod
    def of_rows(cls, right: _Rows, predicted: _Rows, true: _Rows, weights: Floats) -> "Tallies":
        """Sums arrays of shape (examples, classes)."""
        return cls(*(np.einsum("i,ij->j", weights, part) for part in (right, predicted, true)))

    def pooled(self) -> "Tallies":
        return Tallies(*(part.sum(keepdims=True) for part in self))

    @property
    def precision(self) -> Floats:
        return ratio(self.right, self.predicted)

    @property
    def recall(self) -> Floats:
        return ratio(self.right, self.true)

    @property
    def f1(self) -> Floats:
        return ratio(2 * self.right, self.predicted + self.true)

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that occur in the gold labels or the predictions."""
        present = self.predicted + self.true > 0
        return float(self.f1[present].mean()) if present.any() else 0.0

    @property
    def matthews(self) -> float:
        total = self.true.sum()
        agreement = self.right.sum() * total - (self.true * self.predicted).sum()
        spread = (total**2 - (self.true**2).sum()) * (total**2 - (self.predicted**2).sum())
        return float(agreement / np.sqrt(spread)) if spread > 0 else 0.0

    def of_class(self, index: int) -> dict[str, float]:
        scores = {"f1": self.f1, "precision": self.precision, "recall": self.recall}
        return {name: float(values[index]) for name, values in scores.items()}


def ratio(above: Floats, below: Floats) -> Floats:
    result: Floats = np.divide(above, below, out=np.zeros(np.shape(above)), where=below > 0)
    return result


def mean(values: Floats | Flags, weights: Floats) -> float:
    total = weights.sum()
    return float((values * weights).sum() / total) if total else 0.0


class Ranking:
    """Binary labels sorted by score once, for reuse under any weighting."""

    def __init__(self, truths: Flags, scores: Floats) -> None:
        self._order = np.argsort(-scores, kind="stable")
        self._truths, self._scores = truths[self._order], scores[self._order]
        self._cuts = np.flatnonzero(np.append(np.diff(self._scores), 1))  # ties share a cut

    def _above_each_cut(self, weights: Floats) -> tuple[Floats, Floats]:
        ordered = weights[self._order]
        true, every = np.cumsum(ordered * self._truths), np.cumsum(ordered)
        return true[self._cuts], (every - true)[self._cuts]

    def areas(self, weights: Floats) -> dict[str, float]:
        """Returns ROC AUC and average precision, or {} if only one class is present."""
        true, false = self._above_each_cut(weights)
        if not true[-1] or not false[-1]:
            return {}
        found = np.diff(true, prepend=0)
        roc = (np.diff(false, prepend=0) * (true - found / 2)).sum() / (true[-1] * false[-1])
        precision = (found * ratio(true, true + false)).sum() / true[-1]
        return {"roc_auc": float(roc), "pr_auc": float(precision)}

    def best_threshold(self) -> float:
        """Returns the threshold with the best F1, midway between two scores. Above is positive."""
        true, false = self._above_each_cut(np.ones(len(self._scores)))
        cut = self._cuts[int(ratio(2 * true, true + false + true[-1]).argmax())]
        return float(np.append(self._scores, 0)[cut : cut + 2].mean())


def pearson(first: Floats, second: Floats, weights: Floats) -> float:
    """Returns the weighted Pearson correlation, or 0 if either side is constant."""
    if not np.ptp(first[weights > 0]) or not np.ptp(second[weights > 0]):
        return 0.0
    one, other = first - mean(first, weights), second - mean(second, weights)
    spread = np.sqrt(mean(one**2, weights) * mean(other**2, weights))
    return float(np.clip(mean(one * other, weights) / spread, -1, 1))


class RankedValues:
    """Values sorted once, to be ranked under any weighting. Ties share their mean rank."""

    def __init__(self, values: Floats) -> None:
        self._level_of = np.unique(values, return_inverse=True)[1]

    def __call__(self, weights: Floats) -> Floats:
        sizes = np.bincount(self._level_of, weights)
        ranks: Floats = (sizes.cumsum() - sizes / 2)[self._level_of]
        return ranks
