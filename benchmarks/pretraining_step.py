"""Pretraining steps beside transformers: speed, peak memory and share of the machine's peak.

    python benchmarks/pretraining_step.py [small] [base] [--share-allocator]

Both sides train RoBERTa in fp32 with dropout 0.1, 15% masking and fused AdamW, on inputs that
are all of full length, so that neither pads. Ours are the steps of a real `maskwright.pretrain`,
packing and masking included. transformers gets its batches ready-made.
"""

import argparse
import logging
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tokenizers
import torch
from turns import in_turns

import maskwright
from maskwright.allocator import keeping_freed_memory
from maskwright.model.config import SIZES
from maskwright.model.families import FAMILIES
from maskwright.tokenizer.core import Tokenizer
from maskwright.tokenizer.pipelines import BYTE_SPECIALS, frame_as_roberta
from maskwright.training.loop import Trainer

PRODUCTS_A_TURN = 2


@dataclass(frozen=True)
class Work:
    size: str
    vocab_size: int
    batch_size: int
    length: int
    warm_steps: int
    timed_steps: int
    device: str = "cpu"
    mixed: bool = False  # bf16 for all, ours compiled, and transformers both eager and compiled
    their_micro_batch: int = 32
    product: tuple = (2048, 768, 3072)

    @property
    def steps(self):
        return self.warm_steps + self.timed_steps

    def config(self):
        shape = SIZES[self.size] | {"ffn_width": 4 * SIZES[self.size]["width"]}
        return FAMILIES["roberta"].configure(
            vocab_size=self.vocab_size, max_positions=self.length, **shape
        )

    def documents(self):
        """Random ids that fill an input each. What they say has no bearing on speed."""
        count = 2 * self.steps * self.batch_size
        shape = (count, self.length - 2)
        return np.random.default_rng(0).integers(len(BYTE_SPECIALS), self.vocab_size, shape)


WORKS = {"small": Work("small", 8192, 16, 128, 5, 60), "base": Work("base", 50_265, 4, 512, 2, 8)}


def save_tokenizer(work, folder):
    words = [*BYTE_SPECIALS, *map(str, range(len(BYTE_SPECIALS), work.vocab_size))]
    model = tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>")
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    frame_as_roberta(backend)
    Tokenizer(backend, "numbers").save(folder)


def ours(work, folder, turn):
    def step_in_turn(*arguments, step=Trainer._step):
        with turn():
            return step(*arguments)

    Trainer._step = step_in_turn
    logging.getLogger("maskwright").setLevel(logging.ERROR)
    corpus = folder / "corpus.txt"
    corpus.write_text("\n\n".join(" ".join(map(str, ids)) for ids in work.documents()))
    result = maskwright.pretrain(
        corpus,
        folder / "run",
        tokenizer=folder,
        recipe="roberta",
        size=work.size,
        batch_size=work.batch_size,
        max_length=work.length,
        steps=work.steps,
        eval_every=work.steps,
        device=work.device,
        precision="bf16" if work.mixed else "fp32",
        compile=work.mixed,
    )
    assert result.tokens == work.steps * work.batch_size * work.length


def theirs(work, folder, allocator, compiled, turn):
    import transformers

    config = FAMILIES["roberta"].write_config(work.config(), "ForMaskedLM")
    model = transformers.RobertaForMaskedLM(transformers.RobertaConfig(**config))
    model = model.to(work.device).train()
    forward = torch.compile(model) if compiled else model
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.98), 1e-6, fused=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    collate = transformers.DataCollatorForLanguageModeling(tokenizer)
    inputs = [[0, *ids, 2] for ids in work.documents().tolist()]
    with allocator():
        for step in range(work.steps):
            batch = collate(inputs[step :: 2 * work.steps])
            assert batch["input_ids"].shape == (work.batch_size, work.length)
            batch.pop("attention_mask", None)  # with none, it can use FlashAttention
            split = [ids.to(work.device).split(work.their_micro_batch) for ids in batch.values()]
            parts = [dict(zip(batch, part, strict=True)) for part in zip(*split, strict=True)]
            with turn():
                for part in parts:
                    with torch.autocast(work.device, torch.bfloat16, enabled=work.mixed):
                        loss = forward(**part).loss
                    (loss / len(parts)).backward()
                optimizer.step()
                optimizer.zero_grad()


def matrix_products(work, turn):
    rows, inner, columns = work.product
    kind = {"device": work.device, "dtype": torch.bfloat16 if work.mixed else torch.float32}
    left, right = torch.randn(rows, inner, **kind), torch.randn(inner, columns, **kind)
    for _ in range(work.steps):
        out = left @ right  # wakes the threads
        out[0, 0].item()
        with turn():
            for _ in range(PRODUCTS_A_TURN):
                torch.mm(left, right, out=out)


def compare(work, folder, share_allocator=False):
    save_tokenizer(work, folder)
    allocator = keeping_freed_memory if share_allocator else nullcontext
    rivals = {
        "maskwright": partial(ours, work, folder),
        "transformers": partial(theirs, work, folder, allocator, False),
        **({"compiled": partial(theirs, work, folder, allocator, True)} if work.mixed else {}),
        "peak": partial(matrix_products, work),
    }
    timings = in_turns(rivals, work.steps)
    seconds = {name: timing.seconds[work.warm_steps :] for name, timing in timings.items()}
    peaks = 2 * PRODUCTS_A_TURN * np.prod(work.product) / seconds.pop("peak")
    flops = work.config().training_flops(work.length, 0.15)

    where = (
        f"{torch.get_num_threads()} threads"
        if work.device == "cpu"
        else torch.cuda.get_device_name()
    )
    print(f"\n{work.size}, vocabulary {work.vocab_size:,}, {work.batch_size} x {work.length}")
    print(
        f"  a large matrix product between the steps: median {np.median(peaks) / 1e9:.0f} GFLOP/s, "
        f"peak {peaks.max() / 1e9:.0f}, on {where}"
    )
    for name, taken in seconds.items():
        speed = work.batch_size * work.length / np.median(taken)
        print(
            f"  {name:13}{speed:7,.0f} tokens/s, {timings[name].peak_bytes / 1e9:.2f} GB; "
            f"useful FLOP/s {speed * flops / np.median(peaks):.0%} of that median, "
            f"{speed * flops / peaks.max():.0%} of the peak"
        )
    peer = min(seconds.keys() - {"maskwright"}, key=lambda name: np.median(seconds[name]))
    low, ratio, high = np.percentile(seconds[peer] / seconds["maskwright"], [25, 50, 75])
    memory = timings["maskwright"].peak_bytes / timings[peer].peak_bytes
    print(f"  {ratio:.2f}x (quartiles {low:.2f} and {high:.2f}), in {memory:.0%} of the memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", nargs="*", default=list(WORKS), help="small or base")
    parser.add_argument(
        "--share-allocator", action="store_true", help="give transformers our allocator setting"
    )
    arguments = parser.parse_args()
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            compare(WORKS[size], Path(scratch), arguments.share_allocator)
