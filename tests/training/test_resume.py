import errno
import math
import re
import shutil
import signal
import subprocess
import time
from collections import Counter

import pytest
import torch
from filelock import FileLock
from support import (
    SMALL,
    as_flags,
    assert_same_run,
    command_line,
    contents,
    count_seconds,
    cut_back,
    metrics_of,
    prose,
    run_process,
    slow,
    write_jsonl,
)

import maskwright
from maskwright import Interrupted, RunError
from maskwright.corpus.order import Stream
from maskwright.masking.dynamic import Dynamic
from maskwright.model import io as folder
from maskwright.objectives.mlm import MaskedLm

RUN = SMALL | {"steps": 40, "dropout": 0.1, "eval_every": 10, "micro_batch_tokens": 100}


def disturb(monkeypatch, steps, action):
    """Passes the losses of those steps' micro-batches through `action`."""
    losses, begin, count = MaskedLm.losses, MaskedLm.begin_update, []
    monkeypatch.setattr(MaskedLm, "begin_update", lambda *a: count.append(1) or begin(*a))
    monkeypatch.setattr(
        MaskedLm, "losses", lambda *a: action(losses(*a)) if len(count) in steps else losses(*a)
    )


def terminate(losses):
    signal.raise_signal(signal.SIGTERM)
    return losses


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"masking": "typhoon"},
        slow({"masking": "typhoon", "precision": "fp16", "checkpoint_activations": True}),
        {"masking": "span", "format": "segment-pair", "mask_rate_end": 0.1},
    ],
)
def test_17_and_23_steps_equal_40(small, tokenizer_folder, tmp_path, monkeypatch, options):
    options = RUN | options | {"tokenizer": tokenizer_folder}
    whole = maskwright.pretrain(small, tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="step 17"):
        disturb(patch, {18}, terminate)
        maskwright.pretrain(small, tmp_path / "parts", **options)
    parts = maskwright.pretrain(small, tmp_path / "parts", **options)
    assert whole.epochs > 2
    assert (whole.resumed_from_step, parts.resumed_from_step) == (0, 17)
    assert (parts.valid_loss, parts.tokens) == (whole.valid_loss, whole.tokens)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.posix
