import csv
import json
import zipfile

import openpyxl
import pytest
from support import DATA, needs_data
from toys import save_random, toy_rows, write_rows

import maskwright
from maskwright.data.settings import DataSettings
from maskwright.tasks.reading import read_dataset
from maskwright.writers.submissions import wnli_rows

TEXTS = ["=1+1", "@SUM(A1)", "-2 + cmd|x", " +a", "", "née\n\u2028 \x0b _x0041_", "#N/A", "-1.5"]
ROWS = [{"id": f"00{i}", "text": text, "predicted_label": "x"} for i, text in enumerate(TEXTS)]


@pytest.fixture
def model(tokenizer, tmp_path):
    return save_random(tmp_path / "model", tokenizer, "classification", ["=no", "=yes"])


def test_csv_keeps_rows_and_columns_and_holds_no_formula(model, tmp_path):
    said = maskwright.predict(
        model, write_rows(tmp_path / "a.csv", ROWS, delimiter=";"), tmp_path / "b.csv"
    )
    with (tmp_path / "b.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=";"))
    assert list(rows[0])[:4] == [*ROWS[0], "new_predicted_label"]
    assert [row["text"] for row in rows] == ["'" + text for text in TEXTS[:4]] + TEXTS[4:]
    assert [row["new_predicted_label"] for row in rows] == ["'" + one.label for one in said]
    assert [row["id"] for row in rows] == [row["id"] for row in ROWS]


def test_excel_keeps_text_as_text(model, tmp_path):
    maskwright.predict(model, write_rows(tmp_path / "a.jsonl", ROWS), tmp_path / "b.xlsx")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "b.xlsx").active for cell in row]
    assert {cell.data_type for cell in cells if cell.value is not None} == {"s", "n"}
    back = read_dataset(tmp_path / "b.xlsx", DataSettings(), labelled=False).examples
    assert [example.cells["text"] or "" for example in back] == TEXTS


def test_json_lines_keep_their_nesting(model, tmp_path):
    rows = [row | {"meta": {"tags": [1, None]}} for row in ROWS]
    maskwright.predict(model, write_rows(tmp_path / "a.jsonl", rows), tmp_path / "b.jsonl")
    written = list(map(json.loads, (tmp_path / "b.jsonl").read_text().splitlines()))
    assert [{key: one[key] for key in rows[0]} for one in written] == rows


@pytest.mark.parametrize(
    ("out", "words"),
    [
        ("a.csv", "the data itself"),
        ("b.xls", ".xlsx"),
        ("b.zip", "GLUE"),
        ("b.xlsx", "line 2: an Excel"),
    ],
)
def test_what_cannot_be_written_is_refused_first(out, words, model, tmp_path, cli):
    data = write_rows(tmp_path / "a.csv", [{"text": "a " * 20_000}])
    cli("predict", model, data, "--out", tmp_path / out).assert_refused(words)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "model"]


def test_squads_prediction_file(tuned, tmp_path):
    rows = toy_rows("question-answering", 8)
    said = maskwright.predict(tuned("question-answering").model, rows, tmp_path / "a.json")
    answers = json.loads((tmp_path / "a.json").read_text())
    assert answers == {row["id"]: one.answer for row, one in zip(rows, said, strict=True)}
    assert "" in answers.values()
    with pytest.raises(maskwright.InputError, match="record 9: its id 'q0' is used twice"):
        maskwright.predict(tuned("question-answering").model, rows * 2, tmp_path / "a.json")


def test_a_glue_archive_gathers_tasks_in_the_official_form(tokenizer, tmp_path):
    three = ["NEUTRAL", "ENTAILMENT", "CONTRADICTION"]
    models = {
        "STS-B/test.tsv": save_random(tmp_path / "a", tokenizer, "regression", target_mean=90.0),
        "WNLI/test.tsv": save_random(
            tmp_path / "b", tokenizer, "classification", ["yes", "no"], threshold=0
        ),
        "MNLI/test_mismatched.tsv": save_random(tmp_path / "c", tokenizer, "classification", three),
        "diagnostic/diagnostic.tsv": tmp_path / "c",
    }
    for name, model in models.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text('index\tsentence1\tsentence2\n0\t"a b\tc d\n1\te f"\tg h\n')
        said = maskwright.predict(model, tmp_path / name, tmp_path / "glue.zip")
    with zipfile.ZipFile(tmp_path / "glue.zip") as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    form, words = "index\tprediction\n0\t{}\n1\t{}\n", [one.label.lower() for one in said]
    assert files == {
        "STS-B.tsv": form.format("5.000", "5.000"),
        "WNLI.tsv": form.format(1, 1),
        "MNLI-mm.tsv": form.format(*words),
        "AX.tsv": form.format(*words),
    }
    with pytest.raises(maskwright.InputError, match="STS-B takes numbers"):
        maskwright.predict(tmp_path / "c", tmp_path / "STS-B", tmp_path / "glue.zip")


@needs_data
def test_wnlis_rows_are_found_among_wscs_by_their_text():
    wsc = read_dataset(DATA / "wsc/test.jsonl", DataSettings(), labelled=False)
    wnli = read_dataset(DATA / "glue/WNLI/test.tsv", DataSettings(), labelled=False).examples
    rows = wnli_rows(DATA / "glue/WNLI", wsc)
    assert [index for index, _ in rows] == list(map(str, range(146)))
    assert sorted(row for _, row in rows) == list(range(146))
    heads = [wsc.examples[row].query.lower().split()[-1][:4] for _, row in rows]
    assert sum(head in pair.pair.lower() for head, pair in zip(heads, wnli, strict=True)) == 146
