import numpy as np
import pytest

from maskwright.masking import mask_settings
from maskwright.masking.typhoon import Typhoon
from maskwright.options.training import MaskOptions

A, B, C, D = 10, 11, 12, 13


@pytest.fixture
def typhoon(tokenizer):
    counts = np.zeros(tokenizer.size, np.int64)
    counts[[A, B, C, tokenizer.special.sep]] = 5, 3, 2, 40
    return Typhoon(mask_settings(MaskOptions(**{"masking": "typhoon"}), 0.15), tokenizer, counts)


def update(typhoon, ids, masked, gradients):
    typhoon.observe(np.array(ids), np.array(masked, np.int64), np.array(gradients, float))
    typhoon.finish_update()


def test_the_worked_example(typhoon):
    assert typhoon.rates(0.3)[[A, B, C]] == pytest.approx(0.3)
    update(typhoon, [A, B, C], [0, 1, 2], [-1, 0, 1])
    assert typhoon.rates(0.3)[[A, B, C]] == pytest.approx([0.2432, 0.3243, 0.4054], abs=1e-4)
    assert typhoon.rates(0.3)[D] == typhoon.rates(0.3)[C]


def test_scores_are_masked_less_visible_and_then_a_moving_average(typhoon):
    update(typhoon, [A, A, A, B, 2], [0, 1], [1, 3, 5, 4, 100])
    assert typhoon.scores[[A, B, 2]].tolist() == [-3, -4, 0]
    update(typhoon, [A, C], [0, 1], [2, 10])
    assert typhoon.scores[[A, B, C]] == pytest.approx([0.2 * -3 + 0.8 * 2, -4, 8])


def test_equal_scores_give_the_budget_everywhere(typhoon):
    update(typhoon, [A, B], [0, 1], [0, 0])
    assert typhoon.rates(0.3)[[A, B, C]] == pytest.approx(0.3)
