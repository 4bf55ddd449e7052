import pytest
import torch
from support import MEDICAL, needs_data, prose, random_model, slow, write_jsonl
from transformers import AutoModelForMaskedLM, AutoTokenizer

import maskwright
from maskwright.locations import locate
from maskwright.model.io import ModelArtifact
from maskwright.spec.info import ModelInfo
from maskwright.tokenizer.extend import needed_words, with_words
from maskwright.tokenizer.load import load_tokenizer

DOMAIN = [f"Here a kinase binds {n} more phosphatase units, and a kinase leaves." for n in range(9)]


@pytest.mark.parametrize(("which", "family"), [("tokenizer", "roberta"), ("wordpiece", "bert")])
def test_new_rows_are_means_and_old_ones_stay(request, which, family, tmp_path):
    before = request.getfixturevalue(which)
    old = random_model(before, family)
    ModelArtifact(old, before, 64).save(tmp_path)
    corpus, out = write_jsonl(tmp_path / "a.jsonl", DOMAIN), tmp_path / "out"
    result = maskwright.extend_tokenizer(tmp_path, corpus, out, add=2)
    assert (set(result.words), result.vocab_size) == ({"kinase", "phosphatase"}, 702)
    assert result.tokens_per_word_after < result.tokens_per_word_before

    theirs, report = AutoModelForMaskedLM.from_pretrained(out, output_loading_info=True)
    assert not any(report.values())
    decoder = theirs.get_output_embeddings()
    assert decoder.weight is theirs.get_input_embeddings().weight
    for grown, table in ((decoder.weight, old.words), (decoder.bias, old.heads["mlm"].bias)):
        means = [table[before.encode(f" {word}")].mean(0) for word in result.words]
        torch.testing.assert_close(grown.data, torch.cat([table, torch.stack(means)]).data)
    ids = ModelInfo(out).tokenizer.encode(DOMAIN[0])
    assert AutoTokenizer.from_pretrained(out)(DOMAIN[0]).input_ids[1:-1] == ids
    assert {700, 701} <= set(ids)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilroberta-base",
        "google-bert/bert-base-uncased",
        slow("FacebookAI/xlm-roberta-base"),
    ],
)
def test_an_added_word_matches_only_itself(name, tmp_path):
    before = load_tokenizer(locate(name))
    (word,) = needed_words(["a hexokinase and a hexokinase"], before, 5)
    with_words(before, [word]).save(tmp_path)
    after, text = load_tokenizer(locate(tmp_path)), "a hexokinase binds"
    assert after.encode(text) == [*before.encode("a"), before.size, *before.encode(" binds")]
    assert after.decode(after.encode(text)) == text
    assert AutoTokenizer.from_pretrained(tmp_path)(text).input_ids[1:-1] == after.encode(text)
    others = ["a phosphohexokinase binds", "a hexokinasic site", *prose()]
    if before.kind == "byte":  # no old entry may begin to match where merges did not reach it
        others += [before.decode([index]) for index in before.ordinary_ids.tolist()]
    assert after.encode_all(others) == before.encode_all(others)


@needs_data
@pytest.mark.hub("distilbert/distilroberta-base")
@pytest.mark.slow
def test_distilroberta_needs_fewer_tokens_for_medical_abstracts(cli, tmp_path):
    name, text = "distilbert/distilroberta-base", "Myocardial infarction with coronary stenosis."
    result = cli(
        "tokenizer", "extend", name, MEDICAL, "--out", tmp_path, "--add", 500, "--json"
    ).json
    assert result["tokens_per_word_after"] < 0.95 * result["tokens_per_word_before"]
    ids = ModelInfo(tmp_path).tokenizer.encode(text)
    assert AutoTokenizer.from_pretrained(tmp_path)(text).input_ids[1:-1] == ids
    assert max(ids) >= 50_265
