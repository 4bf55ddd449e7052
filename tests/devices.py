"""What the tests of the branches that a GPU takes share."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import torch
from support import SMALL

from maskwright.model import attention
from maskwright.model.batch import PackedBatch
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import MaskedLmHead
from maskwright.model.kernels import compute as tuning
from maskwright.model.kernels import packed_attention
from maskwright.objectives.sampled_softmax import VocabularySampler

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
on_each_device = pytest.mark.parametrize("device", ["cpu", CUDA])
each_kind_of_layer = pytest.mark.parametrize("family", ["roberta", "modernbert"])
RUN = SMALL | {"steps": 12, "dropout": 0, "eval_every": 6, "compile": False, "precision": "fp32"}


def loss_and_gradient(model, chosen, lengths=(20, 7, 31, 12), read=9):
    """The rows that are read are out of order, and none is in the second sequence."""
    rng = np.random.default_rng(0)
    batch = PackedBatch.of([rng.integers(5, 700, length) for length in lengths])
    rows = rng.permutation(
        np.r_[: batch.cu_seqlens[1], batch.cu_seqlens[2] : batch.cu_seqlens[-1]]
    )[:read]
    model.train().set_compute(chosen)
    model.zero_grad()
    torch.manual_seed(0)
    states = model.encoder(batch, rows)
    targets = on_device_of(states, batch.ids[rows])
    loss = model.head(MaskedLmHead).summed_loss(states, model.words, targets)
    sample = VocabularySampler(np.ones(len(model.words)), 90).draw(rng)
    loss = loss + sample.summed_loss(model, states, batch.ids[rows])
    loss.backward()
    gradients = [weight.grad.to_dense().flatten() for weight in model.parameters()]
    return loss.detach().cpu(), torch.cat(gradients).cpu()


def compile_with(monkeypatch, backend):
    """`aot_eager` stops short of generating code, which takes a CPU a minute."""
    monkeypatch.setattr(tuning, "_compiled", cache(tuning._compiled.__wrapped__))
    monkeypatch.setattr(
        torch,
        "compile",
        lambda f, options, real=torch.compile: real(f, backend=backend, fullgraph=True),
    )
    torch.compiler.reset()


def assert_near(results, expected, tolerance):
    for result, reference in zip(results, expected, strict=True):
        assert (result - reference).norm() <= tolerance * reference.norm()


def stand_in(
    query, key, value, bounds, key_bounds, longest, longest_key, dropout, *flags, **window
):
    """FlashAttention's operator, as its documentation describes it."""
    assert bounds.dtype == torch.int32 and torch.equal(bounds, key_bounds)
    assert longest == longest_key == bounds.diff().max() and len(query) == bounds[-1]
    left, right = (window.get(f"window_size_{side}", -1) for side in ("left", "right"))
    parts = []
    for start, end in pairwise(bounds.tolist()):
        seen = torch.ones(end - start, end - start, dtype=torch.bool)
        seen = seen if left < 0 else seen.triu(-left).tril(right)
        q, k, v = (x[start:end].transpose(0, 1) for x in (query, key, value))
        weights = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~seen, -torch.inf).softmax(-1)
        parts.append(torch.nn.functional.dropout(weights, dropout) @ v)
    return [torch.cat(parts, 1).transpose(0, 1)]


def with_packed_kernel(monkeypatch, public=stand_in, private=stand_in, suits=lambda *given: True):
    """Lets a CPU take the packed path. Returns the list that each call's operator is noted in."""
    calls = []

    def varlen_attn(*arguments, window_size):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        calls.append("public")
        left, right = window_size
        return public(*arguments, 0.0, window_size_left=left, window_size_right=right)[0]

    def operator(*arguments, **window):
        calls.append("private")
        return private(*arguments, **window)

    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", varlen_attn)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", operator)
    monkeypatch.setattr(packed_attention, "suits_packed_kernel", suits)
    monkeypatch.setattr(attention, "packed_operator", cache(attention.packed_operator.__wrapped__))
    return calls
