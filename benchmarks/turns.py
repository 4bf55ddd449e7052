"""Timing rivals step by step in turn, so that a machine's changing speed meets them all alike.

Each has a process of its own, for the sake of its allocator and its peak memory. A rival is a
function of one argument: a context manager to hold around each of its steps.
"""

import time
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context

import numpy as np
import torch

from maskwright.training.devices import peak_memory_bytes


@dataclass(frozen=True)
class Timing:
    seconds: np.ndarray  # of each step
    peak_bytes: int


def in_turns(rivals, steps):
    context = get_context("spawn")
    pipes, seconds = {}, {name: [] for name in rivals}
    for name, rival in rivals.items():
        pipes[name], far_end = context.Pipe()
        context.Process(target=_serve, args=(rival, far_end), daemon=True).start()
        far_end.close()
        pipes[name].recv()
    for _ in range(steps):
        for name, pipe in pipes.items():
            pipe.send("go")
            seconds[name].append(pipe.recv())
            pipe.recv()  # it has come to its next step, or to its end, and the cores are free
    for pipe in pipes.values():
        pipe.send("report")
    return {name: Timing(np.array(seconds[name]), pipe.recv()) for name, pipe in pipes.items()}


def _serve(rival, pipe):
    def wait():
        pipe.send("ready")
        pipe.recv()

    @contextmanager
    def turn():
        wait()
        started = time.perf_counter()
        yield
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        pipe.send(time.perf_counter() - started)

    rival(turn)
    wait()
    pipe.send(peak_memory_bytes(torch.device("cuda" if torch.cuda.is_initialized() else "cpu")))
