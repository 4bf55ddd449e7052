import pytest
from support import ROOT, prose, write_jsonl
from toys import toy_rows, write_rows

import maskwright
from maskwright.studies.runner.design import read_design
from maskwright.studies.runner.runs import Chains

RECIPES = ROOT / "recipes/studies"
SOUND = """
[pretrain]
corpus = "text.jsonl"
vocab-size = 400
layers = 1
width = 32
heads = 2
max-length = 32
batch-size = 4
steps = 5

[tasks.kinds]
data = "kinds.csv"
epochs = 2
"""


@pytest.fixture
def written(tmp_path):
    write_jsonl(tmp_path / "text.jsonl", prose()[:30])
    write_rows(tmp_path / "kinds.csv", toy_rows("classification", 30))

    def write(text):
        (tmp_path / "study.toml").write_text(text)
        return tmp_path / "study.toml"

    return write


def chains_of(file):
    return Chains(read_design(file), file.parent)


def test_grids_cross_arms_and_shared_stages_are_one_run(written):
    arms = "[arms.a]\n[arms.b.pretrain]\ntokens = 99\n[grid]\nfinetune.lr = [1e-3, 1e-4]"
    chains = chains_of(written(f"seeds = [3, 7]\n{SOUND}{arms}"))
    names = list(dict.fromkeys(cell.arm for cell in chains.cells))
    assert names == ["a, lr=0.001", "a, lr=0.0001", "b, lr=0.001", "b, lr=0.0001"]
    runs = list(chains.runs.values())
    assert [run.command for run in runs] == ["pretrain", "finetune", "finetune"] * 4
    assert [run.options["seed"] for run in runs] == [3] * 6 + [7] * 6
    assert runs[3].options["tokens"] == 99 and "steps" not in runs[3].options
    assert runs[5].parent == runs[3].key and runs[5].options["lr"] == 1e-4


def test_a_run_is_known_by_its_data_and_not_by_names(written, tmp_path):
    before = list(chains_of(written(f"seeds = 1\n{SOUND}")).runs)
    (tmp_path / "kinds.csv").rename(tmp_path / "moved.csv")
    moved = written(f"seeds = 1\n{SOUND.replace('kinds', 'moved')}[arms.renamed]")
    assert list(chains_of(moved).runs) == before
    write_rows(tmp_path / "moved.csv", toy_rows("classification", 30, seed=1))
    assert [a == b for a, b in zip(chains_of(moved).runs, before, strict=True)] == [True, False]


@pytest.mark.posix
def test_text_behind_a_link_counts_and_a_folder_that_is_read_cannot_be_the_out(
    written, tmp_path, cli
):
    for name in ("mix", "far"):
        (tmp_path / name).mkdir()
        write_jsonl(tmp_path / name / "a.jsonl", prose()[:9])
    (tmp_path / "mix/more").symlink_to(tmp_path / "far")
    file = written(SOUND.replace("text.jsonl", "mix"))
    before = chains_of(file).runs
    write_jsonl(tmp_path / "far/a.jsonl", prose()[:8])
    assert before.keys().isdisjoint(chains_of(file).runs)
    cli("study", file, "--out", tmp_path / "mix/out").assert_refused("inside the data")


def test_a_dry_run_gives_the_costs_and_writes_nothing(written, tmp_path, cli):
    file = written(f"seeds = 2\n{SOUND}")
    cost = cli("study", file, "--out", tmp_path / "out", "--dry-run", "--json").json
    assert [run["tokens"] for run in cost["runs"][::2]] == [5 * 4 * 32] * 2
    assert cost["flops"] == sum(run["flops"] for run in cost["runs"]) and cost["seconds"] > 0
    assert "4 runs to do" in cli("study", file, "--dry-run").out and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("sedes = 3", "", ["line 1", "did you mean 'seeds'"]),
        ("", "[arms.a.finetune]\nepoch = 3", ["line 16", "arms.a.finetune.epoch", "'epochs'"]),
        ("", "[arms.a]\nlr = 1", ["line 16", "under `pretrain` or `finetune`"]),
        ("", "[grid]\npretrain.lr = 1", ["line 16", "list of values"]),
        ("", "[grid]\npretrain.lr = [1, 1.0]", ["lists 1 twice"]),
        ("", "[grid]\npretrain.lr = ['x']", ["line 16", "must be a number"]),
        ("", "[search]\npretrain.lr = [1, 2]", ["only fine-tuning"]),
        ("", "[arms.a]\n[arms.b.pretrain]\nmasking = 'spam'", ["b, pretrain", "'span'"]),
        ("", "[arms.a.finetune]\nlabel = 'kind'", ["a, kinds", "kinds.csv", "'kind'"]),
        ("", "[arms.a.finetune]\nmax-length = 33", ["32 tokens"]),
        ("", "score = 'pearson'", ["accuracy"]),
        ("", "after = 'mnli'", ["no task above it"]),
        ("", "test = 'none.csv'", ["none.csv: no such file"]),
        ("", "[arms.a]\npretrain = false", ["no `model`"]),
        ("baseline = 'bsae'", "[arms.base]\n[arms.b]", ["did you mean 'base'"]),
        ("seeds = [1, 1]", "", ["seeds", "different"]),
        ("margin = { kind = 0.1 }", "", ["did you mean 'kinds'"]),
        ("", "[arms.a]\ntasks.kidns = false", ["did you mean 'kinds'"]),
        ("", "[search]\nfinetune.lr = [1, 2]\n[arms.a]\nfinetune.lr = 3", ["override the lr"]),
        ("ensemble = 2", "submit = 'kinds.csv'", ["GLUE"]),
        ("arms = 3", "", ["must be a table"]),
        ("title = ", "", ["not valid TOML", "line 1"]),
    ],
)
def test_a_bad_file_is_refused_before_any_run(before, after, words, written, tmp_path, cli):
    done = cli("study", written(before + SOUND + after), "--out", tmp_path / "out")
    done.assert_refused("study.toml", *words)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "runs"), [("typhoon", 90), ("glue", 9 * 6 * 5), ("formats", 5 + 5 * 4 * 5)]
)
def test_the_papers_studies_have_their_runs(name, runs):
    assert len(chains_of(RECIPES / f"full/{name}.toml").runs) == runs


@pytest.mark.parametrize("name", sorted(path.name for path in RECIPES.glob("*.toml")))
def test_each_study_has_both_forms(name):
    assert all(chains_of(folder / name).runs for folder in (RECIPES, RECIPES / "full"))


@pytest.mark.slow
def test_a_dry_run_estimates_what_it_can_without_the_data(written):
    absent = SOUND.replace("text.jsonl", "books").replace("kinds.csv", "mnli")
    cost = maskwright.study(written(absent), dry_run=True, seeds=1)
    assert [run.tokens for run in cost.runs] == [5 * 4 * 32, None]
    assert [path.rpartition("/")[2] for path in cost.absent] == ["books", "mnli"]


def test_a_model_that_is_absent_stops_a_study_but_not_its_dry_run(written, tmp_path, cli):
    file = written("model = './nowhere'\nseeds = 1\n[finetune]\ndata = 'kinds.csv'")
    assert cli("study", file, "--dry-run", "--json").json["absent"] == ["./nowhere"]
    cli("study", file, "--out", tmp_path / "out").assert_refused("./nowhere: no such folder")
