"""Fine-tuning steps beside transformers: examples a second, and peak memory.

    python benchmarks/finetuning_step.py GLUE_FOLDER [MRPC] [CoLA] [--share-allocator]

Both sides train roberta-base in fp32 at batch 16, with dropout 0.1 and fused AdamW, on the same
batches. Ours are the steps of a real `maskwright.finetune`. transformers gets each batch
ready-made, padded to its longest text, and does not clip its gradient.
"""

import argparse
import logging
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from turns import in_turns

import maskwright
from maskwright.allocator import keeping_freed_memory
from maskwright.readers.labelled.dataset import read_dataset
from maskwright.readers.labelled.settings import DataSettings
from maskwright.seeds import Purpose, generator
from maskwright.training.loop import Trainer

MODEL, BATCH, WARM_STEPS = "FacebookAI/roberta-base", 16, 3
TIMED_STEPS = {"MRPC": 16, "CoLA": 30}


def ours(task, steps, folder, turn):
    def step_in_turn(*arguments, step=Trainer._step):
        with turn():
            return step(*arguments)

    Trainer._step = step_in_turn
    logging.getLogger("maskwright").setLevel(logging.ERROR)
    valid = folder / task.name / "dev.tsv"
    valid.parent.mkdir()
    valid.write_bytes(b"".join((task / "dev.tsv").read_bytes().splitlines(True)[:100]))
    settings = {"steps": steps, "batch_size": BATCH, "valid": valid, "device": "cpu"}
    maskwright.finetune(MODEL, task, folder / "run", **settings)


def theirs(task, steps, allocator, turn):
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("maskwright").setLevel(logging.ERROR)
    examples = read_dataset(task / "train.tsv", DataSettings()).examples
    order = generator(0, Purpose.ORDER, 0).permutation(len(examples))
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL).train()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, (0.9, 0.98), 1e-6, 0.1, fused=True)
    with allocator():
        for rows in order[: steps * BATCH].reshape(steps, BATCH):
            chosen = [examples[row] for row in rows]
            pairs = [one.pair for one in chosen] if chosen[0].pair else None
            batch = tokenizer(
                [one.text for one in chosen], pairs, padding=True, return_tensors="pt"
            )
            labels = torch.tensor([int(one.label) for one in chosen])
            with turn():
                model(**batch, labels=labels).loss.backward()
                optimizer.step()
                optimizer.zero_grad()


def compare(task, folder, share_allocator):
    steps = WARM_STEPS + TIMED_STEPS[task.name]
    allocator = keeping_freed_memory if share_allocator else nullcontext
    rivals = {
        "maskwright": partial(ours, task, steps, folder),
        "transformers": partial(theirs, task, steps, allocator),
    }
    timings = in_turns(rivals, steps)
    seconds = {name: timing.seconds[WARM_STEPS:] for name, timing in timings.items()}
    print(f"\n{task.name}, {MODEL}, batch {BATCH}, on {torch.get_num_threads()} threads")
    for name, taken in seconds.items():
        peak = timings[name].peak_bytes / 1e9
        print(f"  {name:13}{BATCH / taken.mean():6.1f} examples/s, {peak:.2f} GB")
    ratio = seconds["transformers"].sum() / seconds["maskwright"].sum()
    low, high = np.percentile(seconds["transformers"] / seconds["maskwright"], [25, 75])
    memory = timings["maskwright"].peak_bytes / timings["transformers"].peak_bytes
    print(f"  {ratio:.2f}x (quartiles {low:.2f} and {high:.2f}), in {memory:.0%} of the memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("glue", type=Path, help="the folder that holds MRPC/ and CoLA/")
    parser.add_argument("tasks", nargs="*", default=list(TIMED_STEPS), help="MRPC or CoLA")
    parser.add_argument(
        "--share-allocator", action="store_true", help="give transformers our allocator setting"
    )
    arguments = parser.parse_args()
    for name in arguments.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            compare(arguments.glue / name, Path(scratch), arguments.share_allocator)
