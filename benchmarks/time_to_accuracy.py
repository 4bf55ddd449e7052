"""How soon `finetune` gives a good model, from a raw file and with no flags, beside its peers.

    python benchmarks/time_to_accuracy.py DATA [--works NAME…] [--results FILE] [--plot FILE.svg]

Each side runs in a new process, and is charged from that process's start until its model is saved.
The Trainer is charged only until its best epoch. Scores are on test rows that chose nothing.
All of it takes about five hours on two cores, so `--results` keeps each run and goes on from them.
The peers need the `benchmarks` extra.
"""

import argparse
import csv
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, geometric_mean

MINILM, DISTILLED = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilroberta-base"
TINY = "google/bert_uncased_L-2_H-128_A-2"
COLOURS = {
    "fast": "#c2410c",
    "roberta": "#6b7280",
    "trainer": "#1d4ed8",
    "regression": "#15803d",
    "setfit": "#7e22ce",
}
_DRAWS, _A_CLASS = 3, 10


@dataclass(frozen=True)
class Work:
    model: str
    task: str
    metric: str
    train: Path
    test: Path
    columns: tuple = ()  # the texts', and then the label's; only the peers are told them
    trainer: tuple = ()  # its rate, its batch and its most epochs
    valid: Path | None = None
    sides: tuple = ("fast", "roberta", "trainer")

    def score(self, model):
        import maskwright

        result = maskwright.evaluate(model, self.test)
        return getattr(result, self.metric), result.intervals[self.metric]


def works(data, scratch):
    """Writes the files that are cut from others into `scratch`."""
    banking, glue, wnut = data / "tables/banking77", data / "glue", data / "tagging/wnut17"
    intents = Work(
        *(MINILM, "classification", "accuracy", banking / "train.csv", banking / "test.csv"),
        *(("text", "category"), (2e-4, 32, 10)),
        sides=("fast", "regression", "trainer"),
    )
    header, *rows = _read(intents.train)
    by_class = defaultdict(list)
    for row in rows:
        by_class[row[1]].append(row)
    few = {}
    for draw in range(_DRAWS):
        rng = random.Random(draw)
        drawn = [row for own in by_class.values() for row in rng.sample(own, _A_CLASS)]
        path = _written(scratch / f"few-{draw}.csv", [header, *drawn])
        few[f"few-{draw}"] = replace(intents, train=path, sides=("fast", "regression", "setfit"))
    header, *rows = _read(data / "tables/financial_phrasebank/all-data.csv", "latin-1")
    phrases = (
        _written(scratch / "phrases.csv", [header, *(row for i, row in enumerate(rows) if i % 5)]),
        _written(scratch / "phrases-test.csv", [header, *rows[::5]]),
    )
    return {
        "banking77": intents,
        **few,
        "phrases": Work(
            DISTILLED,
            "classification",
            "accuracy",
            *phrases,
            ("review", "sentiment"),
            (4e-5, 16, 3),
        ),
        "mrpc": Work(
            *(
                DISTILLED,
                "classification",
                "accuracy",
                glue / "MRPC/train.tsv",
                glue / "MRPC/dev.tsv",
            ),
            *(("#1 String", "#2 String", "Quality"), (4e-5, 16, 3)),
        ),
        "wnut17": Work(
            *(
                DISTILLED,
                "tagging",
                "f1",
                wnut / "wnut17train.conll",
                wnut / "emerging.test.annotated",
            ),
            trainer=(5e-5, 16, 4),
            valid=wnut / "emerging.dev.conll",
        ),
        "sts-b": Work(
            *(MINILM, "regression", "pearson", glue / "STS-B/train.tsv", glue / "STS-B/dev.tsv"),
            *(("sentence1", "sentence2", "score"), (1e-4, 16, 4)),
        ),
        "squad": Work(
            *(TINY, "question-answering", "f1"),
            *(data / "squad/train-v1.1-slice.json", data / "squad/xquad.en.json"),
            trainer=(5e-4, 16, 4),
        ),
    }


def _read(path, encoding="utf-8"):
    with path.open(encoding=encoding, newline="") as file:
        return list(csv.reader(file))


