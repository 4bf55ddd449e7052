import bz2
import csv
import gzip
import io
import json
import lzma

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CORPORA, needs_data

from maskwright import InputError
from maskwright.corpus.documents import RawCorpus, ReadSettings

pytestmark = pytest.mark.usefixtures("flags_in_messages")

TEXTS = [
    "The café opened at nine, and “everyone” came.",
    'She said "no"; he left, slowly, at the end of the day.',
    "A third document is here, with words of its own.",
]


def read(path, **settings):
    return list(RawCorpus([path], ReadSettings(**settings)))


def saved(tmp_path, name, content):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


ROWS = [["id", "note"], *enumerate(TEXTS)]
FORMS = {
    "a.txt": "\n\n".join(TEXTS),
    "wiki_00": "".join(f'<doc id="1" title="t">\n{text}\n</doc>\n' for text in TEXTS),
    "a.jsonl": "".join(json.dumps({"id": 1, "body": t}, ensure_ascii=False) + "\n" for t in TEXTS),
    "a.json": json.dumps([{"url": "http://a/" + "b" * 90, "words": text} for text in TEXTS]),
    "a.csv": table(ROWS),
    "semicolons.csv": table(ROWS, delimiter=";"),
    "headless.csv": table(ROWS[1:]),
    "titled.csv": table([["Notes of May"], [], *ROWS]),
    "a.tsv": "".join(f"{number}\t{text}\n" for number, text in ROWS),
}
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_every_form_gives_the_same_documents(tmp_path, name, encoding, line_end):
    content = FORMS[name].replace("\r\n", "\n").replace("\n", line_end).encode(encoding)
    assert read(saved(tmp_path, name, content)) == TEXTS


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "wiki_00"])
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files(tmp_path, name, suffix):
    content = COMPRESSORS[suffix](FORMS[name].encode())
    assert read(saved(tmp_path, f"{name}.{suffix}", content)) == TEXTS
    with pytest.raises(InputError, match="cannot be read"):
        read(saved(tmp_path, f"cut-{name}.{suffix}", content[:-12]))


def test_parquet(tmp_path):
    path = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"n": [1, 2, 3, 4], "note": [*TEXTS, None]}), path)
    corpus = RawCorpus([path])
    assert list(corpus) == TEXTS
    assert corpus.stats.summary() == "read 4 documents: kept 3, skipped 1 (1 empty)"


def test_a_guessed_encoding_is_announced(tmp_path):
    corpus = RawCorpus([saved(tmp_path, "a.txt", TEXTS[0].encode("cp1252"))])
    assert list(corpus) == TEXTS[:1]
    assert any("windows-1252 (a guess" in line for line in corpus.stats.note_lines())


def test_a_bad_byte_among_utf8_names_its_line_or_is_skipped(tmp_path):
    path = saved(tmp_path, "a.txt", "café “a”\n\nnaïve\n\nbad ".encode() + b"\xff\n\nlast")
    with pytest.raises(InputError, match=r"a\.txt, line 5: .*--skip-bad"):
        read(path)
    corpus = RawCorpus([path], ReadSettings(skip_bad=True))
    assert list(corpus) == ["café “a”", "naïve", "last"]
    assert (corpus.stats.read, corpus.stats.kept, corpus.stats.skipped) == (4, 3, {"malformed": 1})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"text": "one two"}\n{"text": \n', "line 2: not valid JSON"),
        ("a.jsonl", '{"text": "one two"}\n{"other": "x"}\n', "line 2: has no 'text'"),
        ("a.jsonl", '{"text": "one two"}\n{"text": "\\ud800"}\n', "line 2: holds a byte"),
        ("a.csv", "id,text\n1,one two\n2,three,four\n", "line 3: has 3 fields"),
        ("a.csv", 'id,text\n1,one two\n2,"open\n3,more\n', "line 3: a quotation mark"),
        ("a.csv", table([["q", "a"], TEXTS[:2], TEXTS[1:]]), "both .* --text"),
        ("wiki", "<doc id='1'>\none\n</doc>\n<doc id='2'>\ntwo\n", "line 4: this <doc> is never"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "binary"),
        ("a.txt", b"%PDF-1.7 and so on", "a PDF"),
        ("a.csv", "id\n1\n2\n", "no column holds prose"),
        ("a.txt", " \n\n", "holds no text"),
        ("a.txt", "это не латиница, а совсем другая кодировка".encode("koi8-r"), "--encoding"),
    ],
)
def test_faults_name_the_file_and_the_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(saved(tmp_path, name, content))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.txt"])
def test_unicode_separators_and_null_stay_text(tmp_path, name):
    texts = ["one\u2028two\u2029three\x85four", "null", "NA"]
    content = {
        "a.csv": table([["text"], *[[text] for text in texts]]),
        "a.jsonl": "\n".join(json.dumps({"text": text}, ensure_ascii=False) for text in texts),
        "a.txt": "\n".join(texts),
    }
    assert read(saved(tmp_path, name, content[name]), documents="line") == texts


