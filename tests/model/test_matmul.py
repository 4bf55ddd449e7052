"""oneDNN's products, which are forced here, since only some processors choose them."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SMALL, assert_same_run, cut_back, random_model

import maskwright
from maskwright.model.batch import PackedBatch
from maskwright.model.heads import MaskedLmHead
from maskwright.model.kernels import matmul as products

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
WIDE = {"width": 384, "ffn_width": 400}


@pytest.fixture(scope="module", autouse=True)
def shapes():
    """Of the left side of each product that oneDNN is given."""
    seen, real = [], products._by_onednn
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "prefers_onednn", lambda: True)
        patch.setattr(
            products, "_by_onednn", lambda x, *rest: seen.append(x.shape) or real(x, *rest)
        )
        yield seen


@settings(max_examples=20)
@given(st.integers(32, 300), st.sampled_from([256, 391]), st.integers(256, 300), st.booleans())
def test_a_product_and_its_gradients_are_those_of_fp64(shapes, rows, inner, columns, biased):
    torch.manual_seed(rows)
    sizes = [(rows, inner), (columns, inner), (columns,)][: 2 + biased]
    ours, direction = (
        [torch.randn(size).requires_grad_() for size in sizes],
        torch.randn(rows, columns),
    )
    exact = [one.detach().double().requires_grad_() for one in ours]
    shapes.clear()
    result, expected = products.linear(*ours), torch.nn.functional.linear(*exact)
    result.backward(direction)
    expected.backward(direction.double())
    assert len(shapes) == 3
    for one, other in [
        (result, expected),
        *((a.grad, b.grad) for a, b in zip(ours, exact, strict=True)),
    ]:
        torch.testing.assert_close(one.double(), other, atol=2e-4, rtol=0)


def test_batches_of_any_size_need_few_kernels(shapes):
    shapes.clear()
    for rows in range(512, 1025, 3):
        products.linear(torch.zeros(rows, 256), torch.zeros(256, 256))
        assert rows <= shapes[-1][0] < rows * 17 / 16
    assert len(set(shapes)) == 17


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_a_model_learns_and_infers_as_with_pytorchs_own(family, tokenizer, shapes, monkeypatch):
    rng = np.random.default_rng(0)
    batch = PackedBatch.of([rng.integers(5, 700, length) for length in (64, 3, 17, 59)])
    rows = np.arange(0, 143, 2)[:-1]

    def computed():
        model = random_model(tokenizer, family, **WIDE)
        for weight in model.parameters():
            weight.data /= 5 if weight.dim() > 1 else 1
        states = model.encoder(batch, rows)
        loss = model.head(MaskedLmHead).summed_loss(states, model.words, torch.tensor(rows))
        (loss / len(rows)).backward()
        found = [loss / len(rows), *(weight.grad for weight in model.parameters())]
        products.arrange_for_inference(model.encoder)
        with torch.inference_mode():
            return [*found, model.encoder(batch), model.encoder(batch, batch.first_rows)]

    shapes.clear()
    ours, used = computed(), len(shapes)
    monkeypatch.setattr(products, "prefers_onednn", lambda: False)
    torch.testing.assert_close(ours, computed(), atol=2e-5, rtol=1e-5)
    assert len(shapes) == used > 0


def test_a_run_resumes_bit_for_bit(prepared, shapes, tmp_path):
    options = SMALL | WIDE | {"steps": 4, "save_every": 2, "keep_checkpoints": 9, "eval_every": 4}
    shapes.clear()
    for name in "ab":
        maskwright.pretrain(prepared, tmp_path / name, **options)
    maskwright.pretrain(prepared, cut_back(tmp_path / "b", 2), **options)
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert shapes
