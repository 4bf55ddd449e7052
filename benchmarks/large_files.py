"""How `finetune` meets 500,000 rows, and 5,000 classes: its time, its memory and what it writes.

    python benchmarks/large_files.py DATA

The rows are Banking77's, made distinct by a number. Each run is timed in a new process.
"""

import argparse
import csv
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RUNS = {
    "500,000 rows": ("rows.csv", {}),
    "500,000 rows, `--recipe roberta`": ("rows.csv", {"recipe": "roberta"}),
    "5,000 classes of 4 rows, `--steps 5`": ("classes.csv", {"steps": 5}),
    "5,000 classes of 4 rows": ("classes.csv", {}),
}


def write_files(data, folder):
    with (data / "tables/banking77/train.csv").open(encoding="utf-8", newline="") as file:
        rows, rng = list(csv.reader(file))[1:], random.Random(0)
    many = (
        (f"{text} ref {n}", label) for n, (text, label) in enumerate(rng.choices(rows, k=500_000))
    )
    classes = ((f"{rows[2 * (n % 5000)][0]} ref {n}", f"c{n % 5000}") for n in range(20_000))
    for name, own in (("rows.csv", many), ("classes.csv", classes)):
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *own])


def run(name, folder):
    """The file of many rows is left at its first update."""
    started, (file, options), seen = time.perf_counter(), RUNS[name], {}
    import torch

    import maskwright
    from maskwright.model.encoder import Encoder
    from maskwright.training.devices import peak_memory_bytes
    from maskwright.training.optimizer import Optimizer

    def embed(*arguments, embed=Encoder.embed):
        seen.setdefault("computes", time.perf_counter() - started)
        return embed(*arguments)

    def report(what, size=""):
        seconds, peak = time.perf_counter() - started, peak_memory_bytes(torch.device("cpu")) / 1e9
        figures = f"{seen['computes']:.0f} s | {what} {seconds:.0f} s | {peak:.2f} GB | {size}"
        print(f"| {name} | {figures} |", flush=True)

    def step(*arguments, step=Optimizer.step):
        step(*arguments)
        report("first update at")
        sys.exit()

    Encoder.embed = embed
    if file == "rows.csv":
        Optimizer.step = step
    with tempfile.TemporaryDirectory() as out:
        maskwright.finetune(MODEL, folder / file, out, device="cpu", **options)
        report("done in", f"{Path(out, 'validation.jsonl').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.one:
        sys.exit(run(given.one, given.data))
    print(
        "| Data | First forward pass | Time | Peak memory | `validation.jsonl` |\n"
        + "|---" * 5
        + "|",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as scratch:
        write_files(given.data, Path(scratch))
        for name in RUNS:
            subprocess.run([sys.executable, __file__, scratch, "--one", name], check=True)
