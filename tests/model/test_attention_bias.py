import pytest
import torch

from maskwright.model.kernels import sdpa


@pytest.fixture(params=["whole", "in-parts"], autouse=True)
def path(request, monkeypatch):
    if request.param == "in-parts":
        monkeypatch.setattr(sdpa, "LONGEST_KEPT", 2)
        monkeypatch.setattr(sdpa, "_QUERIES_AT_ONCE", 2)


def inputs(bias_shape):
    torch.manual_seed(0)
    shapes = [(2, 2, 5, 3), (2, 2, 4, 3), (2, 2, 4, 3), bias_shape]
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def with_one_mask(query, key, value, bias):
    torch.manual_seed(1)
    return sdpa.attend(query, key, value, bias, 0.3)


@pytest.mark.parametrize("shape", [(2, 2, 5, 4), (1, 2, 5, 4), (2, 1, 1, 4)], ids=str)
def test_a_learned_bias_gets_its_gradient_under_dropout(shape):
    assert torch.autograd.gradcheck(with_one_mask, inputs(shape))


def test_a_learned_bias_can_be_added_to_a_padding_mask():
    mask = torch.tensor([0, 0, 0, -torch.inf])
    assert torch.autograd.gradcheck(
        lambda *parts: with_one_mask(*parts[:3], parts[3] + mask), inputs((1, 2, 5, 4))
    )


def test_no_gradient_is_computed_for_a_fixed_bias():
    *parts, bias = inputs((1, 2, 5, 4))
    output = with_one_mask(*parts, bias.detach())
    with torch.no_grad():
        returned = output.grad_fn.apply(torch.ones_like(output))
    assert [one is not None for one in returned[:4]] == [True, True, True, False]
