from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from support import numbered_passages

from maskwright.corpus.formats import FORMATS
from maskwright.corpus.inputs import Frame, Packing

START, END = 0, 2
documents = st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=6), min_size=2, max_size=6)
lengths = st.integers(8, 48)


def packed(name, passages, length, separators=2, short_share=0.0):
    frame = Frame(length, START, END, separators)
    packing = Packing(frame, np.random.default_rng(0), passages, short_share)
    return list(FORMATS[name].pack(passages, packing))


def owners(passages):
    return {token: p.document for p in passages for token in p.tokens.tolist()}


def segments(one, separators):
    return one.ids[1 : one.second_start - 1], one.ids[one.second_start - 1 + separators : -1]


@pytest.mark.parametrize("name", ["full-sentences", "doc-sentences"])
@given(documents, lengths)
def test_packing_loses_and_repeats_no_token(name, shapes, length):
    passages = numbered_passages(shapes)
    inputs, owner = packed(name, passages, length), owners(passages)
    assert [t for one in inputs for t in one.ids.tolist() if t > END] == list(owner)
    assert sum(one.consumed for one in inputs) == len(owner)
    for one in inputs:
        ids = one.ids.tolist()
        assert len(ids) <= length and (ids[0], ids[-1]) == (START, END) and ids[-2] != END
        crossed = len({owner[t] for t in ids if t > END}) - 1
        assert ids.count(END) - 1 == crossed and (name == "full-sentences" or not crossed)
        assert all(owner[a] == owner[b] for a, b in pairwise(ids) if min(a, b) > END)


@given(documents, lengths)
def test_an_input_ends_only_where_the_next_sentence_does_not_fit(shapes, length):
    shapes = [[min(size, length - 2) for size in shape] for shape in shapes]
    passages = numbered_passages(shapes)
    owner = owners(passages)
    sizes = [size for shape in shapes for size in shape]
    size_from = dict(zip((10 + np.cumsum([0, *sizes])).tolist(), sizes, strict=False))
    for one, following in pairwise(packed("full-sentences", passages, length)):
        first = following.ids[1]
        assert len(one) + size_from[first] + (owner[first] != owner[one.ids[-2]]) > length


@pytest.mark.parametrize("name", ["segment-pair", "sentence-pair"])
@given(documents, lengths, st.sampled_from([1, 2]))
def test_pairs_are_framed_and_labelled_truly(name, shapes, length, separators):
    passages = numbered_passages(shapes)
    inputs, owner = packed(name, passages, length, separators), owners(passages)
    assert sum(one.consumed for one in inputs) == len(owner)
    for one in inputs:
        front, back = segments(one, separators)
        assert one.ids.tolist() == [START, *front, *[END] * separators, *back, END]
        assert len(one) <= length and len(front) and len(back)
        assert (np.diff(front) == 1).all() and (np.diff(back) == 1).all()
        assert one.is_random == (owner[front[0]] != owner[back[0]])
        assert one.is_random or back[0] > front[-1]


@pytest.mark.parametrize("name", ["segment-pair", "sentence-pair"])
def test_half_of_the_pairs_are_random(name):
    passages = numbered_passages(np.random.default_rng(1).integers(3, 9, (20, 3000)).tolist())
    labels = [one.is_random for one in packed(name, passages, 64)]
    assert len(labels) > 5000
    assert binomtest(sum(labels), len(labels)).pvalue > 0.01


def test_sentence_pairs_are_single_sentences_that_cover_the_text():
    passages = numbered_passages([[4] * 7] * 30)
    seen = set()
    for one in packed("sentence-pair", passages, 64):
        front, back = segments(one, 2)
        assert len(front) == len(back) == 4
        assert one.is_random or back[0] == front[-1] + 1
        seen |= {*front, *([] if one.is_random else back)}
    assert seen == set(owners(passages))


def test_short_share_shortens_that_share_of_segment_pairs():
    passages = numbered_passages([[1] * 40_000] * 4)
    full, mixed = (packed("segment-pair", passages, 104, short_share=s) for s in (0.0, 0.1))
    assert np.mean([len(one) < 104 for one in full]) < 0.01
    assert np.mean([len(one) < 104 for one in mixed]) == pytest.approx(0.1, abs=0.02)
