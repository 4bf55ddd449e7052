"""Every input format and masking strategy on one corpus: what it learns, and what masking costs.

    python benchmarks/choices.py CORPUS [--tokens 2000000]

Each trains a tiny RoBERTa from the neighbour start with one seed, so the losses show that it
learns, and are too few to rank the choices.
"""

import argparse
import logging
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import maskwright
from maskwright.corpus.formats import FORMATS
from maskwright.masking import STRATEGIES
from maskwright.objectives.mlm import MaskedLm, Sensitivities

SETTINGS = {"recipe": "roberta", "size": "tiny", "start": "neighbour"}
SETTINGS |= {"dropout": 0, "decay": 0.6, "lr": 1.5e-3}
# Drawing the masks, seeding included, and all that Typhoon does with gradients.
MASKING_WORK = ((MaskedLm, "_masked"), (Sensitivities, "note"), (MaskedLm, "finish_update"))


def timed(method, seconds):
    def call(*arguments, **named):
        started = time.perf_counter()
        result = method(*arguments, **named)
        seconds.append(time.perf_counter() - started)
        return result

    return call


def train(prepared, out, tokens, choice):
    seconds = []
    with ExitStack() as patches:
        for owner, name in MASKING_WORK:
            patches.enter_context(patch.object(owner, name, timed(getattr(owner, name), seconds)))
        result = maskwright.pretrain(prepared, out, tokens=tokens, **SETTINGS, **choice)
    return result, sum(seconds) * result.tokens_per_second / result.tokens


def main(corpus, tokens, folder):
    logging.getLogger("maskwright").setLevel(logging.ERROR)
    maskwright.train_tokenizer(corpus, folder / "tokenizer", vocab_size=8192)
    maskwright.prepare(corpus, folder / "tokenizer", folder / "prepared")
    choices = [("full-sentences", name) for name in STRATEGIES]
    choices += [(name, "dynamic") for name in FORMATS if name != "full-sentences"]
    print(
        "| format | masking | held-out loss | baseline | next-sentence accuracy | masking's share |"
    )
    print("|---|---|---|---|---|---|")
    for name, masking in choices:
        choice = {"format": name, "masking": masking}
        choice["mask_rate"] = STRATEGIES[masking].defaults.mask_rate or 0.25
        result, share = train(folder / "prepared", folder / f"{name}-{masking}", tokens, choice)
        accuracy = "" if result.nsp_accuracy is None else f"{result.nsp_accuracy:.2f}"
        print(
            f"| {name} | {masking} | {result.valid_loss:.2f} | {result.baseline_loss:.2f} "
            f"| {accuracy} | {share:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus")
    parser.add_argument("--tokens", type=int, default=2_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.corpus, arguments.tokens, Path(scratch))
