import json

import pytest
from safetensors.torch import load_file
from support import (
    ROOT,
    SMALL,
    contents,
    metrics_of,
    pretraining_plan,
    prose,
    same_tensors,
    slow,
    valid_losses,
    write_jsonl,
)

import maskwright
from maskwright import InputError
from maskwright.corpus.formats import FORMATS
from maskwright.corpus.passages import PASSAGE_CHARACTERS
from maskwright.masking import STRATEGIES

CHOICES = [{"format": name} for name in FORMATS] + [{"masking": name} for name in STRATEGIES][1:]


def name_of(choice):
    return next(iter(choice.values()))


@pytest.mark.parametrize("choice", CHOICES, ids=name_of)
def test_every_format_and_strategy_lowers_the_loss(small, tokenizer_folder, tmp_path, choice):
    out = tmp_path / "run"
    result = maskwright.pretrain(
        small, out, tokenizer=tokenizer_folder, steps=50, eval_every=5, **SMALL, **choice
    )
    losses = valid_losses(out)
    assert losses[-1] < losses[0] - 0.1
    assert (result.nsp_accuracy is not None) == ("pair" in choice.get("format", ""))
    if choice == {"masking": "typhoon"}:
        table = (out / "masking_rates.txt").read_text()
        assert "Most masked" in table and "Least masked" in table


@pytest.mark.parametrize("choice", [CHOICES[0], *map(slow, CHOICES[1:])], ids=name_of)
def test_every_format_and_strategy_learns_more_than_frequencies(corpus, tmp_path, choice):
    shape = {"layers": 1, "width": 128, "ffn_width": 128, "max_length": 32, "batch_size": 32}
    result = maskwright.pretrain(
        corpus, tmp_path, vocab_size=2000, steps=400, lr=1.5e-3, **shape, **choice
    )
    assert result.valid_loss < result.baseline_loss - 0.2


@pytest.mark.slow
def test_next_sentence_prediction_is_learned_where_it_can_be(tokenizer_folder, tmp_path):
    words = ["object", "class", "value", "name"]
    texts = [f"{n}. " + f"A {words[n % 4]} {words[n % 4]}. " * 8 for n in range(400)]
    corpus = write_jsonl(tmp_path / "a.jsonl", texts)
    options = SMALL | {"width": 64, "max_length": 16, "batch_size": 32, "steps": 500, "lr": 2e-3}
    options |= {"family": "roberta", "start": "neighbour", "optimizer": "adamw"}
    maskwright.pretrain(
        corpus, tmp_path / "run", tokenizer=tokenizer_folder, format="sentence-pair", **options
    )
    last = metrics_of(tmp_path / "run")[-1]
    assert last["nsp_accuracy"] > last["nsp_majority"] + 0.15
    assert last["loss"] == pytest.approx(last["mlm_loss"] + last["nsp_loss"])


def test_no_nsp_keeps_the_format_and_drops_the_loss(prepared, tmp_path):
    for nsp in (True, False):
        maskwright.pretrain(
            prepared, tmp_path / f"{nsp}", format="segment-pair", nsp=nsp, steps=2, **SMALL
        )
    with_head, without = metrics_of(tmp_path / "True")[0], metrics_of(tmp_path / "False")[0]
    assert with_head["tokens"] == without["tokens"]
    assert with_head["mlm_loss"] == pytest.approx(without["loss"], abs=1e-5)
    assert "nsp_loss" not in without and not (tmp_path / "False/model/heads.safetensors").exists()


def test_raw_and_prepared_text_train_alike_and_seeds_differ(
    corpus, tokenizer_folder, trained, tmp_path
):
    for seed in (0, 1):
        out = tmp_path / str(seed)
        maskwright.pretrain(corpus, out, tokenizer=tokenizer_folder, steps=40, seed=seed, **SMALL)
        same = same_tensors(out / "model/model.safetensors", trained / "model/model.safetensors")
        assert same == (seed == 0)
        assert metrics_of(out)[-1]["baseline_loss"] == metrics_of(trained)[-1]["baseline_loss"]