@pytest.mark.slow
def test_ctrl_c_saves_and_the_run_goes_on_to_the_same_weights(cli, small, tmp_path):
    flags = as_flags(**RUN | {"steps": 120}, save_every=3, vocab_size=400)
    out = tmp_path / "killed"
    with subprocess.Popen(
        command_line("pretrain", small, "--out", out, *flags),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(out.glob("checkpoints/step-000001*")):
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert (
        10 <= cli("pretrain", small, "--out", out, *flags, "--json").json["resumed_from_step"] < 120
    )
    cli("pretrain", small, "--out", tmp_path / "whole", *flags)
    assert_same_run(tmp_path / "whole", out)


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.safetensors", "state.json"])
def test_a_damaged_newest_checkpoint_is_passed_over_aloud(cli, prepared, tmp_path, name):
    whole, copy = tmp_path / "whole", tmp_path / "copy"
    cli("pretrain", prepared, "--out", whole, *as_flags(**RUN))
    shutil.rmtree(shutil.copytree(whole, copy) / "model")
    path = copy / "checkpoints/step-0000040" / name
    path.write_bytes(path.read_bytes().replace(b"4", b"5", 1))
    done = cli("pretrain", prepared, "--out", copy, *as_flags(**RUN), "--json")
    assert done.json["resumed_from_step"] == 30
    assert "passed over" in done.err and name in done.err
    assert_same_run(whole, copy)


def test_a_full_disk_leaves_the_last_good_checkpoint(prepared, tmp_path, monkeypatch):
    def save_file(tensors, path, metadata, real=folder.save_file):
        if "step-0000030" in str(path):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(tensors, path, metadata)

    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr(folder, "save_file", save_file)
        maskwright.pretrain(prepared, tmp_path, keep_checkpoints=1, **RUN)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-0000020"]
    assert maskwright.pretrain(prepared, tmp_path, **RUN).resumed_from_step == 20
    assert [line["step"] for line in metrics_of(tmp_path)] == list(range(1, 41))


@pytest.mark.posix
@pytest.mark.slow
def test_a_real_failure_to_write_is_one_error_and_loses_nothing(prepared, tmp_path):
    """The limit on a file's size stands in for the disk's."""
    arguments = "pretrain", prepared, "--out", tmp_path / "run", *as_flags(**RUN), "--json"
    maskwright.pretrain(prepared, tmp_path / "whole", keep_checkpoints=9, **RUN)
    cut_back(shutil.copytree(tmp_path / "whole", tmp_path / "run"), 20)
    for limit, name in ((5000, "run"), (200_000, "step-0000030")):
        done = run_process(*arguments, largest_file=limit)
        assert done.status == 1 and "Traceback" not in done.err
        assert re.search(f"error: .*{name}.*: cannot be written.*make room", done.err)
    assert run_process(*arguments).json["resumed_from_step"] == 20
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_a_signal_in_the_last_evaluation_is_not_lost(prepared, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="step 3"):
        patch.setattr(MaskedLm, "evaluate", lambda *a, real=MaskedLm.evaluate: terminate(real(*a)))
        maskwright.pretrain(prepared, tmp_path, steps=3, **SMALL)
    assert maskwright.pretrain(prepared, tmp_path, steps=3, **SMALL).resumed_from_step == 3
    assert (tmp_path / "model").is_dir()


def test_a_budget_in_minutes_keeps_its_spent_time(prepared, tmp_path, monkeypatch):
    count_seconds(monkeypatch)
    options = SMALL | {"minutes": 1}
    whole = maskwright.pretrain(prepared, tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="step 12"):
        disturb(patch, {13}, terminate)
        maskwright.pretrain(prepared, tmp_path / "parts", micro_batch_tokens=100, **options)
    parts = maskwright.pretrain(prepared, tmp_path / "parts", **options)
    assert parts.resumed_from_step == 12
    assert 15 < whole.steps <= parts.steps <= whole.steps + 1


def test_resuming_masks_no_earlier_batch_and_packs_one_block(small, tmp_path, monkeypatch):
    options = RUN | {"vocab_size": 300, "keep_checkpoints": 9, "save_every": 39}
    maskwright.pretrain(small, tmp_path / "run", **options)
    cut_back(tmp_path / "run", 39)
    calls = Counter()

    def counting(name, method):
        return lambda *given: calls.update([name]) or method(*given)

    monkeypatch.setattr(Dynamic, "mask_all", counting("masks", Dynamic.mask_all))
    monkeypatch.setattr(Stream, "_block", counting("blocks", Stream._block))
    assert maskwright.pretrain(small, tmp_path / "run", **options).epochs > 1
    assert calls == {"masks": 1, "blocks": 1}


def test_a_finished_run_is_left_as_it_is_with_its_text_moved_and_no_checkpoint(
    cli, small, tmp_path
):
    flags = ["--out", tmp_path / "run", *as_flags(**RUN, vocab_size=300), "--json"]
    first = cli("pretrain", small, *flags).json
    shutil.rmtree(tmp_path / "run/checkpoints")
    before = contents(tmp_path / "run")
    del before[tmp_path / "run/settings.json"]
    again = cli("pretrain", small.rename(tmp_path / "moved.jsonl"), *flags).json
    assert again == first | {"resumed_from_step": 40}
    assert before.items() <= contents(tmp_path / "run").items()


def test_changed_settings_and_text_are_refused_by_name(cli, small, tmp_path):
    out = tmp_path / "run"
    flags = ["--out", out, *as_flags(**RUN, vocab_size=300)]
    cli("pretrain", small, *flags)
    before = contents(out)
    cli("pretrain", small, *flags, "--batch-size", 4).assert_refused("--batch-size was 8, now 4")
    cli("pretrain", small, *flags, "--steps", 80).assert_refused("--steps was 40, now 80", "--from")
    small.write_text(small.read_text().replace("the", "teh", 1))
    cli("pretrain", small, *flags).assert_refused("content of the corpus")
    assert contents(out) == before


def test_before_a_first_checkpoint_settings_may_change(small, tmp_path, monkeypatch, capsys):
    out = tmp_path / "run"
    for changes, prepares in (({}, True), ({"batch_size": 6}, False), ({"vocab_size": 310}, True)):
        with monkeypatch.context() as patch, pytest.raises(Interrupted, match="step 0"):
            disturb(patch, {1}, terminate)
            maskwright.pretrain(small, out, **RUN | {"vocab_size": 300} | changes)
        assert ("read 30 documents" in capsys.readouterr().err) == prepares


def test_a_second_run_is_kept_out_of_the_folder(cli, prepared, tmp_path):
    with FileLock(tmp_path / ".lock"):
        cli("pretrain", prepared, "--out", tmp_path, *as_flags(**RUN)).assert_refused("in use")


def not_finite(losses):
    return {term: loss * math.nan for term, loss in losses.items()}


def test_a_non_finite_update_is_skipped_and_reported(prepared, tmp_path, monkeypatch, capsys):
    disturb(monkeypatch, {7}, not_finite)
    assert maskwright.pretrain(prepared, tmp_path, **RUN).valid_loss < 7
    assert [line["step"] for line in metrics_of(tmp_path) if line.get("skipped")] == [7]
    assert "step 7 was skipped" in capsys.readouterr().err


def test_several_non_finite_updates_stop_the_run(cli, prepared, tmp_path, monkeypatch):
    disturb(monkeypatch, range(12, 40), not_finite)
    done = cli("pretrain", prepared, "--out", tmp_path, *as_flags(**RUN))
    assert done.status == 1 and "diverged" in done.err and "--lr" in done.err
    assert not (tmp_path / "model").exists()


def test_an_overfitted_run_says_so_and_delivers_its_best(tokenizer_folder, tmp_path, capsys):
    train = write_jsonl(tmp_path / "train.jsonl", prose()[:3])
    valid = write_jsonl(tmp_path / "valid.jsonl", prose()[3:20])
    options = SMALL | {"steps": 200, "lr": 1e-2, "eval_every": 5, "keep_checkpoints": 1}
    out = tmp_path / "run"
    result = maskwright.pretrain(train, out, valid=[valid], tokenizer=tokenizer_folder, **options)
    assert "overfits" in capsys.readouterr().err
    assert result.valid_loss == min(line.get("valid_loss", 99) for line in metrics_of(out))
    assert maskwright.evaluate(out, valid).loss == pytest.approx(result.valid_loss, abs=1e-6)
    kept = sorted(path.name for path in (out / "checkpoints").iterdir())
    assert kept == [f"step-{result.best_step:07}", "step-0000200"]


def test_the_callers_random_state_and_signal_handlers_are_untouched(prepared, tmp_path):
    before = torch.get_rng_state(), signal.getsignal(signal.SIGINT)
    maskwright.pretrain(prepared, tmp_path, **RUN)
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1] == signal.getsignal(signal.SIGINT)
