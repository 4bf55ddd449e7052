"""Weights with `requires_grad` off. Run as a script, this is one process of a distributed test."""

import os
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import ROOT, random_model
from torch.nn import functional

from maskwright.model.batch import PackedBatch
from maskwright.model.heads import MaskedLmHead
from maskwright.training.distributed import SINGLE_PROCESS, Distributed
from maskwright.training.objective import Batch
from maskwright.training.optimizer import Optimizer
from maskwright.training.settings import OPTIMIZERS, TrainSettings
from maskwright.training.step import TrainStep

TOKENIZER = SimpleNamespace(size=90, special=SimpleNamespace(pad=1))
SEQUENCES = [np.random.default_rng(n).integers(5, 60, n) for n in (23, 4, 11, 9)]
USED_IDS = np.unique(np.concatenate(SEQUENCES))
RATE = 0.01
FROZEN = {
    "bottom": ("encoder.embeddings.", "encoder.layers.0."),
    "scattered": ("encoder.embeddings.positions.", "encoder.layers.1.query.", "heads.token.out.b"),
    "encoder": ("encoder.",),
}


def partly_frozen(part, head="token"):
    model = random_model(TOKENIZER, heads=[head], outputs=3)
    for name, weight in model.named_parameters():
        weight.requires_grad_(not name.startswith(FROZEN[part]))
    return model


def settings_for(optimizer):
    # An epsilon this large keeps AdamW from magnifying the rounding of gradients near zero.
    options = {"weight_decay": 0.5, "clip": 0.1, "epsilon": 1e-4}
    return TrainSettings(batch_size=4, lr=RATE, steps=3, optimizer=optimizer, **options)


def summed_loss(model, sequences=SEQUENCES):
    batch = PackedBatch.of(sequences)
    logits = model.heads["token"](model.encoder(batch))
    return functional.cross_entropy(logits, torch.from_numpy(batch.ids % 3), reduction="sum")


def trained(part, optimizer, token_ids, distributed=SINGLE_PROCESS):
    objective = SimpleNamespace(
        token_ids=token_ids,
        begin_update=lambda *_: None,
        losses=lambda model, examples: {"task": summed_loss(model, examples)},
    )
    step = TrainStep(partly_frozen(part), objective, settings_for(optimizer), distributed)
    for number, sequences in enumerate([SEQUENCES, SEQUENCES, SEQUENCES[:1]]):
        step.apply(step.accumulate(Batch(sequences[distributed.part], {"task": 47}), number), RATE)
    return step.model.state_dict(), step.optimizer.state()


def assert_only_the_trainable_moved(part, weights, state):
    before = dict(partly_frozen(part).named_parameters())
    trainable = {name for name, weight in before.items() if weight.requires_grad}
    assert {name for name in before if not torch.equal(weights[name], before[name])} == trainable
    assert {key.rpartition(".")[0] for key in state} == trainable


with_and_without_used_rows = pytest.mark.parametrize("ids", [None, USED_IDS], ids=["all", "used"])


@pytest.mark.parametrize("part", FROZEN)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@with_and_without_used_rows
def test_frozen_weights_have_no_state_and_never_change(part, optimizer, ids):
    assert_only_the_trainable_moved(part, *trained(part, optimizer, ids))


@pytest.mark.parametrize("part", FROZEN)
@with_and_without_used_rows
def test_trainable_weights_get_pytorchs_adamw_update(part, ids):
    ours, theirs, settings = partly_frozen(part), partly_frozen(part), settings_for("adamw")
    weights = [weight for weight in theirs.parameters() if weight.requires_grad]
    groups = [
        {"params": [w for w in weights if w.dim() > 1], "weight_decay": settings.weight_decay},
        {"params": [w for w in weights if w.dim() == 1], "weight_decay": 0},
    ]
    reference = torch.optim.AdamW(groups, RATE, (settings.beta1, settings.beta2), settings.epsilon)
    optimizer = Optimizer(ours, settings, ids)
    for _ in range(3):
        summed_loss(ours).backward()
        gradients = torch.autograd.grad(summed_loss(theirs), weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.to_dense()
        norm = torch.nn.utils.clip_grad_norm_(weights, settings.clip)
        reference.step()
        torch.testing.assert_close(optimizer.step(RATE, 1.0), norm)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=0)


def test_a_frozen_table_leaves_the_masked_lm_heads_gradients_as_they_were():
    def gradients(model):
        batch, head = PackedBatch.of(SEQUENCES), model.head(MaskedLmHead)
        loss = head.summed_loss(model.encoder(batch), model.words, torch.from_numpy(batch.ids))
        return torch.autograd.grad(loss, list(head.parameters()))

    expected = gradients(partly_frozen("bottom", "mlm").requires_grad_())
    torch.testing.assert_close(gradients(partly_frozen("bottom", "mlm")), expected)


CASES = [(part, optimizer) for part in FROZEN for optimizer in OPTIMIZERS]


def test_two_processes_keep_them_frozen_and_match_one(tmp_path):
    paths = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": paths}
    with ExitStack() as stack:
        processes = []
        for rank in "01":
            line = [sys.executable, __file__, rank, tmp_path]
            processes.append(stack.enter_context(subprocess.Popen(line, env=environment)))
            stack.callback(processes[-1].kill)
        assert [process.wait(120) for process in processes] == [0, 0]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    for (part, optimizer), (weights, state) in zip(CASES, first, strict=True):
        assert_only_the_trainable_moved(part, weights, state)
        alone, _ = trained(part, optimizer, USED_IDS)
        torch.testing.assert_close(weights, alone, atol=1e-5, rtol=0)


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), sys.argv[2]
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    results = [trained(*case, USED_IDS, Distributed(rank, 2)) for case in CASES]
    torch.save(results, f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()
