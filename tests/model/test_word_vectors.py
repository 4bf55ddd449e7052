import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SMALL, slow

import maskwright
from maskwright.model.init import counted_vectors


def test_tokens_that_stand_in_the_same_places_get_the_nearest_vectors():
    """Six classes of ten tokens follow each other in a ring."""
    rng = np.random.default_rng(0)
    text = 10 * (np.arange(30_000) % 6) + rng.integers(10, size=30_000)
    torch.manual_seed(0)
    words, vectors = counted_vectors(text, 16)
    nearest = (vectors @ vectors.T).topk(10).indices.numpy()
    assert sorted(words) == list(range(60))
    assert (words[nearest] // 10 == words[:, None] // 10).all()
    torch.testing.assert_close(vectors.square().mean(1), torch.ones(60))


@settings(max_examples=40)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=40), st.integers(2, 70))
def test_any_text_gives_finite_vectors(text, width):
    words, vectors = counted_vectors(np.array(text), width)
    assert vectors.shape == (len(words), width) and vectors.isfinite().all()


@pytest.mark.parametrize("family", [slow("roberta"), "modernbert"])
def test_the_counted_start_learns_sooner(family, prepared, tmp_path):
    options = SMALL | {"family": family, "width": 64, "steps": 150, "lr": 5e-3}
    counted, neighbour = (
        maskwright.pretrain(prepared, tmp_path / start, start=start, **options).valid_loss
        for start in ("counted", "neighbour")
    )
    assert counted < neighbour - 0.2


def test_a_wide_model_starts_near_the_frequency_baseline(prepared, tmp_path):
    options = SMALL | {"layers": 1, "width": 768, "heads": 12, "steps": 1, "lr": 1e-9}
    result = maskwright.pretrain(prepared, tmp_path, **options)
    assert result.valid_loss == pytest.approx(result.baseline_loss, abs=0.35)
