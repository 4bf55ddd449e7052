"""Levers under trial, for `study`: `--lever` names one."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from maskwright.objectives.outputs import head_inputs, packed
from maskwright.objectives.supervised import BatchItem, Supervised
from maskwright.training.loop import Trainer
from maskwright.training.objective import Batch


def trained_with(
    lever: str | None, artifact: Any, objective: Any, settings: Any, *rest: Any
) -> Any:
    if lever == "muon":
        settings = replace(settings, optimizer="muon", lr=2 * settings.lr)
    if lever == "layer-rates":
        settings = replace(settings, lr=1.4 * settings.lr)
    if lever == "average":
        settings = replace(settings, decay=0.0)
    if lever == "skip":
        settings = replace(settings, epochs=0.75 * settings.epochs)
    kinds = {"skip": _Skipping, "contrastive": _Contrastive}
    if lever in kinds:
        objective = kinds[lever](objective.data, objective.seed, lower=objective.lower)
    trainer = Trainer(artifact, objective, settings, rest[0], rest[1], saves_last=False)
    optimizer, model = trainer.train_step.optimizer, artifact.model
    weights = {name: one for name, one in model.named_parameters() if one.requires_grad}
    means, counted, step = (
        {n: one.detach().clone() for n, one in weights.items()},
        [0],
        optimizer.step,
    )

    @torch.no_grad()
    def stepping(rate: float, scale: float) -> Any:
        norm = step(rate, scale)
        counted[0] += trainer.share > 0.5
        for name, one in weights.items():
            if lever == "average" and counted[0]:
                means[name].lerp_(one, 1 / counted[0])
            elif lever == "layer-rates" and name.startswith("encoder.layers"):
                below = model.config.layers - 1 - int(name.split(".")[2])
                one.copy_(means[name].lerp_(one, 0.7**below))
        return norm

    optimizer.step = stepping  # type: ignore[method-assign]
    trainer.train()
    if lever == "average":
        model.load_state_dict(means, strict=False)
    return trainer


class _Skipping(Supervised):
    """After the first epoch, half an epoch of the examples whose loss was highest."""

    def next_batch(
        self, batch_size: int, progress: float, last_epoch: float, part: Any = None
    ) -> Any:
        size = len(self.data.instances)
        if self._taken == size:
            losses = np.array([self.seen.get(id(one[0]), math.inf) for one in self.data.instances])
            hard = np.argsort(-losses)[: size // 2 + batch_size]
            self._order = 1, np.random.default_rng(self.seed).permutation(hard)
        return super().next_batch(batch_size, progress, last_epoch)

    def losses(self, model: Any, examples: Any) -> Any:
        instances = [item.instance for item in examples]
        losses = _forward(self, model, instances)[1]
        self.seen: dict[int, float] = vars(self).get("seen", {})
        self.seen.update(zip(map(id, instances), losses.tolist(), strict=True))
        return {"task": losses.sum()}


class _Contrastive(Supervised):
    """Batches of pairs of one class, with a supervised contrastive loss beside the task's."""

    def next_batch(
        self, batch_size: int, progress: float, last_epoch: float, part: Any = None
    ) -> Any:
        rng, instances = np.random.default_rng([self.seed, self._taken]), self.data.instances
        labels = np.array([one[0].target for one in instances])
        firsts = rng.choice(len(labels), batch_size // 2, replace=False)
        rows = [*firsts, *(rng.choice(np.flatnonzero(labels == labels[i])) for i in firsts)]
        self._taken += batch_size
        return Batch([BatchItem(instances[i][0], []) for i in rows], {"task": len(rows)})

    def losses(self, model: Any, examples: Any) -> Any:
        vectors, losses, labels = _forward(self, model, [item.instance for item in examples])
        vectors, own = functional.normalize(vectors), torch.eye(len(vectors), dtype=torch.bool)
        log_probs = (10 * vectors @ vectors.T).masked_fill(own, -1e4).log_softmax(1)
        alike = (labels == labels[:, None]) & ~own
        return {
            "task": losses.sum() - ((log_probs * alike).sum(1) / alike.sum(1).clamp(min=1)).sum()
        }


def _forward(objective: Any, model: Any, instances: Any) -> Any:
    windows, lower = [one.windows[0] for one in instances], objective.lower
    batch, labels = packed(windows), torch.tensor([one.target for one in instances])
    vectors = head_inputs(
        model, "sentence", windows, batch, lower.states(windows, batch), lower.depth
    )
    logits = model.heads["sentence"](vectors)
    return vectors, functional.cross_entropy(logits, labels, reduction="none"), labels
