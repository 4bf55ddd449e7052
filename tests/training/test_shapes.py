"""Where a back end keeps something for each shape, a run meets only a few."""

import numpy as np
import pytest
import torch
from devices import RUN, assert_near, each_kind_of_layer, loss_and_gradient
from hypothesis import given, settings
from hypothesis import strategies as st
from support import metrics_of, random_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from toys import MAKERS, QUICK, toy_rows

import maskwright
from maskwright.model.kernels import shapes
from maskwright.model.kernels.compute import ComputeConfig
from maskwright.training.step import TrainStep

NEED_NO_GRAPH = ("copy", "empty", "zero", "full", "clone", "slice_backward", "lift", "fill_.")


class Shapes(TorchDispatchMode):
    """Notes each operation with the shapes of its inputs, as a cache of graphs would."""

    def __init__(self, dtype=None):
        super().__init__()
        self.seen, self.counts, self.dtype = set(), [], dtype

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        tensors = [one for one in tree_leaves(arguments) if isinstance(one, torch.Tensor)]
        name = str(operation)
        counts = self.dtype is None or any(one.dtype == self.dtype for one in tensors)
        is_free = operation.is_view or "view" in name or any(map(name.__contains__, NEED_NO_GRAPH))
        if counts and not is_free and not any(one.is_sparse for one in tensors):
            self.seen.add((name, *(one.shape for one in tensors)))
        return operation(*arguments, **options or {})


def counting(monkeypatch, dtype=None):
    """Returns the list that gets the number of shapes so far, after each step."""
    mode, real = Shapes(dtype), TrainStep.accumulate

    def accumulate(*arguments):
        with mode:
            means = real(*arguments)
        mode.counts.append(len(mode.seen))
        return means

    monkeypatch.setattr(TrainStep, "accumulate", accumulate)
    return mode.counts


def as_on_a_mac(monkeypatch):
    monkeypatch.setattr(shapes, "GRAPH_DEVICES", {"cpu"})


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 8, 16]))
def test_a_bucket_adds_at_most_one_step(count, steps):
    size = shapes.bucket(count, steps)
    assert count <= size <= count * (1 + 1 / steps) and shapes.bucket(size, steps) == size


@each_kind_of_layer
@settings(max_examples=15)
@given(st.lists(st.integers(1, 300), min_size=3, max_size=8), st.integers(1, 60))
def test_padding_changes_no_loss_or_gradient(tokenizer, family, lengths, read):
    model = random_model(tokenizer, family, layers=3, max_positions=300)
    expected = loss_and_gradient(model, ComputeConfig(), lengths, read)
    with pytest.MonkeyPatch.context() as patch:
        as_on_a_mac(patch)
        assert_near(loss_and_gradient(model, ComputeConfig(), lengths, read), expected, 1e-4)


@pytest.mark.parametrize("case", [*MAKERS, "teacher", "typhoon"])
def test_padding_changes_no_runs_losses(case, untrained, trained, prepared, tmp_path, monkeypatch):
    def run(name):
        options = {"steps": 3, "dropout": 0, "device": "cpu"}
        if case in MAKERS:
            options |= QUICK | {"task": case, "valid_share": 0.25}
            maskwright.finetune(untrained, toy_rows(case), tmp_path / name, **options)
        else:
            own = {"teacher": trained} if case == "teacher" else {"masking": case, "from_": trained}
            maskwright.pretrain(prepared, tmp_path / name, batch_size=7, **options, **own)
        return [(line["loss"], line["gradient_norm"]) for line in metrics_of(tmp_path / name)[-3:]]

    expected = run("plain")
    as_on_a_mac(monkeypatch)
    assert run("padded") == [pytest.approx(pair, 1e-3) for pair in expected]


@pytest.mark.parametrize("recipe", ["fast", "roberta"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_number_of_shapes_levels_off(recipe, precision, prepared, monkeypatch):
    if precision == "fp32":
        as_on_a_mac(monkeypatch)
    counts = counting(monkeypatch, torch.bfloat16 if precision == "bf16" else None)
    options = RUN | {"steps": 120, "eval_every": 120, "max_length": 128, "batch_size": 16}
    options |= {"sampled_words": 200} if recipe == "fast" else {"dropout": 0.1}
    maskwright.pretrain(prepared, **options | {"precision": precision}, recipe=recipe, device="cpu")
    # Without the padding, nearly every step adds dozens.
    assert counts[-1] < 800 and np.median(np.diff(counts)) == 0
