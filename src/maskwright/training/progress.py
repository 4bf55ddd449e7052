"""Showing a run's progress: a bar on a terminal or in a notebook, and plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TypeAlias

from maskwright.notices import duration, log
from maskwright.training.checkpoints import Progress
from maskwright.training.objective import Metrics

Show: TypeAlias = Callable[[Progress, float, float | None], None]
_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_UPDATES = 20.0, 0.5


class _Status:
    def __init__(self) -> None:
        self._loss: float | None = None

    def line(self, progress: Progress, share: float, loss: float | None) -> str:
        if loss is not None:
            # Smoothed, since one batch's loss says little.
            self._loss = loss if self._loss is None else 0.8 * self._loss + 0.2 * loss
        left = 60 * progress.minutes * max(0.0, 1 - share) / share
        pace = f"{progress.tokens / progress.step_seconds:,.0f} tokens/s  {duration(left)} left"
        shown = "-" if self._loss is None else f"{self._loss:.3f}"
        return f"step {progress.steps:,}  loss {shown}  {pace}" if progress.steps else pace


@contextmanager
def progress_display() -> Iterator[Show]:
    """Yields a function to call after each step, with the budget's share spent and the loss."""
    status = _Status()
    bar = _notebook_bar if _in_notebook() else _terminal_bar if sys.stderr.isatty() else None
    if bar and log.isEnabledFor(logging.INFO):
        with bar(status) as show:
            yield show
        return
    next_line = 0.0

    def show_line(progress: Progress, share: float, loss: float | None) -> None:
        nonlocal next_line
        line = status.line(progress, share, loss)
        if time.monotonic() >= next_line:
            log.info(f"{min(share, 1):4.0%}  {line}")
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    yield show_line


@contextmanager
def _terminal_bar(status: _Status) -> Iterator[Show]:
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(24), bars.TaskProgressColumn(), bars.TextColumn("{task.description}")
    console = Console(stderr=True)
    with bars.Progress(
        *columns, console=console, refresh_per_second=2, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("starting", total=1.0)
        yield lambda progress, share, loss: bar.update(
            task, completed=share, description=status.line(progress, share, loss)
        )


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and getattr(ipython.get_ipython(), "kernel", None))


@contextmanager
def _notebook_bar(status: _Status) -> Iterator[Show]:
    """Updates one output of the cell. It is plain HTML, so it needs no widget extension."""
    display, next_update = import_module("IPython.display").display, 0.0

    def bundle(share: float, line: str) -> dict[str, str]:
        html = f'<progress value="{share:.3f}" max="1"></progress> <code>{line}</code>'
        return {"text/html": html, "text/plain": f"{share:4.0%}  {line}"}

    handle = display(latest := bundle(0, "starting"), raw=True, display_id=True)

    def show(progress: Progress, share: float, loss: float | None) -> None:
        nonlocal latest, next_update
        latest = bundle(min(share, 1), status.line(progress, share, loss))
        if time.monotonic() >= next_update:
            handle.update(latest, raw=True)
            next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES

    try:
        yield show
    finally:
        handle.update(latest, raw=True)


def announce_evaluation(step: int, metrics: Metrics) -> None:
    figures = (f"{name} {value:.4g}" for name, value in metrics.items() if isinstance(value, float))
    if metrics:
        log.info(f"step {step:,}: {', '.join(figures)}")
