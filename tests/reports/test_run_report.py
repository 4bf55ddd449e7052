import re

import pytest
from pages import Page
from toys import toy_rows, write_rows

import maskwright
from maskwright.tasks import TASKS


def test_pretraining_has_a_report(trained):
    page = Page(trained)
    page.assert_self_contained()
    assert page.tags.count("polyline") == 4
    assert "token frequencies alone" in page.text and "--batch-size" in page.text


@pytest.mark.parametrize("task", TASKS)
def test_every_task_has_a_report_with_its_score_and_baseline(task, tuned):
    result = tuned(task)
    page = Page(result.model.parent)
    page.assert_self_contained()
    assert (
        f"{getattr(result, result.metric):.4f}" in page.text and result.baseline_name in page.text
    )
    assert ("Confusion matrix" in page.text) == (task in ("classification", "tagging", "pronouns"))


def test_the_most_confident_mistakes_come_first_and_stay_text(untrained, tmp_path):
    hostile = '<script>alert("x")</script><img src=x onerror=y> {{ 7*7 }}'
    rows = [
        {key: hostile + value for key, value in row.items()}
        for row in toy_rows("classification", 60)
    ]
    data = write_rows(tmp_path / "<b>.csv", rows)
    maskwright.finetune(untrained, data, tmp_path / "run", steps=1, text="text", valid=data)
    page = Page(tmp_path / "run")
    page.assert_self_contained()
    shown = page.source.split("confident mistakes")[1]
    confidences = list(map(float, re.findall(r'class="n">([\d.]+)</td></tr>', shown)))
    assert len(confidences) == 20 and confidences == sorted(confidences, reverse=True)
    assert hostile + "CLASS" in page.text and "b" not in page.tags


def test_a_regressions_mistakes_are_errors_and_not_confidences(untrained, tmp_path):
    maskwright.finetune(untrained, toy_rows("regression", 40), tmp_path / "run", steps=1)
    text = Page(tmp_path / "run").text
    assert "The largest mistakes" in text and "confidence" not in text
