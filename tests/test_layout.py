import ast
import inspect
import re

import pytest
from support import ROOT, SMALL, as_code, run_python

import maskwright
from maskwright.options.finetuning import FinetuneOptions, PredictOptions
from maskwright.options.inference import FillOptions, SearchOptions, ServeOptions
from maskwright.options.parsing import declared
from maskwright.options.pretraining import PretrainOptions
from maskwright.options.studies import CompareOptions, StudyOptions

SOURCE = ROOT / "src" / "maskwright"
LAYERS = [
    "cli serving",
    "studies",
    "finetuning pretraining exporting",
    "inference",
    "reports writers",
    "objectives",
    "training",
    "model",
    "spec",
    "tasks",
    "scoring",
    "corpus masking",
    "tokenizer",
    "data",
    "options",
]


def depth(name):
    """The modules beside the packages are the lowest layer."""
    return next((i for i, layer in enumerate(LAYERS) if name in layer.split()), len(LAYERS))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_down():
    assert all(depth(path.parent.name) < len(LAYERS) for path in SOURCE.glob("*/__init__.py"))
    upward = [
        (path, name)
        for path in set(SOURCE.rglob("*.py")) - set(SOURCE.glob("__*.py"))
        for name in imports_of(path)
        if name.startswith("maskwright.")
        and depth(name.split(".")[1]) < depth(path.relative_to(SOURCE).parts[0])
    ]
    assert upward == []


def loaded_after(code):
    return set(run_python(f"{code}\nimport sys; print(*sys.modules)").split())


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import maskwright.cli", {"numpy", "torch", "tokenizers", "maskwright.allocator"}),
        ("from maskwright import masks, prepare, train_tokenizer", {"torch"}),
        ("from maskwright import compare, fit_scaling", {"torch"}),
        ("import maskwright.tasks, maskwright.writers", {"torch", "scipy", "openpyxl"}),
    ],
)
def test_heavy_libraries_load_only_where_they_are_used(code, unwanted):
    assert not loaded_after(code) & unwanted


def test_training_imports_nothing_that_gpu_images_lack(prepared, tmp_path):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in SMALL.items()]
    code = as_code("pretrain", prepared, f"--out={tmp_path}", "--steps=2", *flags)
    assert not loaded_after(code) & {"pydantic", "datasets", "transformers"}
    assert (tmp_path / "model").is_dir()


def test_every_public_name_resolves():
    assert [getattr(maskwright, name).__name__ for name in maskwright.__all__] == maskwright.__all__


@pytest.mark.parametrize("name", maskwright.__all__)
def test_every_public_name_is_documented(name):
    public = getattr(maskwright, name)
    assert public.__doc__ and not public.__doc__.startswith(f"{name}(")  # a dataclass's own
    manual = (ROOT / "docs/python.md").read_text()
    assert re.search(rf"`{name}[`(]", manual)
    for stated in re.findall(rf"`{name}\((.*?)\)`", manual):
        parameters = inspect.signature(public).parameters.values()
        before, _, after = stated.partition("*, ")
        for part, kind in ((before, "POSITIONAL_OR_KEYWORD"), (after, "KEYWORD_ONLY")):
            names = re.findall(r"(?:^|, )(\w+)", part)
            assert names == [one.name for one in parameters if one.kind.name == kind]


@pytest.mark.parametrize(
    "options",
    [
        PretrainOptions,
        FinetuneOptions,
        PredictOptions,
        FillOptions,
        SearchOptions,
        ServeOptions,
        StudyOptions,
        CompareOptions,
    ],
)
def test_the_manual_names_every_flag(options):
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    flags = {"--" + name.rstrip("_").replace("_", "-") for name in declared(options)}
    assert flags - set(re.findall(r"--[a-z\d-]+", manual)) == set()
