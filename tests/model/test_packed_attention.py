"""The packed kernel's path. On a CPU a stand-in takes the place of FlashAttention itself."""

import numpy as np
import pytest
import torch
from devices import (
    RUN,
    assert_near,
    each_kind_of_layer,
    loss_and_gradient,
    stand_in,
    with_packed_kernel,
)
from support import random_model

import maskwright
from maskwright.model import attention
from maskwright.model.kernels import packed_attention
from maskwright.model.kernels.compute import ComputeConfig
from maskwright.model.kernels.packed_attention import (
    PackedAttention,
    private_operator,
    public_operator,
)


def refusing(*arguments, **window):
    raise RuntimeError("not in this build")


def without_a_window(*arguments, **window):
    return stand_in(*arguments)


@each_kind_of_layer
@pytest.mark.parametrize("layers", [3, 4])  # ModernBERT's third layer is local, and its fourth not
def test_every_layer_is_packed_and_gives_the_padded_results(family, layers, tokenizer, monkeypatch):
    model = random_model(tokenizer, family, layers=layers)
    expected, calls = loss_and_gradient(model, ComputeConfig()), with_packed_kernel(monkeypatch)
    assert_near(loss_and_gradient(model, ComputeConfig()), expected, 1e-5)
    calls.clear()
    loss_and_gradient(model, ComputeConfig())
    assert calls == ["public"] * layers


def test_dropout_takes_the_private_operator(tokenizer, monkeypatch):
    calls = with_packed_kernel(monkeypatch)
    loss_and_gradient(random_model(tokenizer, attention_dropout=0.1), ComputeConfig())
    assert set(calls) == {"private"}


@pytest.mark.parametrize(
    ("public", "private", "notice"),
    [
        (refusing, stand_in, None),
        (refusing, refusing, "this build"),
        (*[without_a_window] * 2, "wrong"),
    ],
)
def test_an_operator_that_fails_its_trial_is_not_used(
    public, private, notice, tokenizer, monkeypatch, capsys
):
    model = random_model(tokenizer, "modernbert", layers=3)
    expected = loss_and_gradient(model, ComputeConfig())
    with_packed_kernel(monkeypatch, public, private)
    for _ in range(2):
        assert_near(loss_and_gradient(model, ComputeConfig()), expected, 1e-5)
    notices = [line for line in capsys.readouterr().err.splitlines() if "padded attention" in line]
    assert [notice in line for line in notices] == ([True] if notice else [])


def test_the_trial_draws_no_random_number_and_works_in_inference(monkeypatch):
    with_packed_kernel(monkeypatch)
    before = torch.get_rng_state()
    with torch.inference_mode():
        chosen = attention.packed_operator(torch.device("cpu"), torch.bfloat16, 8, True)
    assert chosen is private_operator and torch.equal(before, torch.get_rng_state())


def test_a_teacher_is_packed_too(trained, prepared, monkeypatch):
    def suits(device, dtype, head_width):
        return dtype == torch.bfloat16

    calls = with_packed_kernel(monkeypatch, suits=suits)
    monkeypatch.setattr(packed_attention, "_try", lambda *given: None)
    monkeypatch.setattr("maskwright.model.kernels.shapes.keeps_shapes", lambda device: False)
    options = {name: RUN[name] for name in ("batch_size", "max_length", "dropout")}
    maskwright.pretrain(
        prepared, teacher=trained, steps=1, precision="bf16", device="cpu", **options
    )
    assert len(calls) == 1 + 2  # the student's layer, and the teacher's two


@pytest.mark.parametrize("operator", [public_operator, private_operator])
def test_pytorchs_own_operators_take_our_arguments(operator):
    attend = PackedAttention(operator, np.array([0, 4, 9]), 2, torch.device("meta"), 2)
    parts = [torch.ones(9, 16, device="meta", requires_grad=True) for _ in range(3)]
    gradients = torch.autograd.grad(attend(*parts, 0.0).sum(), parts)
    assert [one.shape for one in gradients] == [(9, 16)] * 3


@pytest.mark.gpu
@pytest.mark.parametrize("drops", [False, True])
def test_a_recent_card_passes_the_trial(drops):
    device = torch.device("cuda")
    expected = private_operator if drops else public_operator
    suits = packed_attention.suits_packed_kernel(device, torch.float16, 64)
    assert attention.packed_operator(device, torch.float16, 64, drops) is (
        expected if suits else None
    )


@pytest.mark.gpu
def test_packed_attentions_backward_pass_drops_what_its_forward_one_did():
    attend = PackedAttention(private_operator, np.array([0, 40, 47, 128]), 2, torch.device("cuda"))
    query, key, value, weights = torch.randn(4, 128, 128, device="cuda", dtype=torch.float16)
    value = value.clone().requires_grad_()
    result = attend(query, key, value, 0.3)
    result.backward(weights)
    # The result is linear in the values, so these agree only under one mask.
    forward, backward = (result.float() * weights).sum(), (value.grad.float() * value).sum()
    assert forward.item() == pytest.approx(backward.item(), abs=0.2)
    assert (result - attend(query, key, value, 0)).abs().mean() > 0.02
