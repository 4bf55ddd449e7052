"""The branches that a GPU takes, on a GPU where there is one and on the CPU as far as they go."""

import json
import math
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import SMALL, cut_back, fit_arguments, metrics_of, random_model
from torch.nn.functional import scaled_dot_product_attention
from toys import MAKERS, toy_rows, write_rows

import maskwright
from maskwright import InputError, RunError
from maskwright.finetuning.plan import plan_fit
from maskwright.finetuning.start import initial_model
from maskwright.model import attention
from maskwright.model.batch import PackedBatch
from maskwright.model.encoder import on_device_of
from maskwright.model.heads import MaskedLmHead
from maskwright.model.kernels import compute as tuning
from maskwright.model.kernels.compute import ComputeConfig
from maskwright.model.kernels.packed_attention import PackedAttention
from maskwright.objectives.mlm import MaskedLm
from maskwright.objectives.supervised import Supervised, TextMasking
from maskwright.training import devices, step
from maskwright.training.settings import TrainSettings
from maskwright.training.step import StepState, TrainStep

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
on_each_device = pytest.mark.parametrize("device", ["cpu", CUDA])
each_kind_of_layer = pytest.mark.parametrize("family", ["roberta", "modernbert"])
RUN = SMALL | {"steps": 12, "dropout": 0, "eval_every": 6, "compile": False, "precision": "fp32"}


def loss_and_gradient(model, chosen, lengths=(20, 7, 31, 12), read=9):
    """The rows that are read are out of order, and none is in the second sequence."""
    rng = np.random.default_rng(0)
    batch = PackedBatch.of([rng.integers(5, 700, length) for length in lengths])
    rows = rng.permutation(
        np.r_[: batch.cu_seqlens[1], batch.cu_seqlens[2] : batch.cu_seqlens[-1]]
    )[:read]
    model.train().set_compute(chosen)
    model.zero_grad()
    torch.manual_seed(0)
    states = model.encoder(batch, rows)
    targets = on_device_of(states, batch.ids[rows])
    loss = model.head(MaskedLmHead).summed_loss(states, model.words, targets)
    loss.backward()
    gradients = [weight.grad.to_dense().flatten() for weight in model.parameters()]
    return loss.detach().cpu(), torch.cat(gradients).cpu()


def compile_with(monkeypatch, backend):
    """`aot_eager` stops short of generating code, which takes a CPU a minute."""
    monkeypatch.setattr(tuning, "_compiled", cache(tuning._compiled.__wrapped__))
    monkeypatch.setattr(
        torch,
        "compile",
        lambda f, options, real=torch.compile: real(f, backend=backend, fullgraph=True),
    )
    torch.compiler.reset()


def assert_near(results, expected, tolerance):
    for result, reference in zip(results, expected, strict=True):
        assert (result - reference).norm() <= tolerance * reference.norm()


@on_each_device
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 5e-3), (torch.bfloat16, 3e-2)]
)
@each_kind_of_layer
def test_each_precision_gives_the_cpus_loss_and_gradient(
    tokenizer, family, device, dtype, tolerance
):
    expected = loss_and_gradient(random_model(tokenizer, family, layers=3), ComputeConfig())
    results = loss_and_gradient(
        random_model(tokenizer, family, layers=3).to(device), ComputeConfig(dtype)
    )
    assert_near(results, expected, tolerance)
    assert dtype == torch.float32 or not torch.equal(results[1], expected[1])


@each_kind_of_layer
def test_the_packed_plan_gives_the_padded_ones_results(family, tokenizer, monkeypatch):
    def kernel(
        query,
        key,
        value,
        query_bounds,
        key_bounds,
        longest_query,
        longest_key,
        *flags,
        window_size_left=999,
        window_size_right=999,
    ):
        assert query_bounds.dtype == key_bounds.dtype == torch.int32
        assert (longest_query, longest_key) == (query_bounds.diff().max(), key_bounds.diff().max())
        parts = []
        for asked, known in zip(pairwise(query_bounds), pairwise(key_bounds), strict=True):
            one = query[slice(*asked)], key[slice(*known)], value[slice(*known)]
            seen = (
                torch.ones(len(one[0]), len(one[1])).triu(-window_size_left).tril(window_size_right)
                > 0
            )
            parts.append(scaled_dot_product_attention(*(x.transpose(0, 1) for x in one), seen))
        calls.append(flags)
        return [torch.cat(parts, 1).transpose(0, 1)]

    models = [random_model(tokenizer, family, layers=4) for _ in range(2)]
    expected, calls = loss_and_gradient(models[0], ComputeConfig()), []
    monkeypatch.setattr(attention, "has_packed_kernel", lambda *given: True)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", kernel)
    assert_near(loss_and_gradient(models[1], ComputeConfig()), expected, 1e-5)
    assert calls == [(0.0, False, False)] * 4


