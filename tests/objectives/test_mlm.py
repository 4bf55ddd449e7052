import math
from collections import defaultdict

import numpy as np
import pytest
import torch
from support import padded, prose, random_model, their_inputs, write_jsonl
from transformers import AutoModelForMaskedLM

from maskwright.corpus.documents import RawCorpus
from maskwright.corpus.formats import InputSettings
from maskwright.corpus.inputs import Frame
from maskwright.corpus.order import Mixture, Stream, in_order
from maskwright.corpus.preparing import prepared_once
from maskwright.corpus.shards import PreparedCorpus
from maskwright.corpus.split import TrainingText
from maskwright.masking import STRATEGIES, mask_settings
from maskwright.model.io import ModelArtifact
from maskwright.objectives.masked_inputs import fixed_masks
from maskwright.objectives.mlm import MaskedLm
from maskwright.objectives.mlm_eval import masked_sums
from maskwright.options.training import MaskOptions
from maskwright.training.settings import TrainSettings
from maskwright.training.step import TrainStep


@pytest.fixture
def task(prepared, tokenizer):
    def make(name="full-sentences", folder=prepared, **masking):
        text = TrainingText("text", PreparedCorpus(folder))
        settings, inputs = (
            mask_settings(MaskOptions(**masking), 0.15),
            InputSettings(48, name, "pair" in name),
        )
        strategy = STRATEGIES[settings.masking](settings, tokenizer, text.token_counts(700))
        stream = Stream(text, 0, Frame.of(tokenizer, 48), inputs, 0, strategy.copies)
        return MaskedLm(Mixture([stream]), strategy, inputs, None, 0)

    return make


@pytest.fixture
def corpus_of(tokenizer, tmp_path):
    def make(documents):
        raw = RawCorpus([write_jsonl(tmp_path / "a.jsonl", documents)])
        return prepared_once(raw, tokenizer, tmp_path / "prepared").folder

    return make


def train_step(model, task, **settings):
    return TrainStep(model, task, TrainSettings(batch_size=8, lr=1e-3, steps=1, **settings))


def take_step(steps, update, step, rate=1e-3):
    return steps.finish(update, steps.apply(steps.accumulate(update, step), rate))


def reference_inputs(examples):
    labels = [np.full(len(one), -100) for one in examples]
    for row, one in zip(labels, examples, strict=True):
        row[one.masked.positions] = one.input.ids[one.masked.positions]
    shown = their_inputs([one.masked.input_ids for one in examples], 1)
    return shown | {"labels": padded(labels, -100)}


@pytest.mark.parametrize("name", ["full-sentences", "sentence-pair"])
@pytest.mark.parametrize("batch_size", [8, 3])
def test_any_split_of_a_batch_gives_the_same_loss_and_gradients(task, tokenizer, name, batch_size):
    results = []
    for tokens in (1, 100, 10_000):
        one, model = task(name), random_model(tokenizer, heads=["mlm", "nsp"])
        update = one.next_batch(batch_size, 0, math.inf)
        losses = train_step(model, one, micro_batch_tokens=tokens).accumulate(update, 0)
        results.append((losses, [w.grad for w in model.parameters() if w.grad is not None]))
    assert results[0][0].count_nonzero() == 1 + ("pair" in name)
    for result in results[:2]:
        torch.testing.assert_close(result, results[2], atol=1e-5, rtol=0)


def test_updates_equal_those_of_transformers_with_adamw(task, tokenizer, tmp_path):
    one, ours = task(), random_model(tokenizer)
    ModelArtifact(ours, tokenizer, 48).save(tmp_path)
    theirs = AutoModelForMaskedLM.from_pretrained(tmp_path)
    groups = [
        {"params": [w], "weight_decay": 0 if "bias" in name or "norm" in name.lower() else 0.5}
        for name, w in theirs.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, 1e-2, (0.9, 0.98), 1e-6)
    steps = train_step(ours, one, weight_decay=0.5, clip=0.5, micro_batch_tokens=100)
    for step in range(6):
        update = one.next_batch(8, 0, math.inf)
        outcome = take_step(steps, update, step, 1e-2)
        expected = theirs(**reference_inputs(update.examples)).loss
        expected.backward()
        their_norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5).item()
        optimizer.step()
        optimizer.zero_grad()
        assert (outcome.losses["mlm"], outcome.norm) == pytest.approx(
            (expected.item(), their_norm), abs=1e-4
        )


@pytest.mark.parametrize("name", ["doc-sentences", "sentence-pair"])
def test_batches_of_short_inputs_are_matched_by_tokens(task, name):
    one = task(name)
    update = one.next_batch(16, 0, math.inf)
    assert len(update.examples) > 16
    assert update.tokens <= 16 * 48 < update.tokens + len(one.mixture.take(1).read()[0][0])


def masks_by_epoch(task, epochs):
    updates = (task.next_batch(10_000, 0, epoch + 1) for epoch in range(epochs))
    return [{one.masked.input_ids.tobytes() for one in update.examples} for update in updates]


def test_static_masks_recur_after_ten_epochs_and_dynamic_ones_do_not(task, corpus_of):
    folder = corpus_of(prose()[:10])
    static = masks_by_epoch(task(folder=folder, masking="static"), 12)
    assert static[10:] == static[:2]
    assert len({frozenset(masks) for masks in static}) == 10
    assert len({frozenset(masks) for masks in masks_by_epoch(task(folder=folder), 12)}) == 12


