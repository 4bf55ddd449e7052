import math

import pytest
import torch
from support import of_tokens, random_model
from transformers import AutoModelForMaskedLM, AutoTokenizer, pipeline

import maskwright
from maskwright.model.io import ModelArtifact


@pytest.fixture
def model(tokenizer, tmp_path):
    ModelArtifact(random_model(tokenizer), tokenizer, 64).save(tmp_path)
    return tmp_path


def scores_of(candidates):
    return [(one.id, one.score) for one in candidates]


@torch.no_grad()
def log_softmax(model, ids):
    return (
        AutoModelForMaskedLM.from_pretrained(model)(torch.tensor([ids])).logits[0].log_softmax(-1)
    )


def test_several_masks_equal_transformers_pipeline(model):
    text = "<mask> value of the <mask> is <mask>."
    expected = pipeline("fill-mask", str(model), top_k=4)(text)
    for ours, theirs in zip(
        maskwright.fill(model, text, top_k=4, joint=False), expected, strict=True
    ):
        assert [(c.id, c.token) for c in ours] == [(c["token"], c["token_str"]) for c in theirs]
        assert [c.score for c in ours] == pytest.approx([c["score"] for c in theirs], abs=1e-6)


def test_scores_are_probabilities_over_the_whole_vocabulary(model):
    (candidates,) = maskwright.fill(model, "<mask>", top_k=10_000)
    assert len(candidates) == 700
    assert sum(one.score for one in candidates) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("length", [63, 64, 65, 66, 3000])
def test_a_mask_at_the_end_of_any_length_is_filled(model, length, capsys):
    def filled(word):
        text = "<mask>" + " the" * (length - 5) + f" {word} <mask>"
        return [scores_of(one) for one in maskwright.fill(model, text, joint=False)]

    first, last = filled("object")
    assert ("window" in capsys.readouterr().err) == (length > 64)
    other_first, other_last = filled("class")
    assert last != other_last
    assert (first == other_first) == (length > 65)


def test_positions_that_were_never_trained_are_not_used(tokenizer, tmp_path, capsys):
    ModelArtifact(random_model(tokenizer), tokenizer, 16).save(tmp_path)
    long, short = (maskwright.fill(tmp_path, " the" * n + " <mask>") for n in (40, 13))
    assert scores_of(long[0]) == scores_of(short[0]) and "16 tokens" in capsys.readouterr().err


def test_jointly_the_surest_mask_is_filled_and_the_other_asked_again(model):
    text, theirs = "the <mask> of a <mask> is", pipeline("fill-mask", str(model), top_k=3)
    apart = theirs(text)
    surest = max((0, 1), key=lambda gap: apart[gap][0]["score"])
    ids = AutoTokenizer.from_pretrained(model)(text)["input_ids"]
    masks = [at for at, one in enumerate(ids) if one == theirs.tokenizer.mask_token_id]
    ids[masks[surest]] = apart[surest][0]["token"]
    expected = log_softmax(model, ids)[masks[1 - surest]].exp().topk(3)

    ours = maskwright.fill(model, text, top_k=3)
    assert [one.id for one in ours[1 - surest]] == expected.indices.tolist()
    assert [one.score for one in ours[1 - surest]] == pytest.approx(expected.values, abs=1e-6)
    words = [candidates[0].token.removeprefix(" ") for candidates in ours]
    assert ours[0][0].text == ours[1][0].text == "the {} of a {} is".format(*words)


def test_every_piece_of_a_target_is_scored(model, tokenizer, cli):
    flags = ["--targets=classroom", "--targets=classify", "--targets=class", "--json"]
    (said,) = cli("fill", model, "it is  a <mask>.", *flags).json
    assert len({one["id"] for one in said}) == 1 and len({one["score"] for one in said}) == 3
    for one in said:
        before, pieces = tokenizer.encode("it is  a"), tokenizer.encode(one["token"])
        masks, special = [tokenizer.special.mask] * len(pieces), tokenizer.special
        ids = [special.cls, *before, *masks, *tokenizer.encode("."), special.sep]
        rows = log_softmax(model, ids)[len(before) + 1 :]
        assert one["log_score"] == pytest.approx(
            rows[range(len(pieces)), pieces].sum().item(), abs=1e-4
        )
        assert (one["pieces"], one["text"]) == (len(pieces), f"it is  a{one['token']}.")


def test_a_wordpiece_model_takes_either_marker(wordpiece, tmp_path):
    ModelArtifact(random_model(wordpiece, "bert"), wordpiece, 64).save(tmp_path)
    ours, own = (maskwright.fill(tmp_path, f"it is {mask}.") for mask in ("<mask>", "[MASK]"))
    assert ours == own
    with pytest.raises(maskwright.InputError, match="'東' cannot be spelt"):
        maskwright.fill(tmp_path, "it is <mask>", targets=["東"])


def test_many_texts_come_back_in_order_and_a_bad_one_is_named(model):
    loaded, texts = maskwright.load(model), ["a <mask> of the <mask>", "<mask>", "is it <mask>?"]
    for together, text in zip(loaded.fill(iter(texts)), texts, strict=True):
        assert [c.text for c in together[-1]] == [c.text for c in loaded.fill(text)[-1]]
    with pytest.raises(maskwright.InputError, match=r"text 2: .*<mask>"):
        loaded.fill(["<mask>", "none here"])


def test_each_policy_for_a_long_text(model):
    loaded, filler = maskwright.load(model), " the" * 80
    assert loaded.fill("<mask>" + filler, long="truncate")[0][0].long == "truncate"
    with pytest.raises(maskwright.InputError, match="a mask lies past the cut"):
        loaded.fill(filler + " <mask>", long="truncate")
    with pytest.raises(maskwright.InputError, match="takes 83 tokens, and the limit is 64"):
        loaded.fill("<mask>" + filler, long="error")


def test_the_pseudo_log_likelihood_masks_each_token_in_turn(model, tokenizer, tmp_path, cli):
    texts = ["The value of <mask> is text.", "a class"]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    for said, text in zip(
        cli("score", model, tmp_path / "texts.txt", "--json").json, texts, strict=True
    ):
        ids = [tokenizer.special.cls, *tokenizer.encode(text), tokenizer.special.sep]
        each = [
            log_softmax(model, [*ids[:at], tokenizer.special.mask, *ids[at + 1 :]])[
                at, ids[at]
            ].item()
            for at in range(1, len(ids) - 1)
        ]
        expected = {"log_likelihood": sum(each), "tokens": len(each)}
        expected["perplexity"] = math.exp(-sum(each) / len(each))
        assert said == pytest.approx(expected, rel=1e-5)


def test_every_token_of_a_long_text_is_scored_unless_it_is_cut(model):
    loaded = maskwright.load(model)
    whole, cut = (loaded.score(of_tokens(150), long=long) for long in ("window", "truncate"))
    assert (whole.tokens, whole.long, cut.tokens, cut.long) == (150, "window", 62, "truncate")
    assert loaded.score("").log_likelihood == 0
