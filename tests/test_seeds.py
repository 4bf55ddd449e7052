import numpy as np
from scipy.stats import kstest

from maskwright.seeds import Purpose, generator


def test_neighbouring_positions_draw_independently():
    draws = np.array([generator(0, Purpose.MASKS, 0, n).random() for n in range(5000)])
    assert kstest(draws, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(draws[:-1], draws[1:])[0, 1]) < 0.04


def test_a_position_is_its_numbers_and_nothing_else():
    def draw(*position):
        return generator(1, Purpose.ORDER, *position).random()

    assert draw(np.int64(3)) == draw(3)
    assert len({draw(), draw(0), draw(0, 0), draw(1, 23), draw(12, 3)}) == 5
