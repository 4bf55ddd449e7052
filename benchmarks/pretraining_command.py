"""The small pretraining step as a user meets it: whole processes, timed from outside.

    python benchmarks/pretraining_command.py [--rounds 4]

The work is that of pretraining_step.py. A round times a short and a long run of each side, and
their difference leaves out the start and the end. Who goes first changes with each round.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pretraining_step
from harness.forms import USUAL
from harness.table import Duel
from harness.turns import Timing, Turn

SHORT, LONG = 10, 210


def work_of(steps):
    return replace(pretraining_step.SMALL, warm_steps=0, timed_steps=steps)


def ours(steps, folder):
    options = pretraining_step.our_options(work_of(steps), folder)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    out = tempfile.mkdtemp(dir=folder)
    return ["-m", "maskwright", "pretrain", folder / "corpus.txt", "--out", out, *flags]


def theirs(steps, folder):
    return [__file__, "--peer", steps, folder]


def seconds_of(arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def compare(rounds, folder):
    work, turns = work_of(LONG), {ours: [], theirs: []}
    pretraining_step.save_tokenizer(work, folder / "tokenizer")
    pretraining_step.save_corpus(work, folder / "corpus.txt")
    tokens = (LONG - SHORT) * work.batch_size * work.length
    for number in range(rounds):
        for side in (theirs, ours) if number % 2 else (ours, theirs):
            short, long = (seconds_of(side(steps, folder)) for steps in (SHORT, LONG))
            turns[side].append(Turn(tokens, seconds=long - short))
    return Duel(USUAL, Timing(turns[ours], 0), Timing(turns[theirs], 0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.peer:
        work, folder = work_of(int(given.peer[0])), Path(given.peer[1])
        sys.exit(pretraining_step.theirs(work, folder, USUAL, lambda: nullcontext(Turn())))
    with tempfile.TemporaryDirectory() as scratch:
        duel = compare(given.rounds, Path(scratch))
    for name, timing in {"Maskwright": duel.ours, "transformers": duel.theirs}.items():
        print(f"{name}: {timing.rate():,.0f} tokens/s; by round, {timing.each().round()}")
    print(duel)
