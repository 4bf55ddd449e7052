"""Pretraining steps beside transformers.

Both sides train RoBERTa in fp32 with dropout 0.1, 15% masking and fused AdamW, on inputs that
are all of full length, so that neither pads. Ours are the steps of a real `maskwright.pretrain`,
packing and masking included. transformers gets its batches ready-made.
"""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tokenizers
import torch
from harness.forms import FOR_EVEN_TEXT
from harness.table import Row, duels
from harness.turns import in_turns, matmul_peak, quiet_transformers, time_our_steps

import maskwright
from maskwright.spec.config import SIZES
from maskwright.spec.families import FAMILIES
from maskwright.tokenizer.core import Tokenizer
from maskwright.tokenizer.pipelines import BYTE_SPECIALS, frame_as_roberta


@dataclass(frozen=True)
class Work:
    size: str
    vocab_size: int
    batch_size: int
    length: int
    warm_steps: int
    timed_steps: int
    heats: tuple  # the forms of the peer that fit in memory together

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


# The peer pays for page faults until its heap has grown, which a long run soon leaves behind.
SMALL = Work("small", 8192, 16, 128, 20, 30, (FOR_EVEN_TEXT,))
BASE = Work("base", 50_265, 4, 512, 2, 4, tuple((form,) for form in FOR_EVEN_TEXT))


def save_tokenizer(work, folder):
    words = [*BYTE_SPECIALS, *map(str, range(len(BYTE_SPECIALS), work.vocab_size))]
    model = tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>")
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    frame_as_roberta(backend)
    folder.mkdir(exist_ok=True)
    Tokenizer(backend, "numbers").save(folder)


def save_corpus(work, path):
    path.write_text("\n\n".join(" ".join(map(str, ids)) for ids in work.documents()))


def our_options(work, folder):
    return {
        "tokenizer": folder / "tokenizer",
        "recipe": "roberta",
        "size": work.size,
        "batch_size": work.batch_size,
        "max_length": work.length,
        "steps": work.steps,
        "eval_every": work.steps,
        "device": "cpu",
    }


def ours(work, folder, turn):
    time_our_steps(turn)
    corpus = folder / "corpus.txt"
    save_corpus(work, corpus)
    result = maskwright.pretrain(corpus, tempfile.mkdtemp(dir=folder), **our_options(work, folder))
    assert result.tokens == work.steps * work.batch_size * work.length


def theirs(work, folder, form, turn):
    transformers = quiet_transformers()
    config = FAMILIES["roberta"].write_config(work.config(), "ForMaskedLM")
    model = transformers.RobertaForMaskedLM(transformers.RobertaConfig(**config))
    model = model.train()
    forward = form.forward(model)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.98), 1e-6, fused=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "tokenizer")
    collate = transformers.DataCollatorForLanguageModeling(tokenizer)
    inputs = [[0, *ids, 2] for ids in work.documents().tolist()]
    with form.memory():
        for step in range(work.steps):
            batch = collate(inputs[step :: 2 * work.steps])
            assert batch["input_ids"].shape == (work.batch_size, work.length)
            batch.pop("attention_mask", None)  # with none, it can use FlashAttention
            with turn() as taken:
                taken.amount = work.batch_size * work.length
                forward(**batch).loss.backward()
                optimizer.step()
                optimizer.zero_grad()


def compare(work):
    products, found = partial(matmul_peak, work.steps), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_tokenizer(work, folder / "tokenizer")
        for forms in work.heats:
            rivals = {"ours": partial(ours, work, folder), "products": products}
            rivals |= {form: partial(theirs, work, folder, form) for form in forms}
            found.append(in_turns(rivals, work.timed_steps, work.warm_steps))
    every = [
        duels(timings, "ours", forms) for timings, forms in zip(found, work.heats, strict=True)
    ]
    title = f"Pretraining, {work.size}, {work.batch_size} × {work.length}"
    return Row(title, "tokens/s", [duel for heat in every for duel in heat], found[0]["products"])
