"""torch.compile: what it covers, when it is used, and who pays for it."""

import itertools
import time

import pytest
import torch
from devices import (
    RUN,
    assert_near,
    compile_with,
    each_kind_of_layer,
    loss_and_gradient,
    on_each_device,
)
from safetensors.torch import load_file
from support import metrics_of, random_model
from torch._functorch import config as functorch_config
from toys import toy_rows

import maskwright
from maskwright.model.kernels.compute import ComputeConfig
from maskwright.training import loop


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


def watching(graphs, wait=lambda: None):
    def backend(graph, inputs):
        graphs.append(graph.code)
        wait()
        return graph.forward

    return backend


@pytest.fixture
def slow_compiler(monkeypatch):
    """A reading moves the clock on by 5 ms, and a graph by an hour. Gives the graphs."""
    graphs, ticks = [], itertools.count()
    compile_with(monkeypatch, watching(graphs))
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks) / 200 + 3600 * len(graphs))
    return graphs


def test_rotary_positions_and_the_sampled_loss_are_in_the_graphs(tokenizer, monkeypatch):
    compile_with(monkeypatch, watching(graphs := []))
    loss_and_gradient(random_model(tokenizer, "modernbert"), ComputeConfig(compiles=True))
    assert sum("flip" in code and "linear" in code for code in graphs) == 2
    assert sum("where" in code and "cross_entropy" in code for code in graphs) == 1


def test_every_shape_of_model_is_compiled_and_no_setting_changes(tokenizer, monkeypatch, capsys):
    compile_with(monkeypatch, watching(graphs := []))
    settings = functorch_config.get_config_copy(), torch._dynamo.config.recompile_limit
    counts = []
    for width in (*range(8, 88, 8), 8):
        graphs.clear()
        loss_and_gradient(
            random_model(tokenizer, width=width, layers=1), ComputeConfig(compiles=True)
        )
        counts.append(len(graphs))
    assert counts == [4] * 10 + [0]
    assert settings == (functorch_config.get_config_copy(), torch._dynamo.config.recompile_limit)


def test_compiling_is_charged_to_neither_the_minutes_nor_the_schedule(
    prepared, tmp_path, slow_compiler
):
    options = RUN | {
        "steps": None,
        "minutes": 0.05,
        "compile": True,
        "eval_every": 1000,
        "warmup": 0.9,
    }
    result = maskwright.pretrain(prepared, tmp_path, **options, device="cpu")
    rates = [line["lr"] for line in metrics_of(tmp_path)]
    assert slow_compiler and result.steps > 10 and result.minutes < 1
    assert rates[0] < 0.2 * max(rates)


def test_compiling_is_not_charged_to_fine_tunings_minutes(untrained, slow_compiler):
    options = {"compile": True, "minutes": 5, "valid_share": 0.25, "device": "cpu"}
    result = maskwright.finetune(untrained, toy_rows("classification"), **options)
    assert slow_compiler and result.minutes < 5
    assert not any("no time" in one for one in result.decisions)


@pytest.mark.parametrize(
    "budget", [{"steps": 4}, {"tokens": 1000}, {"epochs": 0.02}, {"minutes": 0.01}]
)
def test_by_default_only_a_run_that_repays_it_is_compiled(budget, prepared, monkeypatch):
    compile_with(monkeypatch, watching(graphs := []))
    monkeypatch.setattr(loop, "COMPILED_DEVICES", ("cpu",))
    options = RUN | {"steps": None, "compile": None, "device": "cpu"} | budget
    maskwright.pretrain(prepared, **options)
    assert not graphs
    monkeypatch.setattr(loop, "_REPAYING_SECONDS", 1e-3)
    maskwright.pretrain(prepared, **options)
    assert graphs


def test_a_rehearsal_changes_nothing_that_is_learned(prepared, tmp_path, monkeypatch):
    options = RUN | {"compile": None, "device": "cpu", "masking": "typhoon", "dropout": 0.1}
    plain = maskwright.pretrain(prepared, tmp_path / "plain", **options)
    monkeypatch.setattr(loop, "COMPILED_DEVICES", ("cpu",))
    rehearsed = maskwright.pretrain(prepared, tmp_path / "rehearsed", **options)
    weights = (load_file(run.model / "model.safetensors") for run in (plain, rehearsed))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
