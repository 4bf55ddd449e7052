import json
import random

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from support import peak_bytes
from toys import save_random, toy_rows, write_rows

import maskwright
from maskwright.tasks import TASKS
from maskwright.tasks.multiple_choice import _stated

KEYS = {
    "question-answering": {"answer", "start", "end", "score"},
    "tagging": {"entities"},
}


def data_of(result):
    return result.model.parents[1] / "data.jsonl"


@pytest.mark.parametrize("task", TASKS)
def test_the_command_gives_one_result_a_row(task, tuned, cli):
    model, data, rows = tuned(task).model, data_of(tuned(task)), toy_rows(task)
    said = cli("predict", model, data, "--json").json
    assert len(said) == len(cli("predict", model, data).out.splitlines()) == len(rows)
    assert all(one.keys() >= KEYS.get(task, {"label", "score"}) for one in said)
    for one, row in zip(said, rows, strict=True):
        for span in one.get("entities", [one] if "start" in one else []):
            text = row.get("context") or " ".join(row["tokens"])
            assert text[span["start"] : span["end"]] == span.get("text", span.get("answer"))
    assert "95% interval" in cli("evaluate", model, data).out


@pytest.mark.parametrize("task", TASKS)
def test_an_ensemble_of_one_model_twice_is_that_model(task, tuned):
    model, data = tuned(task).model, data_of(tuned(task))
    twice, once = maskwright.predict([model, model], data), maskwright.predict(model, data)
    if task == "similarity":
        twice, once = [one.score for one in twice], pytest.approx([one.score for one in once])
    assert twice == once


@pytest.mark.parametrize("task", TASKS)
def test_a_loaded_model_says_what_the_command_says(task, tuned):
    loaded, rows = maskwright.load(tuned(task).model), toy_rows(task)
    assert loaded.predict(iter(rows)) == maskwright.predict(tuned(task).model, data_of(tuned(task)))


def test_a_loaded_model_takes_one_text_and_names_a_verb_that_it_lacks(tuned):
    loaded = maskwright.load(tuned("classification").model)
    assert loaded.verbs == ("predict", "embed") and loaded.predict([]) == []
    assert loaded.predict("the function is").label == "FUNCTION"
    with pytest.raises(maskwright.InputError, match="cannot fill"):
        loaded.fill("<mask>")


@pytest.mark.slow
def test_a_file_ten_times_larger_takes_no_more_memory(tokenizer, tmp_path):
    model = save_random(tmp_path / "model", tokenizer, "classification", "ab")
    model, peaks = maskwright.export(model, tmp_path / "onnx").model, []
    for count in (8000, 80_000):
        rows = [{"id": n, "text": f"the {n % 50}", "note": f"{n:0600}"} for n in range(count)]
        data, out = write_rows(tmp_path / "a.csv", rows), tmp_path / f"{count}.jsonl"
        peaks.append(peak_bytes("predict", model, data, "--out", out))
        lines = out.read_text().splitlines()
        assert len(lines) == count and f"{count - 1:0600}" in lines[-1]
    assert peaks[1] - peaks[0] < 10e6  # the rows' text alone is 43 MB more


def test_a_bad_row_late_in_a_large_file_is_found_before_any_output(tokenizer, tmp_path, cli):
    model = save_random(tmp_path / "model", tokenizer, "classification", "ab")
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n' * 4500 + "{oops\n")
    cli("predict", model, tmp_path / "a.jsonl").assert_refused("a.jsonl, line 4501")


def test_an_ensemble_averages_probabilities_by_label_name(tokenizer, wordpiece, tmp_path):
    models = [
        save_random(tmp_path / "one", tokenizer, "classification", "abc"),
        save_random(tmp_path / "two", wordpiece, "classification", "cab", "bert"),
    ]
    (first,), (second,), (both,) = (maskwright.predict(m, ["it is"]) for m in (*models, models))
    assert both.scores == pytest.approx(
        {k: (first.scores[k] + second.scores[k]) / 2 for k in "abc"}
    )
    other = save_random(tmp_path / "other", tokenizer, "classification", "abd")
    with pytest.raises(maskwright.InputError, match="cannot be an ensemble"):
        maskwright.predict([models[0], other], ["it is"])


