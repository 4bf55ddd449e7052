"""The benchmarks of speed beside the peers, and the table of docs/evidence/speed.md.

    python benchmarks/all.py DATA [WORK...] [--write]

DATA holds glue/ and corpora/. It needs Linux, a C++ compiler for the peers, and 16 GB of memory.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import finetuning_step
import predicting
import pretraining_step
import starting
from harness.table import printed
from harness.turns import quiet_maskwright

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/evidence/speed.md"
IN_TABLE = {
    "small": lambda data: [pretraining_step.compare(pretraining_step.SMALL)],
    "base": lambda data: [pretraining_step.compare(pretraining_step.BASE)],
    "mrpc": lambda data: [finetuning_step.compare(data / "glue/MRPC")],
    "cola": lambda data: [finetuning_step.compare(data / "glue/CoLA")],
    "classifying": predicting.classifying,
    "embedding": predicting.embedding,
    "deberta": lambda data: [finetuning_step.compare_deberta(data / "glue/MRPC")],
    "mpnet": predicting.embedding_by_mpnet,
    "reranking": predicting.reranking,
    "starting": lambda data: starting.rows(),
}
# Scripts with tables of their own, and what in DATA they read.
OTHERS = {"serving": ".", "preparing": "corpora/wikipedia", "time_to_loss": "corpora/wikipedia"}


def merged(page, lines):
    """Rows that were not measured again stay as they are."""
    found = re.search(rf"^{re.escape(lines[0])}\n(\|.*\n)*", page, re.MULTILINE)
    by_work = {line.split(" | ")[0]: line for line in [*found[0].splitlines(), *lines]}
    return page.replace(found[0], "".join(line + "\n" for line in by_work.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("works", nargs="*", help=f"of {', '.join(IN_TABLE | OTHERS)}")
    parser.add_argument("--write", action="store_true", help="put the table into the manual")
    arguments = parser.parse_args()
    works = arguments.works or list(IN_TABLE | OTHERS)
    if unknown := set(works) - (IN_TABLE | OTHERS).keys():
        parser.error(f"no such work: {', '.join(unknown)}")
    quiet_maskwright()
    lines = printed(row for w in works if w in IN_TABLE for row in IN_TABLE[w](arguments.data))
    if arguments.write:
        PAGE.write_text(merged(PAGE.read_text(encoding="utf-8"), lines), encoding="utf-8")
    for work in (work for work in works if work in OTHERS):
        command = [sys.executable, HERE / f"{work}.py", arguments.data / OTHERS[work]]
        subprocess.run(command, check=True)
