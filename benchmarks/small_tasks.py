"""Every benchmark task with a tiny model: its dev score, and whether it can fit a few rows.

    python benchmarks/small_tasks.py DATA_FOLDER

The folder holds glue/, squad/, race/ and wsc/. Fitting trains and scores on the same few rows.
"""

import argparse
import json
import logging
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import maskwright

MODEL = "google/bert_uncased_L-2_H-128_A-2"
FIT_ROWS, FITTING = 64, {"epochs": 80, "eval_every": 40, "patience": 2}
RUNS = {
    "SQuAD 2.0": ("squad/train-v2.0-slice.json", {"valid": "squad/dev-v2.0-half.json"}),
    "RACE": ("race", {"epochs": 1, "max_length": 256, "long": "truncate"}),
    "WSC": ("wsc", {}),
    "QNLI ranking": ("glue/QNLI", {"task": "ranking"}),
    "CoLA": ("glue/CoLA", {}),
    "SST-2": ("glue/SST-2", {"epochs": 1}),
    "QQP": ("glue/QQP-sample", {"epochs": 3}),
    "QNLI": ("glue/QNLI", {"epochs": 3}),
    "MNLI": ("glue/MNLI-sample/train_pairs.json", {}),
    "RTE": ("glue/RTE", {"epochs": 3}),
    "WNLI": ("glue/WNLI", {}),
}
STARTS_FROM = {"RTE": "MNLI"}
RIVALS = {
    "ranking": lambda row: row["question"],
    "pronouns": lambda row: (row["text"], row["target"]["span2_index"]),
}


def few_rows(run, task):
    """Validation rows. Tasks that compare rows get whole sets of rivals, each with a true one."""
    lines = (run / "validation.jsonl").read_text(encoding="utf-8").split("\n")[:-1]
    rows = [
        {key: value for key, value in json.loads(line).items() if not key.startswith("predicted")}
        for line in lines
    ]
    if task in RIVALS:
        sets = defaultdict(list)
        for row in rows:
            sets[RIVALS[task](row)].append(row)
        rows = [row for one in sets.values() if len({r["label"] for r in one}) > 1 for row in one]
    path = run.with_suffix(".jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows[:FIT_ROWS]), encoding="utf-8")
    return path


def main(data, scratch):
    logging.getLogger("maskwright").setLevel(logging.ERROR)
    print(
        "| Task | Score | Dev (95% interval) | Baseline | Time | Fit |\n|---|---|---|---|---|---|"
    )
    for name, (path, options) in RUNS.items():
        model = scratch / STARTS_FROM[name] if name in STARTS_FROM else MODEL
        valid = {"valid": data / options["valid"]} if "valid" in options else {}
        started = time.perf_counter()
        result = maskwright.finetune(
            model, data / path, scratch / name, recipe="roberta", **options | valid
        )
        seconds, metric = time.perf_counter() - started, result.metric
        few = few_rows(scratch / name, result.task)
        own = options | FITTING | {"valid": few, "task": result.task}
        if name == "CoLA":  # whose columns have no names
            own |= {"text": "4", "label": "2", "metric": metric}
        fitted = maskwright.finetune(model, few, scratch / f"{name} fit", **own)
        low, high = result.intervals[metric]
        print(
            f"| {name} | {metric} | {getattr(result, metric):.3f} ({low:.3f} to {high:.3f}) "
            f"| {result.baseline[metric]:.3f}, {result.baseline_name} | {seconds:.0f} s "
            f"| {getattr(fitted, metric):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args().data, Path(folder))
