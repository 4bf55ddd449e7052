"""Masked language modelling, with next-sentence prediction where the inputs are pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from maskwright.arrays import Ints, Pool
from maskwright.corpus.formats import FORMATS, InputSettings
from maskwright.corpus.order import Mixture, Placed
from maskwright.masking.strategy import Masked, Strategy
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import MaskedLmHead, Model, NextSentenceHead
from maskwright.objectives.distillation import MaskedTeacher
from maskwright.objectives.masked_inputs import MaskedBatch, MaskedInput
from maskwright.objectives.mlm_eval import HeldOut
from maskwright.objectives.sampled_softmax import VocabularySampler
from maskwright.seeds import Purpose, generator
from maskwright.spec.config import EncoderConfig
from maskwright.training.objective import WHOLE, Batch, MapFunction, Metrics, ObjectiveState


@dataclass
class Sensitivities:
    """One step's token sensitivities. They stay on the device until the step has been applied."""

    scale: float = 1.0  # the factor by which the gradients are scaled
    _noted: list[tuple[Ints, Ints, Tensor]] = field(default_factory=list)

    @torch.no_grad()
    def note(self, model: Model, original_ids: Ints, masked_rows: Ints, gradient: Tensor) -> None:
        """Records each row's embedding gradient, dotted with its original token's embedding."""
        dots = model.encoder.embeddings.words.read(original_ids).mul_(gradient).sum(1)
        self._noted.append((original_ids, masked_rows, dots))

    def show(self, strategy: Strategy, pool: Pool) -> None:
        for original_ids, masked_rows, dots in self._noted:
            strategy.observe(original_ids, masked_rows, dots.cpu().numpy() / self.scale)
        strategy.finish_update(pool)


@dataclass
class MaskedLm:
    mixture: Mixture
    strategy: Strategy
    inputs: InputSettings
    held_out: HeldOut
    seed: int
    sampler: VocabularySampler | None = None
    teacher: MaskedTeacher | None = None
    _targets: float = 0  # the number of masked targets in the current step
    _sensitivities: Sensitivities = field(default_factory=Sensitivities)

    @property
    def epochs(self) -> float:
        return self.mixture.epochs

    @property
    def held_out_tokens(self) -> int:
        return self.held_out.tokens

    @property
    def token_ids(self) -> None:
        return None

    @property
    def adapts(self) -> bool:
        return bool(self.strategy.learns)

    def next_batch(
        self, batch_size: int, progress: float, last_epoch: float, part: slice = WHOLE
    ) -> Batch[MaskedInput]:
        rate = self.strategy.settings.rate_at(progress)
        taken, sample = self._take(batch_size, last_epoch), None
        if self.sampler and taken:
            sample = self.sampler.draw(generator(self.seed, Purpose.SAMPLED_WORDS, *taken[0].place))
        examples = [MaskedInput(one.input, self._masked(one, rate), sample) for one in taken[part]]
        targets = sum(len(example.masked.positions) for example in examples)
        pairs = {"nsp": len(examples)} if self.inputs.nsp else {}
        return Batch(examples, {"mlm": targets, **pairs})

    def flops(self, config: EncoderConfig, examples: Sequence[MaskedInput]) -> float:
        teacher_flops = self.teacher.flops(examples) if self.teacher else 0
        if examples and (sample := examples[0].sample):
            config = replace(config, vocab_size=len(sample.ids) + 1)
        return teacher_flops + sum(example.flops(config) for example in examples)

    def begin_update(self, counts: Mapping[str, float], scale: float) -> None:
        self._targets, self._sensitivities = counts["mlm"], Sensitivities(scale)

    def losses(self, model: Model, examples: Sequence[MaskedInput]) -> dict[str, Tensor]:
        batch = MaskedBatch.of(examples)
        packed, masked = batch.packed, len(batch.rows)
        rows = np.concatenate([batch.rows, packed.first_rows]) if self.inputs.nsp else batch.rows
        vectors = model.encoder.embeddings.token_embeddings(packed.ids)
        if self.strategy.learns:  # it needs their gradient even if the table is frozen
            vectors.requires_grad_()
        states = model.encoder(packed, rows, vectors)
        sums = {}
        if masked and self.teacher:
            sums["mlm"] = self.teacher.summed_loss(model, states[:masked], batch)
        elif masked and (sample := examples[0].sample):
            sums["mlm"] = sample.summed_loss(model, states[:masked], batch.targets)
        elif masked:
            targets = on_device_of(states, batch.targets)
            sums["mlm"] = model.head(MaskedLmHead).summed_loss(
                states[:masked], model.words, targets
            )
        if self.inputs.nsp:
            labels = on_device_of(states, np.array([e.input.is_random for e in examples]))
            logits = model.head(NextSentenceHead)(states[masked:])
            sums["nsp"] = cross_entropy(logits, labels, reduction="sum")
        if self.strategy.learns:
            self._record_sensitivities(model, batch, vectors, sums)
        return sums

    def finish_update(self, pool: Pool) -> None:
        self._sensitivities.show(self.strategy, pool)

    def evaluate(self, model: Model, map_all: MapFunction) -> Metrics:
        return self.held_out.evaluate(model, map_all)

    def score(self, metrics: Metrics) -> float:
        return -float(metrics["valid_loss"])

    def state(self) -> ObjectiveState:
        return ObjectiveState({"cursors": self.mixture.state()}, self.strategy.state())

    def restore(self, state: ObjectiveState) -> None:
        self.mixture.restore(state.values["cursors"])
        self.strategy.restore(state.arrays)

    def _take(self, batch_size: int, last_epoch: float) -> list[Placed]:
        """Takes a batch. Short formats fill it up to the tokens of `batch_size` full inputs."""
        by_tokens = FORMATS[self.inputs.format].short
        room = batch_size * self.inputs.max_length
        taken: list[Placed] = []
        while self.mixture.epochs < last_epoch:
            room -= len(self.mixture.peek().input.ids) if by_tokens else self.inputs.max_length
            if room < 0:
                break
            taken.append(self.mixture.take())
        return taken

    def _masked(self, placed: Placed, rate: float) -> Masked:
        rng = generator(self.seed, Purpose.MASKS, *placed.place)
        return self.strategy.mask(placed.input.ids, rate, rng)

    def _record_sensitivities(
        self, model: Model, batch: MaskedBatch, vectors: Tensor, sums: dict[str, Tensor]
    ) -> None:
        """Records the gradient of the step's mean masked-LM loss at each token embedding."""
        observe = partial(self._sensitivities.note, model, batch.original_ids, batch.rows)
        if "mlm" not in sums:
            observe(torch.zeros_like(vectors))
        elif len(sums) == 1:
            vectors.register_hook(observe)  # type: ignore[no-untyped-call]
        else:  # the main backward pass includes the NSP loss, so this needs a separate one
            alone = sums["mlm"] * (self._sensitivities.scale / self._targets)
            observe(*torch.autograd.grad(alone, vectors, retain_graph=True))
