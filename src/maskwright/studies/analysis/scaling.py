"""Fitting loss = floor + a / parameters^alpha + b / tokens^beta (Hoffmann et al., 2022)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy import optimize

from maskwright.arrays import Floats, Ints
from maskwright.errors import InputError, require
from maskwright.results import Result

_HUBER = 1e-3
_RESAMPLES = 200
_SPARE_RUNS = 4  # runs beyond the number of constants; with fewer, resamples barely differ
_STARTING_FLOORS, _STARTING_EXPONENTS = (0.2, 0.8), (0.1, 0.4, 1.0)
_EXPONENTS = (1e-3, 3.0)
_NAMES = {"parameters": ("a", "alpha"), "tokens": ("b", "beta")}


@dataclass(frozen=True)
class Interval:
    value: float
    low: float | None = None  # 95%, by bootstrap over the runs, if there are enough of them
    high: float | None = None


@dataclass(frozen=True)
class Forecast:
    parameters: float
    tokens: float
    loss: Interval
    extrapolated: bool  # outside the sizes or the budgets that were fitted
    arm: str | None = None  # with `measured`, for a run that was left out of the fit
    measured: float | None = None


@dataclass(frozen=True)
class BestSize:
    flops: float  # 6 x parameters x tokens
    parameters: Interval
    tokens: float
    loss: float
    extrapolated: bool


@dataclass(frozen=True, repr=False)
class ScalingFit(Result):
    """Loss as a power law of parameters and tokens."""

    _shown = ("runs", "error")

    runs: int
    constants: dict[str, Interval]
    error: float  # the root mean square of the fitted runs' residuals, in nats
    forecasts: list[Forecast] = field(default_factory=list)
    best_sizes: list[BestSize] = field(default_factory=list)

    def _records(self) -> list[dict[str, object]]:
        return [{"constant": name} | vars(one) for name, one in self.constants.items()]

    def loss(self, parameters: float, tokens: float) -> float:
        values = {name: one.value for name, one in self.constants.items()}
        return _loss(values, parameters, tokens)


def fit_scaling(
    parameters: Sequence[float],
    tokens: Sequence[float],
    losses: Sequence[float],
    *,
    forecast: Sequence[tuple[float, float]] = (),
    flops: Sequence[float] = (),
) -> ScalingFit:
    """Fits a scaling law to each run's non-embedding parameters, tokens and final loss.

    `forecast` has pairs of parameters and tokens. `flops` has budgets to find the best size for.
    """
    try:
        figures = [np.ravel(np.array(one, float)) for one in (parameters, tokens, losses)]
        forecast = np.array(forecast, float).reshape(-1, 2).tolist()
        flops = np.ravel(np.array(flops, float)).tolist()
    except (TypeError, ValueError):
        raise InputError("a fit takes lists of numbers, and `forecast` pairs of them") from None
    require(len(set(map(len, figures))) == 1, "each run needs all three figures")
    runs = np.array(figures).T
    inputs = np.array([*runs.flat, *np.ravel(forecast), *flops])
    require(np.isfinite(inputs).all() and (inputs > 0).all(), "a fit's figures must all be above 0")
    varied = [name for at, name in enumerate(_NAMES) if _levels(runs[:, at]).any()]
    require(
        _determines(runs, varied),
        "a fit needs 3 or more values of each of size and budget that varies, "
        "and more distinct runs than constants: 4 for one of them, and 6 for both",
    )
    require(len(varied) == 2 or not flops, "the best size needs runs of several sizes and budgets")
    best = _fitted(runs, varied)
    rng, resampled = np.random.default_rng(0), list[dict[str, float]]()
    wanted = _RESAMPLES if _determines(runs, varied, _SPARE_RUNS) else 0
    while len(resampled) < wanted:
        if _determines(drawn := runs[rng.integers(len(runs), size=len(runs))], varied):
            resampled.append(_fitted(drawn, varied, best))

    def interval(figure: Callable[..., float], *arguments: object) -> Interval:
        value = figure(best, *arguments)
        if not resampled:
            return Interval(value)
        low, high = np.quantile([figure(one, *arguments) for one in resampled], [0.025, 0.975])
        return Interval(value, min(float(low), value), max(float(high), value))

    def outside(*point: float) -> bool:
        return bool(
            np.any((point < 0.98 * runs[:, :2].min(0)) | (point > 1.02 * runs[:, :2].max(0)))
        )

    sizes = [(budget, interval(_best_size, budget)) for budget in flops]
    return ScalingFit(
        runs=len(runs),
        constants={name: interval(dict.__getitem__, name) for name in best},
        error=float(np.sqrt(np.mean([(_loss(best, n, d) - loss) ** 2 for n, d, loss in runs]))),
        forecasts=[Forecast(n, d, interval(_loss, n, d), outside(n, d)) for n, d in forecast],
        best_sizes=[
            BestSize(budget, n, d, _loss(best, n.value, d), outside(n.value, d))
            for budget, n in sizes
            for d in [budget / 6 / n.value]
        ],
    )


def _levels(values: Floats) -> Ints:
    """Numbers the values from 0, merging those within 2%: one budget's token counts vary."""
    order = np.argsort(values)
    rises = np.diff(np.log(values[order]), prepend=np.log(values[order[:1]])) > 0.02
    return np.cumsum(rises, dtype=np.int64)[np.argsort(order)]


