"""Fitting an output layer to fixed features under a ridge penalty, by the task's own loss."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional

from maskwright.arrays import Floats, Ints, bounds_of
from maskwright.grouping import by_budget
from maskwright.notices import log
from maskwright.tasks.base import AnyTask, TrainingInstance

_LOGITS_AT_ONCE = 1 << 23
_FIRST_STRENGTH, _STRENGTHS, _STEP = 100.0, (0.005, 2e5), math.sqrt(10)
_LEAST_GAIN = 0.005  # of the held-out loss, for which a weaker penalty is worth trying
_SILENT_SECONDS = 5.0
_ROUGH, _FINE = {"maxiter": 25, "ftol": 1e-3}, {"maxiter": 60, "ftol": 1e-5}


@dataclass(frozen=True)
class _Rows:
    parts: list[tuple[Tensor, list[TrainingInstance]]]  # features, with the instances behind them
    weight: float


@dataclass(frozen=True)
class Tuned:
    strength: float
    loss: float  # held out, for each unit of weight
    weights: list[Tensor]  # each fold's


class Regression:
    """Weights are [features + 1, outputs], on the principal axes of the standardised features."""

    def __init__(
        self,
        task: AnyTask,
        features: Tensor,
        examples: Sequence[list[TrainingInstance]],
        outputs: int,
    ) -> None:
        """`features` has a row for each output position of each example's instances."""
        self._task, self._examples, self._outputs = task, examples, outputs
        self._bounds = bounds_of([sum(map(_positions, parts)) for parts in examples])
        self._mean, self._spread = features.mean(0), spread_of(features)
        standard = (features - self._mean).div_(self._spread)
        variances, self._axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        self._variances = variances.clamp(min=0)
        self._features = standard @ self._axes

    def tuned(self, folds: Sequence[tuple[Ints, Ints]]) -> Tuned:
        """Walks the penalty's strength to the lowest loss on the folds' held-out examples."""
        parts = [(self._rows(train), self._rows(held)) for train, held in folds]
        held_weight = sum(held.weight for _, held in parts)

        def at(strength: float, earlier: Tuned | None) -> Tuned:
            began = time.perf_counter()
            starts = earlier.weights if earlier else [None] * len(parts)
            fits = zip(parts, starts, strict=True)
            weights = [self._fitted(train, strength, start, _ROUGH) for (train, _), start in fits]
            losses = (self._loss(held, one) for (_, held), one in zip(parts, weights, strict=True))
            loss = sum(losses) / held_weight
            if time.perf_counter() - began > _SILENT_SECONDS:
                log.info(f"a head with the penalty {strength:.3g} has the held-out loss {loss:.4f}")
            return Tuned(strength, loss, weights)

        best = first = at(_FIRST_STRENGTH, None)
        for step in (1 / _STEP, _STEP):
            while _STRENGTHS[0] < best.strength * step < _STRENGTHS[1]:
                tried = at(best.strength * step, best)
                if not tried.loss < (1 - _LEAST_GAIN) * best.loss:
                    break
                best = tried
            if best is not first:
                break
        return best

    def layer(self, examples: Ints, strength: float, start: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the weight and bias of a linear layer on the features as they were given."""
        weights = self._fitted(self._rows(examples), strength, start, _FINE)
        weight = (self._axes @ weights[:-1] / self._spread[:, None]).T.contiguous()
        return weight, weights[-1] - weight @ self._mean

    def constant_loss(self, examples: Ints) -> float:
        """Returns the loss, for each unit of weight, of the best output that ignores the text."""
        whole = self._rows(examples)
        rows = _Rows([(x[:, :0], instances) for x, instances in whole.parts], whole.weight)
        return self._loss(rows, self._fitted(rows, 1.0, None, _ROUGH)) / rows.weight

    def _rows(self, examples: Ints) -> _Rows:
        bounds, parts = self._bounds, []
        most = _LOGITS_AT_ONCE // self._outputs
        for group in by_budget(examples.tolist(), most, lambda i: bounds[i + 1] - bounds[i]):
            rows = np.concatenate([np.arange(bounds[i], bounds[i + 1]) for i in group])
            instances = [instance for i in group for instance in self._examples[i]]
            parts.append((self._features[rows], instances))
        return _Rows(parts, sum(one.weight for _, instances in parts for one in instances))

    def _losses(self, rows: _Rows, weights: Tensor) -> Iterator[Tensor]:
        for features, instances in rows.parts:
            logits = torch.addmm(weights[-1], features, weights[:-1])
            if self._task.spec.answerable:  # that classifier is left to later training
                logits = functional.pad(logits, (0, 1))
            yield self._task.loss(logits, instances)

    def _loss(self, rows: _Rows, weights: Tensor) -> float:
        return sum(loss.item() for loss in self._losses(rows, weights))

    def _fitted(
        self, rows: _Rows, strength: float, start: Tensor | None, limits: dict[str, float]
    ) -> Tensor:
        width, penalty = rows.parts[0][0].shape[1], strength / rows.weight
        # Scaling each axis by its likely curvature cuts the iterations several times over.
        curvature = 0.2 / self._outputs
        scales = torch.cat(
            [curvature * self._variances[:width] + penalty, torch.tensor([curvature])]
        )
        scales = scales.rsqrt()[:, None]

        def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
            weights = (
                torch.from_numpy(point).float().view(width + 1, -1) * scales
            ).requires_grad_()
            total = 0.0
            for loss in self._losses(rows, weights):
                torch.autograd.backward(loss / rows.weight)
                total += loss.item() / rows.weight
            assert weights.grad is not None
            shrunk = weights.detach()[:-1]
            weights.grad[:-1] += penalty * shrunk
            total += penalty / 2 * shrunk.square().sum().item()
            return total, (weights.grad * scales).double().numpy().ravel()

        first = torch.zeros(width + 1, self._outputs) if start is None else start / scales
        found = _minimum(loss_and_gradient, first.double().numpy().ravel(), limits)
        return torch.from_numpy(found).float().view(width + 1, -1) * scales


def spread_of(features: Tensor) -> Tensor:
    """Returns each column's deviation, with a floor so that no column's noise is magnified."""
    spread = features.std(0, correction=0)
    return spread.clamp(min=max(0.1 * spread.mean().item(), 1e-4))


def _positions(instance: TrainingInstance) -> int:
    return sum(len(window.output_positions) for window in instance.windows)


def _minimum(
    function: Callable[[Floats], tuple[float, Floats]], start: Floats, limits: dict[str, float]
) -> Floats:
    # SciPy's `ftol` is relative only to values above 1, and a good head's loss is far below that.
    def magnified(point: Floats) -> tuple[float, Floats]:
        loss, gradient = function(point)
        return 1e3 * loss, 1e3 * gradient

    # SciPy's threads would spin beside PyTorch's, and slow both.
    with threadpool_limits(1, "blas"), torch.enable_grad():
        found: Floats = minimize(
            magnified, start, method="L-BFGS-B", jac=True, options=limits | {"maxcor": 6}
        ).x
    return found