def test_text_names_or_joins_columns(tmp_path):
    path = saved(tmp_path, "a.csv", table([["Title", "Body"], ["Ice", TEXTS[0]]]))
    assert read(path, text=["title", "2"]) == [f"Ice\n{TEXTS[0]}"]
    with pytest.raises(InputError, match=r"no column 'Bdy'.*did you mean 'Body'"):
        read(path, text=["Bdy"])


def test_text_makes_a_table_only_of_a_file_that_has_the_column(tmp_path):
    assert read(saved(tmp_path, "table.txt", FORMS["a.csv"]), text=["note"]) == TEXTS
    for column in ("note", "1"):
        assert read(saved(tmp_path, "prose.txt", FORMS["a.txt"]), text=[column]) == TEXTS


def test_a_stray_zero_byte_does_not_make_a_file_binary(tmp_path):
    assert read(saved(tmp_path, "a.txt", FORMS["a.txt"] + "\0")) == [*TEXTS[:2], TEXTS[2] + "\0"]


def test_hard_wrapped_lines_are_joined(tmp_path):
    lines = ["these words run on to the margin of the page and then"] * 5
    content = "\n".join(lines) + "\nend.\n\nNew paragraph."
    assert read(saved(tmp_path, "a.txt", content)) == [" ".join(lines) + " end.\nNew paragraph."]


def test_a_folder_is_walked_and_what_is_passed_over_is_said(tmp_path):
    saved(tmp_path, "b/one.txt", "Title\n\nBody.")
    saved(tmp_path, "a.txt", "First.")
    saved(tmp_path, "README.md", "About the data.")
    saved(tmp_path, "logo.png", b"\0\1\2\3" * 50)
    saved(tmp_path, ".git/HEAD", "hidden")
    saved(tmp_path, "run/settings.json", "{}")
    saved(tmp_path, "run/metrics.jsonl", "{}")
    corpus = RawCorpus([tmp_path])
    assert list(corpus) == ["First.", "Title\nBody."]
    assert sum("passed over" in line for line in corpus.stats.note_lines()) == 2


cells = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cf"]) | st.sampled_from('\n",;'))


@given(st.lists(cells.map(str.strip).filter(bool), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_cell_survives_a_table(tmp_path_factory, texts, separator):
    content = table([["id", "text"], *enumerate(texts)], delimiter=separator)
    assert read(saved(tmp_path_factory.getbasetemp(), "any.csv", content)) == texts


@needs_data
@pytest.mark.parametrize(
    ("name", "documents"),
    [
        ("ag_news", 7600),
        ("bbc", 2225),
        ("biomed/chemprot", 10_065),
        ("biomed/medical_abstracts/medical_tc_test.csv", 2888),
        ("biomed/pubmedqa", 1000),
        ("gutenberg", 6),
        ("udhr", 16),
        ("wikipedia", 1445),
        ("wikitext-2-raw", 120),
    ],
)
def test_real_corpora_load_as_they_are(name, documents):
    texts = read(CORPORA / name)
    assert len(texts) == documents
    assert not any("\r" in text or "</doc>" in text or "*** START" in text for text in texts)
