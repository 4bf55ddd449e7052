"""Local attention, and inputs of thousands of tokens."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import as_flags, peak_bytes, prose, random_model, their_inputs, write_jsonl
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModelForMaskedLM

import maskwright
from maskwright.arrays import bounds_of
from maskwright.model.batch import PackedBatch
from maskwright.model.io import ModelArtifact, load_model
from maskwright.model.kernels import padded_attention
from maskwright.model.kernels import sdpa as attention_kernels
from maskwright.model.kernels.padded_attention import LocalAttention
from maskwright.spec.info import ModelInfo

CPU = torch.device("cpu")


def banded(query, key, value, lengths, reach, heads=2):
    """Every score is computed, and most are thrown away."""
    owners = torch.repeat_interleave(torch.tensor(lengths))
    places = torch.arange(len(owners))
    seen = (owners[:, None] == owners) & ((places[:, None] - places).abs() <= reach)
    query, key, value = (x.view(len(x), heads, -1).transpose(0, 1) for x in (query, key, value))
    scores = (query @ key.mT / query.shape[-1] ** 0.5).masked_fill(~seen, -torch.inf)
    return (scores.softmax(-1) @ value).transpose(0, 1).flatten(1)


@settings(max_examples=40)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=3), st.integers(1, 70), st.data())
def test_local_attention_and_its_gradients_equal_a_band_of_the_full_matrix(lengths, reach, data):
    total = sum(lengths)
    rows = data.draw(st.none() | st.lists(st.integers(0, total - 1), min_size=1, max_size=20))
    rows = rows and np.array(rows)
    asked = slice(None) if rows is None else rows
    generator = torch.Generator().manual_seed(0)
    *parts, weights = torch.randn(4, total, 8, generator=generator).unbind()
    query, key, value = parts = [part.clone().requires_grad_() for part in parts]
    ours = LocalAttention(bounds_of(lengths), 2, CPU, rows, reach)(query[asked], key, value, 0.0)
    expected = banded(query, key, value, lengths, reach)[asked]
    torch.testing.assert_close(ours, expected)
    gradients = (torch.autograd.grad(one, parts, weights[asked]) for one in (ours, expected))
    torch.testing.assert_close(*gradients)


def test_local_attentions_work_doubles_with_the_length():
    def flops(length):
        attend = LocalAttention(np.array([0, length]), 2, CPU, None, 64)
        with FlopCounterMode(display=False) as counter:
            attend(*torch.ones(3, length, 8), 0.1)
        return counter.get_total_flops()

    assert flops(8192) / flops(4096) == pytest.approx(2, abs=0.03)


@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_what_a_step_keeps_doubles_with_the_length(family, dropout, tokenizer):
    changes = {"max_positions": 2048, "attention_dropout": dropout}
    encoder = random_model(tokenizer, family, **changes).train().encoder

    def kept(length):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: sizes.append(x.untyped_storage().nbytes()) or x, lambda x: x
        ):
            encoder(PackedBatch.of([np.full(length, 9)]))
        return max(sizes)

    assert kept(2048) <= 2.05 * kept(1024)


def test_recomputed_attention_drops_what_it_dropped_the_first_time(monkeypatch):
    monkeypatch.setattr(attention_kernels, "LONGEST_KEPT", 2)
    monkeypatch.setattr(attention_kernels, "_QUERIES_AT_ONCE", 3)
    attend = padded_attention.PaddedAttention(np.array([0, 7, 13]), 2, CPU, window_radius=2)
    torch.manual_seed(0)
    parts = [torch.randn(13, 4, dtype=torch.float64, requires_grad=True) for _ in range(3)]

    def with_one_mask(*parts):
        torch.manual_seed(1)
        return attend(*parts, 0.3)

    assert torch.autograd.gradcheck(with_one_mask, parts)
    torch.testing.assert_close(attend(*parts, 1e-9), banded(*parts, [7, 6], 2))


@pytest.mark.slow
def test_training_at_8192_tokens_never_holds_a_square_matrix(prepared, tmp_path):
    def peak(length):
        shape = {"family": "modernbert", "width": 16, "heads": 2, "dropout": 0.1, "steps": 1}
        flags = as_flags(**shape, max_length=length, batch_size=1, out=tmp_path / str(length))
        return peak_bytes("pretrain", prepared, *flags)

    one_heads_scores = 8192 * 8192 * 4
    assert peak(8192) - peak(600) < one_heads_scores


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta", "bert", "modernbert"])
def test_a_model_grows_as_it_is_adapted(family, tokenizer, tmp_path, cli):
    (short := tmp_path / "short").mkdir()
    ModelArtifact(random_model(tokenizer, family), tokenizer, 48).save(short)
    corpus, out = write_jsonl(tmp_path / "a.jsonl", prose()[:40]), tmp_path / "run"
    flags = as_flags(max_length=200, steps=1, batch_size=2, lr=1e-9, out=out)
    assert "grows from 64 to 200" in cli("pretrain", corpus, "--from", short, *flags).err

    before, grown = load_model(ModelInfo(short)), load_model(ModelInfo(out))
    theirs, report = AutoModelForMaskedLM.from_pretrained(out / "model", output_loading_info=True)
    assert not any(report.values())
    ids = np.random.default_rng(0).integers(5, 700, 200)
    logits = grown.token_logits(grown.encoder(PackedBatch.of([ids])))
    torch.testing.assert_close(logits, theirs(**their_inputs([ids], 1)).logits[0])
    old = PackedBatch.of([ids[:48]])
    torch.testing.assert_close(grown.encoder(old), before.encoder(old))
    if table := grown.encoder.embeddings.positions:  # rows 48 to 63 had never been trained
        rows = table.weight[grown.config.first_position :]
        torch.testing.assert_close(rows[48:], rows[:-48])
    (filled,) = maskwright.fill(out, " ".join(["a"] * 190) + " <mask>")
    assert filled[0].long is None
