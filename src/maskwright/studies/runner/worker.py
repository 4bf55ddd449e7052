"""A process that does a study's runs on one device, so that a crash costs one run.

It reads a job from each line of its input, and answers each with a line.
"""

import json
import logging
import os
import sys
import traceback
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

from maskwright.errors import MaskwrightError, first_line
from maskwright.notices import log
from maskwright.studies.runner.folder import StudyFolder
from maskwright.studies.runner.running import finetuned, pretrained, with_costs


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.said: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.said.append(record.getMessage())


def _do(study: StudyFolder, key: str, command: str, given: Mapping[str, Any]) -> str | None:
    """Returns why it failed, if it did."""
    run, warnings = study.run(key), _Warnings()
    log.addHandler(warnings)
    try:
        record = pretrained(study, run, given) if command == "pretrain" else finetuned(run, given)
        earlier = study.record(key)
        if not earlier or earlier.error:
            study.store_record(key, replace(with_costs(record, run), warnings=warnings.said))
        elif earlier.valid != record.valid:  # it was repeated for its weights
            study.store_record(key, replace(earlier, drifted=True))
    except MaskwrightError as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {first_line(error)}"
    finally:
        log.removeHandler(warnings)
    return None


def _listen(jobs: SimpleQueue[str]) -> None:
    for line in sys.stdin:
        jobs.put(line)
    os._exit(0)  # the study has ended or been killed, and must find no run still locked


def main() -> None:
    jobs: SimpleQueue[str] = SimpleQueue()
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    Thread(target=_listen, args=[jobs], daemon=True).start()
    while True:
        folder, key, command, given = json.loads(jobs.get())
        study = StudyFolder(Path(folder))
        with study.log(key).open("a") as file:
            for descriptor in (1, 2):
                os.dup2(file.fileno(), descriptor)
        try:
            print(json.dumps(_do(study, key, command, given)), file=answers)
        except KeyboardInterrupt:
            os._exit(1)
