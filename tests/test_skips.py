import os
import shutil
import subprocess
import sys

from support import ROOT

TESTS = """
import pytest

@pytest.mark.gpu(99)
def test_expected(): ...

def test_unexpected():
    pytest.importorskip("an_absent_module")
"""


def test_an_unexpected_skip_fails_in_ci_alone(tmp_path):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_one.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('also_absent')")
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])

    def summary(*flags):
        command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *flags]
        environment = os.environ | {"PYTHONPATH": path}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        return done.returncode, done.stdout.decode().splitlines()[-1]

    status, line = summary()
    assert status == 0 and "3 skipped" in line
    status, line = summary("--strict-skips")
    assert status == 1 and "1 failed, 1 skipped" in line and "1 error" in line