def _written(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def run_side(work, side, out):
    """Runs one side in this process, and returns its figures."""
    started, best = time.time(), None
    if side in ("fast", "roberta"):
        import maskwright

        named = {"recipe": side} if side == "roberta" else {}
        maskwright.finetune(work.model, work.train, out / "run", valid=work.valid, **named)
        ended, (score, interval) = time.time(), work.score(out / "run")
    else:
        import tuning_peers

        scorer, best = getattr(tuning_peers, side)(work, out)
        ended, (score, interval) = time.time(), scorer()
    import torch

    times = {"seconds": (best or ended) - started, "whole_seconds": ended - started}
    return {"score": score, "interval": interval, **times, "threads": torch.get_num_threads()}


def measured(data, name, side):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, __file__, data, "--one", name, side, scratch]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return {"work": name, "side": side} | json.loads(Path(scratch, "figures.json").read_text())


def by_work(runs):
    """Averages the draws of a work, which are named alike up to a number."""
    groups = defaultdict(lambda: defaultdict(list))
    for run in runs:
        groups["few" if run["work"].startswith("few") else run["work"]][run["side"]].append(run)
    return {
        work: {side: own[0] if len(own) == 1 else _mean_of(own) for side, own in sides.items()}
        for work, sides in groups.items()
    }


def _mean_of(runs):
    means = {
        name: fmean(run[name] for run in runs) for name in ("score", "seconds", "whole_seconds")
    }
    return means | {"interval": None}


def table(results):
    yield "| Work | Side | Test score | Seconds | Over fast's |\n|---|---|---|---|---|"
    for work, sides in results.items():
        for side, run in sides.items():
            interval = " ({:.3f} to {:.3f})".format(*run["interval"]) if run["interval"] else ""
            whole = f", of {run['whole_seconds']:,.0f}" if side == "trainer" else ""
            ratio = f"{run['seconds'] / sides['fast']['seconds']:.1f}×" if "fast" in sides else ""
            score, seconds = f"{run['score']:.3f}{interval}", f"{run['seconds']:,.0f}{whole}"
            yield f"| {work} | {side} | {score} | {seconds} | {ratio} |"
    ratios = {
        work: sides["trainer"]["seconds"] / sides["fast"]["seconds"]
        for work, sides in results.items()
        if {"fast", "trainer"} <= sides.keys() and work != "banking77"
    }
    if ratios:
        mean = geometric_mean(ratios.values())
        yield f"\nThe Trainer over fast, by the geometric mean of {', '.join(ratios)}: {mean:.1f}×"


def plot(results):
    from matplotlib.figure import Figure

    columns = min(len(results), 4)
    rows = math.ceil(len(results) / columns)
    figure, marks = Figure(figsize=(2.8 * columns, 2.5 * rows + 0.4), layout="constrained"), {}
    for number, (work, sides) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, columns, number, title=work, xlabel="minutes")
        for side, run in sides.items():
            minutes, style = run["seconds"] / 60, {"color": COLOURS[side]}
            (marks[side],) = axes.plot(minutes, run["score"], "o", **style)
            if run["interval"]:
                axes.vlines(minutes, *run["interval"], **style)
        axes.set_xlim(left=0)
        axes.grid(axis="y", color="#e5e7eb")
    figure.supylabel("test score")
    figure.legend(marks.values(), marks.keys(), loc="outside lower center", ncols=len(marks))
    return figure


def main(given, scratch):
    known = works(given.data, scratch)
    if given.one:
        name, side, out = given.one
        figures = run_side(known[name], side, Path(out))
        Path(out, "figures.json").write_text(json.dumps(figures))
        return
    results = given.results or scratch / "results.jsonl"
    results.touch()

    def runs():
        return list(map(json.loads, results.read_text().splitlines()))

    for name in known if given.works is None else given.works:
        for side in (side for side in known[name].sides if side in given.sides):
            if not any((run["work"], run["side"]) == (name, side) for run in runs()):
                run = measured(given.data, name, side)
                with results.open("a") as file:
                    print(json.dumps(run), file=file)
    order = [(name, side) for name, work in known.items() for side in work.sides]
    found = by_work(sorted(runs(), key=lambda run: order.index((run["work"], run["side"]))))
    print("\n".join(table(found)))
    if given.plot:
        plot(found).savefig(given.plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds tables/, glue/ and the rest")
    parser.add_argument("--works", nargs="*", help="by default, all of them")
    parser.add_argument("--sides", nargs="+", default=COLOURS, choices=COLOURS)
    parser.add_argument("--results", type=Path, help="a JSON Lines file of the runs so far")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
