import json
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import contents, prose, write_jsonl

import maskwright
from maskwright import InputError
from maskwright.corpus import passages, preparing
from maskwright.corpus.documents import RawCorpus
from maskwright.corpus.preparing import prepared_once
from maskwright.corpus.sentences import split_sentences
from maskwright.corpus.shards import PreparedCorpus
from maskwright.corpus.split import TrainingText, hold_out
from maskwright.tokenizer.train import TokenizerSettings, learn_tokenizer


@given(st.text(st.sampled_from('ab Z.!?\n\t"。ก।')) | st.just("x" * 5000))
def test_sentences_join_back_into_the_text(text):
    sentences = split_sentences(text)
    assert "".join(sentences) == text
    assert all(0 < len(sentence) <= 2000 for sentence in sentences)


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Smith paid 3.50 dollars, e.g. for tea.", ' "Why?" he asked.', " J. Doe left!"],
        ["人人生而自由。", "他们赋有理性！", "是吗？"],
        ["सभी मनुष्य स्वतन्त्र हैं ।", " उन्हें बुद्धि प्राप्त है ।"],
        ["เราทุกคนเกิดมาอย่างอิสระ เราทุกคนมีความคิดและความเข้าใจเป็นของเราเอง", " เราทุกคนควรได้รับ"],
        ["A title\n", "The body."],
    ],
)
def test_sentence_boundaries(sentences):
    assert split_sentences("".join(sentences)) == sentences


def test_a_prepared_corpus_holds_each_documents_own_ids(prepared, tokenizer):
    corpus = PreparedCorpus(prepared)
    assert [p.tokens.tolist() for p in corpus] == tokenizer.encode_all(prose())
    assert all(p.sentences.sum() == len(p.tokens) for p in corpus)
    assert (prepared / "00000.tokens").stat().st_size == 2 * corpus.tokens
    assert sum(map(len, contents(prepared).values())) < sum(map(len, prose()))


def test_shards_and_long_documents_read_back_whole(tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(preparing, "SHARD_TOKENS", 10_000)
    monkeypatch.setattr(passages, "GROUP_CHARACTERS", 10_000)
    book = " ".join(prose())
    raw = RawCorpus([write_jsonl(tmp_path / "a.jsonl", [book, *prose()])])
    corpus = prepared_once(raw, tokenizer, tmp_path / "out")
    assert (tmp_path / "out" / "00002.tokens").exists()
    assert tokenizer.decode(np.concatenate([p.tokens for p in corpus]).tolist()) == book + "".join(
        prose()
    )
    assert corpus.documents == len({p.document for p in corpus}) == 1 + len(prose())


def test_duplicates_are_removed_and_counted(cli, tokenizer_folder, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["one two", "three", "one two", ""])
    done = cli("prepare", path, "--tokenizer", tokenizer_folder, "--out", tmp_path / "a", "--json")
    assert done.json["documents"] == 2
    assert "read 4 documents: kept 2, skipped 2 (1 duplicate, 1 empty)" in done.err
    kept = maskwright.prepare(path, tokenizer_folder, tmp_path / "b", keep_duplicates=True)
    assert kept.documents == 3


def test_an_edit_that_keeps_name_size_and_time_is_noticed(tokenizer_folder, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["one two"])
    first, stat = maskwright.prepare(path, tokenizer_folder, tmp_path / "out"), path.stat()
    assert maskwright.prepare(path, tokenizer_folder, tmp_path / "out") == first
    os.utime(write_jsonl(path, ["one ten"]), ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(InputError, match="prepared from other text"):
        maskwright.prepare(path, tokenizer_folder, tmp_path / "out")


def test_a_failed_prepare_leaves_nothing(tokenizer_folder, tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"text": "one two"}\n{broken\n')
    with pytest.raises(InputError, match="line 2"):
        maskwright.prepare(path, tokenizer_folder, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]


def test_a_cut_shard_and_a_newer_format_are_refused(prepared, tmp_path):
    copy = shutil.copytree(prepared, tmp_path / "copy")
    os.truncate(copy / "00000.tokens", 10)
    with pytest.raises(InputError, match="cut short"):
        PreparedCorpus(copy)
    (copy / "corpus.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="version 99 is newer"):
        PreparedCorpus(copy)


def split(documents, tokenizer, folder):
    raw = RawCorpus([write_jsonl(folder / "a.jsonl", documents)])
    text = TrainingText("a", prepared_once(raw, tokenizer, folder / "out", keep_duplicates=True))
    held = hold_out(text)
    return [
        [tokenizer.decode(p.tokens.tolist()) for p in side if len(p.tokens)]
        for side in (text, held)
    ]


def test_documents_in_scripts_of_their_own_each_give_their_end(tmp_path):
    rng = np.random.default_rng(0)

    def document(first):
        words = ["".join(map(chr, first + rng.integers(16, size=4))) for _ in range(30)]
        return " ".join(" ".join(rng.choice(words, 8)) + ".\n" for _ in range(60)).strip()

    documents = [document(0x1200 + 16 * number) for number in range(4)]
    documents += [document(0xAC00 + 64 * number) for number in range(12)]
    training, held = split(documents, learn_tokenizer(documents, TokenizerSettings(1500)), tmp_path)
    assert [front + end for front, end in zip(training, held, strict=True)] == documents


def test_whole_documents_are_held_out_and_no_copy_stays(tokenizer, tmp_path):
    training, held = split(prose() + prose()[:400], tokenizer, tmp_path)
    assert set(training) | set(held) == set(prose())
    assert not set(training) & set(held)
    assert 0.03 < len(held) / len(prose()) < 0.08


def test_the_split_is_the_same_under_any_tokenizer_and_order(tokenizer, tmp_path_factory):
    one = split(prose(), tokenizer, tmp_path_factory.mktemp("one"))[1]
    other = split(prose()[::-1], tokenizer, tmp_path_factory.mktemp("other"))[1]
    assert set(one) == set(other)


def test_one_document_holds_out_its_end(tokenizer, tmp_path):
    book = " ".join(prose()[:100])
    training, held = split([book], tokenizer, tmp_path)
    assert "".join(training + held) == book
    assert 0.02 < len("".join(held)) / len(book) < 0.1


@given(st.data())
def test_ranges_that_share_a_read_are_those_read_alone(prepared, data):
    corpus = PreparedCorpus(prepared)
    rows = data.draw(st.lists(st.integers(0, len(corpus) - 1), max_size=30, unique=True))
    extents = corpus.extents(np.array(rows, np.int64))
    starts = extents.sentence_starts
    sentences = corpus.read_dense("sentences", extents.shards, starts, starts + extents.sentences)
    assert sentences.tolist() == [n for row in rows for n in corpus[row].sentences.tolist()]
    firsts = corpus.read("tokens", extents.shards, extents.token_starts, extents.token_starts + 1)
    assert firsts.tolist() == [corpus[row].tokens[0] for row in rows]
