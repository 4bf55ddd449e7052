import pytest
from support import random_model
from transformers import pipeline

import maskwright
from maskwright.model.folder import Bundle


@pytest.fixture
def model(tokenizer, tmp_path):
    Bundle(random_model(tokenizer), tokenizer, 64).save(tmp_path)
    return tmp_path


def test_several_masks_equal_transformers_pipeline(model):
    text = "<mask> value of the <mask> is <mask>."
    expected = pipeline("fill-mask", str(model), top_k=4)(text)
    for ours, theirs in zip(maskwright.fill(model, text, top_k=4), expected, strict=True):
        assert [(c.id, c.token) for c in ours] == [(c["token"], c["token_str"]) for c in theirs]
        assert [c.score for c in ours] == pytest.approx([c["score"] for c in theirs], abs=1e-6)


def test_scores_are_probabilities_over_the_whole_vocabulary(model):
    (candidates,) = maskwright.fill(model, "<mask>", top_k=10_000)
    assert len(candidates) == 700
    assert sum(one.score for one in candidates) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("length", [63, 64, 65, 66, 3000])
def test_a_mask_at_the_end_of_any_length_is_filled(model, length, capsys):
    def filled(word):
        return maskwright.fill(model, "<mask>" + " the" * (length - 5) + f" {word} <mask>")

    first, last = filled("object")
    assert ("window" in capsys.readouterr().err) == (length > 64)
    other_first, other_last = filled("class")
    assert last != other_last
    assert (first == other_first) == (length > 65)


def test_positions_that_were_never_trained_are_not_used(tokenizer, tmp_path, capsys):
    Bundle(random_model(tokenizer), tokenizer, 16).save(tmp_path)
    long, short = (maskwright.fill(tmp_path, " the" * n + " <mask>") for n in (40, 13))
    assert long == short and "takes 16" in capsys.readouterr().err
