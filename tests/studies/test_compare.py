import csv

import pytest
from pages import Page
from scipy import stats
from toys import write_rows

BASE, NEW = [0.80, 0.83, 0.79, 0.82, 0.81], [0.84, 0.86, 0.84, 0.85, 0.86]


def rows_of(arms, **more):
    return [
        {"arm": arm, "seed": seed, "score": score, **more}
        for arm, scores in arms.items()
        for seed, score in enumerate(scores)
    ]


def test_rows_are_paired_by_seed_within_each_task_and_model(tmp_path, cli):
    rows = rows_of({"new": NEW, "base": BASE}, task="a", model="m")
    rows = rows[:5] + rows[:4:-1] + rows_of({"base": NEW, "new": BASE}, task="b", model="m")
    done = cli("compare", write_rows(tmp_path / "r.csv", rows), "--baseline", "base", "--json")
    (first, second), theirs = done.json["comparisons"], stats.ttest_rel(NEW, BASE)
    assert (first["arm"], first["baseline"], first["difference"]) == (
        "new",
        "base",
        pytest.approx(0.04),
    )
    assert [first["ci_low"], first["ci_high"]] == pytest.approx(theirs.confidence_interval())
    assert [first["p_value"], first["p_holm"]] == pytest.approx([theirs.pvalue, 2 * theirs.pvalue])
    assert [(one["task"], one["verdict"]) for one in (first, second)] == [
        ("a", "better"),
        ("b", "worse"),
    ]
    assert (
        "worse"
        in cli(
            "compare",
            write_rows(tmp_path / "r.csv", rows[:10]),
            "--baseline=base",
            "--lower-is-better",
        ).out
    )


def test_a_spreadsheets_own_dialect_is_read(tmp_path, cli):
    lines = [
        f"{r['arm']};{r['seed']};{r['score']:.3f}".replace(".", ",")
        for r in rows_of({"é": BASE, "b": NEW})
    ]
    (tmp_path / "r.csv").write_text("\r\n".join(["Arm;Seed;Score", *lines]), encoding="cp1252")
    (one,) = cli("compare", tmp_path / "r.csv", "--json").json["comparisons"]
    assert (one["baseline"], one["difference"]) == ("é", pytest.approx(0.04))


def test_seeds_without_a_pair_are_named(tmp_path, cli):
    data = write_rows(tmp_path / "r.csv", rows_of({"base": BASE[:4], "new": ["NaN", "", *NEW[2:]]}))
    done = cli("compare", data, "--json")
    assert done.json["comparisons"][0]["pairs"] == 2 and "seed 0, 1, 4" in done.err


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        ("arm,seed,scores\na,0,1\n", [], ["no column 'score'", "'scores'"]),
        ("arm,seed,score\na,0,1\nb,0,high\n", [], ["line 3", "'high'"]),
        ("arm,seed,score\na,0,1\nb,0,inf\n", [], ["line 3", "'inf'"]),
        ('arm,seed,score\na,0,0.5\na,1,0.6\nb,0,"0,851"\n', [], ["line 4", "decimal point"]),
        ("arm,seed,score\na,0,1\nb,,2\n", [], ["line 3", "no seed"]),
        ("arm,seed,score\na,0,1\nb,0,2\na,0.0,3\n", [], ["line 4", "line 2"]),
        ("arm,seed,score,better\na,0,1,higher\n", ["--lower-is-better"], ["line 2", "lower"]),
        ("arm,seed,score\na,0,1\na,1,2\n", [], ["the one arm 'a'"]),
        ("arm,seed,score\nbase,0,1\nb,0,2\n", ["--baseline=bsae"], ["did you mean 'base'"]),
    ],
)
def test_a_bad_table_is_refused(content, flags, words, tmp_path, cli):
    (tmp_path / "r.csv").write_text(content)
    cli("compare", tmp_path / "r.csv", *flags).assert_refused("r.csv", *words)


def test_names_are_taken_as_written_and_a_column_of_run_numbers_hides_nothing(tmp_path, cli):
    rows = [row for task in "ab" for row in rows_of({"0.0": BASE, "0.1": NEW}, task=task, run=1)]
    done = cli("compare", write_rows(tmp_path / "r.csv", rows), "--baseline=0.0", "--json")
    assert [one["verdict"] for one in done.json["comparisons"]] == ["better", "better"]


def test_files_that_are_not_ours_are_not_replaced(tmp_path, cli):
    theirs = write_rows(tmp_path / "out/results.csv", [{"a": 1}])
    data = write_rows(tmp_path / "r.csv", rows_of({"base": BASE, "new": NEW}))
    cli("compare", data, "--out", theirs.parent).assert_refused("already holds")


def test_the_report_leads_with_verdicts_and_names_stay_text(tmp_path, cli):
    hostile, out = "=<script>alert(1)</script>|{{ 7*7 }}", tmp_path / "out"
    data = write_rows(tmp_path / "r.csv", rows_of({"base": BASE, hostile: NEW}))
    assert (
        cli("compare", data, "--out", out).status == cli("compare", data, "--out", out).status == 0
    )
    page = Page(out)
    page.assert_self_contained()
    assert hostile in page.text and page.text.index("Verdicts") < page.text.index("Every seed")
    assert page.source.count('class="seed"') == 10
    with (out / "comparisons.csv").open() as file:
        assert next(csv.DictReader(file))["arm"] == "'" + hostile
    assert r"=\<script\>alert(1)\</script\>\|" in (out / "report.md").read_text()