def test_masks_do_not_depend_on_the_batch_size(task):
    small = task()
    parts = [one for _ in range(4) for one in small.next_batch(2, 0, math.inf).examples]
    whole = task().next_batch(8, 0, math.inf).examples
    assert [e.masked.input_ids.tolist() for e in parts] == [
        e.masked.input_ids.tolist() for e in whole
    ]


def test_the_rate_can_fall_over_the_run(task):
    one = task(mask_rate=0.5, mask_rate_end=0.1)
    for progress, rate in ((0, 0.5), (0.5, 0.3), (1, 0.1)):
        update = one.next_batch(200, progress, math.inf)
        eligible = sum(example.input.consumed for example in update.examples)
        assert update.counts["mlm"] / eligible == pytest.approx(rate, abs=0.01)


def test_an_update_with_no_target_leaves_the_weights_alone(task, corpus_of, tokenizer):
    one, model = task(folder=corpus_of(["a"])), random_model(tokenizer)
    steps, seen = train_step(model, one), set()
    for step in range(40):
        update, before = one.next_batch(1, 0, math.inf), model.words.detach().clone()
        assert math.isfinite(take_step(steps, update, step).norm)
        assert torch.equal(before, model.words) == (update.counts["mlm"] == 0)
        seen.add(update.counts["mlm"])
    assert seen == {0, 1}


@pytest.mark.parametrize("name", ["full-sentences", "segment-pair"])
def test_typhoons_scores_equal_those_of_a_one_hot_input(task, tokenizer, name, tmp_path):
    one, ours = task(name, masking="typhoon"), random_model(tokenizer, heads=["mlm", "nsp"])
    ModelArtifact(ours, tokenizer, 48).save(tmp_path)
    update, steps = one.next_batch(8, 0, math.inf), train_step(ours, one, micro_batch_tokens=100)
    take_step(steps, update, 0)

    theirs, inputs = (
        AutoModelForMaskedLM.from_pretrained(tmp_path),
        reference_inputs(update.examples),
    )
    one_hot = torch.nn.functional.one_hot(inputs.pop("input_ids"), 700).float().requires_grad_()
    theirs(inputs_embeds=one_hot @ theirs.get_input_embeddings().weight, **inputs).loss.backward()
    groups = defaultdict(list)
    for row, example in zip(one_hot.grad, update.examples, strict=True):
        for position, token in enumerate(example.input.ids.tolist()):
            groups[token, position in example.masked.positions].append(row[position, token].item())
    expected = np.zeros(700)
    for (token, masked), gradients in groups.items():
        expected[token] += (1 if masked else -1) * np.mean(gradients)
    expected[tokenizer.is_special] = 0
    assert np.abs(expected).max() > 1e-3
    assert one.strategy.scores == pytest.approx(expected, abs=1e-7)


def test_a_skipped_update_leaves_no_trace_in_typhoon(task, tokenizer):
    scores = []
    for spoiled in (True, False):
        one, model = task(masking="typhoon"), random_model(tokenizer)
        steps, update = train_step(model, one), one.next_batch(8, 0, math.inf)
        if spoiled:
            with model.encoder.register_forward_hook(lambda *given: given[-1] * math.nan):
                assert math.isnan(take_step(steps, update, 0).norm)
        take_step(steps, update, 0)
        scores.append((one.strategy.scores, model.words))
    torch.testing.assert_close(*scores, atol=0, rtol=0)


def test_typhoons_realised_rate_stays_on_budget_as_it_learns(task, tokenizer):
    one = task(masking="typhoon")
    steps, targets, eligible = train_step(random_model(tokenizer), one), 0, 0
    for step in range(40):
        update = one.next_batch(32, 0, math.inf)
        take_step(steps, update, step)
        targets += update.counts["mlm"]
        eligible += sum(example.input.consumed for example in update.examples)
    rates = one.strategy.rates(0.3)[one.strategy.seen]
    assert targets / eligible == pytest.approx(0.3, abs=0.01)
    assert rates.max() / rates.min() == pytest.approx(1 / 0.6)


def test_held_out_loss_equals_transformers_at_any_batch_size(prepared, tokenizer, tmp_path):
    ours, passages = random_model(tokenizer), list(PreparedCorpus(prepared))[:40]
    ModelArtifact(ours, tokenizer, 48).save(tmp_path)
    inputs = reference_inputs(
        list(fixed_masks(in_order(passages, Frame.of(tokenizer, 48)), tokenizer))
    )
    expected = AutoModelForMaskedLM.from_pretrained(tmp_path)(**inputs)
    for tokens in (1, 500, 10_000):
        sums = masked_sums(ours, tokenizer, passages, 48, batch_tokens=tokens)
        assert sums.loss == pytest.approx(expected.loss.item(), abs=1e-5)
        assert sums.correct == (expected.logits.argmax(2) == inputs["labels"]).sum()
    assert sums.bytes == len("".join(prose()[:40]).encode())
    assert sums.loss_per_byte == pytest.approx(sums.loss * sums.tokens / sums.bytes)
