import json
import shutil

import pytest
import torch
from support import SMALL, assert_same_run, cut_back

import maskwright
from maskwright.model.io import load_model
from maskwright.spec.info import ModelInfo
from maskwright.training import muon

SHAPES = [(16, 16), (40, 16), (16, 16), (16, 40), (16, 16)]
NO, YES = torch.tensor(False), torch.tensor(True)


def matrices():
    torch.manual_seed(0)
    return [torch.nn.Parameter(torch.randn(shape)) for shape in SHAPES]


def test_steps_equal_pytorchs_muon(monkeypatch):
    monkeypatch.setattr(muon, "_STACKED_VALUES", 600)
    monkeypatch.setattr(muon, "_POLYNOMIALS", [(3.4445, -4.775, 2.0315)] * 5)
    # Releases differ in how their Muon asks for bf16.
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    monkeypatch.setattr(torch, "bfloat16", torch.float32)
    ours, theirs = matrices(), matrices()
    optimizer = muon.Muon(ours)
    reference = torch.optim.Muon(theirs, 0.05, 0.1, 0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for one, other in zip(ours, theirs, strict=True):
            other.grad = torch.randn_like(one)
            one.grad = 8 * other.grad
        optimizer.step(0.05, 0.1, NO, torch.tensor(8.0))
        reference.step()
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("fall", [0, 0.5, 1, 2, 30])
def test_an_update_keeps_its_directions_and_evens_out_their_sizes(fall):
    left, _, right = torch.linalg.svd(matrices()[1].detach(), full_matrices=False)
    sizes = torch.arange(1.0, 17) ** -fall
    evened = left.T @ muon._orthogonal(((left * sizes) @ right)[None])[0] @ right.T
    torch.testing.assert_close(evened, evened.diag().diag(), atol=1e-4, rtol=0)
    assert evened.max() < 2.5 and evened.diag()[sizes > 0.01].median() > 0.5


def test_a_skipped_step_changes_nothing():
    optimizer = muon.Muon(weights := matrices())
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    optimizer.step(0.05, 0.1, NO, None)
    state = [*weights, *optimizer.momenta.values()]
    before = [tensor.detach().clone() for tensor in state]
    weights[0].grad[0, 0] = torch.inf
    optimizer.step(0.05, 0.1, YES, torch.tensor(torch.nan))
    torch.testing.assert_close(state, before, atol=0, rtol=0)


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_a_run_with_every_shortcut_resumes_to_the_same_weights(family, prepared, tmp_path):
    options = SMALL | {"family": family, "steps": 6, "save_every": 3, "keep_checkpoints": 9}
    options |= {"optimizer": "muon", "start": "counted", "sampled_words": 100, "clip": 1}
    for name in "ab":
        maskwright.pretrain(prepared, tmp_path / name, **options)
    maskwright.pretrain(prepared, cut_back(tmp_path / "b", 3), **options)
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_run_from_before_an_option_existed_does_not_take_it_up(trained, prepared, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    stored = json.loads((run / "settings.json").read_text())
    del stored["settings"]["optimizer"]
    (run / "settings.json").write_text(json.dumps(stored))
    with pytest.raises(maskwright.InputError, match="optimizer was adamw, now muon"):
        maskwright.pretrain(prepared, run, steps=40, **SMALL, optimizer="muon")


def test_the_tables_take_their_own_rate(prepared, tmp_path):
    runs = tmp_path / "first", tmp_path / "second"
    maskwright.pretrain(prepared, runs[0], family="roberta", steps=10, **SMALL)
    maskwright.pretrain(prepared, runs[1], from_=runs[0], steps=1, lr=1e-3, embedding_lr=1e-5)
    before, after = (load_model(ModelInfo(run)).state_dict() for run in runs)
    words, positions, query = (
        (after[name] - before[name]).abs().max().item()
        for part in ("embeddings.words", "embeddings.positions", "layers.0.query")
        for name in [f"encoder.{part}.weight"]
    )
    assert [words, positions] == pytest.approx([query / 100] * 2, 0.15)
