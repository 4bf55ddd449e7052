"""Line charts as coordinates, which the template draws in SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

WIDTH, HEIGHT = 460, 250
LEFT, RIGHT, TOP, BOTTOM = 52, 444, 12, 212
_MAX_POINTS = 60

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Line:
    name: str
    kind: str  # CSS classes
    points: Points


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    lines: list[Line]  # in the drawing's coordinates
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    best: float | None  # the x coordinate of the delivered checkpoint


@dataclass(frozen=True)
class Axis:
    """Maps data values to coordinates in a drawing."""

    values: Sequence[float]  # the ticks, which enclose the data
    start: float
    end: float

    @classmethod
    def around(cls, low: float, high: float, start: float, end: float) -> "Axis":
        return cls(_ticks(low, high), start, end)

    def at(self, value: float) -> float:
        ends = self.values[0], self.values[-1]
        return round(float(np.interp(value, ends, [self.start, self.end])), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.at(value), _short(value)) for value in self.values]


def smoothed(points: Points) -> Points:
    """Averages consecutive points, because the loss of a single batch is noisy."""
    if len(points) <= _MAX_POINTS:
        return points
    return [(x, y) for x, y in (part.mean(0) for part in np.array_split(points, _MAX_POINTS))]


def chart(title: str, x_title: str, lines: Sequence[Line], best: float | None = None) -> Chart:
    lines = [line for line in lines if line.points]
    xs, ys = np.concatenate([line.points for line in lines]).T
    across, up = _ticks(0, xs.max()), Axis.around(ys.min(), ys.max(), BOTTOM, TOP)

    def left(x: float) -> float:
        return round(float(np.interp(x, [0, xs.max() or 1], [LEFT, RIGHT])), 1)

    return Chart(
        title,
        x_title,
        [Line(one.name, one.kind, [(left(x), up.at(y)) for x, y in one.points]) for one in lines],
        [(left(x), _short(x)) for x in across if x <= xs.max() * (1 + 1e-9)],
        up.ticks,
        None if best is None else left(best),
    )


def _ticks(low: float, high: float) -> list[float]:
    """Returns round tick values that enclose the range."""
    # Only the locator: a matplotlib figure adds a second per run and ignores the page's colours.
    from matplotlib.ticker import MaxNLocator

    spread = max(high - low, 1e-2 * abs(high)) or 1.0
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, low + spread)
    return [float(tick) if abs(tick) > 1e-9 * spread else 0.0 for tick in ticks]


def _short(value: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{letter}"
    return f"{value:.4g}"
