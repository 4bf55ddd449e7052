"""What several test files share."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from maskwright.corpus.passages import Passage
from maskwright.finetuning.recipes import with_recipe
from maskwright.finetuning.splits import read_splits, task_to_learn
from maskwright.model.heads import Model
from maskwright.options.finetuning import FinetuneOptions
from maskwright.options.parsing import parse
from maskwright.options.pretraining import PretrainOptions
from maskwright.pretraining.pace import measured_pace
from maskwright.pretraining.plan import make_plan, merge_options
from maskwright.spec.families import FAMILIES
from maskwright.spec.info import ModelInfo
from maskwright.spec.sentence_models import sentence_files
from maskwright.storage import write_files

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("MASKWRIGHT_DATA", ROOT.parent / "shared" / "data"))
CORPORA = DATA / "corpora"
MEDICAL = CORPORA / "biomed/medical_abstracts/medical_tc_test.csv"
needs_data = pytest.mark.skipif(not CORPORA.is_dir(), reason=f"no real corpora at {CORPORA}")

# A model and a batch so small that a step takes a few milliseconds.
SMALL = {"layers": 2, "width": 32, "heads": 2, "max_length": 32, "batch_size": 8}


def slow(*values):
    """One case of a parametrized test, run only with --slow."""
    return pytest.param(*values, marks=pytest.mark.slow)


@cache
def prose():
    """Real English that every machine has: about 900 paragraphs of Python's help topics."""
    blocks = (" ".join(b.split()) for text in topics.values() for b in text.split("\n\n"))
    return list(dict.fromkeys(b for b in blocks if len(b) > 150 and b.endswith(".")))


def of_tokens(count):
    """A text of so many tokens, for the tokenizers of these tests."""
    return " ".join(["a"] * count)


def write_jsonl(path, documents):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    return path


def as_flags(**options):
    pairs = ((f"--{key.replace('_', '-')}", value) for key, value in options.items())
    return [part for pair in pairs for part in pair if part is not True]


def count_seconds(monkeypatch):
    """Each reading of the training loop's clock is a second after the last."""
    clock = SimpleNamespace(perf_counter=itertools.count().__next__)
    monkeypatch.setattr("maskwright.training.loop.time", clock)


def numbered_passages(documents, first_id=10):
    """Passages with these sentence lengths, in which no token id occurs twice."""
    passages = []
    for number, lengths in enumerate(documents):
        tokens = np.arange(first_id, first_id + sum(lengths))
        passages.append(Passage(tokens, np.array(lengths, np.int64), number, 4 * len(tokens)))
        first_id += len(tokens)
    return passages


def random_model(tokenizer, family="roberta", heads=("mlm",), outputs=1, **changes):
    """Weights large enough, biases included, that any slip in the arithmetic shows."""
    shape = {"layers": 2, "width": 32, "heads": 4, "ffn_width": 48, "max_positions": 64}
    shape |= {"local_window": 10} if family == "modernbert" else {}
    shape |= {"embedding_width": 16} if family == "electra" else {}
    if family == "deberta-v2":  # so that far distances share buckets
        shape |= {"relative_buckets": 8, "relative_distance": 40, "convolution": 3}
    config = FAMILIES[family].configure(
        vocab_size=tokenizer.size,
        pad_id=tokenizer.special.pad,
        **shape | {"dropout": 0.0, "attention_dropout": 0.0} | changes,
    )
    model = Model(config, heads, outputs)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(float(name.endswith("norm.weight")), 0.15, generator=generator)
    return model


def padded(sequences, filler):
    width = max(map(len, sequences))
    return torch.tensor([[*map(int, one), *[filler] * (width - len(one))] for one in sequences])


def their_inputs(sequences, pad_id):
    visible = padded([[1] * len(one) for one in sequences], 0)
    return {"input_ids": padded(sequences, pad_id), "attention_mask": visible}


def their_gradient(theirs, family, our_name):
    part, parts = FAMILIES[family].part_of(our_name)
    return theirs.get_parameter(FAMILIES[family].weight_name(our_name)).grad.chunk(parts)[part]


def same_tensors(first, second):
    one, other = load_file(first), load_file(second)
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def metrics_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def valid_losses(run):
    return [line["valid_loss"] for line in metrics_of(run) if "valid_loss" in line]


def assert_same_run(one, other):
    """Bit for bit: the last checkpoint, the delivered model and the log."""
    last = max((one / "checkpoints").glob("step-*[0-9]")).relative_to(one)
    for path in (*(one / last).glob("*.safetensors"), one / "model/model.safetensors"):
        assert same_tensors(path, other / path.relative_to(one)), path.name
    states = [json.loads((run / last / "state.json").read_text()) for run in (one, other)]
    for state in states:
        state["progress"] |= dict.fromkeys(["minutes", "step_seconds", "log_bytes"])
        del state["checksum"]
    assert states[0] == states[1]
    timeless = [[line | {"seconds": 0} for line in metrics_of(run)] for run in (one, other)]
    assert timeless[0] == timeless[1]


def cut_back(run, step):
    """Makes a finished run into one that was killed after that step's checkpoint."""
    shutil.rmtree(run / "model")
    for checkpoint in run.glob("checkpoints/step-*"):
        if int(checkpoint.name.removeprefix("step-")) > step:
            shutil.rmtree(checkpoint)
    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def assert_refused(self, *words):
        assert (self.status, self.out) == (2, ""), self.err
        errors = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert errors == self.err.splitlines()[-1:] != []
        assert all(str(word) in errors[0] for word in words), errors[0]
        assert "tokens/s" not in self.err


def command_line(*arguments):
    return [Path(sys.executable).with_name("maskwright"), *map(str, arguments)]


def run_process(*arguments, largest_file=None):
    resource = largest_file and pytest.importorskip("resource")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))

    done = subprocess.run(
        command_line(*arguments), capture_output=True, text=True, preexec_fn=largest_file and limit
    )
    return Finished(done.returncode, done.stdout, done.stderr)


def peak_bytes(*arguments):
    """Of the command's own process; `ru_maxrss` would start from that of the tests."""
    if not Path("/proc/self/status").exists():
        pytest.skip("memory is read from /proc")
    report = run_python(f"{as_code(*arguments)}\nprint(open('/proc/self/status').read())")
    return 1024 * int(report.partition("VmHWM:")[2].split()[0])


def as_code(*arguments):
    run = f"from maskwright.cli import main\ntry: main({list(map(str, arguments))})"
    return f"{run}\nexcept SystemExit as ending: assert not ending.code"


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pretraining_plan(corpus, options, config=None, pace=measured_pace):
    return make_plan(corpus, parse(PretrainOptions, options, config, merge_options), pace=pace)


def fit_arguments(model, data, config=None, **options):
    """What `finetune` gives to `fit`."""
    settings, info = with_recipe(parse(FinetuneOptions, options, config)), ModelInfo(model)
    splits = read_splits(data, settings)
    return info, task_to_learn(info, splits.spec, settings), splits.train, splits.valid, settings


def save_pooling(folder, pooling, max_length):
    write_files(folder, sentence_files(pooling, 32, max_length))
