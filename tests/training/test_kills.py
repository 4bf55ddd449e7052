"""SIGKILL through the real command. MASKWRIGHT_KILLS sets how many each case gets."""

import os
import random
import signal
import subprocess
import time

import pytest
from support import SMALL, as_flags, assert_same_run, command_line, metrics_of, run_process, slow
from toys import toy_rows, write_rows

pytestmark = pytest.mark.posix

KILLS = int(os.environ.get("MASKWRIGHT_KILLS", 3))
STEPS = 40 + 10 * KILLS
RUN = {"steps": STEPS, "dropout": 0.1, "save_every": 3, "eval_every": 7, "micro_batch_tokens": 100}


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.0005)


def wait_for_the_folder(process, out):
    """Next it prepares the text, or loads a checkpoint."""
    started, settings = time.time_ns(), out / "settings.json"
    wait_for(process, lambda: settings.exists() and settings.stat().st_mtime_ns > started)


def wait_for_step(process, out, step):
    next(line for line in process.stderr if "tokens/s" in line)  # the log is this attempt's now
    wait_for(process, lambda: (out / "metrics.jsonl").read_bytes().count(b"\n") >= step)


def frozen_in_a_save(process, out):
    if not any(out.glob("checkpoints/.step-*.partial/*")):
        return False
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    if any(out.glob("checkpoints/.step-*.partial")):
        return True
    process.send_signal(signal.SIGCONT)
    return False


@pytest.mark.parametrize("case", ["dynamic", slow("typhoon"), slow("tagging")])
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(
    case, cli, small, untrained, tmp_path
):
    if case == "tagging":
        data = write_rows(tmp_path / "data.jsonl", toy_rows(case))
        command = ["finetune", untrained, data, *as_flags(**RUN, patience=0, lr=3e-3)]
    else:
        command = ["pretrain", small, *as_flags(**SMALL, **RUN, masking=case, vocab_size=400)]
    whole, out, rng = tmp_path / "whole", tmp_path / "killed", random.Random(case)
    assert cli(*command, "--out", whole).status == 0

    for number, step in enumerate(sorted(rng.sample(range(1, STEPS - 30), KILLS))):
        line = command_line(*command, "--out", out)
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
            if number % 8 == 0:
                wait_for_the_folder(process, out)
            else:
                wait_for_step(process, out, step)
            time.sleep(rng.uniform(0, 0.03))
            if number % 2 == 0 and number % 8:
                wait_for(process, lambda: frozen_in_a_save(process, out))
            process.kill()
        assert process.returncode == -signal.SIGKILL

    unfinished = any(out.glob("checkpoints/.step-*.partial"))
    last = run_process(*command, "--out", out, "--json")
    assert 0 < last.json["resumed_from_step"] < STEPS
    assert ("the run ended while it was being written" in last.err) == unfinished
    assert [line["step"] for line in metrics_of(out)] == list(range(1, STEPS + 1))
    assert metrics_of(out)[-1]["epochs"] > 2
    assert_same_run(whole, out)
    assert not list(out.rglob("*.partial"))
