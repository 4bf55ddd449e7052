"""Files on Windows. On Linux the library runs under `windows_rules`, which stand in for it."""

import os
from pathlib import Path

import numpy as np
import pytest
import windows_rules
from support import SMALL

import maskwright
from maskwright.storage import remove, staged

emulated = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")


@emulated
def test_the_rules_refuse_what_windows_would(tmp_path):
    np.save(path := tmp_path / "a.npy", np.ones(3))
    for hold in (lambda: path.open("rb"), lambda: np.load(path, mmap_mode="r").base):
        with hold():
            for target in (path, tmp_path):
                with pytest.raises(PermissionError):
                    remove(target)
    with pytest.raises(FileExistsError), staged(tmp_path) as staging:
        (staging / "a.npy").touch()


@emulated
def test_a_result_holds_no_file_of_its_run_or_corpus(corpus, tokenizer_folder, tmp_path):
    maskwright.prepare(corpus, tokenizer_folder, tmp_path / "prepared")
    result = maskwright.pretrain(tmp_path / "prepared", tmp_path / "run", steps=2, **SMALL)
    model = maskwright.load(tmp_path / "run")
    assert result.fill("A <mask>.") == model.fill("A <mask>.")
    assert not [one for one in windows_rules.held_files() if one.startswith(str(tmp_path))]
    assert not (tmp_path / "prepared/.lock").exists()


def test_vectors_can_be_written_again_while_the_first_are_in_use(untrained, tmp_path):
    first = maskwright.embed(untrained, ["a b", "c"], tmp_path / "v.npy")
    before = np.array(first.vectors)
    second = maskwright.embed(untrained, ["d"], tmp_path / "v.npy")
    np.testing.assert_array_equal(first.vectors, before)
    np.testing.assert_array_equal(second.vectors, np.load(tmp_path / "v.npy"))


@pytest.mark.skipif(os.name != "nt" and emulated.args[0], reason="an open file is free here")
def test_a_file_that_another_program_holds_is_kept_and_named(untrained, tmp_path):
    np.save(path := tmp_path / "v.npy", np.ones(3))
    with path.open("rb"), pytest.raises(maskwright.RunError, match=r"v\.npy.*close it"):
        maskwright.embed(untrained, ["a"], path)
    assert np.load(path).tolist() == [1, 1, 1] and list(tmp_path.iterdir()) == [path]
