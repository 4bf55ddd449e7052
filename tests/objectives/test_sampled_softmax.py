import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, metrics_of, random_model

import maskwright
from maskwright.objectives.sampled_softmax import VocabularySample, VocabularySampler

TARGETS = np.array([0, 5, 5, 300, 699])


def states():
    return torch.randn(len(TARGETS), 32, generator=torch.Generator().manual_seed(0))


def whole_loss(model):
    logits = model.token_logits(states())
    return torch.nn.functional.cross_entropy(logits, torch.tensor(TARGETS), reduction="sum")


@given(st.lists(st.integers(0, 10**9), min_size=2, max_size=50), st.data())
def test_chances_sum_to_the_size_and_follow_the_counts(counts, data):
    size = data.draw(st.integers(1, len(counts) - 1))
    chances = VocabularySampler(np.array(counts), size).chances
    assert chances.sum() == pytest.approx(size) and 0 < chances.min() <= chances.max() <= 1
    assert (np.diff(chances[np.argsort(counts)]) >= 0).all()


def test_a_sample_of_everything_gives_the_whole_loss_and_gradient(tokenizer):
    model, everything = random_model(tokenizer), np.arange(tokenizer.size)
    losses = VocabularySample(everything, 0.0 * everything).summed_loss(model, states(), TARGETS)
    losses = losses, whole_loss(model)
    torch.testing.assert_close(*losses)
    weights = model.words, *model.heads.parameters()
    gradients = ([g.to_dense() for g in torch.autograd.grad(loss, weights)] for loss in losses)
    torch.testing.assert_close(*gradients)


@torch.no_grad()
def test_the_sum_over_a_sample_is_the_whole_sum_on_average(tokenizer):
    model, rng = random_model(tokenizer), np.random.default_rng(0)
    sampler = VocabularySampler(10_000 // np.arange(1, tokenizer.size + 1), 100)
    expected = -model.token_logits(states()).log_softmax(1)[range(len(TARGETS)), TARGETS]
    for row in (0, 3):  # a target that is always drawn, and one that seldom is
        one = states()[row : row + 1], TARGETS[row : row + 1]
        losses = torch.stack([sampler.draw(rng).summed_loss(model, *one) for _ in range(400)])
        assert losses.exp().mean().item() == pytest.approx(expected[row].exp().item(), 0.03)
    nothing = VocabularySample(np.zeros(0, int), np.zeros(0))
    assert nothing.summed_loss(model, states(), TARGETS) == 0


def test_no_split_of_the_batch_changes_the_gradient(prepared, tmp_path):
    options = SMALL | {"steps": 2, "sampled_words": 80, "dropout": 0}
    for name, tokens in (("whole", 4096), ("split", 32)):
        maskwright.pretrain(prepared, tmp_path / name, **options, micro_batch_tokens=tokens)
    for whole, split in zip(*(metrics_of(tmp_path / n) for n in ("whole", "split")), strict=True):
        assert split | {"seconds": 0} == pytest.approx(whole | {"seconds": 0}, 1e-5)
