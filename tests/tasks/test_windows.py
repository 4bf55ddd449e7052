"""Long and awkward texts, in every task."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import of_tokens, prose
from toys import save_random, write_rows

import maskwright
from maskwright.data.examples import Choice, Question, Span, TaggedText, TextExample
from maskwright.data.schemas.words import joined, words_of
from maskwright.tasks import TASKS
from maskwright.tasks.base import TaskSpec
from maskwright.tasks.windows import InputEncoder

pytestmark = pytest.mark.usefixtures("flags_in_messages")

ROW = {"place": "row 1", "cells": {}}
TAGS = ("O", "B-X", "I-X")


def task_of(name, tokenizer, length=32, labels=(), **input_encoder):
    return TASKS[name](
        TaskSpec(TASKS[name], labels), InputEncoder(tokenizer, length, **input_encoder)
    )


@given(st.integers(0, 90), st.integers(0, 90))
def test_windows_of_a_pair_fit_and_lose_no_token(tokenizer, first, second):
    example = TextExample(**ROW, text=of_tokens(first), pair=" ".join(["the"] * second))
    (found,) = InputEncoder(tokenizer, 24).texts([example])
    assert max(map(len, found.windows)) <= 24 and found.weights.sum() == pytest.approx(1)
    seen = np.concatenate([window.input.ids for window in found.windows])
    for text in (example.text, example.pair):
        own = tokenizer.encode(text)
        assert np.isin(seen, own).sum() >= len(own)


@given(st.integers(1, 40), st.integers(1, 40))
def test_truncation_shortens_the_longer_text_as_tokenizers_does(wordpiece, first, second):
    example = TextExample(**ROW, text=of_tokens(first), pair=" ".join(["the"] * second))
    (found,) = InputEncoder(wordpiece, 24, "truncate").texts([example])
    theirs = type(wordpiece.backend).from_str(wordpiece.backend.to_str())
    theirs.enable_truncation(24)
    assert found.windows[0].input.ids.tolist() == theirs.encode(example.text, example.pair).ids


def row_of(task, text):
    return {
        "question-answering": {"question": "a", "context": text},
        "multiple-choice": {"question": "", "article": text, "options": ["a", "a"]},
        "ranking": {"question": "a", "sentence": text},
        "similarity": {"text": "a", "text_pair": text},
    }.get(task, {"text": text})


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("task", sorted(set(TASKS) - {"pronouns"}))
def test_inputs_at_and_past_the_limit(task, exported, tokenizer, tmp_path):
    model = save_random(tmp_path / "model", tokenizer, task, TAGS[:2], positive="B-X")
    model = maskwright.export(model, tmp_path / "onnx").model if exported else model
    fits = 64 - (5 if len(row_of(task, "")) > 1 and task != "similarity" else 2)
    rows = [row_of(task, of_tokens(fits + extra)) for extra in (-1, 0, 1, 2)]
    for long in ("window", "truncate"):
        said = maskwright.predict(model, rows, long=long)
        assert [one.long for one in said] == [None, None, long, long]
    with pytest.raises(
        maskwright.InputError, match="record 3: takes 65 tokens, and the limit is 64"
    ):
        maskwright.predict(model, rows, long="error")
    with pytest.raises(maskwright.InputError, match="--max-length 65 is past the limit"):
        maskwright.predict(model, rows, max_length=65)


def test_a_change_at_token_3000_changes_the_result_unless_the_text_is_cut(tokenizer, tmp_path):
    model = save_random(tmp_path, tokenizer, "classification", "ab")
    texts = [of_tokens(3000) + " class", of_tokens(3000) + " object"]
    windowed, cut = (maskwright.predict(model, texts, long=long) for long in ("window", "truncate"))
    assert abs(windowed[0].score - windowed[1].score) > 1e-6
    assert cut[0].score == pytest.approx(cut[1].score, abs=1e-7)


def test_windows_are_averaged_by_their_tokens(wordpiece, tmp_path):
    model = save_random(tmp_path, wordpiece, "regression", family="bert")
    parts = [of_tokens(5), "the the the the"]
    whole, first, second = maskwright.predict(model, [" ".join(parts), *parts], max_length=8)
    assert whole.label == pytest.approx((5 * first.label + 4 * second.label) / 9, abs=1e-5)


def test_a_long_text_trains_with_the_weight_of_one(tokenizer):
    task = task_of("classification", tokenizer, labels=("x", "y"))
    examples = [TextExample(**ROW, text=of_tokens(n), label="x") for n in (3, 100)]
    instances = task.instances(examples, task.encode(examples))
    assert [len(parts) for parts in instances] == [1, 4]
    assert [sum(part.weight for part in parts) for parts in instances] == pytest.approx([1, 1])


def test_special_tokens_in_data_stay_text(tokenizer):
    example = TextExample(**ROW, text="<s> a </s> <mask>", pair="<pad>")
    (found,) = InputEncoder(tokenizer, 64).texts([example])
    assert tokenizer.is_special[found.windows[0].input.ids].sum() == 4


@pytest.mark.parametrize("kind", ["tokenizer", "wordpiece"])
def test_every_word_gets_one_tag(kind, request, tmp_path):
    tokenizer = request.getfixturevalue(kind)
    model = save_random(tmp_path, tokenizer, "tagging", TAGS)
    words = [*" ".join(prose()).split()[:1994], "🙂", "\u200b", "", "\ufeff", "<s>", "\u200b"]
    lists = [words, ["\u200b"], []]
    said = maskwright.predict(model, [{"tokens": one} for one in lists[:2]])
    assert [len(one.tags) for one in said] == [2000, 1]
    assert maskwright.predict(model, [""])[0].entities == []


@pytest.mark.parametrize("kind", ["tokenizer", "wordpiece"])
@given(
    st.lists(
        st.sampled_from(["It", "isn't", "🙂", "\u200b", "U.S.", "naïve"]), min_size=1, max_size=5
    )
)
def test_a_word_list_and_its_text_get_the_same_ids(kind, request, words):
    task = task_of("tagging", request.getfixturevalue(kind), 64, TAGS)
    text, spans = joined(words)
    split, raw = task.encode(
        [TaggedText(**ROW, text=text, words=w) for w in (spans, words_of(text))]
    )
    assert split.windows[0].input.ids.tolist() == raw.windows[0].input.ids.tolist()
    assert len(set(split.windows[0].output_positions)) == len(words)
    assert set(split.windows[0].output_positions) <= set(raw.windows[0].output_positions)


def test_an_entity_across_a_windows_edge_is_returned_once(tokenizer):
    task = task_of("tagging", tokenizer, 12, TAGS)
    text, spans = joined(["a"] * 30)
    tags = ("O",) * 3 + ("B-X",) + ("I-X",) * 20 + ("O",) * 6
    examples = [TaggedText(**ROW, text=text, words=spans, label=tags)]
    (encoded,) = task.encode(examples)
    (instances,) = task.instances(examples, [encoded])
    output = task.aggregate(encoded, [9 * np.eye(3)[instance.target[0]] for instance in instances])
    assert len(instances) > 3 and all(
        window.output_positions.min() > 2 for window in encoded.windows[1:]
    )
    assert [(e.start, e.end) for e in task.predictions(examples, [output])[0].entities] == [(6, 47)]


def test_entities_that_were_cut_off_count_as_missed(tokenizer, tmp_path):
    model = save_random(tmp_path / "model", tokenizer, "tagging", TAGS)
    data = write_rows(tmp_path / "a.jsonl", [{"tokens": ["a"] * 200, "tags": ["B-X"] * 200}])
    scores = maskwright.evaluate(model, data, long="truncate")
    assert (scores.per_class["X"]["examples"], scores.long_examples) == (200, 1)


def question(text, answer):
    start = text.index(answer)
    return Question(**ROW, text=text, question="a", id="", label=[Span(start, start + len(answer))])


@pytest.mark.parametrize("kind", ["tokenizer", "wordpiece"])
@pytest.mark.parametrize("before", range(0, 40, 3))
def test_an_answer_comes_back_from_its_targets_wherever_it_lies(kind, before, request):
    task = task_of("question-answering", request.getfixturevalue(kind), stride=5)
    example = question(f"  🙂 e\u0301 東 {of_tokens(before)}  né 🙂 京 {of_tokens(20)}", "né 🙂 京")
    (encoded,) = task.encode([example])
    outputs = []
    for instance in task.instances([example], [encoded])[0]:
        (start, end), rows = instance.target, np.zeros((len(instance.windows[0]), 2))
        rows[start, 0] = rows[end, 1] = 5
        rows[1] = 50  # the question, which may never be the answer
        outputs.append(rows)
    (said,) = task.predictions([example], [task.aggregate(encoded, outputs)])
    assert (said.answer, said.start, said.end) == ("né 🙂 京", *example.label[0][:2])


def test_an_answer_that_no_window_holds_is_counted_aloud(tokenizer, capsys):
    task, examples = (
        task_of("question-answering", tokenizer),
        [question(of_tokens(80), of_tokens(40))],
    )
    assert {one.target for one in task.instances(examples, task.encode(examples))[0]} == {(0, 0)}
    assert (
        "no window holds the whole answer of 1 question, such as row 1" in capsys.readouterr().err
    )


@pytest.mark.parametrize("long", ["window", "truncate"])
def test_every_option_sees_the_same_passage(long, tokenizer):
    options = ["a", "the class of it"]
    example = Choice(**ROW, text=prose()[0], question="is _ so", options=options)
    (found,) = task_of("multiple-choice", tokenizer, long=long).encode([example])
    parts = [tokenizer.decode(window.input.ids).split("</s></s>") for window in found.windows]
    assert [part[0] for part in parts[:2]] == ["<s>is a so", "<s>is the class of it so"]
    assert [part[1] for part in parts[::2]] == [part[1] for part in parts[1::2]]


def test_permuting_options_permutes_their_scores(tokenizer, tmp_path):
    model = save_random(tmp_path, tokenizer, "multiple-choice")
    options = ["a", "the class", "an object of it", "no", "yes"]
    rows = [
        {"article": prose()[0], "question": "it is", "options": one}
        for one in (options, options[::-1], options[:2])
    ]
    forward, backward, two = (list(one.scores.values()) for one in maskwright.predict(model, rows))
    assert forward == pytest.approx(backward[::-1], abs=1e-6) and np.ptp(forward) > 1e-3
    assert (len(two), sum(two)) == (2, pytest.approx(1))