def test_a_texts_result_is_the_same_alone_and_among_others(tokenizer, tmp_path):
    model = save_random(tmp_path, tokenizer, "multi-label", "abc")
    texts = ["", *(row["text"] for row in toy_rows("classification", 5))]
    together = [list(one.scores.values()) for one in maskwright.predict(model, texts)]
    alone = [list(maskwright.predict(model, [text])[0].scores.values()) for text in texts]
    np.testing.assert_allclose(together, alone, atol=1e-5)


def test_reordering_a_file_changes_neither_score_nor_interval(tokenizer, tmp_path):
    model = save_random(tmp_path, tokenizer, "classification", ["object", "class", "function"])
    rows = toy_rows("classification")
    first = maskwright.evaluate(model, write_rows(tmp_path / "a.csv", rows))
    random.Random(0).shuffle(rows)
    second = maskwright.evaluate(model, write_rows(tmp_path / "a.csv", rows))
    assert (first.accuracy, first.intervals["f1"]) == (second.accuracy, second.intervals["f1"])


def test_the_columns_of_training_are_found_again(untrained, tmp_path):
    rows = [
        {"said": r["text"], "noted": r["text"], "kind": r["label"]}
        for r in toy_rows("classification")
    ]
    data = write_rows(tmp_path / "a.csv", rows)
    result = maskwright.finetune(untrained, data, tmp_path / "run", text="noted", steps=1)
    assert maskwright.evaluate(result.model, data).examples == 120


def test_a_model_of_pairs_refuses_single_texts(tokenizer, tmp_path):
    model = save_random(
        tmp_path, tokenizer, "regression", columns={"text": ["a"], "text_pair": ["b"]}
    )
    with pytest.raises(maskwright.InputError, match="needs pairs"):
        maskwright.predict(model, ["one text"])


def test_an_untrained_head_is_refused(untrained, tokenizer, tmp_path, cli):
    data = write_rows(tmp_path / "a.csv", toy_rows("classification", 9))
    cli("predict", untrained, data).assert_refused("no trained head")
    cli("evaluate", untrained, data, "--label", "label").assert_refused("no head trained")
    model = save_random(tmp_path / "model", tokenizer, "classification", "ab")
    tensors = load_file(model / "model.safetensors")
    save_file(
        {k: v for k, v in tensors.items() if "out_proj" not in k}, model / "model.safetensors"
    )
    cli("predict", model, data).assert_refused("no trained sentence head")


def test_a_masked_model_resolves_pronouns_as_it_is(untrained, tmp_path):
    data = write_rows(tmp_path / "a.jsonl", toy_rows("pronouns", 9))
    assert sum(one.label for one in maskwright.predict(untrained, data, task="pronouns")) == 9


def test_labels_renamed_in_config_json_are_used(tokenizer, tmp_path):
    model = save_random(tmp_path, tokenizer, "classification", "01", positive="1")
    config = json.loads((model / "config.json").read_text()) | {"id2label": {0: "low", 1: "high"}}
    (model / "config.json").write_text(json.dumps(config))
    assert maskwright.predict(model, ["a"], threshold=0.0)[0].label == "high"


def test_a_data_frames_arrays_and_gaps_are_taken(tuned, tmp_path):
    model, words = tuned("tagging").model, ["the", "class", "name"]
    row = {"tokens": np.array(words), "weight": np.float32("nan"), "note": "NaN"}
    said = maskwright.predict(model, [row], tmp_path / "out.jsonl")
    assert said == maskwright.predict(model, [{"tokens": words}])
    written = json.loads((tmp_path / "out.jsonl").read_text())
    assert [written[key] for key in row] == [words, None, "NaN"]


def test_no_label_of_several_at_once_is_the_positive_one(tuned, cli):
    run = tuned("multi-label")
    cli("predict", run.model, data_of(run), "--positive", "class").assert_refused("--positive")


@pytest.mark.parametrize(
    ("question", "stated"),
    [
        ("It is _ here.", "It is X here."),
        ("It is because_.", "It is becauseX."),
        ("A ____was seen", "A Xwas seen"),
        ("What is my_list or x_1?", "What is my_list or x_1? X"),
        ("__init__ returns _", "__init__ returns X"),
    ],
)
def test_only_a_blank_takes_the_option(question, stated):
    assert _stated(question, "X") == stated