@pytest.mark.parametrize("source", ["", "model", "checkpoints/step-0000040"])
def test_from_trains_longer_and_reports_before_and_after(prepared, trained, tmp_path, source):
    result = maskwright.pretrain(
        prepared, tmp_path, from_=trained / source, steps=60, batch_size=32
    )
    assert result.initial_valid_loss == pytest.approx(metrics_of(trained)[-1]["valid_loss"])
    assert result.valid_loss < result.initial_valid_loss == metrics_of(tmp_path)[0]["valid_loss"]


def test_keep_layers_keeps_the_lower_ones(prepared, trained, tmp_path):
    maskwright.pretrain(prepared, tmp_path, from_=trained, keep_layers=1, steps=1, lr=1e-9)
    kept, whole = (load_file(run / "model/model.safetensors") for run in (tmp_path, trained))
    assert kept.keys() == {name for name in whole if ".layers.1." not in name}
    assert all((kept[name] - whole[name]).abs().max() < 1e-6 for name in kept)


def test_weighted_corpora_have_a_loss_each_and_share_no_held_out_document(
    tokenizer_folder, tmp_path, capsys
):
    paths = [
        write_jsonl(tmp_path / "a.jsonl", prose()[:300]),
        write_jsonl(tmp_path / "b.jsonl", prose()[100:]),
    ]
    result = maskwright.pretrain(
        paths, tmp_path / "run", weights=[3, 1], tokenizer=tokenizer_folder, steps=30, **SMALL
    )
    first, second = (result.valid_loss_by_corpus[str(path)] for path in paths)
    assert result.valid_loss == pytest.approx(0.75 * first + 0.25 * second)
    state = json.loads((tmp_path / "run/checkpoints/step-0000030/state.json").read_text())
    used = [cursor["consumed"] for cursor in state["task"]["cursors"]]
    assert used[0] / used[1] == pytest.approx(3, rel=0.05)

    capsys.readouterr()
    maskwright.pretrain(
        paths[0], tmp_path / "other", valid=paths[1], tokenizer=tokenizer_folder, steps=1, **SMALL
    )
    assert "left out 200 documents" in capsys.readouterr().err


@pytest.mark.parametrize("copies", [1, 2])
def test_one_long_document_is_trained_on_up_to_its_end(
    tokenizer, tokenizer_folder, tmp_path, copies
):
    book = " ".join(prose())
    assert len(book) > 2 * PASSAGE_CHARACTERS
    corpus = write_jsonl(tmp_path / "a.jsonl", [book] * copies)
    sources = pretraining_plan(
        corpus, {"tokenizer": tokenizer_folder, "keep_duplicates": True}, None
    ).sources
    split = sources.split(tokenizer, tmp_path / "prepared")
    training, held_out = (
        tokenizer.decode([token for passage in text for token in passage.tokens.tolist()])
        for text in (*split.training, *split.held_out.values())
    )
    assert 0 < len(held_out) < 0.11 * len(book) and book.endswith(held_out)
    assert training == book.removesuffix(held_out) * copies


def test_a_held_out_file_inside_the_corpus_folder_is_not_trained_on(tokenizer, tmp_path):
    (tmp_path / "data").mkdir()
    for name, texts in (("train", prose()[:5]), ("more", prose()[5:9]), ("valid", prose()[9:20])):
        (tmp_path / f"data/{name}.txt").write_text("\n\n".join(texts))
    sources = pretraining_plan(
        tmp_path / "data", {"valid": tmp_path / "data/valid.txt"}, None
    ).sources
    (text,) = sources.split(tokenizer, tmp_path / "prepared").training
    seen = "".join(tokenizer.decode(passage.tokens.tolist()) for passage in text)
    assert [paragraph in seen for paragraph in prose()[:20]] == [True] * 9 + [False] * 11


def test_segment_types_are_used_only_where_the_tokenizer_gives_them(corpus, tmp_path):
    for kind in ("byte", "char"):
        options = {"family": "bert", "kind": kind, "format": "sentence-pair", "vocab_size": 400}
        maskwright.pretrain(corpus, tmp_path / kind, steps=1, **options, **SMALL)
        moments = load_file(tmp_path / kind / "checkpoints/step-0000001/optimizer.safetensors")
        assert moments["encoder.embeddings.segments.weight.exp_avg"][1].any() == (kind == "char")


def test_a_corpus_shorter_than_one_input_trains(tmp_path):
    (tmp_path / "a.txt").write_text("One short sentence. And another.")
    result = maskwright.pretrain(tmp_path / "a.txt", tmp_path / "run", steps=2, batch_size=2)
    assert result.epochs == 4 and 0 < result.valid_loss < 10


