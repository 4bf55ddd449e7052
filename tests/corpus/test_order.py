from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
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


def read(taken):
    return list(zip(*taken.read(), strict=True))


def epoch(stream):
    mixture = Mixture([stream])
    return read(mixture.take(10**6, round(mixture.epochs) + 1))


def ids_of(taken):
    return [tuple(one.ids.tolist()) for one, _ in taken]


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
    by_place = [dict(zip((place for _, place in e), ids_of(e), strict=True)) for e in epochs]
    assert by_place[0] == by_place[2]
    assert not by_place[0].keys() & by_place[1].keys()
    assert ids_of(epochs[0]) != ids_of(epochs[2])


@pytest.mark.parametrize("name", FORMATS)
def test_a_cursor_jumps_to_the_same_inputs_by_packing_one_block(stream, name, monkeypatch):
    walked, jumped = Mixture([stream(name)]), Mixture([stream(name)])
    walked.take(10**6, 2.45)
    jumped.restore(walked.state())
    expected = read(walked.take(1))
    blocks, pack = [], Stream._block
    monkeypatch.setattr(Stream, "_block", lambda *where: blocks.append(where) or pack(*where))
    assert ids_of(read(jumped.take(1))) == ids_of(expected)
    assert len(blocks) == 1


def test_weights_set_each_corpuss_share_of_the_tokens(stream):
    mixture = Mixture([stream(source=0), stream(source=1)], [3, 1])
    tokens = Counter()
    for one, place in read(mixture.take(500)):
        tokens[place[0]] += one.consumed
    assert tokens[0] / tokens.total() == pytest.approx(0.75, abs=0.005)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 5), st.integers(1, 5), st.integers(1, 600), st.booleans())
def test_a_mixture_takes_from_the_stream_that_is_furthest_behind(stream, a, b, count, short):
    name = "doc-sentences" if short else "full-sentences"
    alone = [read(Mixture([stream(name)]).take(count))]
    second = stream(name, source=1)
    alone.append(read(Mixture([second]).take(count)))
    expected, consumed, shares = [], [0, 0], [a / (a + b), b / (a + b)]
    while len(expected) < count:
        source = min((0, 1), key=lambda source: consumed[source] / shares[source])
        expected.append(alone[source].pop(0))
        consumed[source] += expected[-1][0].consumed
    mixture = Mixture([stream(name), stream(name, source=1)], [a, b])
    assert ids_of(read(mixture.take(count))) == ids_of(expected)
    assert [cursor["consumed"] for cursor in mixture.state()] == consumed


def test_a_process_reads_only_the_tokens_of_its_own_inputs(stream, monkeypatch):
    taken, sizes, real = Mixture([stream()]).take(400), [], PreparedCorpus.read
    whole = read(taken)
    monkeypatch.setattr(PreparedCorpus, "read", lambda *a: sizes.append(len(r := real(*a))) or r)
    inputs, places = taken.read(slice(3, None, 32))
    assert ids_of(zip(inputs, places, strict=True)) == ids_of(whole[3::32])
    assert places == [place for _, place in whole[3::32]]
    assert sum(sizes) == sum(one.consumed for one in inputs)


@pytest.mark.parametrize("name", FORMATS)
def test_blocks_whose_text_is_all_held_out_are_passed_over(stream, name):
    one = stream(name)
    text, kept = one.text, sorted(range(9), key=lambda row: -len(one.text[row].sentences))[:2]
    text.shortened = {row: text[row].part(0, 0) for row in range(len(text)) if row not in kept}
    one.tokens = text.tokens
    assert sum(each.consumed for each, _ in epoch(one)) == text.tokens
