from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskwright.corpus import order
from maskwright.corpus.formats import FORMATS, InputSettings
from maskwright.corpus.inputs import Frame
from maskwright.corpus.order import Mixture, Stream, shuffled
from maskwright.corpus.shards import PreparedCorpus
from maskwright.corpus.split import TrainingText


@pytest.fixture
def stream(prepared, tokenizer, monkeypatch):
    monkeypatch.setattr(order, "BLOCK_TOKENS", 10_000)

    def make(name="full-sentences", source=0, seed=0, copies=None):
        text = TrainingText("prose", PreparedCorpus(prepared))
        return Stream(text, source, Frame.of(tokenizer, 64), InputSettings(64, name), seed, copies)

    return make


def epoch(stream):
    end, taken = stream.cursor.consumed + stream.tokens, []
    while stream.cursor.consumed < end:
        taken.append(stream.take())
    return taken


def ids_of(taken):
    return [tuple(placed.input.ids.tolist()) for placed in taken]


@given(st.integers(1, 3000), st.integers(0, 100))
def test_shuffled_is_a_permutation(size, seed):
    assert sorted(shuffled(np.arange(size), size, np.random.default_rng(seed))) == list(range(size))


def test_each_epoch_holds_every_token_once_in_a_new_order(stream, tokenizer):
    one = stream()
    assert one.blocks > 3
    expected = Counter(np.concatenate([p.tokens for p in one.text]).tolist())
    first, second = ids_of(epoch(one)), ids_of(epoch(one))
    for inputs in (first, second):
        assert Counter(t for ids in inputs for t in ids if not tokenizer.is_special[t]) == expected
    assert first != second
    assert first == ids_of(epoch(stream())) != ids_of(epoch(stream(seed=1)))


def test_with_copies_the_inputs_and_their_places_recur(stream):
    one = stream(copies=2)
    epochs = [epoch(one) for _ in range(3)]
    by_place = [dict(zip((p.place for p in e), ids_of(e), strict=True)) for e in epochs]
    assert by_place[0] == by_place[2]
    assert not by_place[0].keys() & by_place[1].keys()
    assert ids_of(epochs[0]) != ids_of(epochs[2])


@pytest.mark.parametrize("name", FORMATS)
def test_a_cursor_jumps_to_the_same_inputs_by_packing_one_block(stream, name, monkeypatch):
    walked, jumped = Mixture([stream(name)]), Mixture([stream(name)])
    while walked.epochs < 2.45:
        walked.take()
    jumped.restore(walked.state())
    expected = walked.take()
    blocks, pack = [], Stream._block
    monkeypatch.setattr(Stream, "_block", lambda *where: blocks.append(where) or pack(*where))
    assert ids_of([jumped.take()]) == ids_of([expected])
    assert len(blocks) == 1


def test_weights_set_each_corpuss_share_of_the_tokens(stream):
    mixture = Mixture([stream(source=0), stream(source=1)], [3, 1])
    tokens = Counter()
    for _ in range(500):
        placed = mixture.take()
        tokens[placed.place[0]] += placed.input.consumed
    assert tokens[0] / tokens.total() == pytest.approx(0.75, abs=0.005)
