import numpy as np
import pytest

from maskwright import InputError
from maskwright.locations import locate
from maskwright.tokenizer.core import Tokenizer
from maskwright.tokenizer.load import load_tokenizer
from maskwright.tokenizer.words import WordStarts

PUBLIC = [
    pytest.param(name, marks=pytest.mark.hub)
    for name in (
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "google-bert/bert-base-uncased",
    )
]


def words_of(tokenizer, text):
    ids = np.array(tokenizer.encode(text))
    parts = np.split(ids, np.flatnonzero(WordStarts(tokenizer)(ids))[1:])
    return [tokenizer.decode(part.tolist()).strip() for part in parts]


@pytest.mark.parametrize("name", PUBLIC)
def test_words_are_the_same_under_every_kind_of_tokenizer(name):
    text = "hexokinase phosphorylates glucose in hepatocytes"
    tokenizer = load_tokenizer(locate(name))
    assert len(tokenizer.encode(text)) > 8
    assert words_of(tokenizer, text) == text.split()


@pytest.mark.parametrize("name", PUBLIC[:2])
@pytest.mark.parametrize(
    "text", ["人人生而自由在尊严和权利上一律平等", "มนุษย์ทั้งหลายเกิดมามีอิสระและเสมอภาคกัน"]
)
def test_text_without_spaces_is_many_words_of_whole_characters(name, text):
    words = words_of(load_tokenizer(locate(name)), text)
    assert "".join(words) == text
    assert len(words) >= 6


def test_a_line_end_and_a_special_token_end_a_word(tokenizer):
    assert words_of(tokenizer, "zebra\nquagga") == ["zebra", "", "quagga"]
    zebra = tokenizer.encode("zebra")
    starts = WordStarts(tokenizer)(np.array([*zebra, tokenizer.special.sep, *zebra]))
    assert starts[len(zebra) + 1] and not starts[len(zebra) + 2 :].any()


def test_a_tokenizer_with_unknown_word_marks_is_refused(tokenizer):
    backend = type(tokenizer.backend).from_str(tokenizer.backend.to_str())
    backend.decoder = None
    with pytest.raises(InputError, match=r"odd: .*word boundaries are unknown"):
        WordStarts(Tokenizer(backend, "odd"))