def _determines(runs: Floats, varied: Sequence[str], spare: int = 1) -> bool:
    levels = [_levels(runs[:, list(_NAMES).index(name)]) for name in varied]
    distinct = len(set(zip(*levels, strict=True)))
    return distinct >= 1 + 2 * len(varied) + spare and all(one.max() >= 2 for one in levels)


def _loss(constants: dict[str, float], parameters: float, tokens: float) -> float:
    terms = zip(_NAMES.values(), (parameters, tokens), strict=True)
    reducible = sum(constants.get(a, 0) / x ** constants.get(power, 0) for (a, power), x in terms)
    return float(constants["floor"] + reducible)


def _best_size(constants: dict[str, float], flops: float) -> float:
    a, alpha, b, beta = (constants[name] for name in ("a", "alpha", "b", "beta"))
    size = (np.log(alpha * a / (beta * b)) + beta * np.log(flops / 6)) / (alpha + beta)
    return float(np.exp(np.clip(size, 0, np.log(flops / 6))))


def _fitted(
    runs: Floats, varied: Sequence[str], near: dict[str, float] | None = None
) -> dict[str, float]:
    """Fits the constants, solving for the floor, each term at mid-range, and the exponents."""
    logs = np.log(runs[:, [list(_NAMES).index(name) for name in varied]])
    middle, losses, terms = logs.mean(0), runs[:, 2], len(varied)
    factors, powers = zip(*(_NAMES[name] for name in varied), strict=True)

    def residuals(theta: Floats) -> Floats:
        decay = np.exp(-theta[-terms:] * (logs - middle))
        errors: Floats = np.log((theta[0] + decay @ theta[1:-terms]) / losses)
        return errors

    def jacobian(theta: Floats) -> Floats:
        decay, sizes = np.exp(-theta[-terms:] * (logs - middle)), theta[1:-terms]
        columns = np.column_stack([np.ones(len(runs)), decay, decay * sizes * (middle - logs)])
        scaled: Floats = columns / (theta[0] + decay @ sizes)[:, None]
        return scaled

    if near:
        exponents = np.array([near[name] for name in powers])
        sizes = np.array([near[name] for name in factors]) * np.exp(-exponents * middle)
        starts = [[near["floor"], *sizes, *exponents]]
    else:
        starts = [
            [share * losses.min(), *[(losses.mean() - share * losses.min()) / terms] * terms, *rest]
            for share, *rest in product(_STARTING_FLOORS, *[_STARTING_EXPONENTS] * terms)
        ]
    lowest = [1e-9] * (1 + terms) + [_EXPONENTS[0]] * terms
    bounds = lowest, [np.inf] * (1 + terms) + [_EXPONENTS[1]] * terms
    fits = [
        optimize.least_squares(
            residuals, np.clip(start, *bounds), jacobian, bounds, loss="huber", f_scale=_HUBER
        )
        for start in starts
    ]
    found = min(fits, key=lambda fit: fit.cost).x
    scaled = found[1:-terms] * np.exp(found[-terms:] * middle)
    named = zip(("floor", *factors, *powers), (found[0], *scaled, *found[-terms:]), strict=True)
    return {name: float(value) for name, value in named}
