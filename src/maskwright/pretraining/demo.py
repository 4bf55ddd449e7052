"""A first run, with no data and no download."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from maskwright.corpus.python_prose import write_prose
from maskwright.errors import require_positive
from maskwright.inference.fill import Candidate
from maskwright.notices import log
from maskwright.options.parsing import as_path
from maskwright.pretraining.result import Pretrained
from maskwright.pretraining.run import pretrain
from maskwright.results import holding
from maskwright.storage import PathLike
from maskwright.training.run_folder import RunFolder

_SENTENCES = (
    "Return the number <mask> items in the list.",
    "If the file does not exist, an exception is <mask>.",
    "This method is called when the <mask> is closed.",
)


@dataclass(frozen=True, repr=False)
class Demo(Pretrained):
    """The demo's run, with the masks that its model filled."""

    fills: dict[str, list[Candidate]]


def demo(out: PathLike = "runs/demo", *, minutes: float = 3.0) -> Demo:
    """Pretrains a tiny model on the prose that ships inside Python, then fills a few masks."""
    require_positive(minutes=minutes)
    RunFolder(as_path(out)).require_usable()
    log.info("gathering Python's help topics and docstrings")
    with tempfile.TemporaryDirectory() as folder:
        corpus = write_prose(Path(folder, "python.jsonl"))
        trained = pretrain(
            corpus, out, size="tiny", vocab_size=4096, max_length=64, minutes=minutes
        )
    fills = {text: list(trained.fill(text)[0]) for text in _SENTENCES}
    return holding(Demo(**vars(trained), fills=fills), trained.__predictor__())