def test_the_model_folder_holds_no_text_and_no_path(trained):
    shared = b"".join(contents(trained / "model").values())
    assert b"held-out loss" in shared.lower()
    assert str(trained.parent).encode() not in shared
    assert not any(text[:40].encode() in shared for text in prose())


def test_a_run_near_the_baseline_is_warned_about(prepared, tmp_path, capsys):
    maskwright.pretrain(prepared, tmp_path, recipe="roberta", steps=3, **SMALL)
    assert "warning: held-out loss" in capsys.readouterr().err


def settings(corpus, config=None, **options):
    return pretraining_plan(corpus, options, config).settings()


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("roberta", {"start": "usual", "dropout": 0.1, "mask_rate": 0.15, "decay": 1}),
        ("roberta", {"family": "roberta", "optimizer": "adamw", "sampled_words": 0, "lr": 1e-3}),
        (None, {"start": "counted", "dropout": 0, "mask_rate": 0.3, "decay": 0.6, "lr": 8e-3}),
        (None, {"family": "modernbert", "optimizer": "muon", "embedding_lr": 3e-3}),
    ],
)
def test_recipes(corpus, recipe, expected):
    common = {"beta2": 0.98, "epsilon": 1e-6, "weight_decay": 0.01, "warmup": 0.06, "clip": None}
    assert (expected | common).items() <= settings(corpus, recipe=recipe, steps=9).items()
    assert settings(corpus, recipe=recipe, dropout=0.3)["dropout"] == 0.3


PAPERS = {
    "roberta-base": (768, 6e-4, 8192, 500_000, 24_000),
    "roberta-large": (1024, 4e-4, 8192, 500_000, 30_000),
    "batch-256": (768, 1e-4, 256, 1_000_000, 10_000),
    "batch-2k": (768, 7e-4, 2048, 125_000, 10_000),
    "batch-8k": (768, 1e-3, 8192, 31_000, 2480),
    "bert-base": (768, 1e-4, 256, 1_000_000, 10_000),
}


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.toml")), ids=lambda p: p.stem)
def test_shipped_recipes_hold_the_papers_values(corpus, path):
    found = settings(corpus, path)
    warmup_steps = round(found["warmup"] * found["steps"])
    values = found["width"], found["lr"], found["batch_size"], found["steps"], warmup_steps
    assert values == PAPERS[path.stem]
    assert (found["max_length"], found["dropout"], found["start"]) == (512, 0.1, "usual")
    assert found["nsp"] == (found["masking"] == "static") == (path.stem == "bert-base")


def test_flags_win_over_the_file_and_set_aside_what_they_contradict(corpus, tokenizer_folder):
    path = ROOT / "recipes/bert-base.toml"
    found = settings(
        corpus, path, size="tiny", minutes=1, format="full-sentences", tokenizer=tokenizer_folder
    )
    assert (found["width"], found["steps"], found["minutes"], found["nsp"]) == (128, None, 1, False)
    assert (found["warmup"], found["beta2"]) == (0.01, 0.999)


def test_a_format_flag_keeps_the_keys_that_agree_with_it(corpus, tmp_path):
    path = tmp_path / "a.toml"
    path.write_text("nsp = false\nshort_share = 0.2")
    found = settings(corpus, path, format="segment-pair")
    assert (found["nsp"], found["short_share"]) == (False, 0.2)


def test_an_unknown_argument_suggests_the_nearest(corpus, tmp_path):
    with pytest.raises(InputError, match="'batchsize'; did you mean 'batch_size'"):
        maskwright.pretrain(corpus, tmp_path, batchsize=3)


def test_a_dry_run_counts_what_the_real_run_does(prepared, trained, tmp_path):
    cost = maskwright.pretrain(prepared, tmp_path / "run", dry_run=True, steps=40, **SMALL)
    weights = load_file(trained / "model/model.safetensors")
    assert not (tmp_path / "run").exists()
    assert cost.parameters == sum(weight.numel() for weight in weights.values())
    assert cost.settings == json.loads((trained / "settings.json").read_text())["settings"]
    assert cost.tokens == 40 * 8 * 32 and cost.seconds > 0
