import sys

import numpy as np
import pytest
from support import run_python

# In a process of its own, so that what other tests left on the heap hides nothing.
WATCHED_RUN = """
import torch
import maskwright
from maskwright.training.devices import peak_memory_bytes
from maskwright.training.loop import Trainer

def step(*arguments, step=Trainer._step):
    print(peak_memory_bytes(torch.device("cpu")))
    return step(*arguments)

Trainer._step = step
maskwright.pretrain({corpus!r}, {out!r}, steps=100, eval_every=100)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the allocator is tuned on Linux alone")
@pytest.mark.slow
def test_memory_stays_flat_over_ragged_batches(prepared, tmp_path):
    peaks = run_python(WATCHED_RUN.format(corpus=str(prepared), out=str(tmp_path))).split()
    assert int(peaks[-1]) < 1.1 * int(peaks[20])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count in their own ways")
def test_a_process_reports_its_own_peak_and_not_that_of_its_parent():
    held = np.ones(10**9, np.uint8)
    before, after = run_python(
        "import torch; from maskwright.training.devices import peak_memory_bytes as peak\n"
        "print(peak(torch.device('cpu')))\n"
        "torch.ones(50_000_000)\n"
        "print(peak(torch.device('cpu')))"
    ).split()
    assert int(before) < held.nbytes
    assert int(after) - int(before) == pytest.approx(200e6, rel=0.2)
