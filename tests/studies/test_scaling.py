from itertools import product

import numpy as np
import pytest

import maskwright

LAW = {"floor": 1.7, "a": 400.0, "b": 410.0, "alpha": 0.34, "beta": 0.28}
SIZES, TOKENS = np.array(list(product(np.geomspace(1e6, 1e9, 5), np.geomspace(1e7, 1e11, 5)))).T


def law(sizes, tokens):
    return LAW["floor"] + LAW["a"] / sizes ** LAW["alpha"] + LAW["b"] / tokens ** LAW["beta"]


def noisy(seed=0):
    return law(SIZES, TOKENS) * np.exp(np.random.default_rng(seed).normal(0, 0.005, len(SIZES)))


def test_a_known_law_is_recovered_from_noisy_points_and_one_that_diverged():
    losses = noisy()
    losses[12] *= 1.5
    fit = maskwright.fit_scaling(
        SIZES, TOKENS, losses, forecast=[(3e9, 3e11), (1e8, 1e9)], flops=[1e19]
    )
    for name in ("floor", "alpha", "beta"):
        assert fit.constants[name].value == pytest.approx(LAW[name], rel=0.05)
    assert all(one.low < LAW[name] < one.high for name, one in fit.constants.items())
    assert [one.extrapolated for one in fit.forecasts] == [True, False]
    assert fit.forecasts[0].loss.value == pytest.approx(law(3e9, 3e11), rel=0.02)
    sizes, (best,) = np.geomspace(1e6, 1e10, 2000), fit.best_sizes
    assert best.parameters.value == pytest.approx(
        sizes[law(sizes, 1e19 / 6 / sizes).argmin()], rel=0.1
    )


def test_one_variable_is_fitted_alone():
    tokens = np.geomspace(1e7, 1e11, 6)
    fit = maskwright.fit_scaling([1e8] * 6, tokens, law(1e8, tokens))
    values = {name: one.value for name, one in fit.constants.items()}
    assert values == pytest.approx({"floor": law(1e8, np.inf), "b": 410, "beta": 0.28}, rel=1e-3)
    assert fit.constants["beta"].low is None  # six runs are too few to resample


@pytest.mark.parametrize(
    ("sizes", "tokens"),
    [
        ([], []),
        ([1, 1, 1], [1, 2, 4]),
        ([1, 1, 1, 2, 2, 2], [1, 2, 4] * 2),
        ([1] * 6, [1000, 1001, 1002, 2000, 2001, 2002]),
    ],
)
def test_too_few_distinct_runs_are_refused(sizes, tokens):
    with pytest.raises(maskwright.InputError, match="more distinct runs than constants"):
        maskwright.fit_scaling(sizes, tokens, [3.0] * len(sizes))
