import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import padded, random_model, their_gradient, their_inputs
from transformers import AutoModelForMaskedLM

from maskwright.model.batch import PackedBatch
from maskwright.model.heads import MaskedLmHead, Model
from maskwright.model.init import add_neighbour_init, init_usual
from maskwright.model.io import ModelArtifact
from maskwright.model.kernels import padded_attention
from maskwright.model.kernels.activations import gelu
from maskwright.model.kernels.dropout import add_dropped, dropout, keep_mask
from maskwright.spec.config import SIZES
from maskwright.spec.families import FAMILIES


def sequences_of(lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(5, 700, length) for length in lengths]


@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_every_gradient_equal_transformers(family, tokenizer, tmp_path):
    ours = random_model(tokenizer, family).train()
    ModelArtifact(ours, tokenizer, 64).save(tmp_path)
    theirs, report = AutoModelForMaskedLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())

    sequences = sequences_of([64, 3, 17, 60, 18, 1, 40])
    positions = [np.arange(len(ids))[1::3] for ids in sequences]
    labels = [np.full(len(ids), -100) for ids in sequences]
    for row, where, answers in zip(
        labels, positions, sequences_of(map(len, positions), 1), strict=True
    ):
        row[where] = answers
    expected = theirs(**their_inputs(sequences, 1), labels=padded(labels, -100)).loss
    expected.backward()

    batch = PackedBatch.of(sequences)
    rows = batch.rows(positions)
    targets = torch.from_numpy(np.concatenate(labels)[rows])
    loss = ours.head(MaskedLmHead).summed_loss(ours.encoder(batch, rows), ours.words, targets)
    (loss / len(rows)).backward()

    assert loss.item() / len(rows) == pytest.approx(expected.item(), abs=1e-5)
    assert ours.config.parameters == theirs.num_parameters()
    for name, weight in ours.named_parameters():
        reference = their_gradient(theirs, family, name)
        torch.testing.assert_close(weight.grad, reference, atol=1e-5, rtol=0, msg=name)


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
@settings(max_examples=30)
@given(st.lists(st.integers(1, 64), min_size=1, max_size=7), st.data())
def test_a_row_is_the_same_alone_in_any_batch_and_among_any_rows(tokenizer, family, lengths, data):
    encoder, sequences = random_model(tokenizer, family).encoder, sequences_of(lengths)
    rows = np.array(data.draw(st.lists(st.integers(0, sum(lengths) - 1), max_size=12)), np.int64)
    with torch.no_grad():
        alone = torch.cat([encoder(PackedBatch.of([ids])) for ids in sequences])
    together = encoder(PackedBatch.of(sequences), rows)
    torch.testing.assert_close(together, alone[rows], atol=1e-5, rtol=0)


@pytest.mark.parametrize("query_rows", [None, np.array([6, 0, 2, 7])])
def test_attentions_gradient_is_right_under_dropout(query_rows, monkeypatch):
    monkeypatch.setattr(padded_attention, "_CPU_GROUP_SCORES", 70)
    attend = padded_attention.PaddedAttention(
        np.array([0, 4, 7, 8, 12]), 2, torch.device("cpu"), query_rows
    )
    queries = 12 if query_rows is None else len(query_rows)
    torch.manual_seed(0)
    parts = [torch.randn(n, 4, dtype=torch.float64, requires_grad=True) for n in (queries, 12, 12)]

    def with_one_mask(*parts):
        torch.manual_seed(1)
        return attend(*parts, 0.3)

    assert torch.autograd.gradcheck(with_one_mask, parts)
    mean = torch.stack([attend(*parts, 0.3) for _ in range(2000)]).mean(0)
    torch.testing.assert_close(mean, attend(*parts, 0.0), atol=0.1, rtol=0)


def test_dropout_has_its_rate_keeps_the_mean_and_follows_the_seed():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(1001, 999), 0.1)
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.001)
    assert dropped.mean() == pytest.approx(1, abs=0.002)
    torch.manual_seed(0)
    torch.testing.assert_close(add_dropped(dropped, torch.ones(1001, 999), 0.1), 2 * dropped)
    assert not torch.equal(keep_mask(dropped.shape, 0.1)[0].bool(), dropped > 0)


@given(st.integers(0, 300), st.integers(1, 70))
def test_gelu_equals_pytorchs_at_any_size(rows, width):
    x, gradient = torch.randn(2, rows, width, generator=torch.Generator().manual_seed(0))
    x.requires_grad_()
    results = [function(x) for function in (gelu, torch.nn.functional.gelu)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(one, x, gradient) for one in results))


def test_dropout_acts_in_training_alone(tokenizer):
    model, batch = random_model(tokenizer, dropout=0.1), PackedBatch.of(sequences_of([9]))
    assert not torch.equal(model.train().encoder(batch), model.encoder(batch))
    assert torch.equal(model.eval().encoder(batch), model.encoder(batch))


def test_the_loss_is_finite_where_the_targets_probability_underflows(tokenizer):
    model = random_model(tokenizer)
    head, states, target = model.head(MaskedLmHead), torch.ones(1, 32), torch.tensor([7])
    head.bias.data[7] = -500
    expected = torch.nn.functional.cross_entropy(model.token_logits(states), target)
    torch.testing.assert_close(head.summed_loss(states, model.words, target), expected)


@pytest.mark.parametrize(("size", "published"), [("base", 124_055_040), ("large", 354_310_144)])
def test_sizes_have_the_published_number_of_parameters(size, published):
    shape = SIZES[size] | {"ffn_width": 4 * SIZES[size]["width"]}
    config = FAMILIES["roberta"].configure(vocab_size=50_265, max_positions=512, **shape)
    with torch.device("meta"):
        model = Model(config)
    assert sum(weight.numel() for weight in model.encoder.parameters()) == published
    assert sum(weight.numel() for weight in model.parameters()) == config.parameters


@pytest.mark.parametrize("family", ["roberta", "bert", "modernbert"])
def test_the_neighbour_start_points_each_head_at_its_neighbour(family, tokenizer, tmp_path):
    model = random_model(tokenizer, family, width=256)
    model = Model(model.config)
    init_usual(model, 0)
    add_neighbour_init(model, np.arange(tokenizer.size))
    ModelArtifact(model, tokenizer, 64).save(tmp_path)
    theirs = AutoModelForMaskedLM.from_pretrained(tmp_path, attn_implementation="eager")
    weights = theirs(**their_inputs(sequences_of([64] * 4), 1), output_attentions=True).attentions
    for layer in weights:
        for head, offset in enumerate([1, -1, 2, -2]):
            by_offset = {d: layer[:, head].diagonal(-d, 1, 2).mean() for d in range(-8, 9)}
            assert max(by_offset, key=by_offset.get) == offset
    assert model.head(MaskedLmHead).bias.exp().sum().item() == pytest.approx(1, abs=1e-4)