@pytest.mark.gpu
def test_packed_attentions_backward_pass_drops_what_its_forward_one_did():
    attend = PackedAttention(np.array([0, 40, 47, 128]), 2, torch.device("cuda"))
    query, key, value, weights = torch.randn(4, 128, 128, device="cuda", dtype=torch.float16)
    value = value.clone().requires_grad_()
    result = attend(query, key, value, 0.3)
    result.backward(weights)
    # The result is linear in the values, so these agree only under one mask.
    forward, backward = (result.float() * weights).sum(), (value.grad.float() * value).sum()
    assert forward.item() == pytest.approx(backward.item(), abs=0.2)
    assert (result - attend(query, key, value, 0)).abs().mean() > 0.02


@on_each_device
def test_checkpointed_activations_give_the_same_gradient_and_keep_less(tokenizer, device):
    model = random_model(tokenizer, layers=4, dropout=0.2, attention_dropout=0.2).to(device)
    results, kept = [], []
    for recomputes in (False, True):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x, sizes=sizes: sizes.append(x.nbytes * (not x.is_leaf)) or x, lambda x: x
        ):
            results.append(loss_and_gradient(model, ComputeConfig(recomputes=recomputes)))
        kept.append(sum(sizes))
    assert_near(*results, 1e-6)
    assert kept[1] < kept[0] / 3


@on_each_device
@each_kind_of_layer
def test_compiled_layers_give_the_same_results_and_are_not_compiled_again(
    tokenizer, family, device, monkeypatch, capsys
):
    if device == "cpu":
        compile_with(monkeypatch, "aot_eager")
    model, chosen = (
        random_model(tokenizer, family, layers=3).to(device),
        ComputeConfig(compiles=True),
    )
    loss_and_gradient(model, chosen)
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in (((5, 9, 18), 2), ((64, 3, 64, 50, 8), 32), ((3, 2, 2), 1)):
            expected = loss_and_gradient(model, ComputeConfig(), *shape)
            assert_near(loss_and_gradient(model, chosen, *shape), expected, 1e-4)
    assert "torch.compile" not in capsys.readouterr().err


@on_each_device
def test_all_the_options_work_together(prepared, device, tmp_path, monkeypatch, capsys):
    options = RUN | {"device": device, "masking": "typhoon", "format": "segment-pair", "steps": 3}
    maskwright.pretrain(prepared, tmp_path / "plain", **options)
    if device == "cpu":
        compile_with(monkeypatch, "aot_eager")
    options |= {"compile": True, "precision": "bf16", "checkpoint_activations": True}
    maskwright.pretrain(prepared, tmp_path / "tuned", **options)
    assert "going on without" not in capsys.readouterr().err
    plain, tuned = (metrics_of(tmp_path / name)[0] for name in ("plain", "tuned"))
    assert tuned | {"seconds": 0} == pytest.approx(plain | {"seconds": 0}, 2e-2)


def test_training_goes_on_where_nothing_can_be_compiled(tokenizer, monkeypatch, capsys):
    def backend(graph, inputs):
        raise OSError("no compiler")

    compile_with(monkeypatch, backend)
    results = loss_and_gradient(random_model(tokenizer), ComputeConfig(compiles=True))
    assert_near(results, loss_and_gradient(random_model(tokenizer), ComputeConfig()), 1e-5)
    assert capsys.readouterr().err.count("going on without torch.compile") == 1


@contextmanager
def never_waiting(device):
    """A meta tensor has no values, so reading one fails by itself."""
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("device", ["meta", CUDA])
@pytest.mark.parametrize("task", [*MAKERS, "typhoon"])
def test_an_update_never_waits_for_the_device(untrained, device, task, tmp_path, monkeypatch):
    own = {"masking": "typhoon", "mask_when": "beside"} if task == "typhoon" else {"task": task}
    data = write_rows(tmp_path / "data.jsonl", toy_rows(own.get("task", "classification")))
    plan = plan_fit(*fit_arguments(untrained, data, **own, device="cpu", clip=1))
    (stage,), tokenizer = plan.stages, plan.model.tokenizer
    counts = plan.encoded.census.token_counts
    strategy = stage.masking and stage.masking.strategy(stage.masking.settings, tokenizer, counts)
    masking, model = (
        strategy and TextMasking(strategy, 0),
        initial_model(plan, stage).model.to(device),
    )
    monkeypatch.setattr(attention, "has_packed_kernel", lambda *given: True)
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    monkeypatch.setattr(step, "compute_config_for", lambda *given: ComputeConfig(dtype))
    supervised = Supervised(plan.encoded, 0, masking)
    train_step, update = (
        TrainStep(model, supervised, stage.train),
        supervised.next_batch(8, 0, math.inf),
    )
    with never_waiting(device):
        figures = train_step.apply(train_step.accumulate(update, 0), 1e-3)
    assert figures.shape == (len(update.counts) + 1,)


