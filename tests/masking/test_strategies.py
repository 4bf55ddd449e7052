import math
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from support import prose

from maskwright.corpus.inputs import Frame
from maskwright.corpus.order import in_order
from maskwright.corpus.passages import tokenize
from maskwright.masking import STRATEGIES, mask_settings
from maskwright.masking.span import span_lengths
from maskwright.options.training import MaskOptions

SPAN_CHANCES = [0.2 * 0.8**step / (1 - 0.8**10) for step in range(10)]


@pytest.fixture(scope="module")
def inputs(tokenizer):
    return [one.ids for one in in_order(tokenize(prose(), tokenizer), Frame.of(tokenizer, 256))] * 2


def strategy(name, tokenizer, **settings):
    resolved = mask_settings(MaskOptions(**{"masking": name, **settings}), 0.15)
    return STRATEGIES[name](resolved, tokenizer, np.ones(tokenizer.size, np.int64))


def mask_all(strategy, inputs, rate):
    return [strategy.mask(ids, rate, np.random.default_rng(i)) for i, ids in enumerate(inputs)]


def fates(masked, tokenizer):
    """0 for the mask, 1 for a random token and 2 for the token itself."""
    shown, original = masked.input_ids[masked.positions], masked.original_ids[masked.positions]
    return np.where(shown == tokenizer.special.mask, 0, 1 + (shown == original))


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize("rate", [0.15, 0.4, 0.6])
def test_rates_and_shares(name, rate, tokenizer, inputs):
    masked = mask_all(strategy(name, tokenizer), inputs, rate)
    eligible = sum((~tokenizer.is_special[ids]).sum() for ids in inputs)
    all_fates = np.concatenate([fates(one, tokenizer) for one in masked])
    assert eligible > 100_000
    assert len(all_fates) / eligible == pytest.approx(rate, abs=0.005)
    shares = [1, 0, 0] if name == "typhoon" else [0.8, 0.1, 0.1]
    assert np.bincount(all_fates, minlength=3) / len(all_fates) == pytest.approx(shares, abs=0.015)


@pytest.mark.parametrize("name", STRATEGIES)
def test_special_tokens_are_neither_targets_nor_replacements(name, tokenizer):
    masker = strategy(name, tokenizer, mask_share=0.0, random_share=1.0)

    @given(st.lists(st.integers(0, 8) | st.integers(0, 699), max_size=40), st.floats(0.01, 1))
    def check(ids, rate):
        ids = np.array([0, *ids, 2])
        masked = masker.mask(ids.copy(), rate, np.random.default_rng(0))
        assert (masked.original_ids == ids).all()
        assert (np.diff(masked.positions) > 0).all()
        assert not tokenizer.is_special[ids[masked.positions]].any()
        assert not tokenizer.is_special[masked.input_ids[masked.positions]].any()
        assert set(np.flatnonzero(masked.input_ids != ids)) <= set(masked.positions)

    check()


def test_dynamic_counts_are_unbiased_and_positions_uniform(tokenizer):
    masked = mask_all(strategy("dynamic", tokenizer), [np.arange(100, 110)] * 4000, 0.15)
    counts = [len(one.positions) for one in masked]
    assert set(counts) == {1, 2} and np.mean(counts) == pytest.approx(1.5, abs=0.03)
    assert chisquare(np.bincount(np.concatenate([one.positions for one in masked]))).pvalue > 0.01


@pytest.mark.parametrize("which", ["tokenizer", "wordpiece"])
def test_no_word_is_partly_selected_or_replaced_in_two_ways(request, which):
    tokenizer = request.getfixturevalue(which)
    text = "the zebra quickly vaulted over seventeen buzzing hives of the queen"
    words = text.split()
    pieces = [tokenizer.encode(f" {word}") for word in words]
    owner = np.repeat(np.arange(len(words)), list(map(len, pieces)))
    assert len(owner) > 2 * len(words)
    ids = np.concatenate(pieces)
    for masked in mask_all(strategy("whole-word", tokenizer), [ids] * 1000, 0.3):
        chosen = set(owner[masked.positions])
        assert len(chosen) in (3, 4)
        assert masked.positions.tolist() == [i for i, word in enumerate(owner) if word in chosen]
        hidden = masked.input_ids == tokenizer.special.mask
        assert all(len(set(hidden[owner == word])) == 1 for word in chosen)


def test_span_lengths_are_renormalised_not_clamped():
    lengths = span_lengths(100_000, np.random.default_rng(0))
    assert lengths.mean() == pytest.approx(3.797, abs=0.03)
    assert chisquare(np.bincount(lengths)[1:], 100_000 * np.array(SPAN_CHANCES)).pvalue > 0.01


def test_spans_start_at_words_meet_the_budget_and_share_a_fate(tokenizer):
    word = tokenizer.encode(" zebra")
    ids, lengths = np.array(word * 20_000), []
    for masked in mask_all(strategy("span", tokenizer), [ids] * 30, 0.0101):
        assert len(masked.positions) == math.ceil(0.0101 * len(ids))
        spans = np.split(masked.positions, 1 + np.flatnonzero(np.diff(masked.positions) > 1))
        assert all(span[0] % len(word) == 0 for span in spans)
        assert sum(len(span) % len(word) > 0 for span in spans) <= 1
        assert all(
            len(set(masked.input_ids[span] == tokenizer.special.mask)) == 1 for span in spans
        )
        lengths += [len(span) // len(word) for span in spans]
    assert np.mean(lengths) == pytest.approx(3.797, abs=0.2)
    assert np.mean(np.array(lengths) == 1) == pytest.approx(SPAN_CHANCES[0], abs=0.03)


def test_the_mask_share_alone_can_be_raised_to_one():
    settings = mask_settings(MaskOptions(**{"mask_share": 1.0}), 0.15)
    assert (settings.mask_share, settings.random_share) == (1, 0)


@pytest.mark.parametrize("name", STRATEGIES)
@given(st.lists(st.lists(st.integers(0, 699), max_size=40), max_size=6), st.floats(0.01, 0.6))
def test_a_batch_is_masked_as_its_inputs_are_alone(tokenizer, name, inputs, rate):
    settings = mask_settings(MaskOptions(masking=name))
    strategy = STRATEGIES[name](settings, tokenizer, np.ones(tokenizer.size, np.int64))
    inputs = [np.array([tokenizer.special.cls, *ids], np.int32) for ids in inputs]
    together = strategy.mask_all(inputs, rate, map(np.random.default_rng, range(len(inputs))))
    for seed, (ids, masked) in enumerate(zip(inputs, together, strict=True)):
        alone = strategy.mask(ids, rate, np.random.default_rng(seed))
        np.testing.assert_equal(astuple(masked), astuple(alone))
