"""The flags of `study`, and the keys of its file that are no command's flags."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from maskwright.options.finetuning import FinetuneOptions
from maskwright.options.pretraining import PretrainOptions
from maskwright.storage import PathLike


class VerdictOptions(TypedDict, total=False):
    """Comparing"""

    baseline: Annotated[Sequence[str], "The arm to compare the others with. Repeat for several."]
    margin: Annotated[float, "A difference below this does not matter. Needed for `equivalent`."]


class CompareOptions(VerdictOptions, total=False):
    """Comparing"""

    lower_is_better: Annotated[bool, "The scores are losses or errors."]


class StudyOptions(VerdictOptions, total=False):
    """Running"""

    data: Annotated[PathLike, "Where the file's relative paths start. Default: its own folder."]
    seeds: Annotated[int, "Run so many seeds, whatever the file says."]
    keep_weights: Annotated[bool, "Keep every run's model."]
    device: Annotated[Sequence[str], "Repeat for several. Default: every GPU, or else the CPU."]
    workers: Annotated[int, "Runs at once on each device. On a CPU they divide the cores."]


class HeaderOptions(TypedDict, total=False):
    title: Annotated[str, "The report's heading."]
    ensemble: Annotated[int, "Keep so many of each task's best models, and predict with them."]


class ScalingOptions(TypedDict, total=False):
    leave_out: Annotated[Sequence[str], "Arms that test the fit, and take no part in it."]
    flops: Annotated[Sequence[float], "Budgets to find the best size for."]


class StageOptions(PretrainOptions, total=False):
    corpus: Annotated[Sequence[PathLike], "The text to train on."]


class TaskOptions(FinetuneOptions, total=False):
    data: Annotated[PathLike, "The labelled data."]
    test: Annotated[PathLike, "Labelled data for the score, which then chooses nothing."]
    score: Annotated[str, "The score to compare. Default: the one that chooses the epoch."]
    after: Annotated[str, "Start from this other task's model."]
    submit: Annotated[Sequence[PathLike], "Test files, for the ensemble's GLUE archive."]
    wnli: Annotated[PathLike, "WNLI's test.tsv, where `submit` is WSC's."]