@on_each_device
def test_fp16_backs_off_from_an_overflow_and_then_follows_fp32(
    prepared, device, tmp_path, monkeypatch
):
    options = RUN | {"device": device, "masking": "typhoon", "format": "segment-pair"}
    maskwright.pretrain(prepared, tmp_path / "fp32", **options)
    monkeypatch.setattr(step, "_STEADY_STEPS", 8)
    runs = {}
    for name, scale in (("steady", 1024.0), ("high", 2.0**21)):
        monkeypatch.setattr(step, "StepState", partial(StepState, loss_scale=scale))
        maskwright.pretrain(prepared, tmp_path / name, **options | {"precision": "fp16"})
        runs[name] = metrics_of(tmp_path / name)
    assert [line["loss_scale"] for line in runs["steady"]] == [1024] * 8 + [2048] * 4
    for key in ("loss", "gradient_norm"):
        assert runs["steady"][0][key] == pytest.approx(metrics_of(tmp_path / "fp32")[0][key], 1e-2)
    scores = [
        load_file(tmp_path / name / "checkpoints/step-0000012/task.safetensors")["scores"].norm()
        for name in ("steady", "fp32")
    ]
    assert scores[0] == pytest.approx(scores[1], 0.5)
    skipped = [line.get("skipped", False) for line in runs["high"]]
    assert all(skipped[:6]) and not skipped[-1]


@on_each_device
def test_the_micro_batch_shrinks_to_fit_and_a_resumed_run_keeps_it(
    prepared, device, tmp_path, monkeypatch, capsys
):
    def within_memory(task, model, examples, losses=MaskedLm.losses):
        sums = losses(task, model, examples)
        if sum(map(len, examples)) > room:
            torch.empty(2**50, device=device)
        return sums

    options = RUN | {"device": device, "masking": "typhoon"}
    maskwright.pretrain(prepared, tmp_path / "roomy", **options)
    monkeypatch.setattr(MaskedLm, "losses", within_memory)
    room = 70
    maskwright.pretrain(prepared, tmp_path / "tight", **options)
    assert "memory ran out" in capsys.readouterr().err
    losses = [[line["loss"] for line in metrics_of(tmp_path / run)] for run in ("roomy", "tight")]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)
    state = json.loads((tmp_path / "tight/checkpoints/step-0000006/state.json").read_text())
    assert 32 <= state["adapted"]["micro_batch_tokens"] <= 70
    maskwright.pretrain(prepared, cut_back(tmp_path / "tight", 6), **options)
    assert "memory ran out" not in capsys.readouterr().err
    room = 10
    with pytest.raises(RunError, match=r"one input at a time.*checkpoint_activations=True"):
        maskwright.pretrain(prepared, tmp_path / "none", **options)


@pytest.mark.parametrize(
    ("device", "generation", "precision", "compiles"),
    [
        ("cpu", None, "fp32", False),
        ("mps", None, "fp32", False),
        ("cuda", 6, "fp32", True),
        ("cuda", 7, "fp16", True),
        ("cuda", 9, "bf16", True),
    ],
)
def test_what_each_device_gets_by_itself(device, generation, precision, compiles, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (generation, 0))
    chosen = devices.compute_config_for(
        TrainSettings(batch_size=8, lr=1e-3, steps=1, device=device)
    )
    assert (chosen.dtype, chosen.compiles) == (devices.DTYPES[precision], compiles)
    if device != "cpu" and precision != "bf16":
        with pytest.raises(InputError, match="bf16"):
            devices.compute_config_for(
                TrainSettings(batch_size=8, lr=1e-3, steps=1, device=device, precision="bf16")
            )


@pytest.mark.gpu
def test_the_default_path_learns_and_its_model_scores_the_same_on_a_cpu(
    prepared, corpus, tmp_path, capsys
):
    options = {"size": "tiny", "max_length": 64, "batch_size": 32, "steps": 300, "dropout": 0.1}
    result = maskwright.pretrain(prepared, tmp_path, **options)
    notices = capsys.readouterr().err
    assert "16, compiled" in notices and "going on without" not in notices
    assert result.valid_loss < 0.9 * result.baseline_loss
    scores = [maskwright.evaluate(tmp_path, corpus, device=one).loss for one in ("cuda", "cpu")]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
