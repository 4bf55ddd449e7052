"""Masked language modelling on the inputs of a labelled task."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from maskwright.grouping import by_budget
from maskwright.masking.dynamic import Dynamic
from maskwright.masking.strategy import MaskSettings, Strategy
from maskwright.model.batch import PackedBatch
from maskwright.model.heads import MaskedLmHead, Model
from maskwright.model.parts import on_device_of
from maskwright.objectives.masked_batch import MaskedBatch, MaskedInput
from maskwright.objectives.sensitivity import Sensitivities
from maskwright.seeds import Purpose, generator
from maskwright.tasks.windows import Window
from maskwright.training.objective import Spread

_TOKENS_AT_ONCE = 2048


@dataclass
class TextMasking:
    strategy: Strategy
    seed: int
    sensitivities: Sensitivities = field(default_factory=Sensitivities)

    def masked(self, window: Window, progress: float, epoch: int, *place: int) -> MaskedInput:
        copy = epoch % self.strategy.copies if self.strategy.copies else epoch
        rng = generator(self.seed, Purpose.MASKS, copy, *place)
        rate = self.strategy.settings.rate_at(progress)
        return MaskedInput(window.input, self.strategy.mask(window.input.ids, rate, rng))

    def losses(self, model: Model, examples: Sequence[MaskedInput]) -> dict[str, Tensor]:
        batch = MaskedBatch.of(examples)
        vectors = model.encoder.embeddings.word_vectors(batch.packed.ids)
        if self.strategy.learns == "mlm":
            show = partial(self.sensitivities.note, model, batch.original_ids, batch.rows)
            if len(batch.rows):
                vectors.register_hook(show)  # type: ignore[no-untyped-call]
            else:
                show(torch.zeros_like(vectors))
        return {"mlm": _summed_loss(model, batch, vectors)} if len(batch.rows) else {}

    def watch_task_loss(self, model: Model, batch: PackedBatch, vectors: Tensor) -> None:
        if self.strategy.learns == "task":
            show = partial(self.sensitivities.note, model, batch.ids, batch.ids[:0])
            vectors.register_hook(show)  # type: ignore[no-untyped-call]

    def held_out_loss(self, model: Model, windows: Sequence[Window], spread: Spread) -> float:
        """Under the same dynamic masks whatever the strategy and the seed, so that runs compare."""
        fixed = Dynamic(MaskSettings(), self.strategy.tokenizer, np.zeros(0, np.int64))
        examples = (TextMasking(fixed, 0).masked(w, 0, 0, i) for i, w in enumerate(windows))
        batches = map(MaskedBatch.of, by_budget(examples, _TOKENS_AT_ONCE))
        parts = list(spread(partial(_loss_and_targets, model), (b for b in batches if len(b.rows))))
        return sum(loss for loss, _ in parts) / max(sum(targets for _, targets in parts), 1)


@torch.inference_mode()
def _loss_and_targets(model: Model, batch: MaskedBatch) -> tuple[float, int]:
    return _summed_loss(model, batch, None).item(), len(batch.rows)


def _summed_loss(model: Model, batch: MaskedBatch, vectors: Tensor | None) -> Tensor:
    states = model.encoder(batch.packed, batch.rows, vectors)
    targets = on_device_of(states, batch.targets)
    return model.head(MaskedLmHead).summed_loss(states, model.words, targets)
