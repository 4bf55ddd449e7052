"""The flags of `study`, and the keys of its file that are no command's flags."""

from collections.abc import Sequence
from typing import Annotated

from maskwright.options.base import Options
from maskwright.options.finetuning import FinetuneOptions
from maskwright.options.pretraining import PretrainOptions
from maskwright.storage import PathLike


class VerdictOptions(Options):
    """Comparing"""

    baseline: Annotated[
        Sequence[str], "The arm to compare the others with. Repeat for several."
    ] = ()
    margin: Annotated[
        float | None, "A difference below this does not matter. Needed for `equivalent`."
    ] = None


class CompareOptions(VerdictOptions):
    """Comparing"""

    lower_is_better: Annotated[bool, "The scores are losses or errors."] = False


class StudyOptions(VerdictOptions):
    """Running"""

    data: Annotated[
        PathLike | None, "Where the file's relative paths start. Default: its own folder."
    ] = None
    seeds: Annotated[int | None, "Run so many seeds, whatever the file says."] = None
    keep_weights: Annotated[bool, "Keep every run's model."] = False
    device: Annotated[
        Sequence[str], "Repeat for several. Default: every GPU, or else the CPU."
    ] = ()
    workers: Annotated[int, "Runs at once on each device. On a CPU they divide the cores."] = 1


class HeaderTable(Options):
    """The top of a study's file"""

    title: Annotated[str | None, "The report's heading."] = None
    ensemble: Annotated[int, "Keep so many of each task's best models, and predict with them."] = 0


class ScalingTable(Options):
    """A study's `scaling` table"""

    leave_out: Annotated[Sequence[str], "Arms that test the fit, and take no part in it."] = ()
    flops: Annotated[Sequence[float], "Budgets to find the best size for."] = ()


class PretrainTable(PretrainOptions):
    """A study's `pretrain` or `adapt` table"""

    corpus: Annotated[Sequence[PathLike], "The text to train on."] = ()


class TaskTable(FinetuneOptions):
    """A study's `finetune` table, or one under `tasks`"""

    data: Annotated[PathLike, "The labelled data."] = ""
    test: Annotated[PathLike | None, "Labelled data for the score, which chooses nothing."] = None
    score: Annotated[str | None, "The score to compare. Default: the one that chose the epoch."] = (
        None
    )
    after: Annotated[str | None, "Start from this other task's model."] = None
    submit: Annotated[Sequence[PathLike], "Test files, for the ensemble's GLUE archive."] = ()
    wnli: Annotated[PathLike | None, "WNLI's test.tsv, where `submit` is WSC's."] = None
